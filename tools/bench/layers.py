"""Profiles one rank of a transfer benchmark with Linux's perf, and sums its samples by layer."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tools.bench import launch, report
from tools.bench.sides.timing import KIB, MIB
from tools.models import weft

# The work, its transport and bytes, and enough repeats for some seconds.
CASES = {
    "`shm`, 4 B": ("transfer", "shm", 4, 1_000_000),
    "All-reduce, 4 KiB": ("all-reduce", "shm", 4 * KIB, 600_000),
    "`shm`, 64 KiB": ("transfer", "shm", 64 * KIB, 200_000),
    "`shm`, 16 MiB": ("transfer", "shm", 16 * MIB, 1500),
    "`tcp`, 256 MiB": ("transfer", "tcp", 256 * MIB, 30),
    "`grpc`, 1 MiB": ("transfer", "grpc", MIB, 3000),
    "`grpc`, 16 MiB": ("transfer", "grpc", 16 * MIB, 250),
}

# A sample is "FILE SYMBOL", and belongs to the first layer that it matches.
LAYERS = {
    "Polling for the peer": r"Poller::(Volunteer|Progress)|Progress\(?\)?$|ExportPolling|polling$"
    r"|Channel::Disarm|sched_yield",
    "Copying and summing": r"memmove|memcpy|CopyBytes|CopyLines|::Fold<|_copy_(to|from)_iter",
    "The kernel, otherwise": r"^\[kernel",
    "Python and the binding": r"^python|_multiarray|nanobind|weft::python",
    "Locks and `malloc`": r"pthread_mutex|malloc|_int_free|cfree|operator (new|delete)",
    "gRPC and the plugins": r"^libgrpc|^libgpr|^libweft_",
    "Matching, credits, replay and ballots": r"weft::comm",
    "The Group, futures and the rest": r"",
}


def shares(perf_report: str) -> dict[str, float]:
    """Percentages, from lines of "SAMPLES<tab>FILE<tab>[.] SYMBOL"."""
    samples: Counter[str] = Counter()
    for count, file, symbol in re.findall(
        r"^ *(\d+) *\t(\S+) *\t\[.\] (.*?) *$", perf_report, re.M
    ):
        layer = next(name for name, form in LAYERS.items() if re.search(form, f"{file} {symbol}"))
        samples[layer] += int(count)
    if not samples:
        raise launch.SideError("perf took no samples")
    return {name: 100 * samples[name] / samples.total() for name in LAYERS}


def _profile(case: tuple[object, ...], package: Path, data: Path) -> dict[str, float]:
    side = launch.Side("Tensorweft", "reference", ("loop", *map(str, case)), ranks=2)
    launch.run(side, package, wrapper=["perf", "record", "--delay=1000", "-o", str(data), "--"])
    command = ["perf", "report", "-i", str(data), "--stdio", "-t", "\t", "-F", "sample,dso,sym"]
    return shares(subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/profile", description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--package", type=Path, help="default: build //python:package")
    args = parser.parse_args()
    if shutil.which("perf") is None:
        sys.exit("error: there is no `perf` on PATH; Debian's package is linux-perf")
    with tempfile.TemporaryDirectory(prefix="tensorweft-") as folder:
        package, data = Path(folder, "package"), Path(folder, "perf.data")
        launch.install_package(args.package or weft.build("//python:package"), package)
        try:
            columns = [_profile(case, package, data) for case in CASES.values()]
        except launch.SideError as error:
            sys.exit(f"error: {error}")
    rows = ([layer, *(f"{column[layer]:.0f}" for column in columns)] for layer in LAYERS)
    text = report.table(["% of one rank's samples", *CASES], rows)
    print(text)
    if args.write:
        report.write_block("profile", text)


if __name__ == "__main__":
    main()

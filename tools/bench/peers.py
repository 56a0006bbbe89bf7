"""Times Tensorweft beside its peers, which it installs, and checks what each side computed.

The sides take turns, so that a drift in the machine's speed reaches them all. Use an otherwise idle
machine. It fails if a line misses its target.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tools.bench import launch, report
from tools.bench.suites import SUITES, Suite
from tools.models import catalog, weft


def _measure(name: str, suite: Suite, package: Path, rounds: int) -> report.Results:
    results: dict[launch.Side, list[launch.Figures]] = {side: [] for side in suite.sides}
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        for side in suite.sides:
            results[side].append(launch.run(side, package))
    return results


def _write(name: str, results: report.Results) -> None:
    report.write_block(name, report.tables(SUITES[name], results))
    if name == "transfers":
        report.plot_transfers(SUITES[name], results, report.PAGE.with_name("transfers.svg"))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/peers", description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="turns a side (default: 5)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--package", type=Path, help="default: build //python:package")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def _compare(args: argparse.Namespace, package: Path) -> None:
    suites = {name: SUITES[name] for name in args.suites or SUITES}
    for suite in suites.values():
        catalog.fetch(catalog.MODELS[model] for model in suite.models)
        for side in suite.sides:
            launch.install(side.environment)
    launch.leave_the_network()

    missed = 0
    for name, suite in suites.items():
        try:
            results = _measure(name, suite, package, args.rounds)
        except launch.SideError as error:
            sys.exit(f"error: {error}")
        print(f"## {name}\n\n{report.tables(suite, results)}\n", flush=True)
        if args.write:
            _write(name, results)
        missed += sum(not report.is_met(results, line) for line in suite.lines)
    if missed:
        sys.exit(f"{missed} of the lines missed their targets")


def main() -> None:
    args = _parse()
    with tempfile.TemporaryDirectory(prefix="tensorweft-") as folder:
        launch.install_package(args.package or weft.build("//python:package"), Path(folder))
        _compare(args, Path(folder))


if __name__ == "__main__":
    main()

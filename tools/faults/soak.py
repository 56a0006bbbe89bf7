"""Runs many steps on three workers, and fails unless each process's resources stay flat.

The first fifth of a run warms it up. Of the samples that follow, the median of the last quarter is
compared with that of the first.
"""

import argparse
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.bench import report
from tools.faults import command
from tools.faults.process import BrokenPromiseError, Usage
from tools.faults.rig import CLIENT, RIGS

RUNS = {
    "shm": ("inference", "shm"),
    "tcp": ("inference", "tcp"),
    "grpc": ("inference", "grpc"),
    "training": ("Trainer", "tcp"),
}
_MIB = 2**20
# Over the default run, one smallest heap block lost in each step is nearly twice this.
ALLOWED_GROWTH = _MIB
_SAMPLES = 100

# A process's usage early in a run, and late.
type Trend = tuple[Usage, Usage]


def trend(samples: Sequence[Usage]) -> Trend:
    def median(part: Sequence[Usage]) -> Usage:
        return Usage(
            statistics.median_low(sample.memory for sample in part),
            statistics.median_low(sample.threads for sample in part),
            statistics.median_low(sample.descriptors for sample in part),
        )

    warm = samples[len(samples) // 5 :]
    quarter = len(warm) // 4
    return median(warm[:quarter]), median(warm[-quarter:])


def is_flat(early: Usage, late: Usage) -> bool:
    return (
        late.memory <= early.memory + ALLOWED_GROWTH
        and late.threads <= early.threads
        and late.descriptors <= early.descriptors
    )


def _soak(package: Path, work: str, transport: str, steps: int) -> dict[str, Trend]:
    with RIGS[work](package, transport) as rig:
        rig.start()
        client, done = rig.processes[CLIENT], 0
        samples: dict[str, list[Usage]] = {p.name: [] for p in rig.processes.values()}
        for sample in range(1, _SAMPLES + 1):
            while done < steps * sample / _SAMPLES:
                line = rig.next_news(client).text
                if line.startswith(rig.ERROR):
                    raise client.broke("failed with no fault")
                done = int(line.removeprefix(rig.PROGRESS))
            for process in rig.processes.values():
                samples[process.name].append(process.usage())
            if sample % 10 == 0:
                memory = ", ".join(f"{each[-1].memory / _MIB:.1f}" for each in samples.values())
                print(f"{work} over {transport}: step {done:,}; {memory} MiB", file=sys.stderr)
    return {name: trend(each) for name, each in samples.items()}


def table(results: Mapping[tuple[str, str], Mapping[str, Trend]]) -> str:
    header = "Work", "Process", "Memory, MiB", "Threads", "Descriptors", "Flat"
    rows = (
        [
            f"{work} over {transport}",
            name,
            f"{early.memory / _MIB:.1f} to {late.memory / _MIB:.1f}",
            f"{early.threads} to {late.threads}",
            f"{early.descriptors} to {late.descriptors}",
            "yes" if is_flat(early, late) else "**no**",
        ]
        for (work, transport), trends in results.items()
        for name, (early, late) in trends.items()
    )
    return report.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/faults/soak", description=__doc__)
    parser.add_argument("runs", nargs="*", choices=RUNS, help="default: all")
    parser.add_argument(
        "--steps", type=command.at_least(1000), default=100_000, help="default: 100,000"
    )
    args = command.start(parser)
    results = {}
    for name in args.runs or RUNS:
        try:
            results[RUNS[name]] = _soak(args.package, *RUNS[name], args.steps)
        except BrokenPromiseError as error:
            sys.exit(f"error: {error}")
    summary = f"{args.steps:,} steps each, on {report.machine()}."
    command.publish("soak", f"{table(results)}\n\n{summary}", args.write)
    if not all(is_flat(*each) for trends in results.values() for each in trends.values()):
        sys.exit("error: a process did not stay flat")


if __name__ == "__main__":
    main()

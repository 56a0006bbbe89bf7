"""Kills, freezes and cuts off real workers and ranks, each in a network namespace of its own.

It fails if a fault leads to a hang, a crash, a wrong value, or an error that is late or does not
name the victim, or if work does not succeed afterwards. Use an otherwise idle machine.
"""

import argparse
import collections
import itertools
import os
import signal
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from tools.bench import report
from tools.faults import command, faults
from tools.faults.faults import Fault, Kind, Outcome
from tools.faults.process import BrokenPromiseError
from tools.faults.rig import RIGS

# None for a fault after which something went wrong.
type Results = Mapping[Fault, Outcome | None]


def _inject_all(batch: Sequence[Fault], args: argparse.Namespace) -> Results:
    """They share one rig, until one leaves it in an unknown state."""
    results: dict[Fault, Outcome | None] = {}
    while len(results) < len(batch):
        fault = batch[len(results)]
        try:
            with RIGS[fault.work](args.package, fault.transport) as rig:
                for fault in batch[len(results) :]:
                    results[fault] = outcome = faults.inject(fault, rig)
                    took = report.duration(outcome.seconds)
                    _log(f"{fault}: {took}", *(outcome.errors if args.verbose else []))
        except BrokenPromiseError as error:
            results[fault] = None
            _log(f"{fault}: FAILED: {error}")
    return results


def _log(*lines: str) -> None:
    sys.stderr.write("\n    ".join(lines) + "\n")


def _row(kind: Kind, outcomes: Sequence[Outcome | None]) -> list[str]:
    passed = [outcome for outcome in outcomes if outcome]
    times = [outcome.seconds for outcome in passed]
    missed = ": **missed**" if max(times, default=0) > kind.promise else ""
    return [
        kind.value,
        str(len(outcomes)),
        str(len(outcomes) - len(passed)),
        str(sum(bool(outcome.errors) for outcome in passed)),
        report.duration(statistics.median(times)) if times else "-",
        report.duration(max(times)) if times else "-",
        f"{kind.promise} s{missed}",
    ]


def table(results: Results) -> str:
    header = "Fault", "Count", "Went wrong", "Clean errors", "Median time", "Worst time", "Promise"
    by_kind = {kind: [o for fault, o in results.items() if fault.kind is kind] for kind in Kind}
    return report.table(header, (_row(kind, each) for kind, each in by_kind.items() if each))


def _summary(results: Results, seed: int, seconds: float) -> str:
    def tally(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))

    return (
        f"{len(results)} faults from seed {seed}, in {seconds:.0f} s on {report.machine()}.\n"
        f"By work: {tally(collections.Counter(fault.work for fault in results))}. "
        f"By transport: {tally(collections.Counter(fault.transport for fault in results))}."
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/faults/inject", description=__doc__)
    count = command.at_least(1)
    parser.add_argument("--faults", type=count, default=200, help="default: 200")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--only", type=count, nargs="+", metavar="N", help="replay these faults")
    jobs = 3 * len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=count, default=jobs, help="clusters at once (3 a core)")
    parser.add_argument("--allow-late", action="store_true", help="for a busy machine")
    parser.add_argument("--verbose", action="store_true", help="print every error")
    return parser


def main() -> None:
    # Ctrl-C ends this process at once, and its children and their networks go with it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    args = command.start(_parser())
    batches = collections.defaultdict(list)
    for fault in itertools.islice(faults.plan(args.seed), max(args.only or [args.faults])):
        if not args.only or fault.number in args.only:
            batches[fault.work, fault.transport].append(fault)

    start = time.monotonic()
    longest_first = sorted(batches.values(), key=len, reverse=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        parts = pool.map(lambda batch: _inject_all(batch, args), longest_first)
        results = {fault: outcome for part in parts for fault, outcome in part.items()}
    summary = _summary(results, args.seed, time.monotonic() - start)
    command.publish("faults", f"{table(results)}\n\n{summary}", args.write)

    failed = sorted(
        fault.number
        for fault, outcome in results.items()
        if outcome is None or (outcome.seconds > fault.kind.promise and not args.allow_late)
    )
    if failed:
        numbers = " ".join(map(str, failed))
        sys.exit(
            f"error: some failed or were late; replay with --seed {args.seed} --only {numbers}"
        )


if __name__ == "__main__":
    main()

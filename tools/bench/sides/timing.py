"""What every side of a comparison shares. A side is a program that prints its figures as JSON."""

import json
import os
import statistics
import time
from collections.abc import Callable

KIB, MIB = 2**10, 2**20

# Bytes, and how often each size is timed. Counts are fixed, so that the ranks agree on them.
TRANSFERS = {4: 2000, 4 * KIB: 2000, 64 * KIB: 500, MIB: 200, 16 * MIB: 20, 256 * MIB: 5}
ALL_REDUCES = {4 * KIB: 1000, MIB: 200, 64 * MIB: 10}
HANDOVER = 64 * MIB


def size_name(size: int) -> str:
    unit, name = (MIB, "MiB") if size >= MIB else (KIB, "KiB") if size >= KIB else (1, "B")
    return f"{size // unit} {name}"


def median_seconds(step: Callable[[], object], repeats: int) -> float:
    """Times each call apart, after a tenth as many that warm up."""
    for _ in range(max(2, repeats // 10)):
        step()
    clock, times = time.perf_counter_ns, []
    for _ in range(repeats):
        start = clock()
        step()
        times.append(clock() - start)
    return statistics.median(times) / 1e9


def report(case: str, value: float) -> None:
    """One write, so that ranks cannot interleave."""
    os.write(1, f"{json.dumps({'case': case, 'value': value})}\n".encode())


def require(condition: object, what: str) -> None:
    if not condition:
        raise SystemExit(f"error: {what}")


def seconds_since_launch() -> float:
    return time.monotonic() - float(os.environ["BENCH_LAUNCHED_AT"])

"""One rank of a transfer or all-reduce benchmark.

Usage: ranks.py weft|mpi|gloo transfer|all-reduce|handover [TRANSPORT]

Every system gets the same NumPy arrays, and the same loop.
"""

import atexit
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tools.bench.sides import timing


@dataclass(frozen=True)
class System:
    rank: int
    size: int
    # Each takes what `wrap` made of an array. The first two take the peer's rank too.
    send: Callable[[Any, int], object]
    recv: Callable[[Any, int], object]
    all_reduce: Callable[[Any], object]
    wrap: Callable[[Any], Any] = lambda array: array


def weft() -> System:
    import tensorweft as tw

    group = tw.Group.from_env(transports=[sys.argv[3]])
    return System(
        group.rank,
        group.size,
        group.send,
        lambda array, source: group.recv(source, "", array),
        group.all_reduce,
    )


def mpi() -> System:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    return System(
        world.rank,
        world.size,
        world.Send,
        world.Recv,
        lambda array: world.Allreduce(MPI.IN_PLACE, array),
    )


def gloo() -> System:
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")
    atexit.register(distributed.destroy_process_group)
    return System(
        distributed.get_rank(),
        distributed.get_world_size(),
        distributed.send,
        distributed.recv,
        distributed.all_reduce,
        torch.from_numpy,
    )


def pattern(size: int) -> Any:
    """Whole numbers, so that sums are exact in any order."""
    return np.resize(np.arange(1, 65522, dtype=np.float32), size // 4)


def transfer(system: System, size: int, repeats: int) -> float:
    array = np.zeros(size // 4, np.float32)
    value, send, recv = system.wrap(array), system.send, system.recv

    def there_and_back() -> None:
        send(value, 1)
        recv(value, 1)

    def back_and_there() -> None:
        recv(value, 0)
        send(value, 0)

    trip = back_and_there if system.rank else there_and_back
    seconds = timing.median_seconds(trip, repeats) / 2
    array[:] = 0 if system.rank else pattern(size)
    trip()
    timing.require(np.array_equal(array, pattern(size)), f"{size} bytes arrived changed")
    return seconds


def all_reduce(system: System, size: int, repeats: int) -> float:
    array = np.zeros(size // 4, np.float32)
    value, reduce = system.wrap(array), system.all_reduce
    seconds = timing.median_seconds(lambda: reduce(value), repeats // (system.size // 2))
    array[:] = pattern(size) * (system.rank + 1)
    reduce(value)
    expected = pattern(size) * sum(range(1, system.size + 1))
    timing.require(np.array_equal(array, expected), f"the sum of {size} bytes is wrong")
    return seconds


def handover(system: System, size: int, repeats: int) -> float:
    """A send of what was just written, a read of all of it, and the answer's way back."""
    array, largest = np.zeros(size // 4, np.float32), np.zeros(1, np.float32)
    times = []
    for i in range(repeats):
        if system.rank:
            system.recv(system.wrap(array), 0)
            largest[0] = array.max()
            system.send(system.wrap(largest), 0)
            continue
        array.fill(i)
        start = time.perf_counter()
        system.send(system.wrap(array), 1)
        system.recv(system.wrap(largest), 1)
        times.append(time.perf_counter() - start)
        timing.require(largest[0] == i, "the maximum is wrong")
    return statistics.median(times[4:] or [0.0])


def main() -> None:
    system = {"weft": weft, "mpi": mpi, "gloo": gloo}[sys.argv[1]]()
    work, sizes = {
        "transfer": (transfer, timing.TRANSFERS),
        "all-reduce": (all_reduce, timing.ALL_REDUCES),
        "handover": (handover, {timing.HANDOVER: 24}),
    }[sys.argv[2]]
    for size, repeats in sizes.items():
        seconds = work(system, size, repeats)
        if system.rank == 0:
            timing.report(timing.size_name(size), seconds)
    # No rank may hang up while another is still reading.
    system.all_reduce(system.wrap(np.zeros(1, np.float32)))


if __name__ == "__main__":
    main()

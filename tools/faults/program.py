"""A user's program, which works and checks its results until it is told to stop, or an error comes.

Usage: program.py inference|Trainer|Group RANK FOLDER, where FOLDER is its own and holds model.onnx.
It takes one order a line, and answers with lines of its own:

    start TRANSPORTS REPLICAS ADDRESSES   Connects anew and works: "step N" now and then, and at an
                                          error "failed CODE: MESSAGE". With several transports it
                                          goes on after an error.
    recover                               Loads the model again on the same Cluster: "recovered".
    carry-on                              Keeps the same Session or Trainer: "recovered".

A rank takes only "start", and says "joined" first. A wrong value, or an error during recovery, ends
the program with a traceback.
"""

import collections
import contextlib
import functools
import itertools
import select
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensorweft as tw

WIDTH = 128
_REPORT_EVERY = 10
_STEPS_OF_RECOVERY = 40
_IN_FLIGHT = 4
_MOST_ERRORS = 10
# From tensors that ride inside an offer, to one that crosses in several chunks.
_ROWS = [1, 2, 8, 32, 128] * 3 + [2048]
_ELEMENTS = [1, 16, 1024, 2**14] * 3 + [3 * 2**17]


def _require_equal(actual: Any, expected: Any, what: str) -> None:
    if not np.array_equal(actual, expected):
        raise AssertionError(f"{what} is wrong: {actual} is not {expected}")


class Inference:
    """Overlapping steps of a pipeline. Each has another input than its neighbours."""

    def __init__(self, folder: Path, cluster: tw.Cluster, replicas: int) -> None:
        self._load = functools.partial(
            tw.Session, folder / "model.onnx", cluster, replicas=replicas
        )
        self.reload()
        random = np.random.default_rng(0)
        self._inputs = [random.standard_normal((rows, WIDTH), np.float32) for rows in _ROWS]
        self._outputs = [self._session.run(None, {"x": x})[0].copy() for x in self._inputs]

    def reload(self) -> None:
        self._session = self._load()

    def steps(self) -> Iterator[None]:
        pending: collections.deque[tuple[tw.Buffer, Any]] = collections.deque()
        for x, y in itertools.cycle(zip(self._inputs, self._outputs, strict=True)):
            try:
                pending.append((self._session.run_async(None, {"x": x})[0], y))
                if len(pending) == _IN_FLIGHT:
                    self._check(*pending.popleft())
                    yield
            except tw.Error:
                # Every step must end, with its value or with an error.
                for step in pending:
                    with contextlib.suppress(tw.Error):
                        self._check(*step)
                raise

    @staticmethod
    def _check(buffer: tw.Buffer, expected: Any) -> None:
        _require_equal(buffer.numpy(), expected, "an output")


class Training:
    """Takes the same steps from one checkpoint again and again, which must give the same bits."""

    def __init__(self, folder: Path, cluster: tw.Cluster, replicas: int) -> None:
        self._load = functools.partial(
            tw.Trainer, folder / "model.onnx", cluster, optimizer=tw.AdamW(), replicas=replicas
        )
        self.reload()
        self._checkpoint = folder / "checkpoint"
        self._trainer.save_checkpoint(self._checkpoint)
        random = np.random.default_rng(0)
        self._batches = [
            ({"x": random.standard_normal((24, WIDTH), np.float32)}, random.integers(10, size=24))
            for _ in range(_STEPS_OF_RECOVERY - 1)  # So a recovery compares the weights too.
        ]
        self._losses = [self._trainer.step(*batch) for batch in self._batches]
        self._weights = {name: w.copy() for name, w in self._trainer.parameters().items()}

    def reload(self) -> None:
        self._trainer = self._load()

    def steps(self) -> Iterator[None]:
        while True:
            self._trainer.load_checkpoint(self._checkpoint)
            for batch, loss in zip(self._batches, self._losses, strict=True):
                _require_equal(self._trainer.step(*batch), loss, "a loss")
                yield
            for name, weight in self._trainer.parameters().items():
                _require_equal(weight, self._weights[name], name)


class Exchange:
    """Collectives and transfers, of values that tell the operation, the rank and the element."""

    def __init__(self, group: tw.Group) -> None:
        self._group = group
        # One that fails, perhaps on this rank alone, has had its turn.
        self._turns = itertools.count()

    def steps(self) -> Iterator[None]:
        group, rank, size = self._group, self._group.rank, self._group.size
        for turn in self._turns:
            lap, operation = divmod(turn, 5)
            first = lap * 5 + min(operation, 3)  # A receive expects the values of its send.
            count = _ELEMENTS[lap % len(_ELEMENTS)]
            values = np.arange(first, first + size * count).reshape(size, count)
            own, root = values[rank].copy(), lap % size
            if operation == 0:
                _require_equal(group.all_reduce(own), values.sum(0), "an all-reduce")
            elif operation == 1:
                _require_equal(group.broadcast(own, root), values[root], "a broadcast")
            elif operation == 2:
                _require_equal(group.all_gather(own), values, "an all-gather")
            elif operation == 3:
                group.send(own, (rank + 1) % size)
            else:
                _require_equal(group.recv((rank - 1) % size), values[rank - 1], "a transfer")
            yield


def _work(steps: Callable[[], Iterator[None]], goes_on: bool) -> None:
    done = 0
    for _attempt in range(_MOST_ERRORS if goes_on else 1):
        try:
            for _ in steps():
                done += 1
                if done % _REPORT_EVERY == 0:
                    print("step", done, flush=True)
                    if select.select([sys.stdin], [], [], 0)[0]:
                        return
        except tw.Error as error:
            print(f"failed {error.code}:", *str(error).splitlines(), flush=True)


def _require_all_busy(cluster: tw.Cluster, transport: str) -> None:
    """A fault proves nothing about a worker or a transport that was not used."""
    for worker in cluster.stats():
        used = {peer.transport for peer in worker.peers}
        if worker.steps_finished == 0 or used != {transport}:
            raise AssertionError(f"{worker.address} took {worker.steps_finished} steps over {used}")


def _serve_as_client(kind: type[Inference | Training], folder: Path) -> None:
    while True:
        _, names, replicas, addresses = input().split()
        transports = names.split(",")
        with tw.Cluster.connect(addresses.split(","), transports=transports) as cluster:
            work = kind(folder, cluster, int(replicas))
            _require_all_busy(cluster, transports[0])
            _work(work.steps, goes_on=len(transports) > 1)
            if input() == "recover":
                work.reload()
            collections.deque(itertools.islice(work.steps(), _STEPS_OF_RECOVERY), maxlen=0)
        print("recovered", flush=True)


def _serve_as_rank(rank: int) -> None:
    order = input()
    while True:
        _, names, _, addresses = order.split()
        master, *others = addresses.split(",")
        with tw.Group.join(rank, 1 + len(others), master, transports=names.split(",")) as group:
            print("joined", flush=True)
            _work(Exchange(group).steps, goes_on="," in names)
            # Leaving now would tell the others, who must find out for themselves.
            order = input()


if __name__ == "__main__":
    if sys.argv[1] == "Group":
        _serve_as_rank(int(sys.argv[2]))
    else:
        _serve_as_client(Inference if sys.argv[1] == "inference" else Training, Path(sys.argv[3]))

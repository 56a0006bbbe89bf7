"""Threads, child programs and foreign tensors for the tests."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

import tensorweft as tw

# The Soft-RoCE guest is emulated, and so is slow.
IN_GUEST = os.environ.get("WEFT_IN_GUEST") == "1"
# Those that need a card or a double have targets of their own, which set this.
TRANSPORTS = os.environ.get("TEST_TRANSPORTS", "shm,tcp,grpc").split(",")

# Seconds to wait for something that should be prompt. It only guards against hangs.
PATIENCE = 300 if IN_GUEST else 60

_PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np
import tensorweft as tw
sys.path.append({str(Path(__file__).parent)!r})
import models, support
# A shell starts its background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
transports = os.environ.get("TRANSPORT", "").split()
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
"""

T = TypeVar("T")
R = TypeVar("R")


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def on_threads(items: Sequence[T], work: Callable[[T], R]) -> list[R]:
    pool = ThreadPoolExecutor(len(items))
    try:
        return list(pool.map(work, items, timeout=PATIENCE))
    finally:
        pool.shutdown(wait=False)


def state_of(pid: int) -> str:
    """The letter that ps shows for the main thread, or "" if the process has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return ""
    return "" if state in "ZX" else state


def freeze(cluster: tw.Cluster) -> int:
    """Stops the first worker, so that its steps cannot end, and returns its process id."""
    pid = cluster.stats()[0].pid
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
    return pid


@contextlib.contextmanager
def frozen(cluster: tw.Cluster) -> Iterator[None]:
    pid = freeze(cluster)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    return port


def options_for(transport: str, **options: Any) -> dict[str, Any]:
    """For a Cluster whose workers exchange tensors over `transport`."""
    patient = {"connect_timeout": PATIENCE, "peer_timeout": PATIENCE, "threads": 1}
    device = "cuda" if transport == "nccl" else None
    return patient | {"transports": [transport], "device": device} | options


@contextlib.contextmanager
def worker(listen: str = "127.0.0.1:0", *flags: str) -> Iterator[str]:
    """Runs `weft worker`, and gives its address."""
    program = str(Path(tw.__file__).with_name("weft"))
    command = [program, "worker", "--threads=1", "--listen", listen]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            assert select.select([process.stdout], [], [], PATIENCE)[0], "the worker is stuck"
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class OldForeign(Foreign):
    """The same, from before DLPack had versions."""

    def __dlpack__(self, stream: object = None) -> Any:  # type: ignore[override]
        return self._array.__dlpack__()


class Program:
    """A child interpreter that has imported the usual modules, and that reports with `say`."""

    def __init__(self, *parts: str, **environment: str) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PRELUDE + "\n".join(map(textwrap.dedent, parts))],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
        )
        self.pid = self._process.pid

    def says_something(self, seconds: float) -> bool:
        return bool(select.select([self._process.stdout], [], [], seconds)[0])

    def read(self) -> str:
        """Its next line."""
        assert self._process.stdout is not None
        assert self.says_something(PATIENCE), f"the program is stuck\n{self.errors()}"
        line = self._process.stdout.readline().decode()
        assert line, f"the program ended with {self._process.wait()}\n{self.errors()}"
        return line.strip()

    def signal_when_asleep(self, number: int = signal.SIGINT) -> None:
        time.sleep(0.2)
        assert eventually(lambda: state_of(self.pid) == "S")
        self._process.send_signal(number)

    def errors(self) -> str:
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode()

    def wait(self) -> int:
        return self._process.wait(PATIENCE)

    def ends_cleanly(self) -> None:
        assert (self.wait(), self.errors()) == (0, "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._process, self._errors:
            self._process.kill()

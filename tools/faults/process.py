"""A child process, whose lines are read as they come."""

import collections
import os
import queue
import re
import select
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.faults.network import Namespace

# Seconds after which a wait counts as a hang.
PATIENCE = 60


class BrokenPromiseError(Exception):
    """A hang, a crash, a wrong value or a poor error."""


@dataclass(frozen=True)
class Line:
    time: float  # When it was read, by time.monotonic.
    text: str


@dataclass(frozen=True)
class Usage:
    memory: int  # Bytes, resident or swapped out.
    threads: int
    descriptors: int


class Process:
    """It is killed when the thread that made it ends."""

    def __init__(
        self, name: str, command: Sequence[str], host: Namespace, variables: Mapping[str, str]
    ) -> None:
        self.name = name
        self._output, their_end = os.pipe()
        os.set_blocking(self._output, False)
        with host.entered():
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=their_end,
                stderr=their_end,
                bufsize=0,
                process_group=0,
            )
        os.close(their_end)
        self._reading = threading.Lock()
        self._partial_line = b""
        self._lines: queue.SimpleQueue[Line | None] = queue.SimpleQueue()
        self._latest: collections.deque[str] = collections.deque(maxlen=10)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        while self.catch_up():
            select.select([self._output], [], [])
        self._lines.put(None)

    def catch_up(self) -> bool:
        """Reads all that it has written so far, and returns whether more may come."""
        with self._reading:
            try:
                while data := os.read(self._output, 2**16):
                    *lines, self._partial_line = (self._partial_line + data).split(b"\n")
                    for line in lines:
                        self._latest.append(line.decode(errors="replace"))
                        self._lines.put(Line(time.monotonic(), self._latest[-1]))
            except BlockingIOError:
                return True
        return False

    def broke(self, how: str) -> BrokenPromiseError:
        return BrokenPromiseError("\n    ".join([f"{self.name} {how}", *self._latest.copy()]))

    def tell(self, line: str) -> None:
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            raise self._ended() from None

    def expect(self, pattern: str, after: float = 0) -> Line:
        """Skips to the next line that starts with `pattern`, and came `after` that time."""
        deadline = time.monotonic() + PATIENCE
        while (left := deadline - time.monotonic()) > 0:
            try:
                line = self._lines.get(timeout=left)
            except queue.Empty:
                break
            if line is None:
                raise self._ended()
            if line.time > after and re.match(pattern, line.text):
                return line
        raise self.broke(f"did not say {pattern!r} within {PATIENCE} s")

    def _ended(self) -> BrokenPromiseError:
        return self.broke(f"ended with status {self._process.wait()}")

    def require_running(self) -> None:
        if self._process.poll() is not None:
            self._reader.join()
            raise self._ended()

    def require_end(self, status: int) -> None:
        self._reader.join(PATIENCE)
        if self._reader.is_alive():
            raise self.broke(f"did not end within {PATIENCE} s")
        if self._process.wait() != status:
            raise self._ended()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def usage(self) -> Usage:
        self.require_running()
        folder = Path(f"/proc/{self._process.pid}")
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        return Usage(
            # Not the pages of files: the kernel drops those at will, which would hide a leak.
            memory=sum(
                int(status[key].split()[0]) * 1024 for key in ("RssAnon", "RssShmem", "VmSwap")
            ),
            threads=int(status["Threads"]),
            descriptors=len(list((folder / "fd").iterdir())),
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._reader.join()
        os.close(self._output)

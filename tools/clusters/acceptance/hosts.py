"""Machines that share a network, and no memory, processes or writable files."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tools.faults.network import Namespace, address
from tools.faults.process import PATIENCE


class Host:
    """Its programs see `data` at /data, `software` where it is, and the system's programs."""

    def __init__(self, number: int, network: Namespace, folder: Path, software: Path) -> None:
        self.address = address(number)
        self.name = f"host{number}"
        self.data = folder / "data"
        self.data.mkdir(parents=True)
        self._network = network
        self._software = software
        self._etc = folder / "etc"
        self._etc.mkdir()
        (self._etc / "hosts").write_text("127.0.0.1 localhost\n")
        (self._etc / "passwd").write_text("root:x:0:0::/tmp:/bin/sh\n")
        self._processes: list[subprocess.Popen[str]] = []

    def learn(self, where: str, *names: str) -> None:
        """From now on these names resolve to that address, for programs that are running too."""
        with (self._etc / "hosts").open("a") as file:
            print(where, *names, file=file)

    def start(
        self, command: Sequence[str | Path], variables: Mapping[str, str]
    ) -> subprocess.Popen[str]:
        """Starts the command as a container would: as process 1, and with no privileges."""
        toolchain = Path(os.environ["WEFT_CACHE_DIR"]) / "env"
        shown = ["/usr", "/bin", "/lib", "/lib64", "/sys", str(toolchain), str(self._software)]
        container = [
            *["bwrap", "--unshare-ipc", "--unshare-pid", "--as-pid-1", "--die-with-parent"],
            *["--unshare-uts", "--hostname", self.name, "--cap-drop", "ALL"],
            *["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"],
            *(word for path in shown for word in ("--ro-bind", path, path)),
            *["--ro-bind", str(self._etc), "/etc"],
            *["--bind", str(self.data), "/data", "--chdir", "/data", "--remount-ro", "/"],
        ]
        search_path = f"{self._software}/tensorweft:/usr/bin:/bin"
        with self._network.entered():
            process = subprocess.Popen(
                [*container, *command],
                env={"PATH": search_path, "HOME": "/tmp", **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
            )
        self._processes.append(process)
        return process

    def await_failed_lookup(self) -> None:
        """An unknown name is asked of a name server on loopback, where there is none."""
        self._await_count("Udp:", "NoPorts")

    def await_refused_call(self) -> None:
        self._await_count("Tcp:", "AttemptFails")

    def await_file(self, name: str) -> Path:
        self._await(name, (self.data / name).exists)
        return self.data / name

    def _await_count(self, protocol: str, counter: str) -> None:
        def has_risen() -> bool:
            with self._network.entered():
                lines = Path("/proc/thread-self/net/snmp").read_text().splitlines()
            names, counts = (line.split() for line in lines if line.startswith(protocol))
            return int(counts[names.index(counter)]) > 0

        self._await(counter, has_risen)

    def _await(self, what: str, has_come: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not has_come():
            assert all(process.poll() is None for process in self._processes), "a program ended"
            assert time.monotonic() < deadline, f"{self.name} has no {what}"
            time.sleep(0.01)

    def terminate(self) -> None:
        """Sends SIGTERM to each container's process 1, which bwrap would not pass on."""
        for process in self._processes:
            for child in (
                Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            ):
                os.kill(int(child), signal.SIGTERM)

    def close(self) -> None:
        for process in self._processes:
            with process:
                process.kill()


def finish(process: subprocess.Popen[str]) -> str:
    """Waits for it to succeed, and returns what it printed."""
    printed, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    return printed

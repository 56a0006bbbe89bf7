"""Runs one side of a comparison, in its own environment, and collects its figures."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_DEADLINE_SECONDS = 600
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
# The network is our own, so these are free. A side may use the next one too.
_PORTS = itertools.count(20_000, 2)

type Figures = dict[str, float]


@dataclass(frozen=True)
class Side:
    name: str
    environment: str  # Of tools/toolchain.
    command: tuple[str, ...]  # A module of tools/bench/sides, and its arguments.
    ranks: int = 1
    mpi_layer: str | None = None  # If set, mpirun starts the ranks, with this transport.


class SideError(Exception):
    """A side failed, or got a wrong result."""


@functools.cache
def install(environment: str) -> Path:
    """Returns the environment's folder of programs."""
    script = "import sys; print(sys.executable)"
    command = [str(ROOT / "tools/toolchain/run"), environment, "python", "-c", script]
    return Path(subprocess.check_output(command, text=True).splitlines()[-1]).parent


def install_package(built: Path, folder: Path) -> None:
    """Copies our package and compiles its Python, as pip does and as the peers' installers did."""
    shutil.copytree(built, folder, copy_function=shutil.copy, dirs_exist_ok=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", str(folder)], check=True)


def leave_the_network() -> None:
    """PyTorch and TensorFlow listen on every interface, so this leaves them only loopback."""
    user, group = os.getuid(), os.getgid()
    try:
        os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if user else 0))
    except OSError as error:
        sys.exit(f"error: the benchmarks need a network namespace of their own: {error.strerror}")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))


def _variables(side: Side, package: Path) -> dict[str, str]:
    return os.environ | {
        "PATH": f"{install(side.environment)}:{os.environ['PATH']}",
        "PYTHONPATH": f"{package}:{ROOT}",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(next(_PORTS)),
        "WORLD_SIZE": str(side.ranks),
        # The peers' best settings.
        "OMP_NUM_THREADS": "1",
        "THP_MEM_ALLOC_ENABLE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "TP_SOCKET_IFNAME": "lo",
        "NO_GCE_CHECK": "true",
        "BENCH_LAUNCHED_AT": str(time.monotonic()),
    }


def _commands(side: Side) -> list[list[str]]:
    module, *arguments = side.command
    python = ["python", "-P", "-m", f"tools.bench.sides.{module}", *arguments]
    if side.mpi_layer is None:
        return [python] * side.ranks
    mpirun = f"""mpirun --allow-run-as-root -n {side.ranks} --host 127.0.0.1:{side.ranks}
        --mca pml ob1 --mca btl self,{side.mpi_layer} --mca btl_tcp_if_include lo
        --mca coll ^ucc,hcoll"""
    return [mpirun.split() + python]


def run(side: Side, package: Path, wrapper: Sequence[str] = ()) -> Figures:
    """Ends the other ranks when rank 0 has ended. `wrapper` goes before rank 0's command."""
    variables = _variables(side, package)
    with tempfile.TemporaryFile("w+") as output, contextlib.ExitStack() as stack:
        ranks = []
        for rank, command in enumerate(_commands(side)):
            process = subprocess.Popen(
                command if rank else [*wrapper, *command],
                cwd=ROOT,
                env=variables | {"RANK": str(rank)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(_kill, process)
        with contextlib.suppress(subprocess.TimeoutExpired):
            ranks[0].wait(_DEADLINE_SECONDS)
        output.seek(0)
        lines = output.read().splitlines()
        if ranks[0].returncode != 0:
            what = "did not end" if ranks[0].returncode is None else "failed"
            raise SideError("\n".join([f"{side.name} {what} in {side.command}:", *lines[-20:]]))
    reports = [json.loads(line) for line in lines if line.startswith('{"case"')]
    return {report["case"]: report["value"] for report in reports}


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)

"""Three workers or ranks on a network of their own, and the work that they do."""

import abc
import contextlib
import itertools
import json
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

import numpy as np

from tools.bench.launch import ROOT
from tools.bench.sides import graphs
from tools.faults.network import Network, address
from tools.faults.process import BrokenPromiseError, Line, Process

MEMBERS = 3
CLIENT = MEMBERS  # Its host.
TCP_PORTS = "7100-7199"
_WIDTH = 128  # As in program.py, which only the children can import.
_PORT = 7070


class Rig(abc.ABC):
    """Its members last from one fault to the next, unless they are killed."""

    # How a witness's lines start if they tell of progress, or of an error.
    PROGRESS = "step "
    ERROR = "failed "

    def __init__(self, package: Path, transport: str) -> None:
        self._package = package
        self._transport = transport
        self._variables = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": f"{package}:{ROOT}",
            "OPENBLAS_NUM_THREADS": "1",
            "WEFT_TOKEN": secrets.token_hex(),
            "WEFT_TCP_PORTS": TCP_PORTS,
        }
        self.processes: dict[int, Process] = {}  # By host.

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (self._folder / "model.onnx").write_bytes(graphs.mlp([_WIDTH] * 7))
            self.network = Network(MEMBERS + 1, shared=self._transport == "shm")
            stack.callback(self.network.close)
            stack.callback(self._close_processes)
            for member in range(MEMBERS):
                self.start_member(member)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _close_processes(self) -> None:
        for process in self.processes.values():
            process.close()

    def _spawn(self, host: int, name: str, *command: object) -> Process:
        if host in self.processes:
            self.processes[host].close()
        words = [str(word) for word in command]
        self.processes[host] = Process(name, words, self.network.hosts[host], self._variables)
        return self.processes[host]

    def _spawn_program(self, host: int, name: str, work: str) -> None:
        python = sys.executable, "-P", "-m", "tools.faults.program"
        self._spawn(host, name, *python, work, host, self._folder)

    def start_member(self, member: int) -> None:
        worker = self._spawn(
            member,
            f"worker {member}",
            *(self._package / "tensorweft/weft", "worker", "--threads", 1),
            *("--listen", f"{address(member)}:{_PORT}"),
        )
        worker.expect("listening on ")

    def name_of(self, member: int) -> str:
        """How an error starts to name it."""
        return f"worker {member} ({address(member)}:"

    def witnesses(self) -> dict[int, Process]:
        """The processes whose calls fail, by host."""
        return {CLIENT: self.processes[CLIENT]}

    def start(self, replicas: int = 1, may_fall_back: bool = False) -> None:
        """Returns once the work is going well."""
        self._transports = f"{self._transport},grpc" if may_fall_back else self._transport
        self._replicas = replicas
        self._begin()

    def _await_progress(self) -> None:
        for witness in self.witnesses().values():
            if self.next_news(witness).text.startswith(self.ERROR):
                raise witness.broke("failed with no fault")

    def next_news(self, witness: Process, after: float = 0) -> Line:
        return witness.expect(f"{self.PROGRESS}|{self.ERROR}", after)

    def _addresses(self, port: int = _PORT) -> str:
        return ",".join(f"{address(member)}:{port}" for member in range(MEMBERS))

    @abc.abstractmethod
    def _begin(self) -> None: ...

    @abc.abstractmethod
    def recover(self, members_were_lost: bool) -> None:
        """Checks that work succeeds again, as a user would go on after the error."""


class InferenceRig(Rig):
    WORK = "inference"

    def _begin(self) -> None:
        if CLIENT not in self.processes:
            self._spawn_program(CLIENT, "the client", self.WORK)
        self.processes[CLIENT].tell(
            f"start {self._transports} {self._replicas} {self._addresses()}"
        )
        self._await_progress()

    def recover(self, members_were_lost: bool) -> None:
        self.processes[CLIENT].tell("recover" if members_were_lost else "carry-on")
        self.processes[CLIENT].expect("recovered")


class TrainerRig(InferenceRig):
    WORK = "Trainer"


class GroupRig(Rig):
    def __init__(self, package: Path, transport: str) -> None:
        super().__init__(package, transport)
        # Rank 0 may still be in the old Group when another rank calls.
        self._ports = itertools.count(8000)

    def start_member(self, member: int) -> None:
        self._spawn_program(member, f"rank {member}", "Group")

    def name_of(self, member: int) -> str:
        return f"rank {member} ("  # In a shared namespace, it may listen on any address.

    def witnesses(self) -> dict[int, Process]:
        return dict(self.processes)

    def _begin(self) -> None:
        order = f"start {self._transports} 1 {self._addresses(next(self._ports))}"
        for rank in self.processes.values():
            rank.tell(order)
        for rank in self.processes.values():
            rank.expect("joined")
        self._await_progress()

    def recover(self, members_were_lost: bool) -> None:
        self._begin()


class CommandRig(Rig):
    """`weft train`, which recovers by itself."""

    PROGRESS = "epoch "
    ERROR = "warning: "

    def _train(self, epochs: int, *flags: object) -> Process:
        return self._spawn(
            CLIENT,
            "weft train",
            *(self._package / "tensorweft/weft", "train", self._folder / "model.onnx"),
            *("--data", self._folder / "data.npz", "--labels", "y", "--loss", "cross_entropy"),
            *("--optimizer", "adamw", "--batch-size", 24, "--epochs", epochs),
            *("--cluster", self._addresses(), "--replicas", self._replicas),
            *("--transport", self._transports, *flags),
        )

    def _begin(self) -> None:
        random = np.random.default_rng(0)
        x, y = random.standard_normal((240, _WIDTH), np.float32), random.integers(10, size=240)
        np.savez(self._folder / "data.npz", x=x, y=y)
        shutil.rmtree(self._folder / "checkpoint", ignore_errors=True)
        # However fast the machine, this run does not end before its fault.
        self._train(10**6, "--checkpoint", self._folder / "checkpoint", "--checkpoint-every", 23)
        self._await_progress()

    def recover(self, members_were_lost: bool) -> None:
        run = self.processes[CLIENT]
        now = time.monotonic()
        for _ in range(3):
            run.expect(self.PROGRESS, after=now)
        run.signal(signal.SIGINT)
        run.expect("stopped at step")
        run.require_end(128 + signal.SIGINT)
        self.network.heal()

        checkpoint = self._folder / "checkpoint"
        manifest = json.loads((checkpoint / "weft-checkpoint.json").read_bytes())
        epochs, output = manifest["position"]["epoch"] + 1, self._folder / "trained.onnx"
        self._train(epochs, "--output", output, "--checkpoint", checkpoint).require_end(0)
        disturbed = output.read_bytes()
        self._train(epochs, "--output", output).require_end(0)
        if output.read_bytes() != disturbed:
            raise BrokenPromiseError("the trained model differs from an undisturbed run's")
        self.processes.pop(CLIENT).close()


RIGS: dict[str, type[Rig]] = {
    "inference": InferenceRig,
    "Trainer": TrainerRig,
    "weft train": CommandRig,
    "Group": GroupRig,
}

"""Drives the weft command."""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tools.models import inputs
from tools.models.catalog import ROOT

_TIMEOUT_SECONDS = 600


class RunError(Exception):
    """weft failed, or did not do as it was asked."""


@dataclasses.dataclass(frozen=True)
class Setup:
    """Where a model runs. With no workers, it runs in the command's own process."""

    workers: int = 0
    transport: str | None = None
    threads: int | None = None

    def flags(self) -> list[str]:
        values = {"--local": self.workers, "--transport": self.transport, "--threads": self.threads}
        return [word for flag, value in values.items() if value for word in (flag, str(value))]


@dataclasses.dataclass(frozen=True)
class Result:
    outputs: inputs.Tensors
    # What `weft run --json` printed.
    report: dict[str, Any]


def add_program_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weft", type=Path, help="the program (default: build //tools/weft)")


def build(target: str = "//tools/weft:weft") -> Path:
    bazel = ROOT / "tools/bazel"
    if subprocess.call([bazel, "build", target], cwd=ROOT) != 0:
        sys.exit(f"error: {target} does not build")
    folder = subprocess.check_output([bazel, "info", "bazel-bin"], cwd=ROOT, text=True)
    return Path(folder.strip(), target.removeprefix("//").replace(":", "/"))


def _confirm(setup: Setup, report: dict[str, Any]) -> None:
    """A right answer proves nothing about a split or a transport that was not used."""
    busy = sum(1 for worker in report["workers"] if worker["nodes"])
    if setup.workers and busy != setup.workers:
        raise RunError(f"{busy} workers ran nodes, not {setup.workers}")
    transports = {edge["transport"] for edge in report["edges"]}
    if setup.transport and transports != {setup.transport}:
        raise RunError(f"tensors crossed over {sorted(transports)}, not {setup.transport}")


def run(program: Path, model: Path, feeds: inputs.Tensors, setup: Setup, repeat: int = 1) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        input_file, output_file = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        inputs.save(input_file, feeds)
        command = [str(program.absolute()), "run", str(model), "--json", "--repeat", str(repeat)]
        command += ["--input", str(input_file), "--output", str(output_file), *setup.flags()]
        try:
            process = subprocess.run(
                command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
            )
            if process.returncode != 0:
                raise RunError(f"exit status {process.returncode}: {process.stderr.strip()}")
            report = json.loads(process.stdout)
            _confirm(setup, report)
            with np.load(output_file) as outputs:
                return Result(dict(outputs), report)
        except (OSError, KeyError, ValueError, subprocess.TimeoutExpired) as error:
            raise RunError(f"{type(error).__name__}: {error}") from error

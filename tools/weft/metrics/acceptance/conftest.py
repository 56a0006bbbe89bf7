"""These tests run real workers under real clients. They need the built Python package.

tools/bazel build //python:package
tools/toolchain/run monitoring env PYTHONPATH=bazel-bin/python/package \\
    pytest tools/weft/metrics/acceptance
"""

import dataclasses
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw

PATIENCE = 120


@dataclasses.dataclass
class Worker:
    process: subprocess.Popen[str]
    address: str
    metrics_url: str | None


@pytest.fixture(scope="session")
def weft() -> Path:
    return Path(tw.__file__).absolute().with_name("weft")


@pytest.fixture(scope="session")
def model(pytestconfig: pytest.Config) -> Path:
    return pytestconfig.rootpath / "examples/digits/model.onnx"


@pytest.fixture(scope="session")
def feeds(model: Path) -> dict[str, np.ndarray]:
    return {"images": np.load(model.with_name("images.npy"))}


@pytest.fixture
def start_worker(weft: Path) -> Iterator[Callable[..., Worker]]:
    """Starts `weft worker` on loopback, with further flags, and waits until it listens."""
    processes: list[subprocess.Popen[str]] = []

    def start(*flags: str | Path) -> Worker:
        words = [weft, "worker", "--listen", "127.0.0.1:0", "--threads", "1", *flags]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        assert process.stdout is not None
        deadline = threading.Timer(PATIENCE, process.kill)
        deadline.start()
        try:
            metrics_url = None
            for line in process.stdout:
                what, _, address = line.strip().partition(" on ")
                if what == "listening":
                    return Worker(process, address, metrics_url)
                metrics_url = address
        finally:
            deadline.cancel()
        pytest.fail("the worker did not start")

    yield start
    for process in processes:
        process.kill()
        process.communicate()

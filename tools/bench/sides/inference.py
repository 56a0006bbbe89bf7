"""Either side of the inference benchmarks.

Usage: inference.py weft|onnxruntime WORK THREADS [WORKERS]

With no workers, a model runs in this process.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import tensorweft as tw
from tools.bench.sides import graphs, timing
from tools.models import catalog, compare, inputs, reference

CHAIN = 1000


class Runner:
    """Loads models into the runtime that the arguments name."""

    def __init__(self, runtime: str, threads: int, workers: int) -> None:
        self.is_ours = runtime == "weft"
        self.threads = threads
        self._workers = workers

    def load(self, model: Path | bytes, optimize: bool = True) -> Any:
        if not self.is_ours:
            return reference.open_session(model, self.threads, optimize)
        start = tw.Cluster.local if self._workers else tw.Cluster.in_process
        return tw.Session(model, start(self._workers or 1, threads=self.threads), optimize=optimize)


def chain(runner: Runner) -> None:
    session, feeds = runner.load(graphs.chain(CHAIN), optimize=False), {"x": np.ones(1, np.float32)}
    timing.require(session.run(None, feeds)[0] == CHAIN + 1, "the sum is wrong")
    timing.report("a node", timing.median_seconds(lambda: session.run(None, feeds), 2000) / CHAIN)


def time_model(runner: Runner, name: str) -> float:
    model = catalog.MODELS[name]
    session, feeds = runner.load(model.path()), model.make_inputs(inputs.Size.BENCH)
    seconds = timing.median_seconds(lambda: session.run(None, feeds), 9)
    if runner.is_ours:
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, feeds), strict=True))
        compare.require_match(outputs, reference.Session(model.path(), runner.threads).run(feeds))
    return seconds


def models(runner: Runner) -> None:
    for title, name in (
        ("ResNet-50", "resnet50-dynamo"),
        ("MiniLM", "minilm"),
        ("GPT-2", "gpt2-dynamo"),
    ):
        timing.report(title, time_model(runner, name))


def time_token(runner: Runner, session: Any, path: Path, past: int) -> float:
    """Each runtime holds its cache as it likes best, and the caller gets the logits."""
    random = np.random.default_rng(0)
    feeds: dict[str, Any] = {
        "input_ids": np.array([[7]]),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
    }
    caches = {
        name: random.standard_normal((1, int(shape[1]), past, int(shape[3])), np.float32)
        for name, (_, shape) in inputs.signature(path).items()
        if name not in feeds
    }
    if not runner.is_ours:
        return timing.median_seconds(lambda: session.run(None, feeds | caches), 30)

    names = [output.name for output in session.get_outputs()]
    resident = {
        name.replace("present", "past_key_values"): buffer[:, :, :past]
        for name, buffer in zip(names[1:], session.run_async(None, feeds | caches)[1:], strict=True)
    }
    seconds = timing.median_seconds(lambda: session.run(["logits"], feeds | resident), 30)
    (logits,) = session.run(["logits"], feeds | resident)
    expected = reference.Session(path).run(feeds | caches)["logits"]
    compare.require_match({"logits": logits}, {"logits": expected})
    return seconds


def tokens(runner: Runner) -> None:
    path = catalog.MODELS["gpt2-cached-legacy"].path()
    session = runner.load(path)
    for past in 16, 1000:
        timing.report(f"{past:,} past tokens", time_token(runner, session, path, past))


def stream(runner: Runner) -> None:
    """Starts all the requests at once. Each has ended when its last position's logits are here."""
    model, requests = catalog.MODELS["gpt2-dynamo"], 16
    session, feeds = runner.load(model.path()), model.make_inputs(inputs.Size.BENCH)
    expected = session.run(None, feeds)[0][:, -1]
    start = time.perf_counter()
    results = [session.run_async(None, feeds)[0][:, -1] for _ in range(requests)]
    timing.require(all(np.array_equal(one.numpy(), expected) for one in results), "logits differ")
    timing.report("a request", (time.perf_counter() - start) / requests)


if __name__ == "__main__":
    runtime, work, threads, *workers = sys.argv[1:]
    works = {"chain": chain, "models": models, "tokens": tokens, "stream": stream}
    works[work](Runner(runtime, int(threads), int(workers[0]) if workers else 0))

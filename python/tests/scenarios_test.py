"""Scenarios of docs/failure-cases.md that run on every transport."""

import contextlib
import os
import signal
import threading
import time

import models
import numpy as np
import pytest
from models import STAGES, node, value, weight
from numpy.testing import assert_array_equal
from support import IN_GUEST, TRANSPORTS, options_for

import tensorweft as tw

pytestmark = pytest.mark.skipif(
    TRANSPORTS == ["gdr"] and not IN_GUEST, reason="run tools/softroce/install"
)


@pytest.fixture(scope="module", params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def workers(transport):
    with tw.Cluster.local(2, **options_for(transport)) as cluster:
        yield cluster


@contextlib.contextmanager
def slowed(pid):
    """Stops and continues the process, over and over."""

    def stutter():
        while not done.wait(0.002):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.005)
            os.kill(pid, signal.SIGCONT)

    done = threading.Event()
    thread = threading.Thread(target=stutter)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*looks merged")
def test_a_slow_stage_reads_a_tied_weight_of_one_step(workers):
    # Both stages add the weight, so its owner sends the other a copy after each update. At this
    # rate a step takes exactly 1 from every element.
    width = 1 << (12 if IN_GUEST else 18)
    nodes = [node("Add", ["x", "tied"], "first"), node("Add", ["first", "tied"], "second")]
    model = models.model(
        [*nodes, node("ReduceMean", ["second"], "second_mean", keepdims=0)],
        [value("x", shape=[1, width])],
        [value("second_mean", shape=[])],
        [weight("tied", np.zeros((1, width), np.float32))],
    )
    trainer = tw.Trainer(
        model, workers, loss="model", optimizer=tw.SGD(lr=width / 2), train=["tied"], pins=STAGES
    )
    x = np.zeros((1, width), np.float32)
    copies = []
    with slowed(workers.stats()[1].pid):
        for step in range(12):
            # Even one element of another step would show in this mean, which is exact.
            assert trainer.step({"x": x}) == -2 * step
            copies.append(trainer.parameters()["tied"])
    for step, copy in enumerate(copies, 1):
        assert_array_equal(copy, x - step)


def test_empty_tensors_and_scalars_cross_between_stages(workers, transport):
    session = tw.Session(models.two_stages(), workers, pins=STAGES, optimize=False)
    for shape in [(0,), (3, 0), (), (3, 1000)]:
        x = np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
        assert_array_equal(session.run(None, {"x": x})[0], -2 * x, strict=True)
    assert [(edge.transport, edge.tensors) for edge in session.edge_stats()] == [(transport, 4)]


def test_two_replicas_share_one_row(workers):
    weights = np.arange(32 * 64, dtype=np.float32).reshape(32, 64) % 7
    x = np.arange(32, dtype=np.float32)[None]
    executor = tw.ParallelExecutor(models.linear(weights), workers)
    assert_array_equal(executor.run(None, {"x": x})[0], x @ weights, strict=True)

    trainer = tw.Trainer(
        models.linear(weights), workers, loss="mse", optimizer=tw.SGD(lr=32), replicas=2
    )
    assert trainer.step({"x": x}, x @ weights - 1) == 1
    assert_array_equal(trainer.parameters()["w"], weights - x.T)
    # Each replica has made the update, the one that had no row too.
    twice = np.repeat(x, 2, axis=0)
    assert trainer.evaluate({"x": twice}, twice @ (weights - x.T)).loss == 0

"""`device="cuda"`, on the double of the CUDA libraries."""

import os

import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorweft as tw

pytestmark = pytest.mark.skipif(
    "WEFT_CUDA_RUNTIME_LIBRARY" not in os.environ, reason="only Bazel provides the double"
)

WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)
X = np.arange(20, dtype=np.float32).reshape(5, 4)


@pytest.mark.filterwarnings("error")
def test_a_session_of_its_own():
    session = tw.Session(models.linear(WEIGHTS), device="cuda", providers=["CUDAExecutionProvider"])
    assert_array_equal(session.run(None, {"x": X})[0], X @ WEIGHTS)
    assert_array_equal(session.run_async(None, {"x": X})[0].numpy(), X @ WEIGHTS)


@pytest.mark.parametrize("key", [np.s_[:, -1], np.s_[-1], np.s_[::-2, None, 1:], np.s_[:0], ...])
def test_slices_a_buffer_on_the_gpu(key):
    session = tw.Session(models.linear(WEIGHTS), device="cuda")
    (y,) = session.run_async(None, {"x": X})
    assert_array_equal(y[key].numpy(), (X @ WEIGHTS)[key], strict=True)


def test_local_workers_take_the_gpus_in_turn():
    with tw.Cluster.local(2, device="cuda", connect_timeout=60, peer_timeout=60) as cluster:
        assert [worker.device for worker in cluster.stats()] == ["cuda:0", "cuda:1"]
        session = tw.Session(models.twice_and_square(), cluster, pins={"twice": 0, "square": 1})
        assert_array_equal(session.run(["square"], {"x": X})[0], 4 * X * X)


def test_parallel_executor_on_three_gpus_of_this_process():
    with tw.Cluster.in_process(3, device="cuda", peer_timeout=60) as cluster:
        executor = tw.ParallelExecutor(models.linear(WEIGHTS), cluster)
        assert_array_equal(executor.run(None, {"x": X})[0], X @ WEIGHTS)

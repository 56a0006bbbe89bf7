"""Sessions, Clusters and Buffers, in one interpreter."""

import asyncio
import gc
import os
import pickle
import signal
from pathlib import Path

import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import eventually, frozen, on_threads, state_of

import tensorweft as tw

DIGITS = Path("examples/digits")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_reads_digits_on_two_workers(cluster):
    session = tw.Session(DIGITS / "model.onnx", cluster)
    (digits,) = session.run(["digit"], {"images": np.load(DIGITS / "images.npy")})
    assert_array_equal(digits, np.load(DIGITS / "labels.npy"))
    assert all(worker.steps_finished > 0 for worker in cluster.stats())


def test_describes_inputs_and_outputs():
    session = tw.Session(str(DIGITS / "model.onnx"))
    assert session.get_inputs() == [tw.NodeArg("images", "tensor(float)", ["batch", 1, 8, 8])]
    assert session.get_outputs() == [
        tw.NodeArg("digit", "tensor(int64)", ["batch"]),
        tw.NodeArg("probabilities", "tensor(float)", ["batch", 10]),
    ]
    (unnamed,) = tw.Session(models.identity("float64", ["n", None, 0])).get_inputs()
    assert (unnamed.type, unnamed.shape) == ("tensor(double)", ["n", None, 0])


@pytest.mark.parametrize("names", [None, [], ["square"], ["square", "twice", "square"]])
def test_returns_the_outputs_that_are_named(cluster, names):
    session = tw.Session(models.twice_and_square(), cluster, pins={"twice": 0, "square": 1})
    values = {"twice": 2 * X, "square": 4 * X * X}
    expected = [values[name] for name in names or values]
    assert_array_equal(session.run(names, {"x": X}), expected)
    buffers = session.run_async(names, {"x": X})
    assert_array_equal([buffer.numpy() for buffer in buffers], expected)
    assert [buffer.worker for buffer in buffers] == [name == "square" for name in names or values]


def test_takes_the_arguments_of_onnxruntime():
    session = tw.Session(models.identity(), providers=["CPUExecutionProvider"], sess_options=None)
    (y,) = session.run(output_names=None, input_feed={"x": [[1, 2]]}, run_options=None)
    assert_array_equal(y, np.float32([[1, 2]]), strict=True)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not used"):
        tw.Session(models.identity(), providers=[("CUDAExecutionProvider", {})])


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["z"], {"x": X}, 'no output "z"; its outputs are "y"'),
        (None, {}, '"x"'),
        (None, {"x": X, "extra": X}, '"extra"'),
        (None, {"x": X.astype(np.float64)}, r"float64 \[2,3\].*float32 \[n,3\]"),
        (None, {"x": X.T}, r"float32 \[3,2\].*float32 \[n,3\]"),
        (None, {"x": X.astype(np.complex64)}, '"x".*complex64'),
        (None, {"x": [[1], [2, 3]]}, '"x"'),
        (None, {"x": None}, '"x".*object'),
    ],
)
def test_refuses_a_bad_request(names, feed, message):
    with pytest.raises(tw.InvalidArgumentError, match=message):
        tw.Session(models.identity(shape=["n", 3])).run(names, feed)


def test_names_other_mistakes(tmp_path):
    with pytest.raises(tw.Error, match=r"absent\.onnx") as raised:
        tw.Session(tmp_path / os.fsdecode(b"\xff") / "absent.onnx")
    assert pickle.loads(pickle.dumps(raised.value)).code == "NOT_FOUND"
    with pytest.raises(tw.Error):
        tw.Session(b"not a model")
    with pytest.raises(tw.Error, match="abacus"):
        tw.Session(models.identity(), device="abacus")
    with pytest.raises(tw.Error, match="abacus"):
        tw.Cluster.in_process(device="abacus")
    with pytest.raises(tw.InvalidArgumentError, match="at least one worker"):
        tw.Cluster.local(0)
    with pytest.raises(TypeError, match=r"no option 'thread'.*threads"):
        tw.Cluster.local(1, thread=1)
    with pytest.raises(TypeError, match="'transports' cannot be 'shm'"):
        tw.Cluster.local(1, transports="shm")
    with pytest.raises(TypeError, match=r"no option 'replica'.*replicas"):
        tw.Session(models.identity(), replica=2)


def test_buffers_feed_later_steps_without_passing_through_here(cluster):
    session = tw.Session(models.twice_and_square(), cluster, pins={"*": 0})
    x = np.ones(1 << 16, np.float32)
    state = cluster.put(x, worker=1)
    assert (state.worker, state.shape, state.dtype) == (1, x.shape, np.float32)

    def sent_here():
        return sum(p.bytes_sent for w in cluster.stats() for p in w.peers if p.peer == -1)

    before = sent_here()
    for _ in range(10):
        (state,) = session.run_async(["twice"], {"x": state})
    assert state.shape == x.shape
    assert sent_here() == before
    assert_array_equal(state.numpy(), 1024 * x)
    assert sent_here() == before + x.nbytes
    del state
    assert eventually(lambda: not any(worker.resident_buffers for worker in cluster.stats()))


def test_threads_share_a_session(cluster):
    session = tw.Session(models.twice_and_square(), cluster, replicas=2)

    def steps(thread):
        return [session.run(["twice"], {"x": [thread, step]})[0].tolist() for step in range(20)]

    assert on_threads(range(4), steps) == [[[2 * t, 2 * s] for s in range(20)] for t in range(4)]


def test_a_buffer_is_pending_and_then_ready(one_worker):
    session = tw.Session(models.identity(), one_worker)
    with frozen(one_worker):
        (buffer,) = session.run_async(None, {"x": X})
        assert not buffer.is_ready()
        assert repr(buffer) == "<tensorweft.Buffer on worker 0: pending>"
    assert eventually(buffer.is_ready)
    assert repr(buffer) == "<tensorweft.Buffer on worker 0: float32 [2, 3]>"


@pytest.mark.parametrize("names", [None, ["y"]])
def test_a_step_times_out(one_worker, names):
    session = tw.Session(models.identity(), one_worker)
    with frozen(one_worker), pytest.raises(tw.Error, match="worker 0") as raised:
        session.run(names, {"x": X}, timeout=0.05)
    assert raised.value.code == "DEADLINE_EXCEEDED"
    assert_array_equal(session.run(None, {"x": X})[0], X)


def test_awaiting_lets_the_loop_run(one_worker):
    session = tw.Session(models.identity(), one_worker)

    async def fetch(buffer):
        return await buffer

    async def main():
        with frozen(one_worker):
            buffers = [session.run_async(None, {"x": [i]})[0] for i in range(50)]
            tasks = [asyncio.create_task(fetch(buffer)) for buffer in buffers]
            done, _ = await asyncio.wait(tasks, timeout=0.05)
            assert not done
            tasks[0].cancel()
        return await asyncio.gather(buffers[0], *tasks[1:])

    assert_array_equal(asyncio.run(main()), [[i] for i in range(50)])
    gc.collect()
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    assert_array_equal(asyncio.run(main()), [[i] for i in range(50)])
    gc.collect()
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors


def test_a_lost_worker_fails_its_buffers_and_is_replaced(one_worker):
    session = tw.Session(models.identity(), one_worker)
    pid = one_worker.stats()[0].pid

    async def main(buffer):
        asyncio.get_running_loop().call_soon(os.kill, pid, signal.SIGKILL)
        await buffer

    with frozen(one_worker):
        (buffer,) = session.run_async(None, {"x": X})
        with pytest.raises(tw.Error, match="worker 0"):
            asyncio.run(main(buffer))
    assert "failed (worker 0" in repr(buffer)
    assert_array_equal(tw.Session(models.identity(), one_worker).run(None, {"x": X})[0], X)


@pytest.mark.parametrize("transport", ["inproc", "shm", "grpc"])
@pytest.mark.parametrize("size", [3, 1 << 20])
def test_closing_leaves_arrays_valid_and_fails_what_was_not_fetched(transport, size):
    x = np.arange(size, dtype=np.float32)
    start = tw.Cluster.in_process if transport == "inproc" else tw.Cluster.local
    with start(1, transports=[transport], connect_timeout=60) as cluster:
        session = tw.Session(models.identity(), cluster)
        fetched, unfetched = (session.run_async(None, {"x": x})[0] for _ in range(2))
        arrays = [session.run(None, {"x": x})[0], fetched.numpy(), np.from_dlpack(cluster.put(x))]
        assert unfetched.shape == x.shape
    cluster.close()

    assert_array_equal(fetched.numpy(), x)
    for use in [
        unfetched.numpy,
        unfetched.__dlpack__,
        lambda: np.asarray(unfetched),
        lambda: asyncio.run(asyncio.wait_for(unfetched, None)),
        lambda: session.run(None, {"x": x}),
        lambda: cluster.put(x),
        lambda: tw.Session(models.identity(), cluster),
    ]:
        with pytest.raises(tw.Error, match="closed"):
            use()
    cluster = session = fetched = unfetched = use = None
    gc.collect()
    assert_array_equal(arrays, [x] * 3)
    arrays[0] += arrays[1]
    assert_array_equal(arrays[0], 2 * x)


def test_closing_wakes_a_thread_that_waits(one_worker):
    session = tw.Session(models.identity(), one_worker)
    with frozen(one_worker):
        (buffer,) = session.run_async(None, {"x": X})
        with pytest.raises(tw.Error, match="closed"):
            on_threads([buffer.numpy, one_worker.close], lambda call: call())


def test_the_last_buffer_keeps_its_cluster_open():
    cluster = tw.Cluster.local(1, connect_timeout=60)
    pid = cluster.stats()[0].pid
    (buffer,) = tw.Session(models.identity(), cluster).run_async(None, {"x": X})
    del cluster
    assert_array_equal(buffer.numpy(), X)
    del buffer
    assert eventually(lambda: not state_of(pid))

"""Groups whose ranks are threads, and ParallelExecutor."""

import asyncio

import models
import numpy as np
import pytest
from layouts import BEYOND_DLPACK, LAYOUTS, WRITABLE_LAYOUTS
from numpy.testing import assert_allclose, assert_array_equal
from support import PATIENCE, TRANSPORTS, Foreign, on_threads

import tensorweft as tw

REDUCTIONS = {"sum": np.sum, "mean": np.mean, "min": np.min, "max": np.max, "product": np.prod}
# Fewer rows than ranks, and primes on either side of the switch between algorithms.
SHAPES = [(0,), (1,), (7, 3), (1009,), (100_003, 3)]


def local(size, transport):
    groups = tw.Group.local(size, transports=[transport], peer_timeout=PATIENCE, timeout=PATIENCE)
    yield groups
    for group in groups:
        group.close()


@pytest.fixture(
    scope="module",
    params=[(size, transport) for transport in TRANSPORTS for size in [1, 2, 3, 5, 8]],
    ids=str,
)
def groups(request):
    yield from local(*request.param)


@pytest.fixture(scope="module", params=TRANSPORTS)
def pair(request):
    yield from local(2, request.param)


@pytest.fixture
def fresh_trio():
    yield from local(3, "shm")


def inputs(groups, shape, dtype=np.float32):
    """A row for each rank. Small integers, so that sums and products are exact in any order."""
    return np.random.default_rng(len(groups)).integers(-5, 6, (len(groups), *shape)).astype(dtype)


def collect(groups, values, operation, *arguments):
    """Starts an operation on every rank from this one thread, and then waits for all."""
    futures = [
        getattr(group, operation)(np.array(value), *arguments, async_op=True)
        for group, value in zip(groups, values, strict=True)
    ]
    return [future.wait() for future in futures]


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_match_numpy(groups, op):
    for shape in SHAPES if op == "sum" else [(7, 3), (100_003,)]:
        values = inputs(groups, shape)
        expected = REDUCTIONS[op](values, axis=0)
        tolerance = {"rtol": 1e-6 if op == "mean" else 0, "strict": True}

        for result in collect(groups, values, "all_reduce", op):
            assert_allclose(result, expected, **tolerance)
        root = len(groups) // 2
        for rank, result in enumerate(collect(groups, values, "reduce", root, op)):
            assert_allclose(result, expected if rank == root else values[rank], **tolerance)
        shares = np.array_split(expected, len(groups))
        for result, share in zip(
            collect(groups, values, "reduce_scatter", op), shares, strict=True
        ):
            assert_allclose(result, share, **tolerance)


@pytest.mark.parametrize("shape", [(), *SHAPES], ids=str)
def test_movements_match_numpy(groups, shape):
    values = inputs(groups, shape, np.int16)
    for result in collect(groups, values, "broadcast", len(groups) - 1):
        assert_array_equal(result, values[-1], strict=True)
    for result in collect(groups, values, "all_gather"):
        assert_array_equal(result, values, strict=True)
    blocks = inputs(groups, (len(groups), *shape), np.int8)
    for rank, result in enumerate(collect(groups, blocks, "all_to_all")):
        assert_array_equal(result, blocks[:, rank], strict=True)


def test_all_ranks_get_the_same_bits_on_every_run(groups):
    for size in [11, 100_003]:
        values = np.random.default_rng(0).standard_normal((len(groups), size), np.float32)
        results = collect(groups, values, "all_reduce") + collect(groups, values, "all_reduce")
        assert len({result.tobytes() for result in results}) == 1
        assert_allclose(results[0], values.sum(axis=0), atol=1e-5)


def test_a_barrier_waits_for_the_last_rank(groups):
    early = [group.barrier(async_op=True) for group in groups[1:]]
    for future in early[:1]:
        with pytest.raises(TimeoutError):
            future.wait(timeout=0.05)
    assert not any(future.is_ready() for future in early)
    groups[0].barrier()
    for future in early:
        future.wait()


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int32", "int64", "uint64"])
def test_blocking_calls_work_in_place(pair, dtype):
    def work(group):
        x = np.arange(5, dtype=dtype) * (group.rank + 1)
        assert group.all_reduce(x) is x
        out = np.empty((2, 5), dtype)
        assert group.all_gather(x, out=out) is out
        return out

    assert_array_equal(on_threads(pair, work), np.tile(np.arange(5) * 3, (2, 2, 1)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_sent_right(pair, layout):
    x = LAYOUTS[layout](np.arange(120, dtype=np.float32).reshape(4, 5, 6))
    pair[0].send(x, 1)
    assert_array_equal(pair[1].recv(0), x)
    pair[0].broadcast(x, 0, async_op=True)
    assert_array_equal(pair[1].broadcast(np.empty(x.shape, np.float32), 0), x)


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
@pytest.mark.parametrize("rows", [4, 4000])
def test_each_layout_is_written_right(pair, layout, rows):
    def whole():
        return np.arange(rows * 30, dtype=np.float32).reshape(rows, 5, 6)

    original = WRITABLE_LAYOUTS[layout](whole())
    wholes = [whole(), whole()]
    views = [WRITABLE_LAYOUTS[layout](array) for array in wholes]
    targets = [views[0], views[1] if layout in BEYOND_DLPACK else Foreign(views[1])]
    on_threads(pair, lambda group: group.all_reduce(targets[group.rank]))
    assert_array_equal(views, [2 * original] * 2)

    pair[0].send(-original, 1)
    assert pair[1].recv(0, out=targets[1]) is targets[1]
    assert_array_equal(views[1], -original)
    # Nothing beside the view has changed.
    views[1][...] = original
    assert_array_equal(wholes[1], whole())


def test_keys_match_in_any_order_and_each_keeps_its_own(pair):
    for number, key in enumerate("abab"):
        pair[0].send(np.int64(number), 1, key=key)
    assert [pair[1].recv(0, key=key).item() for key in "bbaa"] == [1, 3, 0, 2]


def test_changing_an_array_after_send_changes_nothing(pair):
    x = np.arange(1 << 22, dtype=np.int32)
    pair[0].send(x, 1)
    expected, x[:] = x.copy(), -1
    received = pair[1].recv(0)
    assert_array_equal(received, expected)

    future = pair[1].recv(0, async_op=True)
    pair[0].send(received, 1)
    received[:] = -1
    assert_array_equal(future.wait(), expected)


def test_futures_can_be_awaited(pair):
    async def work(group):
        other = 1 - group.rank
        sent = group.send([group.rank], other, async_op=True)
        x = await group.recv(other, async_op=True)
        await sent
        return await group.all_gather(x, async_op=True)

    async def main():
        return await asyncio.gather(*map(work, pair))

    assert_array_equal(asyncio.run(main()), [[[1], [0]]] * 2)


def test_a_subgroup_has_its_own_ranks(fresh_trio):
    def work(group):
        if group.rank == 1:
            return None
        subgroup = group.subgroup([2, 0])
        return subgroup.rank, subgroup.size, subgroup.all_gather(group.rank).tolist()

    assert on_threads(fresh_trio, work) == [(1, 2, [2, 0]), None, (0, 2, [2, 0])]


def test_ranks_that_disagree_all_fail(fresh_trio):
    def work(group):
        with pytest.raises(tw.Error) as raised:
            group.all_reduce(np.zeros(5 if group.rank == 2 else 4, np.float32))
        return str(raised.value)

    for message in on_threads(fresh_trio, work):
        assert "[4]" in message
        assert "[5]" in message


def test_refuses_a_bad_request(fresh_trio):
    group = fresh_trio[0]
    with pytest.raises(tw.InvalidArgumentError, match="read-only"):
        group.all_reduce(np.broadcast_to(1, 3))
    with pytest.raises(tw.InvalidArgumentError, match="read-only"):
        group.recv(1, out=Foreign(np.broadcast_to(1, 3)))
    with pytest.raises(TypeError, match="cannot write to a list"):
        group.all_reduce([1])
    with pytest.raises(tw.InvalidArgumentError, match="no reduction 'median'; use sum"):
        group.all_reduce(np.zeros(1), "median")
    with pytest.raises(tw.InvalidArgumentError, match="3"):
        group.send([1], 3)
    group.close()
    with pytest.raises(tw.Error):
        group.barrier()


@pytest.mark.parametrize("refuses_first", [False, True])
@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        ("broadcast", [0]),
        ("all_reduce", []),
        ("reduce", [0]),
        ("all_gather", []),
        ("reduce_scatter", []),
        ("all_to_all", []),
    ],
)
def test_an_array_that_one_rank_refuses_fails_the_others(pair, operation, arguments, refuses_first):
    def refuse():
        with pytest.raises(tw.InvalidArgumentError, match="complex64"):
            getattr(pair[1], operation)(np.ones(2, np.complex64), *arguments)

    if refuses_first:
        refuse()
    future = getattr(pair[0], operation)(np.ones(2), *arguments, async_op=True)
    if not refuses_first:
        refuse()
    with pytest.raises(tw.Error, match=r"rank 1.*complex64"):
        future.wait(PATIENCE)
    assert_array_equal(collect(pair, [[1], [2]], "all_reduce"), [[3], [3]])


@pytest.mark.parametrize("op", ["median", None, np.zeros(2), np.array(["sum"])], ids=repr)
def test_a_reduction_that_one_rank_refuses_fails_the_others(pair, op):
    future = pair[0].all_reduce(np.ones(2), async_op=True)
    with pytest.raises((TypeError, tw.InvalidArgumentError)):
        pair[1].all_reduce(np.ones(2), op)
    with pytest.raises(tw.Error, match="rank 1 cannot take part"):
        future.wait(PATIENCE)
    assert_array_equal(collect(pair, [[1], [2]], "all_reduce"), [[3], [3]])


def test_a_feed_that_one_rank_refuses_fails_the_others(pair):
    first, second = (tw.Session(models.all_reduce(), group=group) for group in pair)
    (abandoned,) = first.run_async(None, {"x": [100]})
    with pytest.raises(tw.InvalidArgumentError, match="complex64"):
        second.run(None, {"x": np.ones(1, np.complex64)})
    with pytest.raises(tw.Error, match=r"rank 1.*complex64"):
        abandoned.numpy()
    first.run_async(None, {"x": [1]})
    assert_array_equal(second.run(None, {"x": [2]}), [[3]])


def test_threads_run_a_model_with_a_collective_node(pair):
    def work(group):
        session = tw.Session(models.all_reduce(), group=group)
        return [session.run(None, {"x": [step, group.rank]})[0] for step in range(3)]

    assert_array_equal(on_threads(pair, work), [[[0, 1], [2, 1], [4, 1]]] * 2)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_parallel_executor_splits_an_uneven_batch(cluster, rows):
    weights = np.arange(12, dtype=np.float32).reshape(4, 3)
    executor = tw.ParallelExecutor(models.linear(weights), cluster)
    assert (executor.replicas, executor.get_inputs()[0].shape) == (2, ["batch", 4])
    x = np.arange(rows * 4, dtype=np.float32).reshape(4, rows).T
    assert_array_equal(executor.run(["y"], {"x": x})[0], x @ weights, strict=True)


def test_parallel_executor_gives_shared_inputs_whole(cluster):
    add = models.node("Add", ["x", "bias"], "y")
    declared = [models.value("x", shape=["n", 2]), models.value("bias", shape=[2])]
    model = models.model([add], declared, [models.value("y", shape=["n", 2])])
    executor = tw.ParallelExecutor(model, cluster, shared_inputs=["bias"])
    (y,) = executor.run(None, {"x": [[0, 1], [2, 3], [4, 5]], "bias": [10, 20]})
    assert_array_equal(y, [[10, 21], [12, 23], [14, 25]])

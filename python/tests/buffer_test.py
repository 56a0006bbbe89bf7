"""Slicing a Buffer on its worker, and feeding one back."""

import random

import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import frozen

import tensorweft as tw

X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def random_key(draw, shape):
    def bound():
        return draw.choice([None, draw.randint(-7, 7)])

    key = [
        draw.randrange(-size, size)
        if draw.random() < 0.3
        else slice(bound(), bound(), draw.choice([None, 1, 2, 3, -1, -2, -9]))
        for size in shape
    ]
    first = draw.randint(0, len(key))
    if draw.random() < 0.5:
        key[first : draw.randint(first, len(key))] = [...]
    else:
        del key[first:]
    for _ in range(draw.randrange(3)):
        key.insert(draw.randint(0, len(key)), None)
    return tuple(key)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
def test_indexes_as_numpy_does(cluster, dtype):
    draw = random.Random(dtype)
    array = (X % 7).astype(dtype) if dtype == "bool" else X.astype(dtype)
    buffer = cluster.put(array, worker=1)
    keys = [random_key(draw, array.shape) for _ in range(50)]
    for key in [*keys, np.int8(-1), slice(-(10**30), 10**30), ()]:
        part = buffer[key]
        assert part.worker == 1
        assert_array_equal(part.numpy(), array[key], strict=True, err_msg=str(key))


def test_slicing_does_not_wait(one_worker):
    session = tw.Session(models.identity(), one_worker)
    with frozen(one_worker):
        last = session.run_async(None, {"x": X})[0][:, -1][0]
        assert not last.is_ready()
    assert_array_equal(session.run(None, {"x": last})[0], X[0, -1])


def test_refuses_other_indices(cluster):
    buffer = cluster.put(X, worker=0)
    for key in ([0, 1], np.array([0]), True, 1.0, "a", slice(0.5), (0, (1,))):
        with pytest.raises(TypeError, match="integers, slices"):
            buffer[key]
    with pytest.raises(tw.InvalidArgumentError, match="step cannot be 0"):
        buffer[::0]
    with pytest.raises(TypeError, match="not iterable"):
        list(buffer)
    outside = buffer[:, 3]
    with pytest.raises(tw.Error, match=r"index 3 is outside axis 1 .* \[2,3,4,5\]"):
        outside.numpy()


def test_feedback_keeps_an_input_with_its_output(cluster):
    def run(**options):
        session = tw.Session(models.twice_and_square(), cluster, **options)
        workers = {buffer.worker for buffer in session.run_async(None, {"x": X})}
        session.run(None, {"x": X})
        return len(workers), [
            (edge.value, edge.tensors, edge.bytes) for edge in session.edge_stats()
        ]

    assert run() == (2, [("twice", 2, 2 * X.nbytes)])
    assert run(feedback={"x": "square"}) == (1, [])
    with pytest.raises(tw.InvalidArgumentError, match='the output "cube"'):
        run(feedback={"x": "cube"})

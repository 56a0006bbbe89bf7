"""Arrays of every type and layout, in and out."""

import ctypes
import threading
import tracemalloc
import weakref

import models
import numpy as np
import pytest
from layouts import BEYOND_DLPACK, LAYOUTS
from numpy.testing import assert_array_equal
from support import Foreign, OldForeign, eventually, frozen

import tensorweft as tw

NUMPY_TYPES = [name for name in models.ONNX_TYPES if name != "bfloat16"]
X = np.arange(1 << 18, dtype=np.float32)


@pytest.fixture(scope="module")
def identity(cluster):
    return tw.Session(models.identity(), cluster, replicas=2)


@pytest.fixture(scope="module")
def here():
    with tw.Cluster.in_process() as worker:
        yield worker


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_each_type_makes_the_round_trip(here, dtype):
    x = np.arange(-3, 3).astype(dtype).reshape(2, 3)
    session = tw.Session(models.identity(dtype), here)
    for feed in [x, Foreign(x), OldForeign(x), x.tolist(), x.astype(x.dtype.newbyteorder())]:
        assert_array_equal(session.run(None, {"x": feed})[0], x, strict=True)
    assert_array_equal(np.from_dlpack(here.put(x)), x, strict=True)
    assert_array_equal(np.from_dlpack(OldForeign(here.put(x))), x, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [4, 4000])
def test_each_layout_is_read_right(cluster, identity, layout, rows):
    x = LAYOUTS[layout](np.arange(rows * 30, dtype=np.float32).reshape(rows, 5, 6))
    feeds = [x] if layout in BEYOND_DLPACK else [x, Foreign(x)]
    for feed in feeds:
        assert_array_equal(identity.run(None, {"x": feed})[0], x.astype(np.float32), strict=True)
        assert_array_equal(identity.run_async(None, {"x": feed})[0].numpy(), x)
        assert_array_equal(np.from_dlpack(cluster.put(feed)), x)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_empty_arrays_and_scalars(identity, shape):
    x = np.full(shape, 7, np.float32)
    for feed in [x, Foreign(x), x[()]]:
        (buffer,) = identity.run_async(None, {"x": feed})
        assert buffer.shape == shape
        assert_array_equal(buffer.numpy(), x, strict=True)
        assert_array_equal(np.from_dlpack(buffer), x, strict=True)


def test_changing_an_array_after_the_call_changes_nothing(one_worker):
    session = tw.Session(models.identity(), one_worker)
    x = X.copy()
    with frozen(one_worker):
        buffers = [one_worker.put(x), one_worker.put(Foreign(x))]
        buffers += session.run_async(None, {"x": x}) + session.run_async(None, {"x": Foreign(x)})
        x[:] = -1
    assert_array_equal([buffer.numpy() for buffer in buffers], [X] * 4)


@pytest.mark.parametrize("size", [3, X.size])
def test_results_share_nothing_with_feeds_or_workers(identity, size):
    x = X[:size].copy()
    (y,) = identity.run(None, {"x": x})
    assert not np.shares_memory(x, y)
    (buffer,) = identity.run_async(None, {"x": x})
    y[:] = buffer.numpy()[:] = -1
    assert_array_equal(x, X[:size])
    assert_array_equal(identity.run(None, {"x": buffer})[0], x)


def test_run_copies_a_feed_only_if_it_is_not_dense(identity):
    def peak(feed):
        tracemalloc.start()
        try:
            identity.run(None, {"x": feed})
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert max(peak(X), peak(Foreign(X))) < X.nbytes / 4
    assert peak(X[::-1]) >= X.nbytes


def test_readers_share_one_copy_unless_they_ask(here):
    buffer = here.put(X)
    array = buffer.numpy()
    for shared in [buffer.numpy(), np.asarray(buffer), np.from_dlpack(buffer)]:
        assert np.shares_memory(shared, array)
    for own in [np.array(buffer), np.asarray(buffer, np.int64), np.from_dlpack(buffer, copy=True)]:
        assert not np.shares_memory(own, array)
        assert_array_equal(own, X)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(buffer, np.int64, copy=False)
    with pytest.raises(BufferError, match="only to the CPU"):
        buffer.__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, OldForeign])
def test_a_lent_array_is_freed_on_a_python_thread(identity, wrap):
    freed_on = []
    x = X.copy()
    weakref.finalize(x, lambda: freed_on.append(threading.get_ident()))
    identity.run(None, {"x": wrap(x)})
    del x
    assert eventually(lambda: freed_on)
    assert freed_on == [threading.get_ident()]


def test_an_array_is_freed_after_a_step_that_was_given_up(one_worker):
    session = tw.Session(models.identity(), one_worker)
    x = X.copy()
    alive = weakref.ref(x)
    with frozen(one_worker), pytest.raises(tw.Error, match="did not end"):
        session.run(None, {"x": x}, timeout=0.05)
    del x
    assert_array_equal(session.run(None, {"x": X})[0], X)
    assert eventually(lambda: alive() is None)


class HandMade:
    """A DLPack producer of the oldest kind: no strides and no deleter, but an offset."""

    class Managed(ctypes.Structure):
        _fields_ = (
            ("data", ctypes.c_void_p),
            ("device", ctypes.c_int32 * 2),
            ("rank", ctypes.c_int32),
            ("code", ctypes.c_uint8),
            ("bits", ctypes.c_uint8),
            ("lanes", ctypes.c_uint16),
            ("shape", ctypes.c_void_p),
            ("strides", ctypes.c_void_p),
            ("offset", ctypes.c_uint64),
            ("context", ctypes.c_void_p),
            ("deleter", ctypes.c_void_p),
        )

    def __init__(self, code=2, bits=32, device=1, shape=(2, 3)):
        self.shape = np.int64(shape)
        self.managed = self.Managed(
            X.ctypes.data, (device, 0), 2, code, bits, 1, self.shape.ctypes.data, offset=8
        )

    def __dlpack__(self):
        make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        return make(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.byref(self.managed), b"dltensor", None
        )


def test_the_oldest_producers_are_understood(here):
    assert_array_equal(here.put(HandMade()).numpy(), X[2:8].reshape(2, 3))


def test_bfloat16_passes_through_dlpack(here):
    buffer = here.put(Foreign(here.put(HandMade(code=4, bits=16))))
    assert "bfloat16 [2, 3]" in repr(buffer)
    cast = models.node("Cast", ["x"], "y", to=models.ONNX_TYPES["float32"])
    widen = tw.Session(
        models.model([cast], [models.value("x", "bfloat16")], [models.value("y")]), here
    )
    expected = X[2:5].view(np.uint16).astype(np.uint32) << 16
    assert_array_equal(widen.run(None, {"x": buffer})[0].ravel().view(np.uint32), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"device": 2}, "copy it to the CPU"), ({"code": 5}, "code 5"), ({"shape": (-1, 3)}, "-1")],
)
def test_refuses_a_tensor_that_it_cannot_read(here, change, message):
    with pytest.raises(tw.InvalidArgumentError, match=message):
        here.put(HandMade(**change))

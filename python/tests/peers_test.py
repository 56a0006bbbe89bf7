"""Checks against ONNX Runtime and PyTorch, which the toolchain's own Python lacks."""

import models
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweft as tw


@pytest.fixture
def onnxruntime():
    return pytest.importorskip("onnxruntime")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def describe(session):
    return [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()]


@pytest.mark.parametrize("dtype", models.ONNX_TYPES)
@pytest.mark.parametrize("shape", [["n", None, 3], [], None])
def test_describes_a_model_as_onnxruntime_does(onnxruntime, dtype, shape):
    model = models.identity(dtype, shape)
    assert describe(tw.Session(model)) == describe(onnxruntime.InferenceSession(model))


@pytest.mark.parametrize("names", [None, [], ["probabilities", "digit", "digit"]])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, list, np.asfortranarray])
def test_runs_as_onnxruntime_does(onnxruntime, names, convert):
    ours, theirs = (
        make("examples/digits/model.onnx", providers=["CPUExecutionProvider"])
        for make in [tw.Session, onnxruntime.InferenceSession]
    )
    assert describe(ours) == describe(theirs)
    feed = {"images": convert(np.load("examples/digits/images.npy"))}
    for actual, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
        assert_allclose(actual, expected, atol=1e-5, strict=True)
        assert actual.flags.writeable


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64", "bool"])
def test_torch_tensors_make_the_round_trip(torch, dtype):
    session = tw.Session(models.identity(dtype))
    x = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype))
    for feed in [x, x.T, x[1:, ::2], x[0].expand(3, 6), x[2, 3], x[:0]]:
        y = torch.from_dlpack(session.run_async(None, {"x": feed})[0])
        assert y.dtype == feed.dtype
        assert torch.equal(y, feed)


def test_takes_a_tensor_that_autograd_tracks(torch):
    x = torch.ones(3, requires_grad=True) * 2
    assert_array_equal(tw.Session(models.identity()).run(None, {"x": x})[0], [2, 2, 2])

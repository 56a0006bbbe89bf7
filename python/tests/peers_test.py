"""Checks against ONNX Runtime and PyTorch, which the toolchain's own Python lacks."""

import models
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PATIENCE, on_threads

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


def test_collectives_work_in_place_on_torch_tensors(torch):
    groups = tw.Group.local(2, peer_timeout=PATIENCE)
    tensors = [torch.nn.Parameter(torch.arange(6.0).reshape(2, 3)), torch.ones(3, 2).T]
    on_threads(groups, lambda group: group.all_reduce(tensors[group.rank]))
    assert [tensor.tolist() for tensor in tensors] == [[[1, 2, 3], [4, 5, 6]]] * 2


def test_bfloat16_is_the_type_of_ml_dtypes():
    x = np.arange(6).astype(pytest.importorskip("ml_dtypes").bfloat16)[::-2]
    session = tw.Session(models.identity("bfloat16"))
    for feed in [x, [5, 3, 1]]:
        assert_array_equal(session.run(None, {"x": feed})[0], x, strict=True)

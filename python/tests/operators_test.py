"""Seeded random nodes of the general operators, against ONNX Runtime.

The cases avoid what ONNX leaves open: casts out of range, repeated axes, and scatters that write
one place twice. Where ONNX Runtime departs from the specification, a comment says how.
"""

import itertools
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweft as tw

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

ROUNDS = 40
REALS = ["float32", "float16"]
NUMBERS = ["float32", "float64", "int32", "int64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


class Random:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, low=1, high=4, empty=False):
        least = 0 if empty and self.int(0, 3) == 0 else 1
        return [self.int(least, 5) for _ in range(self.int(low, high))]

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def array(self, shape, *dtypes, low=-4, high=4):
        dtype = np.dtype(self.pick(*dtypes or ["float32"]))
        if dtype.kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)


def ints(values):
    return np.array(values, "int64")


def floats(values):
    return np.array(values, "float32")


# Each of these makes a node's inputs and attributes. `outputs` and `opset` are not attributes.


def function(r, op):
    return [r.array(r.shape(0, empty=True), *REALS)], {}


def parametric(r, op):
    return function(r, op)[0], {"alpha": r.pick(0.3, 1.5)}


def arithmetic(r, op):
    shape = r.shape(0, empty=True)
    types = ["int32", "int64", "uint32", "uint64"] if op in ("Min", "Max") else INTEGERS
    a = r.array(shape, *types, low=-200, high=200)
    b = r.array(shape[r.int(0, len(shape)) :], a.dtype, low=-100, high=100)
    return [a, np.where(b == 0, 1, b).astype(a.dtype)], {}


def reduction(r, op):
    # ONNX Runtime ignores negative axes of an empty tensor.
    x = r.array(r.shape(0, empty=op != "ReduceMean"), low=0.1 if op == "ReduceLogSum" else -4)
    axes = r.rng.permutation(x.ndim)[: r.int(0, x.ndim)] - (x.ndim * r.int(0, 1) if x.size else 0)
    return [x, ints(axes)], {"keepdims": r.int(0, 1)}


def hardmax(r, op):
    x = r.array(r.shape(), "int32").astype("float32")
    return [x], {"axis": r.axis(x.shape), "opset": r.pick(11, 13)}


def top_k(r, op):
    x = r.array(r.shape(), *NUMBERS)
    axis = r.axis(x.shape)
    k = ints([r.int(0, x.shape[axis])])
    return [x, k], {"axis": axis, "largest": r.int(0, 1), "outputs": 2}


def unique(r, op):
    x = r.array(r.shape(), "int64", "int8", low=-1, high=1)
    return [x], {"axis": r.pick(None, r.axis(x.shape)), "sorted": r.int(0, 1), "outputs": 4}


def non_zero(r, op):
    # For a scalar, ONNX Runtime gives one row and the specification none.
    return [r.array(r.shape(empty=True), "int64", "bool", "uint8", low=0, high=1)], {}


def compress(r, op):
    x = r.array(r.shape(), *NUMBERS)
    axis = r.pick(None, r.axis(x.shape))
    length = r.int(0, x.size if axis is None else x.shape[axis])
    return [x, r.array([length], "bool", low=0, high=1)], {"axis": axis}


def one_hot(r, op):
    indices = r.array(r.shape(), "int64", low=-6, high=6)
    return [indices, ints(r.int(1, 5)), r.array([2])], {"axis": r.axis([*indices.shape, 1])}


def eye_like(r, op):
    return [r.array(r.shape(2, 2), *NUMBERS)], {"k": r.int(-6, 6)}


def scatter_elements(r, op):
    x = r.array(r.shape(), *NUMBERS, "int8")
    axis = r.axis(x.shape)
    shape = [r.int(1, n) for n in x.shape]
    indices = r.array(shape, "int32", "int64", low=-x.shape[axis], high=x.shape[axis] - 1)
    merge = r.pick("add", "mul", "min", "max")
    return [x, indices, r.array(shape, x.dtype)], {"axis": axis, "reduction": merge}


def scatter_nd(r, op):
    x = r.array(r.shape(), *NUMBERS)
    depth = r.int(1, x.ndim)
    places = r.rng.permutation(list(np.ndindex(x.shape[:depth])))[: r.int(1, 4)]
    updates = r.array([len(places), *x.shape[depth:]], x.dtype)
    return [x, ints(places), updates], {"reduction": r.pick("none", "add", "max")}


def reverse_sequence(r, op):
    x = r.array(r.shape(2), *NUMBERS)
    time = r.int(0, 1)
    lengths = r.array([x.shape[1 - time]], "int64", low=1, high=x.shape[time])
    return [x, lengths], {"time_axis": time, "batch_axis": 1 - time}


def blocks(r, op):
    size = r.int(1, 3)
    if op == "SpaceToDepth":
        return [r.array(np.multiply(r.shape(4), [1, 1, size, size]))], {"blocksize": size}
    x = r.array(np.multiply(r.shape(4), [1, size * size, 1, 1]))
    return [x], {"blocksize": size, "mode": r.pick("DCR", "CRD")}


def col2im(r, op, rank=2):
    block, strides, dilations = (r.array([rank], "int64", low=1, high=3) for _ in range(3))
    pads = r.array([2 * rank], "int64", low=0, high=2)
    image = dilations * (block - 1) + r.shape(rank, rank)
    places = (image + pads[:rank] + pads[rank:] - dilations * (block - 1) - 1) // strides + 1
    x = r.array([r.int(1, 2), r.int(1, 2) * block.prod(), places.prod()])
    lists = {"strides": strides, "dilations": dilations, "pads": pads}
    return [x, image, block], {name: values.tolist() for name, values in lists.items()}


def pad(r, op):
    x = r.array(r.shape(), *NUMBERS)
    # ONNX Runtime does not reflect or wrap more than once; the specification follows NumPy.
    pads = [r.int(0, n - 1) for n in x.shape * 2]
    return [x, ints(pads)], {"mode": r.pick("constant", "edge", "reflect", "wrap")}


def det(r, op):
    return [r.array(r.shape(0, 2) + [r.int(1, 4)] * 2, low=-1, high=1)], {}


def resize(r, op):
    x = r.array([r.int(1, 2), r.int(1, 2), r.int(4, 9), r.int(4, 9)])
    mode = r.pick("nearest", "linear", "cubic")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": r.pick(
            "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
        ),
        "nearest_mode": r.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": r.int(0, 1) if mode == "cubic" else 0,
    }
    # ONNX Runtime's float32 decides which way a tie falls, so nearest has scales that are exact.
    if mode != "nearest" and r.int(0, 1):
        return [x, None, None, ints([*x.shape[:2], r.int(2, 15), r.int(2, 15)])], attributes
    # With aligned corners, ONNX Runtime rounds a fractional length down and the specification not.
    if attributes["coordinate_transformation_mode"] == "align_corners":
        return [x, None, floats([1, 1, 1, 2])], attributes
    return [x, None, floats([1, 1, r.pick(0.5, 2, 4), r.pick(0.5, 1, 2)])], attributes


def antialiased(r, op):
    x = r.array([1, 2, r.int(6, 20), r.int(6, 20)])
    attributes = {"mode": r.pick("linear", "cubic"), "antialias": 1, "exclude_outside": r.int(0, 1)}
    return [x, None, None, ints([1, 2, r.int(2, 5), r.int(2, 5)])], attributes


def old_resize(r, op):
    scales = [1.5, 2, 3] + ([0.5, 0.75] if op == "Resize" else [])
    inputs = [r.array([1, 2, r.int(2, 7), r.int(2, 7)]), floats([1, 1] + [r.pick(*scales)] * 2)]
    return inputs, {"mode": r.pick("nearest", "linear"), "opset": 10 if op == "Resize" else 9}


def grid_sample(r, op):
    axes = r.int(2, 3)
    x = r.array([2, 2] + [r.int(2, 5) for _ in range(axes)])
    grid = r.array([2, *r.shape(axes, axes), axes], low=-2, high=2)
    return [x, grid], {
        "mode": r.pick("nearest", "linear", "cubic" if axes == 2 else "linear"),
        "padding_mode": r.pick("zeros", "border", "reflection"),
        "align_corners": r.int(0, 1),
        "opset": 20,
    }


def roi_align(r, op):
    corners = r.array([3, 2], low=-3, high=8)
    rois = np.hstack([corners, corners + r.array([3, 2], low=0.1, high=8)])
    return [r.array([2, 2, 7, 9]), rois, r.array([3], "int64", low=0, high=1)], {
        "mode": r.pick("avg", "max"),
        "coordinate_transformation_mode": r.pick("half_pixel", "output_half_pixel"),
        "output_height": r.int(1, 3),
        "output_width": r.int(1, 3),
        "sampling_ratio": r.int(0, 2),
        "spatial_scale": r.pick(1.0, 0.5),
        "opset": 16,
    }


def suppression(r, op):
    count = r.int(1, 20)
    inputs = [r.array([2, count, 4], low=0), r.array([2, r.int(1, 3), count]), ints([r.int(0, 9)])]
    inputs += [floats([r.pick(0, 0.2, 0.6)]), r.pick(None, floats([0]))]
    return inputs, {"center_point_box": r.int(0, 1)}


def dft(r, op):
    x = r.array([r.int(1, 2), r.int(2, 9), r.int(2, 9), r.int(1, 2)])
    inverse = r.int(0, 1)
    onesided = r.int(0, 1) if x.shape[-1] == 1 and not inverse else 0
    inputs = [x, r.pick(None, ints(r.int(2, 12))), ints(r.pick(1, 2, -2))]
    return inputs, {"inverse": inverse, "onesided": onesided}


def stft(r, op):
    length = r.int(2, 12)
    inputs = [r.array([2, r.int(12, 30), 1]), ints(r.int(1, 5)), r.array([length], low=0, high=1)]
    return [*inputs, ints(length)], {"onesided": r.int(0, 1)}


def mel(r, op):
    sizes = [ints(r.int(1, 40)), ints(r.pick(64, 400)), ints(16000)]
    return [*sizes, r.array([], low=0, high=300), r.array([], low=4000, high=7900)], {}


MAKERS = {
    function: "Sign Round Tan Atan Sinh Cosh Asinh Softplus Softsign HardSwish Mish Shrink",
    parametric: "Elu Selu HardSigmoid ThresholdedRelu LeakyRelu",
    arithmetic: "Add Sub Mul Div Mod Min Max Less Equal BitwiseAnd BitwiseOr BitwiseXor",
    reduction: "ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceL1 ReduceL2 "
    "ReduceSumSquare ReduceLogSum ReduceLogSumExp",
    hardmax: "Hardmax",
    top_k: "TopK",
    unique: "Unique",
    non_zero: "NonZero",
    compress: "Compress",
    one_hot: "OneHot",
    eye_like: "EyeLike",
    scatter_elements: "ScatterElements",
    scatter_nd: "ScatterND",
    reverse_sequence: "ReverseSequence",
    blocks: "DepthToSpace SpaceToDepth",
    col2im: "Col2Im",
    pad: "Pad",
    det: "Det",
    resize: "Resize",
    antialiased: "Resize",
    old_resize: "Resize Upsample",
    grid_sample: "GridSample",
    roi_align: "RoiAlign",
    suppression: "NonMaxSuppression",
    dft: "DFT",
    stft: "STFT",
    mel: "MelWeightMatrix",
}


def single_node(op, inputs, outputs=1, opset=21, **attributes):
    """The model, and what to feed it."""
    helper = onnx.helper
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: x for name, x in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return model.SerializeToString(), feed


def assert_agree(actual, expected, case):
    if expected.dtype.kind == "f":
        tolerance = 2e-3 if expected.dtype == "float16" else 1e-4
        assert_allclose(actual, expected, tolerance, tolerance, err_msg=case, strict=True)
    else:
        assert_array_equal(actual, expected, err_msg=case, strict=True)


@pytest.mark.parametrize(
    ("make", "op"), [(make, op) for make, ops in MAKERS.items() for op in ops.split()]
)
def test_agrees_with_onnxruntime(make, op):
    r = Random(zlib.crc32(op.encode()))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    for _ in range(ROUNDS):
        inputs, attributes = make(r, op)
        model, feed = single_node(op, inputs, **attributes)
        case = f"{attributes} {[(x.dtype.name, x.shape) for x in feed.values()]}"
        theirs = onnxruntime.InferenceSession(model, options).run(None, feed)
        for actual, expected in zip(tw.Session(model).run(None, feed), theirs, strict=True):
            assert_agree(actual, expected, case)


def test_col2im_of_volumes_agrees_with_the_reference():
    """ONNX Runtime differs from both, given three axes with dilations, strides and pads."""
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    r = Random(0)
    for _ in range(8):
        inputs, attributes = col2im(r, "Col2Im", rank=3)
        model, feed = single_node("Col2Im", inputs, **attributes)
        expected = evaluator(onnx.load_from_string(model)).run(None, feed)[0]
        assert_agree(tw.Session(model).run(None, feed)[0], expected, str(attributes))


def test_einsum_agrees_with_numpy():
    r = Random(0)
    for _, dtype in itertools.product(range(ROUNDS), NUMBERS):
        sizes = {label: r.int(1, 4) for label in "abcdE"}
        terms = ["".join(r.pick(*sizes) for _ in range(r.int(0, 4))) for _ in range(r.int(1, 3))]
        batch = r.shape(0, 2)
        shapes = [[r.pick(n, 1) for n in batch] + [sizes[label] for label in t] for t in terms]
        equation = ",".join("..." + term for term in terms)
        if r.int(0, 3):
            kept = [label for label in sizes if label in equation and r.int(0, 1)]
            equation += "->..." + "".join(r.rng.permutation(kept))
        inputs = [r.array(shape, dtype, low=-2, high=2) for shape in shapes]
        model, feed = single_node("Einsum", inputs, equation=equation)
        expected = np.asarray(np.einsum(equation, *inputs))
        assert_agree(tw.Session(model).run(None, feed)[0], expected, equation)


def test_a_seeded_node_draws_afresh_in_each_step_and_alike_in_each_session():
    model, feed = single_node("RandomNormalLike", [floats([0] * 8)], seed=3.0)
    first, second = (
        [session.run(None, feed)[0] for _ in range(2)] for session in map(tw.Session, [model] * 2)
    )
    assert_array_equal(first, second)
    assert (first[0] != first[1]).all()

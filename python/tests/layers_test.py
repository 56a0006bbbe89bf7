"""Quantised, vendor and recurrent operators beside ONNX Runtime, on seeded random nodes."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorweft as tw

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

MICROSOFT = "com.microsoft"


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype("float32")


def scales(rng, *shape):
    return rng.uniform(0.002, 0.02, shape).astype("float32")


def levels(rng, dtype, *shape):
    # Without VNNI, ONNX Runtime's sums saturate unless int8 weights keep to seven bits.
    low, high = (-64, 64) if dtype == "int8" else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return rng.integers(low, high, shape).astype(dtype)


def model_of(nodes, x, weights, outputs):
    helper = onnx.helper

    def value(name, dtype, shape=None):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [value("x", x.dtype, x.shape)],
        [value(name, dtype) for name, dtype in outputs.items() if name],
        [onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items() if name],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def compare(op, x, *weights, outputs=("float32",), atol=1e-5, **attributes):
    """`weights` and the types in `outputs` are None where they are left out."""
    inputs = ["" if value is None else f"w{i}" for i, value in enumerate(weights)]
    names = ["" if dtype is None else f"y{i}" for i, dtype in enumerate(outputs)]
    model = model_of(
        [onnx.helper.make_node(op, ["x", *inputs], names, **attributes)],
        x,
        dict(zip(inputs, weights, strict=True)),
        dict(zip(names, outputs, strict=True)),
    )
    ours = tw.Session(model).run(None, {"x": x})
    theirs = onnxruntime.InferenceSession(model).run(None, {"x": x})
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert_allclose(actual.astype("float64"), expected, rtol=0, atol=atol)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_conversions(rng, dtype):
    x = floats(rng, 3, 10, 7)
    for shape, attributes in [((), {}), ((7,), {"axis": -1}), ((3, 3, 7), {"block_size": 4})]:
        parameters = scales(rng, *shape), levels(rng, dtype, *shape)
        compare("QuantizeLinear", x, *parameters, outputs=[dtype], **attributes)
        compare("DequantizeLinear", levels(rng, dtype, *x.shape), *parameters, **attributes)


def test_dynamic_quantization(rng):
    x = floats(rng, 5, 33) + 2 * floats(rng, 1)
    compare("DynamicQuantizeLinear", x, outputs=["uint8", "float32", "uint8"], atol=0)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_products(rng, dtype):
    rows, depth, columns = rng.integers(1, 90, 3)
    a, a_zero = levels(rng, "uint8", 2, rows, depth), levels(rng, "uint8")
    b, b_zero = levels(rng, dtype, depth, columns), levels(rng, dtype, columns)
    b_scale = scales(rng, columns)
    compare("MatMulInteger", a, b, a_zero, b_zero, outputs=["int32"], atol=0)
    result = 30 * scales(rng), levels(rng, "uint8")
    operands = a, scales(rng), a_zero, b, b_scale, b_zero
    compare("QLinearMatMul", *operands, *result, outputs=["uint8"], atol=1)
    operands = floats(rng, 2, rows, depth), b, b_scale, b_zero, floats(rng, columns)
    compare("DynamicQuantizeMatMul", *operands, domain=MICROSOFT)


def test_integer_convolutions(rng):
    window = {"group": 2, "pads": rng.integers(0, 3, 4), "strides": rng.integers(1, 3, 2)}
    x, w = levels(rng, "uint8", 2, 6, 9, 8), levels(rng, "uint8", 4, 3, 3, 2)
    x_zero, w_zero, y_zero = (levels(rng, "uint8") for _ in range(3))
    compare("ConvInteger", x, w, x_zero, w_zero, outputs=["int32"], atol=0, **window)
    operands = x, scales(rng), x_zero, w, scales(rng, 4), w_zero, 10 * scales(rng), y_zero
    bias = rng.integers(-9999, 9999, 4).astype("int32")
    compare("QLinearConv", *operands, bias, outputs=["uint8"], atol=1, **window)


@pytest.mark.parametrize(
    ("bits", "zero_points"),
    [(2, None), (4, None), (4, "uint8"), (4, "float32"), (8, None), (8, "uint8")],
)
@pytest.mark.parametrize("rows", [1, 7])
def test_matmul_nbits(rng, bits, zero_points, rows):
    block, blocks, columns = 16 << int(rng.integers(3)), *map(int, rng.integers(1, [6, 70]))
    depth = block * blocks
    zeros = {
        "uint8": levels(rng, "uint8", columns, -(-blocks * bits // 8)),
        "float32": 8 + floats(rng, columns, blocks),
    }.get(zero_points)
    b = levels(rng, "uint8", columns, blocks, block * bits // 8)
    operands = floats(rng, rows, depth), b, scales(rng, columns, blocks), zeros, None
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    compare("MatMulNBits", *operands, floats(rng, columns), domain=MICROSOFT, atol=1e-4, **sizes)


def test_fused_activations_and_products(rng):
    x = 4 * floats(rng, 3, 3, 3, 3)
    compare("FastGelu", x, floats(rng, 3), domain=MICROSOFT)
    compare("QuickGelu", x, domain=MICROSOFT, alpha=rng.uniform(1, 2))
    names = ["transA", "transB", "transBatchA", "transBatchB"]
    flags = {name: int(rng.integers(2)) for name in names}
    compare("FusedMatMul", x, floats(rng, *x.shape), domain=MICROSOFT, alpha=0.3, **flags)


def test_fused_normalizations(rng):
    width = rng.integers(8, 50)
    x, skip = floats(rng, 2, 3, width), floats(rng, rng.integers(1, 3), 3, width)
    gamma, beta, bias = floats(rng, 3, width)
    both = {"outputs": ["float32", None, None, "float32"], "domain": MICROSOFT, "epsilon": 0.01}
    compare("SkipLayerNormalization", x, skip, gamma, beta, bias, **both)
    compare("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, **both)
    compare("SimplifiedLayerNormalization", x, gamma, epsilon=0.01)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"direction": "reverse", "clip": 0.5}),
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", {"clip": 0.7, "activations": ["Sigmoid", "Softsign"]}),
        ("LSTM", {"direction": "bidirectional", "clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Elu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.9, 1.2],
                "activation_beta": [0.4, 0.8],
            },
        ),
    ],
)
def test_recurrent_layers(rng, op, attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    hidden = int(rng.integers(1, 20))
    width = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = [floats(rng, directions, width, size) / 2 for size in (4, hidden)]
    # ONNX leaves an empty sequence's last state open. ONNX Runtime gives zeros, but not for RNN.
    shortest = 1 if op == "RNN" else 0
    weights += [floats(rng, directions, 2 * width), rng.integers(shortest, 6, 3).astype("int32")]
    weights += [floats(rng, directions, 3, hidden)]
    if op == "LSTM":
        weights += [floats(rng, directions, 3, hidden), floats(rng, directions, 3 * hidden)]
    outputs = ["float32"] * (3 if op == "LSTM" else 2)
    compare(op, floats(rng, 5, 3, 4), *weights, outputs=outputs, hidden_size=hidden, **attributes)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def quantized_layer(kind, width):
    make = onnx.helper.make_node
    if kind == "4 bits":
        weights = {"b": np.ones((width, width // 32, 16), "uint8")}
        weights["s"] = np.ones((width, width // 32), "float32")
        sizes = {"K": width, "N": width, "block_size": 32}
        return [make("MatMulNBits", ["x", "b", "s"], ["y"], domain=MICROSOFT, **sizes)], weights
    weights = {"b": np.ones((width, width), "int8"), "s": np.float32(1)}
    if kind == "dynamic":
        return [make("DynamicQuantizeMatMul", ["x", "b", "s"], ["y"], domain=MICROSOFT)], weights
    return [
        make("QuantizeLinear", ["x", "s"], ["q"]),
        make("DequantizeLinear", ["q", "s"], ["a"]),
        make("DequantizeLinear", ["b", "s"], ["w"]),
        make("MatMul", ["a", "w"], ["y"]),
    ], weights


@pytest.mark.parametrize("kind", ["static", "dynamic", "4 bits"])
def test_quantized_weights_are_resident_once_and_never_as_floats(tmp_path, kind):
    sessions = []
    for width in [64, 8192]:  # The first brings in the code.
        nodes, weights = quantized_layer(kind, width)
        x = np.ones((1, width), "float32")
        path = tmp_path / f"{width}.onnx"
        path.write_bytes(model_of(nodes, x, weights, {"y": "float32"}))
        before = resident_bytes()
        sessions.append(tw.Session(path))
        sessions[-1].run(None, {"x": x})
        growth = resident_bytes() - before
    assert 0.8 < growth / path.stat().st_size < 1.25

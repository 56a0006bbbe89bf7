"""The ONNX models with which the GPU bundle measures speed and compares outputs."""

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

from tools.models.compare import TOLERANCE

BATCH, TOKENS, WIDTH, HEADS, LAYERS = 8, 128, 256, 4, 4


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        name = f"constant_{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add(self, op: str, *inputs: str, name: str = "", **attributes: int | list[int]) -> str:
        name = name or f"{op}_{len(self._nodes)}"
        node = helper.make_node(op, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._nodes.append(node)
        return name

    def model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "tensorweft", inputs, outputs, self._weights)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])


def _activations(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, TOKENS, WIDTH])


def encoder_input() -> npt.NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((BATCH, TOKENS, WIDTH), np.float32)


def encoder() -> onnx.ModelProto:
    """A transformer from `x` to `y`. Its layers share their random weights, to keep it small."""
    graph, random = _Graph(), np.random.default_rng(1)

    def dense_weights(inputs: int, outputs: int) -> tuple[str, str]:
        matrix = random.normal(0, inputs**-0.5, (inputs, outputs))
        return graph.constant(matrix), graph.constant(random.normal(0, 0.1, outputs))

    query, key, value, merge = (dense_weights(WIDTH, WIDTH) for _ in range(4))
    widen, narrow = dense_weights(WIDTH, 4 * WIDTH), dense_weights(4 * WIDTH, WIDTH)
    norm = [graph.constant(random.normal(mean, 0.1, WIDTH)) for mean in (1, 0)]
    split = graph.constant([BATCH, TOKENS, HEADS, WIDTH // HEADS], np.int64)
    joined = graph.constant([BATCH, TOKENS, WIDTH], np.int64)
    scale = graph.constant((WIDTH // HEADS) ** -0.5)

    def dense(x: str, weights: tuple[str, str]) -> str:
        return graph.add("Add", graph.add("MatMul", x, weights[0]), weights[1])

    def heads(x: str, order: list[int]) -> str:
        return graph.add("Transpose", graph.add("Reshape", x, split), perm=order)

    def attend(x: str) -> str:
        queries, keys = heads(dense(x, query), [0, 2, 1, 3]), heads(dense(x, key), [0, 2, 3, 1])
        scores = graph.add("Softmax", graph.add("Mul", graph.add("MatMul", queries, keys), scale))
        mixed = graph.add("MatMul", scores, heads(dense(x, value), [0, 2, 1, 3]))
        by_token = graph.add("Transpose", mixed, perm=[0, 2, 1, 3])
        return dense(graph.add("Reshape", by_token, joined), merge)

    x = "x"
    for _ in range(LAYERS):
        x = graph.add("LayerNormalization", graph.add("Add", x, attend(x)), *norm)
        fed_forward = dense(graph.add("Gelu", dense(x, widen)), narrow)
        x = graph.add("LayerNormalization", graph.add("Add", x, fed_forward), *norm)
    graph.add("Identity", x, name="y")
    return graph.model([_activations("x")], [_activations("y")])


def comparison() -> onnx.ModelProto:
    """Counts in `mismatches` where `actual` is not close to `expected`. NaN is close to nothing.

    It is a model so that the machine which is checked needs no Python.
    """
    graph = _Graph()
    largest = graph.add("ReduceMax", graph.add("Abs", "expected"))
    bound = graph.add("Mul", largest, graph.constant(TOLERANCE))
    error = graph.add("Abs", graph.add("Sub", "actual", "expected"))
    wrong = graph.add("Not", graph.add("Less", error, bound))
    counts = graph.add("Cast", wrong, to=TensorProto.INT64)
    graph.add("ReduceSum", counts, name="mismatches", keepdims=0)
    result = helper.make_tensor_value_info("mismatches", TensorProto.INT64, [])
    return graph.model([_activations("actual"), _activations("expected")], [result])

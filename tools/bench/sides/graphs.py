"""Small ONNX models, made in code."""

import itertools
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper


def _model(
    nodes: Sequence[NodeProto], shape: Sequence[int | str], weights: Sequence[TensorProto] = ()
) -> bytes:
    """From x to the last node's output."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "benchmark", [x], [y], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    encoded: bytes = model.SerializeToString()
    return encoded


def chain(length: int) -> bytes:
    """Adds a one-element x to itself `length` times."""
    names = ["x", *(f"sum{i}" for i in range(length))]
    return _model(
        [helper.make_node("Add", [a, "x"], [b]) for a, b in itertools.pairwise(names)], [1]
    )


def fill_and_read(size: int, read: int) -> bytes:
    """Repeats a one-element x `size` times, and finds the largest of the first `read`."""
    numbers = {"size": size, "start": 0, "end": read}
    weights = [numpy_helper.from_array(np.array([n], np.int64), k) for k, n in numbers.items()]
    nodes = [helper.make_node("Expand", ["x", "size"], ["all"], "make")]
    if read < size:
        nodes.append(helper.make_node("Slice", ["all", "start", "end"], ["part"], "make part"))
    nodes.append(helper.make_node("ReduceMax", nodes[-1].output, ["largest"], "read"))
    return _model(nodes, [1], weights)


def mlp(widths: Sequence[int], ends_in_relu: bool = False) -> bytes:
    random = np.random.default_rng(0)
    nodes: list[NodeProto] = []
    weights = []
    for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        for name, shape in (f"w{i}", (outputs, inputs)), (f"b{i}", (outputs,)):
            values = random.uniform(-1, 1, shape) / inputs**0.5
            weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        source = nodes[-1].output[0] if nodes else "x"
        nodes.append(helper.make_node("Gemm", [source, f"w{i}", f"b{i}"], [f"z{i}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"z{i}"], [f"a{i}"]))
    return _model(nodes if ends_in_relu else nodes[:-1], ["batch", widths[0]], weights)

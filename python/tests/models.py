"""Small ONNX models for the tests, written with just enough of protobuf's wire format."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

ONNX_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
# Pins for the models whose nodes are named after their stages.
STAGES = {"first*": 0, "second*": 1}
_INT_ATTRIBUTE, _STRING_ATTRIBUTE = 2, 3


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _field(number: int, *values: int | str | bytes) -> bytes:
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def value(
    name: str, dtype: str = "float32", shape: Sequence[int | str | None] | None = None
) -> bytes:
    """An input or an output. With no shape it takes any."""
    tensor_type = _field(1, ONNX_TYPES[dtype])
    if shape is not None:
        sizes = (b"" if s is None else _field(1 if isinstance(s, int) else 2, s) for s in shape)
        tensor_type += _field(2, _field(1, *sizes))
    return _field(1, name) + _field(2, _field(1, tensor_type))


def weight(name: str, array: npt.NDArray[np.generic]) -> bytes:
    header = _field(1, *array.shape) + _field(2, ONNX_TYPES[array.dtype.name]) + _field(8, name)
    return header + _field(9, array.tobytes())


def node(
    op: str, inputs: list[str], output: str, domain: str = "", **attributes: int | str
) -> bytes:
    """The node has its output's name."""
    encoded = _field(1, *inputs) + _field(2, output) + _field(3, output) + _field(4, op)
    for name, setting in attributes.items():
        field, kind = (3, _INT_ATTRIBUTE) if isinstance(setting, int) else (4, _STRING_ATTRIBUTE)
        encoded += _field(5, _field(1, name) + _field(field, setting) + _field(20, kind))
    return encoded + _field(7, domain)


def model(
    nodes: list[bytes], inputs: list[bytes], outputs: list[bytes], weights: Sequence[bytes] = ()
) -> bytes:
    graph = _field(1, *nodes) + _field(2, "test") + _field(5, *weights)
    graph += _field(11, *inputs) + _field(12, *outputs)
    opsets = _field(8, _field(2, 17), _field(1, "tensorweft") + _field(2, 1))
    return _field(1, 8) + _field(7, graph) + opsets


def identity(dtype: str = "float32", shape: Sequence[int | str | None] | None = None) -> bytes:
    """y = x."""
    return model(
        [node("Identity", ["x"], "y")], [value("x", dtype, shape)], [value("y", dtype, shape)]
    )


def twice_and_square() -> bytes:
    """twice = x + x, and square = twice * twice."""
    nodes = [node("Add", ["x", "x"], "twice"), node("Mul", ["twice", "twice"], "square")]
    return model(nodes, [value("x")], [value("twice"), value("square")])


def linear(weights: npt.NDArray[np.float32]) -> bytes:
    """y = x @ weights."""
    rows, columns = weights.shape
    return model(
        [node("MatMul", ["x", "w"], "y")],
        [value("x", shape=["batch", rows])],
        [value("y", shape=["batch", columns])],
        [weight("w", weights)],
    )


def two_stages() -> bytes:
    """second = -(x + x)."""
    nodes = [node("Add", ["x", "x"], "first"), node("Neg", ["first"], "second")]
    return model(nodes, [value("x")], [value("second")])


def endless() -> bytes:
    """Minutes of work in short nodes, for an x of 1024 by 1024."""
    count = 5000
    nodes = [node("MatMul", [f"p{i}" if i else "x", "x"], f"p{i + 1}") for i in range(count)]
    return model(nodes, [value("x", shape=["n", "n"])], [value(f"p{count}", shape=["n", "n"])])


def all_reduce() -> bytes:
    """y is the sum of all ranks' x."""
    collective = node("AllReduce", ["x"], "y", domain="tensorweft", reduction="sum")
    return model([collective], [value("x", shape=["n"])], [value("y", shape=["n"])])

"""SplitToSequence and SequenceAt, which the importer turns into slices."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import tensorweft as tw

X = np.arange(14, dtype=np.float32).reshape(2, 7)
CONSTANTS = "<int64 three = {3}, int32[3] sizes = {2, 0, 5}, int64 one = {1}>"


def load(nodes):
    header = '<ir_version: 10, opset_import: ["": 20]>'
    text = f"{header} g (float[n,7] x, int64 i) => (y) {CONSTANTS} {{ {nodes} }}"
    return tw.Session(onnx.parser.parse_model(text).SerializeToString())


@pytest.mark.parametrize(
    ("split", "parts"),
    [
        ("<axis = 1>(x, three)", np.split(X, [3, 6], axis=1)),
        ("<axis = -1, keepdims = 0>(x, sizes)", np.split(X, [2, 2], axis=1)),
        ("(x, one)", np.split(X, 2)),
        ("(x)", np.split(X, 2)),
        ("<axis = 1, keepdims = 0>(x)", list(X.T)),
    ],
)
def test_takes_any_part_and_refuses_one_that_is_not_there(split, parts):
    session = load(f"s = SplitToSequence{split} y = SequenceAt(s, i)")
    for i in range(-len(parts), len(parts)):
        assert_array_equal(session.run(None, {"x": X, "i": i})[0], parts[i], strict=True)
    with pytest.raises(tw.Error, match="SequenceAt"):
        session.run(None, {"x": X, "i": len(parts)})


def test_a_constant_part_keeps_its_shape():
    session = load("s = SplitToSequence<axis = 1>(x, three) y = SequenceAt(s, one)")
    assert session.get_outputs()[0].shape == ["n", 3]


@pytest.mark.parametrize(
    "use",
    [
        "y = Identity(s)",
        "y = SequenceLength(s)",
        "y = Loop(i) <body = b (j, go) => (go, s) {}>",
    ],
)
def test_any_other_use_is_refused(use):
    with pytest.raises(tw.InvalidArgumentError, match=r"unsupported operator.*Sequence"):
        load(f"s = SplitToSequence(x) {use}")

import onnx.parser

from tools.models import layers

DECODER = """
decoder (float[1] x) => (float[1] "present.0.key", float[1] "present.1.key") {
    "present.0.key" = Neg(x)
    "present.0.value" = Abs(x)
    mixed = Mul("present.0.key", "present.0.value")
    [attention] inner = Add(x, mixed)
    wide = Relu(inner)
    [end] sum = Add(inner, wide)
    [size] size = Shape(sum)
    [norm] normed = Neg(sum)
    [bias] biased = Add(normed, x)
    "present.1.key" = Neg(biased)
    "present.1.value" = Abs(biased)
    [residual] y = Add(sum, "present.1.value")
}
"""


def test_cuts_after_the_last_residual_sum_of_a_layer(tmp_path):
    model = onnx.helper.make_model(onnx.parser.parse_graph(DECODER))
    onnx.save(model, tmp_path / "model.onnx")
    assert layers.cuts(tmp_path / "model.onnx") == [{"end": 0, "norm": 1, "residual": 1}]

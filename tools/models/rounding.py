"""Makes a model that quantises its activations comparable between runtimes.

Where two runtimes differ in a float's last bit, some value rounds to the next of its 256 levels,
and later layers compound that. So each runtime is fed the same rounded activations, and gives back
its own. Where a product has its quantiser inside, each is fed the same floats to round.
"""

from pathlib import Path

import onnx

from tools.models import reference
from tools.models.inputs import Tensors

_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_QUANTIZING_PRODUCT = "DynamicQuantizeMatMul"


def isolate(source: Path, feeds: Tensors, target: Path) -> Tensors:
    """Writes a model in which no quantiser's result is read, and returns the feeds for it."""
    model = onnx.load(source)
    graph = model.graph
    names = [name for node in graph.node if node.op_type in _QUANTIZERS for name in node.output]
    names += sorted({node.input[0] for node in graph.node if node.op_type == _QUANTIZING_PRODUCT})
    graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    onnx.save(model, target)
    rounded = reference.Session(target).run(feeds)

    given = {name: f"{name}.given" for name in names}
    del graph.output[-len(names) :]
    for name in names:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(rounded[name].dtype)
        shape = rounded[name].shape
        graph.input.append(onnx.helper.make_tensor_value_info(given[name], dtype, shape))
        graph.output.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
    for node in graph.node:
        node.input[:] = [given.get(name, name) for name in node.input]
    onnx.save(model, target)
    return feeds | {given[name]: rounded[name] for name in names}

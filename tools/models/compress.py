"""Quantises and optimises a model with ONNX Runtime's tools.

Each step reads one file and writes another. The optimisers' settings keep to the vendor operators
that Tensorweft has.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import fusion_options, optimizer

from tools.models import inputs

_PER_CHANNEL_OPSET = 13


class _Calibration:
    def __init__(self, batches: Iterable[inputs.Tensors]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> inputs.Tensors | None:
        return next(self._batches, None)


def _int8(source: Path, target: Path, exclude: Sequence[str] = ()) -> None:
    # Shape inference cannot see the types of vendor operators' outputs.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, nodes_to_exclude=exclude, extra_options=options)


def _qdq(source: Path, target: Path) -> None:
    batches = _Calibration(inputs.for_model(source, size) for size in inputs.Size)
    model = onnx.load(source)
    if next(entry.version for entry in model.opset_import if not entry.domain) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    # Masks, and the outliers in the products' results, would leave no levels for other values.
    quantization.quantize_static(
        model,
        target,
        batches,
        per_channel=True,
        op_types_to_quantize=["MatMul", "Gather"],
        extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gather"]},
    )


def _int4(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def _fuse(source: Path, target: Path) -> None:
    """The optimiser for transformers."""
    options = fusion_options.FusionOptions("bert")
    options.enable_attention = False
    options.enable_embed_layer_norm = False
    options.enable_rotary_embeddings = False
    options.enable_bias_gelu = False
    # FastGelu, in place of com.microsoft.Gelu.
    options.enable_gelu_approximation = True
    model = optimizer.optimize_model(str(source), optimization_options=options, opt_level=0)
    model.save_model_to_file(str(target))


def _extend(source: Path, target: Path, fuse_integers: bool = False) -> None:
    """The extended optimisations that a session makes as it loads."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    unsupported = [
        "AttentionFusion",
        "BiasGeluFusion",
        "EmbedLayerNormFusion",
        "GeluFusionL2",
        "GemmActivationFusion",
    ]
    if not fuse_integers:
        unsupported.append("MatMulIntegerToFloatFusion")
    onnxruntime.InferenceSession(source, options, disabled_optimizers=unsupported)


def _dynamic(source: Path, target: Path) -> None:
    """Dynamic quantisation, fused into DynamicQuantizeMatMul.

    Products that share an input would share its quantiser and become MatMulIntegerToFloat, so they
    stay in floats.
    """
    products = [node for node in onnx.load(source).graph.node if node.op_type == "MatMul"]
    readers = Counter(node.input[0] for node in products)
    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder, "model.onnx")
        _int8(source, quantized, [node.name for node in products if readers[node.input[0]] > 1])
        _extend(quantized, target, fuse_integers=True)
    if all(node.op_type != "DynamicQuantizeMatMul" for node in onnx.load(target).graph.node):
        raise RuntimeError(f"ONNX Runtime made no DynamicQuantizeMatMul of {source}")


STEPS: dict[str, Callable[[Path, Path], None]] = {
    "int8": _int8,
    "qdq": _qdq,
    "int4": _int4,
    "fused": _fuse,
    "extended": _extend,
    "dynamic": _dynamic,
}

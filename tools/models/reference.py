"""ONNX Runtime, as the source of right answers and the time to compare with."""

from pathlib import Path
from typing import Any

import onnxruntime

from tools.models.inputs import Tensors

VERSION: str = onnxruntime.__version__


def open_session(model: Path | bytes, threads: int = 1, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Or, on a CPU without VNNI, its 8-bit products saturate in their 16-bit sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # Or it rounds more than the file says to, such as the biases beside quantised products.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Session:
    """A model in ONNX Runtime, with all of its graph optimisations on."""

    def __init__(self, model: Path, threads: int = 1) -> None:
        self._session = open_session(model, threads)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._outputs, self._session.run(None, inputs), strict=True))

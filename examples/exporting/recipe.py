"""Turns a PyTorch model into an ONNX file, and checks the result."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from examples.exporting.files import staged

type Tensors = dict[str, torch.Tensor]
# The names of a tensor's symbolic dimensions, by axis.
type Axes = dict[int, str]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A model, and what the exporter must be told about it."""

    model: torch.nn.Module
    # Calls the model on the named inputs, and names its outputs.
    call: Callable[[torch.nn.Module, Tensors], Tensors]
    sample_inputs: Tensors
    # Those of each input and output, by its name.
    axes: Callable[[str], Axes]


class _Signature(torch.nn.Module):
    """Gives a model a signature of plain tensors."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model = recipe.model
        self.call = recipe.call
        self.names = list(recipe.sample_inputs)

    def forward(self, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return tuple(self.call(self.model, dict(zip(self.names, inputs, strict=True))).values())


def _verify(path: Path, inputs: Tensors, expected: Tensors) -> None:
    """Exporters can write a valid model that computes something else."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    feeds = {value.name: inputs[value.name].numpy() for value in session.get_inputs()}
    for name, actual in zip(expected, session.run(list(expected), feeds), strict=True):
        want = expected[name].numpy()
        error = abs(actual - want).max() / abs(want).max()
        if not error <= 1e-4:
            raise SystemExit(f"{name} differs from PyTorch's by {error:.1e} of its largest value")


def export(recipe: Recipe, path: Path, dynamo: bool) -> None:
    """Writes `path`, but only if ONNX Runtime gets PyTorch's answer from it."""
    module = _Signature(recipe).eval()
    inputs = recipe.sample_inputs
    with torch.no_grad():
        outputs = recipe.call(recipe.model, inputs)
    options: dict[str, Any]
    if dynamo:
        options = {"dynamic_shapes": ([recipe.axes(name) for name in inputs],), "verbose": False}
    else:
        options = {"dynamic_axes": {name: recipe.axes(name) for name in [*inputs, *outputs]}}
    with staged(path) as file:
        torch.onnx.export(
            module,
            (list(inputs.values()),),
            str(file),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamo=dynamo,
            **options,
        )
        _verify(file, inputs, outputs)

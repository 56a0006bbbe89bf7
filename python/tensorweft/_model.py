"""A model's inputs and outputs, as ONNX Runtime presents them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

from . import _core
from ._arrays import TensorLike, View
from ._core import DType, InvalidArgumentError
from ._options import filled

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_ONNX_NAMES = {DType.float32: "float", DType.float64: "double", DType.unknown: "undefined"}


@dataclass(frozen=True)
class NodeArg:
    """What a model declares about an input or an output."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """Each size is a number, a name such as "batch", or None. Empty if the rank is unknown."""


class LoadOptions(TypedDict, total=False):
    device: str | None
    replicas: int | None
    optimize: bool | None
    load_timeout: float | None
    dims: Mapping[str, int] | None
    input_shapes: Mapping[str, Sequence[int]] | None
    pins: Mapping[str, int] | None
    feedback: Mapping[str, str] | None


class LoadedModel:
    """What a Session, a ParallelExecutor and a Trainer have in common."""

    def __init__(self, source: ModelSource) -> None:
        self._model = load_model(source)
        self._input_types = {info.name: info.dtype for info in self._model.inputs}
        self._output_indices = {info.name: i for i, info in enumerate(self._model.outputs)}

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a step must be fed. Weights are not among them."""
        return [_describe(info) for info in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which a step returns them."""
        return [_describe(info) for info in self._model.outputs]

    def _view(self, name: str, value: TensorLike) -> View:
        if not isinstance(name, str):
            raise TypeError(f"an input's name must be a string, not {name!r}")
        try:
            return View.of(value, self._input_types.get(name, DType.unknown))
        except (ValueError, OverflowError) as error:
            raise InvalidArgumentError(f'input "{name}": {error}') from None

    def _select(self, names: Sequence[str] | None) -> list[int] | None:
        """The indices of the outputs with these names. None stands for all of them."""
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list, such as [{names!r}], or None")
        try:
            return [self._output_indices[name] for name in names] if names else None
        except KeyError as error:
            known = ", ".join(f'"{name}"' for name in self._output_indices)
            raise InvalidArgumentError(
                f'the model has no output "{error.args[0]}"; its outputs are {known}'
            ) from None


def load_model(source: ModelSource) -> _core.Model:
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.Model.from_bytes(bytes(source))
    return _core.Model.load(os.fsencode(source))


def fill_load_options(native: _core.SessionOptions, options: LoadOptions) -> None:
    for name, value in options.items():
        if name not in LoadOptions.__annotations__:
            known = ", ".join(LoadOptions.__annotations__)
            raise TypeError(f"there is no option {name!r}; the options are {known}")
        filled(native.plan if hasattr(native.plan, name) else native, {name: value})


def _describe(info: _core.ValueInfo) -> NodeArg:
    return NodeArg(info.name, f"tensor({_ONNX_NAMES.get(info.dtype, info.dtype.name)})", info.shape)

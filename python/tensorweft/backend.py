"""Tensorweft as an ONNX backend. Unlike the rest of the package, this module needs `onnx`.

Example:
    import tensorweft.backend

    (y,) = tensorweft.backend.prepare(onnx.load("model.onnx")).run([x])
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._arrays import Array, TensorLike
from ._cluster import Cluster
from ._core import Error, InvalidArgumentError
from ._session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

Inputs = Mapping[str, TensorLike] | Sequence[TensorLike] | Array


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._input_names = [arg.name for arg in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [arg.name for arg in session.get_outputs()])

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Array, ...]:
        """Returns the outputs, which may be indexed by position or by name.

        Args:
            inputs: A dict by name, a list or tuple in the model's order, or its only input.
            kwargs: Those of `Session.run`.
        """
        feeds = _by_name(self._input_names, inputs)
        return self._outputs(*self.session.run(None, feeds, **kwargs))


class Backend(base.Backend):
    """Devices are "CPU", "CUDA" and "CUDA:N"."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` succeeds. It takes as long."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        cluster: Cluster | None = None,
        **kwargs: Any,
    ) -> BackendRep:
        """Loads the model. `cluster` and the other arguments are those of `Session`."""
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes its own settings on.
            kwargs.pop(tolerance, None)
        # ONNX's checker is not run: it refuses some models that ONNX Runtime's tools write.
        return BackendRep(
            Session(model.SerializeToString(), cluster, device=device.lower(), **kwargs)
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Inputs,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Array, ...]:
        """Runs one node, at `opset_version` or else the newest. The outputs' types are inferred.

        A list of inputs skips those that the node leaves out.
        """
        feeds = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(value) for name, value in feeds.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_describe(name, array) for name, array in arrays.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = 1 if node.domain else onnx.defs.onnx_opset_version()
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this process can run a model there."""
        return _can_use(device)


@functools.cache  # ONNX's test runner asks for every case.
def _can_use(device: str) -> bool:
    value = _describe("x", np.zeros(1, np.float32))
    model = onnx.helper.make_model(onnx.helper.make_graph([], "probe", [value], [value]))
    return Backend.is_compatible(model, device)


def _describe(name: str, array: Array) -> onnx.ValueInfoProto:
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, array.shape)


def _by_name(names: Sequence[str], inputs: Inputs) -> Mapping[str, TensorLike]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        raise InvalidArgumentError(f"got {len(values)} inputs, but need one for each of {names}")
    return dict(zip(names, values, strict=True))


# So that the module itself is a backend, as ONNX's tools expect.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

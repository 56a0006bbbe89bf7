"""Converts between the user's arrays and the library's tensors, which are dense and aligned."""

import importlib
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _core
from ._core import DType, InvalidArgumentError


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any]
TensorLike: TypeAlias = npt.ArrayLike | SupportsDLPack

# How NumPy holds each type's bits. It has no bfloat16.
_CARRIERS: dict[DType, np.dtype[Any]] = {
    dtype: np.dtype("uint16" if dtype is DType.bfloat16 else dtype.name)
    for dtype in DType
    if dtype is not DType.unknown
}
_DTYPES = {carrier: dtype for dtype, carrier in _CARRIERS.items() if dtype is not DType.bfloat16}


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is not DType.bfloat16:
        return _CARRIERS[dtype]
    try:
        bfloat16: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise _core.Error(
            "NumPy has no bfloat16; install ml_dtypes, or pass a Buffer to torch.from_dlpack"
        ) from None
    return bfloat16


def to_numpy(tensor: _core.Tensor) -> Array:
    """Shares the tensor's memory."""
    return np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), tensor)  # type: ignore[arg-type]


class _ForeignMemory:
    """Shows NumPy a DLPack tensor, and keeps it alive as the array's base."""

    def __init__(self, tensor: _core.ForeignTensor) -> None:
        carrier = _CARRIERS[tensor.dtype]
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "typestr": carrier.str,
            "shape": tuple(tensor.shape),
            "strides": tuple(step * carrier.itemsize for step in tensor.strides or ()) or None,
            # Writing to a copy would be lost.
            "data": (tensor.address, tensor.read_only or tensor.is_copy),
        }


@dataclass(slots=True)
class View:
    """The user's own memory, in whatever layout it has."""

    array: Array
    dtype: DType

    @staticmethod
    def of(value: TensorLike, untyped_as: DType = DType.unknown) -> "View":
        """Lists and Python's numbers have no type of their own, and take `untyped_as`."""
        if isinstance(value, np.ndarray):
            return View._of_numpy(np.asarray(value))
        if hasattr(value, "__dlpack__"):
            return View._of_dlpack(value)
        if untyped_as is not DType.unknown and type(value) in (list, tuple, bool, int, float):
            return View._of_numpy(np.array(value, numpy_dtype(untyped_as)))
        return View._of_numpy(np.asarray(value))

    @staticmethod
    def _of_numpy(array: Array) -> "View":
        dtype = _DTYPES.get(array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
        if dtype is not None:
            return View(array, dtype)
        if array.dtype.name == "bfloat16":
            return View(array.view(np.uint16), DType.bfloat16)
        raise InvalidArgumentError(
            f"arrays of {array.dtype} are not supported; use booleans, integers or floats"
        )

    @staticmethod
    def _of_dlpack(value: Any) -> "View":
        if getattr(value, "requires_grad", False):
            value = value.detach()  # PyTorch exports nothing that its autograd tracks.
        try:
            capsule = value.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = value.__dlpack__()
        tensor = _core.ForeignTensor(capsule)
        if 0 in tensor.shape:  # Its address may be null, which NumPy refuses.
            return View(np.empty(tensor.shape, _CARRIERS[tensor.dtype]), tensor.dtype)
        return View(np.asarray(_ForeignMemory(tensor)), tensor.dtype)

    def is_dense(self) -> bool:
        flags = self.array.flags
        return flags.c_contiguous and flags.aligned and self.array.dtype.isnative

    def copy(self) -> "View":
        return View(np.array(self.array, _CARRIERS[self.dtype], order="C"), self.dtype)

    def lend(self, writable: bool = False) -> _core.Tensor:
        """A tensor over this memory if it is dense, and otherwise over a copy."""
        dense = self if self.is_dense() else self.copy()
        return _core.Tensor.lend(dense.array, self.dtype, dense.array.shape, writable)


class Destination:
    """An array of the user's that an operation writes to, through a copy if it is not dense."""

    def __init__(self, value: TensorLike) -> None:
        if not hasattr(value, "__dlpack__"):
            raise TypeError(f"cannot write to a {type(value).__name__}; pass an array or a tensor")
        self._value = value
        self._view = View.of(value)
        if not self._view.array.flags.writeable:
            raise InvalidArgumentError("the array is read-only, and this operation writes to it")
        self._dense = self._view if self._view.is_dense() else self._view.copy()
        self.tensor = self._dense.lend(writable=True)

    def finish(self, _result: object) -> TensorLike:
        """Call it when the operation has ended. Returns the user's array."""
        if self._dense is not self._view:
            np.copyto(self._view.array, self._dense.array)
        return self._value

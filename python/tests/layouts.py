"""Ways for an array of three axes not to be dense, aligned, native and writable."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def _unaligned(array: Array) -> Array:
    shifted = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def _field(array: Array) -> Array:
    records: Array = np.zeros(array.shape, [("pad", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


WRITABLE_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "dense": lambda array: array,
    "offset": lambda array: array[1:],
    "sliced": lambda array: array[::2, 1:4, ::3],
    "transposed": lambda array: array.transpose(1, 2, 0),
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1, :, ::-1],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "field": _field,
}

LAYOUTS = WRITABLE_LAYOUTS | {
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype),
    "broadcast": lambda array: np.broadcast_to(array[:, :1], array.shape),
}

# DLPack has no byte order, and its strides are whole elements.
BEYOND_DLPACK = {"swapped", "field"}

import operator
from collections.abc import Generator
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _core
from ._arrays import Array, numpy_dtype, to_numpy
from ._future import Future

_DLPACK_CPU = (1, 0)
_INT64_MAX = 2**63 - 1

_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None


class Buffer:
    """A tensor that lives on a worker, and that may still be being computed.

    Feed it to a later step, ready or not, and it does not pass through this process. To read it,
    call `numpy`, await it, or give it to `numpy.asarray` or `torch.from_dlpack`. It is fetched
    once, and all of these share that copy. Changing the copy does not change the worker's value.

    The worker frees the value when the Buffer goes.
    """

    def __init__(self, native: _core.Buffer, cluster: object) -> None:
        """Buffers come from `Session.run_async` and `Cluster.put`."""
        self._native = native
        self._cluster = cluster  # While this lives, the cluster must still be closed at exit.
        self._fetched: list[_core.Tensor] = []  # The first counts, if threads fetch at once.

    @property
    def worker(self) -> int:
        """The index of the worker that holds the value."""
        return self._native.worker

    @property
    def shape(self) -> tuple[int, ...]:
        """Waits until the value is ready, but does not fetch it."""
        return tuple(self._native.shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        """Waits until the value is ready, but does not fetch it."""
        return numpy_dtype(self._native.dtype())

    def is_ready(self) -> bool:
        """Whether the step that makes the value has ended, well or badly. Never waits."""
        return self._native.is_ready()

    def numpy(self) -> Array:
        """Waits for the value and fetches it. The array outlives the Buffer and its Cluster.

        Raises:
            Error: The step failed, or the Cluster was closed before the value was fetched.
        """
        return to_numpy(self._fetch())

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> "Buffer":
        """Has the worker make a new Buffer from part of this one, by NumPy's basic indexing.

        It returns at once, so an index that is out of range raises when the result is used.
        """
        keys = key if isinstance(key, tuple) else (key,)
        return Buffer(self._native.slice([_plain(index) for index in keys]), self._cluster)

    # Or Python would iterate by indexing, and wait for an IndexError that never comes.
    __iter__ = None

    def __await__(self) -> Generator[Any, None, Array]:
        """As `numpy`, while the event loop runs."""
        if not self._fetched:
            yield from Future(self._native.transfer_from_server_async(), self._keep).__await__()
        return self.numpy()

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        return np.asarray(array, dtype) if copy is None else np.array(array, dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if stream is not None or dl_device not in (None, _DLPACK_CPU):
            raise BufferError("a Buffer is exported only to the CPU, and with no stream")
        tensor = self._fetch().clone() if copy else self._fetch()
        versioned = max_version is not None and max_version[0] >= 1
        return _core.to_dlpack(tensor, versioned, is_copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __repr__(self) -> str:
        state = "pending"
        if self.is_ready():
            try:
                state = f"{self._native.dtype().name} {self._native.shape()}"
            except _core.Error as error:
                state = f"failed ({error})"
        return f"<tensorweft.Buffer on worker {self.worker}: {state}>"

    def _fetch(self) -> _core.Tensor:
        if not self._fetched:
            self._keep(self._native.transfer_from_server())
        return self._fetched[0]

    def _keep(self, tensor: _core.Tensor) -> None:
        self._fetched.append(tensor)
        del self._fetched[1:]


def _plain(index: _Index) -> object:
    """The index, in Python's own integers."""
    if index is None or index is Ellipsis:
        return index
    if isinstance(index, slice):
        parts = (index.start, index.stop, index.step)
        return slice(*(None if part is None else _integer(part) for part in parts))
    return _integer(index)


def _integer(value: Any) -> int:
    # NumPy takes a bool for a mask, and a Buffer's index must not mean something else.
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__") or np.ndim(value) > 0:
        raise TypeError(
            "a Buffer takes integers, slices, None and ... as indices, not "
            f"{type(value).__name__}; call numpy() first for other indexing"
        )
    return max(-_INT64_MAX, min(operator.index(value), _INT64_MAX))

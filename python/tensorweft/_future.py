"""Operations in flight, for threads and for asyncio."""

import itertools
import threading
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _core

if TYPE_CHECKING:
    import asyncio

T_co = TypeVar("T_co", covariant=True)


class _Waker:
    """Wakes one event loop's tasks when their operations end."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop  # So that no other loop can have its id.
        self._notifier = _core.Notifier()
        self._tokens = itertools.count()
        self._waiters: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._notifier.fileno(), self._wake)

    def watch(self, pending: _core.Pending) -> "asyncio.Future[None]":
        token = next(self._tokens)
        waiter = self._waiters[token] = self._loop.create_future()
        self._notifier.watch(pending, token)
        return waiter

    def _wake(self) -> None:
        for token in self._notifier.take_ended():
            waiter = self._waiters.pop(token)
            if not waiter.cancelled():
                waiter.set_result(None)


# By the loop's id. A loop owns its waker, as a reader, until it is closed.
_wakers: weakref.WeakValueDictionary[int, _Waker] = weakref.WeakValueDictionary()


class Future(Generic[T_co]):
    """The result of an operation that was started with `async_op=True`.

    Wait for it, or await it under asyncio. Dropping it, or cancelling the task that awaits it,
    does not stop the operation.
    """

    def __init__(self, pending: _core.Pending, finish: Callable[[Any], T_co]) -> None:
        self._pending = pending
        self._finish = finish
        self._results: list[T_co] = []
        self._finishing = threading.RLock()

    def is_ready(self) -> bool:
        """Whether the operation has ended, well or badly, so that `wait` would not block."""
        return self._pending.is_ready()

    def wait(self, timeout: float | None = None) -> T_co:
        """Returns the result, or raises the operation's error.

        Raises:
            TimeoutError: It did not end within `timeout` seconds. It goes on, so wait again.
        """
        if not self._pending.wait(timeout):
            raise TimeoutError(f"the operation did not end within {timeout} s")
        with self._finishing:
            if not self._results:
                self._results.append(self._finish(self._pending.result()))
        return self._results[0]

    def __await__(self) -> Generator[Any, None, T_co]:
        if not self.is_ready():
            import asyncio  # It takes longer to import than the rest of this package.

            loop = asyncio.get_running_loop()
            waker = _wakers.get(id(loop))
            if waker is None:
                waker = _wakers[id(loop)] = _Waker(loop)
            yield from waker.watch(self._pending)
        return self.wait()

"""Stops the library's threads before the interpreter ends."""

import atexit
import weakref
from typing import Protocol

from . import _core


class _Closable(Protocol):
    def close(self) -> None: ...


# Not a WeakSet, which a daemon thread could change while it is being read.
_open: set[weakref.ref[_Closable]] = set()


def close_at_exit(resource: _Closable) -> None:
    _open.add(weakref.ref(resource, _open.discard))


@atexit.register
def _close_all() -> None:
    _core.begin_exit()
    for reference in _open.copy():
        if (resource := reference()) is not None:
            resource.close()
    _core.await_other_threads()

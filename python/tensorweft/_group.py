from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeAlias, TypeVar, Unpack, overload

from . import _core
from ._arrays import Destination, SupportsDLPack, TensorLike, View, to_numpy
from ._future import Future
from ._lifetime import close_at_exit
from ._options import CredentialOptions, filled

Reduction: TypeAlias = Literal["sum", "mean", "min", "max", "product"]
_T = TypeVar("_T", bound=SupportsDLPack)
_Sync: TypeAlias = Literal[False]
_Async: TypeAlias = Literal[True]
# An operation in flight, and what turns its result into the user's.
_Started: TypeAlias = tuple[_core.Pending, Callable[[Any], Any]]


class GroupOptions(CredentialOptions, total=False):
    transports: Sequence[str] | None
    settings: Mapping[str, str] | None
    insecure: bool | None
    connect_timeout: float | None
    peer_timeout: float | None
    timeout: float | None
    send_buffer_bytes: int | None


class Group:
    """Ranks that run the same program, and exchange tensors. Thread-safe.

    Make one with `from_env`, `join` or `local`. Losing a rank fails every operation on every other.

    Every rank starts the same collectives in the same order, with arrays of one type and shape. If
    they differ, every rank fails. All ranks get the same bits, and the same on every run.

    With `async_op=True` an operation returns a Future, and borrows its arrays: leave them alone
    until you have waited for it. The same holds for an operation that Ctrl-C interrupts.

    Options:
        transports: Those that may carry tensors, best first. Default: the best that connects.
        settings: Transports' settings.
        insecure: Allows a master address beyond loopback with no token or TLS, so anyone may join.
        connect_timeout: Seconds that the other ranks may take to start. Default: 60.
        peer_timeout: Seconds with no heartbeat after which a rank is lost. Default: 5.
        timeout: Seconds after which an operation fails, and ends the Group.
        send_buffer_bytes: The most that `send` holds in copies. Default: 1 GiB.
        token, token_file: The secret that the ranks share, or its file. Default: WEFT_TOKEN.
        tls_certificate, tls_key, tls_authority: PEM files, for mutual TLS. Default: WEFT_TLS_CERT,
            WEFT_TLS_KEY and WEFT_TLS_CA.
    """

    def __init__(self, native: _core.Group) -> None:
        """Use `from_env`, `join` or `local`."""
        if not isinstance(native, _core.Group):
            raise TypeError("use Group.from_env, Group.join or Group.local")
        self._native = native
        self._parent: Group | None = None
        close_at_exit(self)

    @classmethod
    def from_env(cls, **options: Unpack[GroupOptions]) -> Self:
        """Joins the ranks that `weft launch`, mpirun, srun, torchrun or an indexed Job started.

        Or those that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe.
        """
        return cls(_core.Group.from_env(filled(_core.GroupOptions(), options)))

    @classmethod
    def join(cls, rank: int, size: int, master: str, **options: Unpack[GroupOptions]) -> Self:
        """Joins `size` ranks, in any order. Rank 0 listens at `master`, which is "HOST:PORT"."""
        return cls(_core.Group.join(rank, size, master, filled(_core.GroupOptions(), options)))

    @classmethod
    def local(cls, size: int, **options: Unpack[GroupOptions]) -> list[Self]:
        """Makes ranks for threads of this process."""
        return [
            cls(rank) for rank in _core.Group.local(size, filled(_core.GroupOptions(), options))
        ]

    @property
    def rank(self) -> int:
        """This member's number, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._native.size

    @overload
    def send(
        self, value: TensorLike, to: int, key: str = ..., *, async_op: _Sync = ...
    ) -> None: ...
    @overload
    def send(
        self, value: TensorLike, to: int, key: str = ..., *, async_op: _Async
    ) -> Future[None]: ...
    def send(self, value: TensorLike, to: int, key: str = "", *, async_op: bool = False) -> Any:
        """Sends to rank `to`, and returns once `value` may be changed.

        If no receive starts promptly it keeps a copy, so two ranks may both send first. Arrays with
        one key from one rank arrive in the order that they were sent.
        """
        if not async_op and value is not None and self._native.send_plain(value, to, key):
            return None
        tensor = View.of(value).lend()
        if async_op:
            return Future(self._native.send_async(tensor, to, key), lambda _: None)
        return self._native.send(tensor, to, key)

    @overload
    def recv(
        self,
        source: int,
        key: str = ...,
        out: SupportsDLPack | None = ...,
        *,
        async_op: _Sync = ...,
    ) -> Any: ...
    @overload
    def recv(
        self, source: int, key: str = ..., out: SupportsDLPack | None = ..., *, async_op: _Async
    ) -> Future[Any]: ...
    def recv(
        self,
        source: int,
        key: str = "",
        out: SupportsDLPack | None = None,
        *,
        async_op: bool = False,
    ) -> Any:
        """Returns the next array with this key from rank `source`.

        It fills and returns `out`, if given, which must have the sender's type and shape.
        """
        if not async_op and out is not None and self._native.recv_plain(out, source, key):
            return out
        start = self._native.recv_async if async_op else self._native.recv
        return _conclude(_into(lambda tensor: start(source, key, tensor), out), async_op)

    @overload
    def broadcast(self, value: _T, root: int, *, async_op: _Sync = ...) -> _T: ...
    @overload
    def broadcast(self, value: _T, root: int, *, async_op: _Async) -> Future[_T]: ...
    def broadcast(self, value: _T, root: int, *, async_op: bool = False) -> Any:
        """Overwrites `value` with the root's, and returns it."""
        with self._starting():
            started = _in_place(
                lambda tensor: self._native.broadcast(tensor, root), value, self.rank != root
            )
        return _conclude(started, async_op)

    @overload
    def all_reduce(self, value: _T, op: Reduction = ..., *, async_op: _Sync = ...) -> _T: ...
    @overload
    def all_reduce(self, value: _T, op: Reduction = ..., *, async_op: _Async) -> Future[_T]: ...
    def all_reduce(self, value: _T, op: Reduction = "sum", *, async_op: bool = False) -> Any:
        """Overwrites `value` with the combination of all ranks' values, and returns it."""
        # No argument may raise outside `_starting`, as an array would if it were compared.
        is_plain_sum = async_op is False and type(op) is str and op == "sum"
        if is_plain_sum and value is not None and self._native.sum_plain(value):
            return value
        with self._starting():
            reduction = _reduction(op)
            started = _in_place(
                lambda tensor: self._native.all_reduce(tensor, reduction), value, True
            )
        return _conclude(started, async_op)

    @overload
    def reduce(self, value: _T, root: int, op: Reduction = ..., *, async_op: _Sync = ...) -> _T: ...
    @overload
    def reduce(
        self, value: _T, root: int, op: Reduction = ..., *, async_op: _Async
    ) -> Future[_T]: ...
    def reduce(self, value: _T, root: int, op: Reduction = "sum", *, async_op: bool = False) -> Any:
        """As `all_reduce`, but changes only the root's `value`."""
        with self._starting():
            reduction = _reduction(op)
            started = _in_place(
                lambda tensor: self._native.reduce(tensor, root, reduction),
                value,
                self.rank == root,
            )
        return _conclude(started, async_op)

    @overload
    def all_gather(
        self, value: TensorLike, out: SupportsDLPack | None = ..., *, async_op: _Sync = ...
    ) -> Any: ...
    @overload
    def all_gather(
        self, value: TensorLike, out: SupportsDLPack | None = ..., *, async_op: _Async
    ) -> Future[Any]: ...
    def all_gather(
        self, value: TensorLike, out: SupportsDLPack | None = None, *, async_op: bool = False
    ) -> Any:
        """Returns the ranks' values, stacked along a new first axis, in `out` if that is given."""
        with self._starting():
            source = View.of(value).lend()
            started = _into(lambda tensor: self._native.all_gather(source, tensor), out)
        return _conclude(started, async_op)

    @overload
    def reduce_scatter(
        self,
        value: TensorLike,
        op: Reduction = ...,
        out: SupportsDLPack | None = ...,
        *,
        async_op: _Sync = ...,
    ) -> Any: ...
    @overload
    def reduce_scatter(
        self,
        value: TensorLike,
        op: Reduction = ...,
        out: SupportsDLPack | None = ...,
        *,
        async_op: _Async,
    ) -> Future[Any]: ...
    def reduce_scatter(
        self,
        value: TensorLike,
        op: Reduction = "sum",
        out: SupportsDLPack | None = None,
        *,
        async_op: bool = False,
    ) -> Any:
        """Combines the ranks' values, and returns this rank's share of the rows.

        The rows are shared out as by `numpy.array_split`.
        """
        with self._starting():
            source, reduction = View.of(value).lend(), _reduction(op)
            started = _into(
                lambda tensor: self._native.reduce_scatter(source, reduction, tensor), out
            )
        return _conclude(started, async_op)

    @overload
    def all_to_all(
        self, value: TensorLike, out: SupportsDLPack | None = ..., *, async_op: _Sync = ...
    ) -> Any: ...
    @overload
    def all_to_all(
        self, value: TensorLike, out: SupportsDLPack | None = ..., *, async_op: _Async
    ) -> Future[Any]: ...
    def all_to_all(
        self, value: TensorLike, out: SupportsDLPack | None = None, *, async_op: bool = False
    ) -> Any:
        """Cuts the rows into `size` equal blocks, and sends block r to rank r.

        Block r of the result is the one that came from rank r.
        """
        with self._starting():
            source = View.of(value).lend()
            started = _into(lambda tensor: self._native.all_to_all(source, tensor), out)
        return _conclude(started, async_op)

    @overload
    def barrier(self, *, async_op: _Sync = ...) -> None: ...
    @overload
    def barrier(self, *, async_op: _Async) -> Future[None]: ...
    def barrier(self, *, async_op: bool = False) -> Any:
        """Returns when every rank has called it."""
        return _conclude((self._native.barrier(), lambda _: None), async_op)

    def subgroup(self, ranks: Sequence[int]) -> Self:
        """A Group of some of these ranks, numbered in the order given.

        It has keys and an order of collectives of its own. Only those ranks call this, and it does
        not wait for them.
        """
        group = type(self)(self._native.subgroup(ranks))
        group._parent = self  # While this lives, the parent must still be closed at exit.
        return group

    def close(self) -> None:
        """Leaves: fails this rank's pending operations, and those of others that need this rank."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorweft.Group: rank {self.rank} of {self.size}>"

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Fails a collective on every rank if it cannot start here.

        Otherwise the others would wait, and then pair it with this rank's next.
        """
        try:
            yield
        except Exception as error:
            self._native.refuse(repr(error))
            raise


def _reduction(name: str) -> _core.Reduction:
    try:
        return _core.Reduction[name]
    except KeyError:
        known = ", ".join(reduction.name for reduction in _core.Reduction)
        raise _core.InvalidArgumentError(f"there is no reduction {name!r}; use {known}") from None


def _conclude(started: _Started, async_op: bool) -> Any:
    pending, finish = started
    return Future(pending, finish) if async_op else finish(pending.result())


def _in_place(
    start: Callable[[_core.Tensor], _core.Pending], value: Any, is_written: bool
) -> _Started:
    if not is_written:
        return start(View.of(value).lend()), lambda _: value
    destination = Destination(value)
    return start(destination.tensor), destination.finish


def _into(start: Callable[[_core.Tensor | None], _core.Pending], out: Any) -> _Started:
    if out is None:
        return start(None), to_numpy
    return _in_place(start, out, True)

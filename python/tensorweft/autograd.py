"""Gradients of passes that run across workers, and across Sessions.

Example:
    session = tensorweft.Session("model.onnx", cluster, trainable=True)
    with tensorweft.autograd.context() as context:
        (y,) = session.run_async(None, {"x": x})
        context.backward([y], [dy])
        gradients = context.gradients(session)
"""

from collections.abc import Sequence
from contextvars import Token
from typing import Self

from . import _core
from ._arrays import TensorLike, View
from ._buffer import Buffer
from ._session import Session, current_context

__all__ = ["Context", "context"]


class Context:
    """Records one forward pass, and holds its gradients, so that passes at once never mix.

    Inside its `with` block, it records the steps that this thread or asyncio task starts on
    trainable Sessions, and the Buffers that join them. At the end, the workers free what it holds.
    """

    def __init__(self) -> None:
        """Use `context`."""
        self._native = _core.Context.create()
        self._token: Token[_core.Context | None] | None = None

    @property
    def id(self) -> int:
        """Unique among all clients of a worker."""
        return self._native.id

    def backward(
        self,
        roots: Sequence[Buffer],
        gradients: Sequence[TensorLike | Buffer],
        *,
        timeout: float | None = None,
    ) -> None:
        """Sends gradients back along the pass, and waits. Ctrl-C cancels it.

        Args:
            roots: Outputs of recorded steps, from `run_async`.
            gradients: The loss's gradient with respect to each. For the loss itself, that is 1.
            timeout: Seconds after which it fails.
        """
        if not isinstance(roots, Sequence) or not all(isinstance(root, Buffer) for root in roots):
            raise TypeError("roots must be a list of Buffers, such as run_async returns")
        if not isinstance(gradients, Sequence):
            raise TypeError("gradients must be a list, with an entry for each root")
        seeds = [
            seed._native if isinstance(seed, Buffer) else View.of(seed, _core.DType.float32).lend()
            for seed in gradients
        ]
        self._native.backward([root._native for root in roots], seeds, timeout)

    def gradients(self, session: Session) -> dict[str, Buffer]:
        """By name, for each of the session's parameters that a gradient has reached.

        Each stays on the worker that owns the parameter, and outlives the context.
        """
        if not isinstance(session, Session):
            raise TypeError(f"session must be a Session, not a {type(session).__name__}")
        buffers = self._native.gradients(session._native)
        return {name: Buffer(buffer, session._cluster) for name, buffer in buffers.items()}

    def __enter__(self) -> Self:
        if self._token is not None:
            raise _core.Error("a context records one pass; make another with autograd.context()")
        self._token = current_context.set(self._native)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._native.release()
        finally:
            if self._token is not None:
                current_context.reset(self._token)

    def __repr__(self) -> str:
        return f"<tensorweft.autograd.Context {self.id:#x}>"


def context() -> Context:
    """A new context, for a `with` statement."""
    return Context()

"""Decides from byte counters whether a decoder's caches stayed on their workers."""

import collections
import dataclasses
import itertools

from tools.models.compare import MismatchError

# A new position adds one element a sequence to a mask, of at most this size. It adds more than that
# to attention's scores, and far more to a cache.
_MASK_BYTES = 8


@dataclasses.dataclass(frozen=True)
class Traffic:
    """Bytes of tensors."""

    edges: collections.Counter[str]
    between_workers: int
    to_client: int
    from_client: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(
            self.edges - earlier.edges,
            self.between_workers - earlier.between_workers,
            self.to_client - earlier.to_client,
            self.from_client - earlier.from_client,
        )


def require_caches_stay(steps: list[Traffic], batch: int, logit_bytes: int, masks: int) -> None:
    """`steps` have one token each. The mask may have `masks` elements for a sequence's position."""
    for step in steps:
        if not step.edges:
            raise MismatchError("nothing crossed between the workers")
        if forwarded := step.between_workers - step.edges.total():
            raise MismatchError(f"a step forwarded {forwarded} bytes of Buffers")
        if step.to_client != logit_bytes:
            raise MismatchError(f"a step sent {step.to_client} bytes here, not {logit_bytes}")
    for before, after in itertools.pairwise(steps):
        growth = dict(after.edges - before.edges)
        # Both workers may read the mask.
        growth["each worker's feeds"] = (after.from_client - before.from_client) // 2
        for name, size in growth.items():
            if size > _MASK_BYTES * batch * masks:
                raise MismatchError(f"{name} grew by {size} bytes in a step")

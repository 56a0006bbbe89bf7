"""Decides whether a model's outputs match the reference's."""

import numpy as np

from tools.models.inputs import Tensors

# As a fraction of the largest value in each expected output.
TOLERANCE = 1e-4
# The share of an 8-bit tensor's elements that may round to the next level. One always may.
ROUNDING_SHARE = 1e-3


class MismatchError(Exception):
    """The outputs are not the reference's."""


def require_match(actual: Tensors, expected: Tensors, tolerance: float = TOLERANCE) -> float:
    """Returns the worst relative error, or raises MismatchError."""
    if actual.keys() != expected.keys():
        raise MismatchError(f"the outputs are {sorted(actual)}, not {sorted(expected)}")
    worst = 0.0
    for name, want in expected.items():
        got = actual[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise MismatchError(f"{name} is {got.dtype} {got.shape}, not {want.dtype} {want.shape}")
        differences = np.abs(got.astype(np.float64) - want)
        difference = differences.max()
        if want.dtype in (np.int8, np.uint8):
            count = np.count_nonzero(differences)
            if difference > 1 or count > max(1, ROUNDING_SHARE * want.size):
                raise MismatchError(f"{name} has {count} elements off, by up to {difference:.0f}")
            continue
        error = float(difference / np.abs(want).max()) if difference else 0.0
        # Written so that NaN fails.
        if not error <= tolerance:
            raise MismatchError(f"{name} is off by {error:.1e} of its largest value")
        worst = max(worst, error)
    return worst

"""Decides whether a model's outputs match the reference's."""

import numpy as np

from tools.models.inputs import Tensors

# As a fraction of the largest value in each expected output.
TOLERANCE = 1e-4
# For a model that rounds its activations to 8 bits. Where two runtimes differ in a float's last
# bit, some value rounds the other way, by 1/255 of its tensor's range. Later layers compound that.
QUANTIZED_TOLERANCE = 5e-2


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
        difference = np.abs(got.astype(np.float64) - want).max()
        error = float(difference / np.abs(want).max()) if difference else 0.0
        # Written so that NaN fails.
        if not error <= tolerance:
            raise MismatchError(f"{name} is off by {error:.1e} of its largest value")
        worst = max(worst, error)
    return worst

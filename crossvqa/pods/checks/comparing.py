"""Holds what the devices gave against what they should have."""

from typing import Any

import numpy as np


class MismatchError(Exception):
    """A check ran, and its result is wrong."""


def expect(what: str, found: Any, expected: Any, tolerance: float = 0.0) -> float:
    """Returns the largest error, as a share of the expected value or of 1 if that is larger."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape:
        raise MismatchError(f"{what}: the shape is {found.shape}, and should be {expected.shape}")
    errors = abs(found - expected) / np.maximum(abs(expected), 1)
    if len(wrong := np.argwhere(~(errors <= tolerance))):
        first = tuple(wrong[0])
        raise MismatchError(
            f"{what}: {len(wrong):,} of {found.size:,} values are wrong. The one at "
            f"{wrong[0].tolist()} is {found[first]:.7g}, and should be {expected[first]:.7g}"
        )
    return float(errors.max())

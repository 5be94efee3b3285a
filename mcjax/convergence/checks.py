"""Checks on the arguments that all three levels share."""

import numpy as np
from numpy.typing import ArrayLike

from mcjax.core.checks import whole_number

MOST = 10**8  # pairs or steps; a few such counts must add up within 32 bits


class NoBound(ValueError):
    """No number of steps can be vouched for. The message says why."""

    def __str__(self) -> str:
        return f"no bound: {self.args[0]}"


def step_counts(steps: ArrayLike) -> np.ndarray:
    counts = np.asarray(steps)
    if counts.dtype.kind not in "iuf" or not np.all(
        (counts >= 0) & (counts < 2**63) & (np.floor(counts) == counts)
    ):
        raise ValueError(f"steps must be whole numbers from 0 up, not {steps!r}")
    return counts.astype(np.int64)


def check_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")


def step_limit(name: str, value: object, least: int) -> int:
    if (count := whole_number(name, value, least)) > MOST:
        raise ValueError(f"{name} must be at most {MOST:,}, not {count:,}")
    return count

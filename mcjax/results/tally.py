"""Counts of what the steps did."""

from typing import Any, NamedTuple

import numpy as np

from mcjax.core.state import State


class Tally(NamedTuple):
    """Sums for each chain, over one window of warm-up or over all of sampling."""

    accepted: np.ndarray
    diverged: np.ndarray
    cost: np.ndarray
    level: np.ndarray  # the log density at the start, about which the next two are taken
    rise: np.ndarray
    rise_squared: np.ndarray
    invalid: np.ndarray  # NaN proposals, which alone are counted over the whole run
    first_invalid: np.ndarray

    @classmethod
    def at(cls, state: State, before: "Tally | None" = None) -> "Tally":
        zeros = np.zeros(state.log_density.shape)
        invalid, first = before[-2:] if before else (zeros, np.zeros_like(state.position))
        return cls(zeros, zeros, zeros, zeros + state.log_density, zeros, zeros, invalid, first)

    def plus(self, log_density: np.ndarray, info: Any) -> "Tally":
        """With the `Info` of more steps, which lie along a first axis."""

        def total(values: Any, absent: float = 0) -> Any:
            return absent if values is None else np.einsum("i...->...", values, dtype=float)

        rise, first = log_density - self.level, self.first_invalid
        if info.invalid.any():
            step = (info.invalid > 0).argmax(0)[None, ..., None, :]
            first = np.where(self.invalid[..., None, :], first, np.take_along_axis(info.proposal, step, 0)[0])
        counts = total(info.accepted), total(info.diverged), total(info.cost, len(rise))
        changes = *counts, 0, total(rise), total(rise**2), total(info.invalid)
        return Tally._make([*map(np.add, self, changes), first])

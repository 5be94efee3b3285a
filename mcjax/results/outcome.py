"""What a run found, from which its results are made."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mcjax.core.pytree import PyTree
from mcjax.results.result import Moments, Result
from mcjax.results.verdict import Evidence, Verdict


class Outcome(NamedTuple):
    """Holds nothing on a device. For a batch, its arrays have a leading axis of data sets."""

    evidence: Evidence
    verdicts: list[Verdict]
    draws: PyTree  # what was kept and the log density, (chain, draw, ...); None if moments only
    kernel: str
    settings: dict[str, Any]
    acceptance: np.ndarray
    cost: np.ndarray  # evaluations a step
    nan_counts: np.ndarray  # (chain,)
    first_nans: np.ndarray  # (coordinate, chain)

    @property
    def batched(self) -> bool:
        return self.acceptance.ndim > 0

    def result(self, data_set: int = 0, continuation: Any = None) -> Result:
        at: Any = data_set if self.batched else ()
        evidence, settings, nans = self.evidence, self.settings, self.nan_counts[at]
        draws, log_density = jax.tree.map(lambda leaf: leaf[at], self.draws) or (None, None)
        first_nan = (
            evidence.layout.on_host(self.first_nans[at][:, np.argmax(nans > 0)]) if nans.any() else None
        )
        return Result(
            draws=draws,
            log_density=log_density,
            moments=Moments(evidence.labels, *(part[at] for part in evidence.figures[:4])),
            kernel=self.kernel,
            settings=settings,
            acceptance=float(self.acceptance[at]),
            evaluations=float(self.cost[at]) * settings["chains"] * settings["draws"] * settings["thin"],
            divergences=int(evidence.divergences[at]),
            nan_count=int(nans.sum()),
            first_nan=first_nan,
            verdict=self.verdicts[data_set],
            fixed=[
                evidence.labels[number].removeprefix("kept ")
                for number in np.flatnonzero(evidence.constant[at])
            ],
            continuation=continuation,
        )

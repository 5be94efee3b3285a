"""What `coupling_bound` returns."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from mcjax.convergence.checks import NoBound, check_fraction, step_counts, step_limit
from mcjax.convergence.experiment import Experiment
from mcjax.core.pytree import PyTree
from mcjax.results.result import Expectation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CouplingBound:
    """An estimate of the bound TV_t <= E max(0, ceil((tau - lag - t) / lag)), from meeting times tau.

    Attributes:
        reason: None, or why there is no bound. Then `tv` is 1 throughout, and `burn_in` raises `NoBound`.
        meeting_times: tau for each pair, on the leader's clock; inf for one that had not met by the cap.
            It is empty if a pilot run had already shown that there is no bound.
    """

    def __init__(
        self, experiment: Experiment, lag: int | None, apart: np.ndarray, reason: str | None
    ) -> None:
        self._experiment, self._apart = experiment, apart
        self.kernel, self.seed = experiment.sampler.kernel.name, experiment.seed
        self.lag, self.pairs, self.reason = lag, len(apart), reason
        self.meeting_times = apart + (lag or 0)

    def tv(self, steps: ArrayLike) -> Any:
        """The estimated upper bound on the total variation distance after so many steps."""
        return np.minimum(self._at(steps)[0], 1)

    def band(self, steps: ArrayLike, confidence: float = 0.95) -> tuple[Any, Any]:
        """Pointwise confidence limits for the bound that `tv` estimates.

        They are Fay and Feuer's (1997) gamma limits, which hold where few pairs or none are still apart.
        """
        check_fraction("confidence", confidence)
        mean, variance, greatest = self._at(steps)
        if self.reason is not None:
            return 0 * mean, mean
        one_more, tail = np.maximum(greatest, 1) / self.pairs, (1 - confidence) / 2
        low = _gamma_quantile(mean, variance / self.pairs, tail)
        high = _gamma_quantile(mean + one_more, variance / self.pairs + one_more**2, 1 - tail)
        return np.minimum(low, 1), np.minimum(high, 1)

    def burn_in(self, tolerance: float = 0.01, confidence: float | None = None) -> int:
        """The least B at which `tv`, or given a confidence the top of the band, is under the tolerance."""
        check_fraction("tolerance", tolerance)
        self._check()
        steps = np.arange(self._apart.max() + 1)
        curve = self.tv(steps) if confidence is None else self.band(steps, confidence)[1]
        if tolerance * self.pairs < 1 or curve[-1] >= tolerance:
            raise NoBound(
                f"{self.pairs:,} pairs are too few to show a distance as small as {tolerance:g}: "
                f"ask for pairs={round(20 / tolerance):_} or more"
            )
        return int((curve < tolerance).argmax())

    def expectation(
        self,
        h: Callable[[PyTree], PyTree] = lambda position: position,
        first: int | None = None,
        steps: int | None = None,
    ) -> Expectation:
        """An unbiased estimate of E[h], with the plain standard error of a mean of independent pairs.

        Fresh pairs average `h`, a JAX function of one position, over `steps` steps from step `first`, and
        correct it until they meet. Any choice is unbiased. By default `first` is when 99% of the pairs had
        met, and `steps` is four times that.
        """
        lag, late = self._check(), int(np.quantile(self._apart, 0.99))
        first = late if first is None else step_limit("first", first, 0)
        steps = max(4 * late, lag) if steps is None else step_limit("steps", steps, 1)
        return self._experiment.estimate(h, lag, self.pairs, first, first + steps - 1)

    def plot(self, ax: "Axes | None" = None, tolerance: float = 0.01) -> "Axes":
        """The curve, its 95% band and B, on a log scale."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        last = self._experiment.cap if self.reason else self._apart.max() + 1
        steps = np.unique(np.linspace(0, last, 1000).round())
        curve = self.tv(steps)
        (line,) = ax.plot(steps, np.where(curve > 0, curve, np.nan), label="estimated upper bound")
        if self.reason is None:
            ax.fill_between(
                steps, *self.band(steps), color=line.get_color(), alpha=0.2, lw=0, label="95% band"
            )
        ax.axhline(tolerance, color="grey", linewidth=0.8)
        try:
            enough = self.burn_in(tolerance)
            ax.axvline(enough, color="grey", linestyle=":", label=f"B = {enough:,}")
        except NoBound as refusal:
            ax.set_title(str(refusal), wrap=True, fontsize="small", parse_math=False)
        ax.set(xlabel="step", ylabel="total variation distance", yscale="log", xlim=(0, last))
        ax.set_ylim(min(tolerance / 10, 2 / (self.pairs or 1)), 1.5)
        ax.legend(loc="lower left")
        return ax

    def _check(self) -> int:
        if self.reason is not None or self.lag is None:
            raise NoBound(self.reason)
        return self.lag

    def _at(self, steps: ArrayLike) -> np.ndarray:
        counts = step_counts(steps)
        if self.reason is not None:
            return np.ones((3, *counts.shape))
        return self._terms[:, np.minimum(counts, self._terms.shape[1] - 1)]

    @cached_property
    def _terms(self) -> np.ndarray:
        """At each step until all have met: the mean, variance and greatest of the pairs' terms."""
        still_apart = 1 - np.bincount(self._apart.astype(int)).cumsum() / self.pairs
        count = len(still_apart)
        lag = min(self._check(), count)

        def every_lag_on(values: np.ndarray) -> np.ndarray:
            rows = np.pad(values, (0, -count % lag)).reshape(-1, lag)
            return rows[::-1].cumsum(0)[::-1].ravel()[:count]

        # A term is over j if the pair is apart j lags later, and E J^2 is the sum of (2j + 1) P(J > j).
        mean = every_lag_on(still_apart)
        variance = np.maximum(2 * every_lag_on(mean) - mean - mean**2, 0)
        return np.stack([mean, variance, every_lag_on(still_apart > 0)])

    def __repr__(self) -> str:
        try:
            verdict = f"under 0.01 from step {self.burn_in():,}, by {self.pairs:,} pairs at lag {self.lag:,}"
        except NoBound as refusal:
            verdict = str(refusal)
        return f"<CouplingBound of {self.kernel}: {verdict}>"


def _gamma_quantile(mean: np.ndarray, variance: np.ndarray, probability: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(variance > 0, gammaincinv(mean**2 / variance, probability) * variance / mean, mean)

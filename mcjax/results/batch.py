"""What `sample_many` returns."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from mcjax.core.pytree import PyTree
from mcjax.results.outcome import Outcome
from mcjax.results.result import Moments, Result
from mcjax.results.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd


class Batch(Sequence[Result]):
    """`batch[i]` is the result for data set i. Arrays here have one row for each data set.

    A data set that could not be sampled has NaN figures, no draws, and the reason in its `problem`.
    """

    def __init__(
        self, count: int, groups: list[tuple[np.ndarray, Outcome]], failures: dict[int, str]
    ) -> None:
        """Each group gives the data set in each of its places, or -1. A later group overrides an earlier."""
        self._groups, self._failures = groups, failures
        self._where = np.full((count, 2), -1)
        for number, (members, _) in enumerate(groups):
            places = np.flatnonzero(members >= 0)
            self._where[members[places]] = np.column_stack([np.full(len(places), number), places])
        self._where[list(failures)] = -1
        self.converged: np.ndarray = self._collect(
            lambda o: np.array([v.converged for v in o.verdicts]), False
        )
        figures = [np.ones((count, 0))] * 4
        if groups:
            figures = self._collect(
                lambda o: [np.atleast_2d(part) for part in o.evidence.figures[:4]], np.nan
            )
        self.moments = Moments(groups[0][1].evidence.labels if groups else [], *figures)

    def __len__(self) -> int:
        return len(self._where)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number, place = self._where[index]
        if number >= 0:
            outcome = self._groups[number][1]
            return outcome.result(int(place))
        moments = Moments(self.moments.labels, *(part[index] for part in self.moments[1:]))
        problem = self._failures.get(index % len(self), "the batch was interrupted before it")
        return Result(
            None,
            None,
            moments,
            "no kernel",
            {"chains": 0, "draws": 0},
            np.nan,
            0,
            0,
            0,
            None,
            Verdict((problem,)),
            [],
        )

    def map(self, function: Callable[[PyTree], PyTree]) -> PyTree:
        """Apply a NumPy function to many data sets' draws at once, (data set, chain, draw, ...).

        It must keep the first axis and reduce the draws, whose number differs between data sets.
        """

        def apply(outcome: Outcome) -> PyTree:
            if outcome.draws is None:
                raise ValueError("this batch kept moments only, so it has no draws: see .moments")
            return function(
                jax.tree.map(lambda leaf: leaf if outcome.batched else leaf[None], outcome.draws[0])
            )

        return self._collect(apply, np.nan)

    def quantile(self, probability: Any) -> PyTree:
        """A pytree like one draw, with leaves (data set, ...), or (data set, probability, ...) for several."""

        def of(draws: np.ndarray) -> np.ndarray:
            pooled = np.moveaxis(draws, (1, 2), (-1, -2)).reshape(len(draws), *draws.shape[3:], -1)
            return np.moveaxis(
                np.quantile(pooled.astype(float), probability, axis=-1), np.ndim(probability), 0
            )

        return self.map(lambda draws: jax.tree.map(of, draws))

    def summary(self) -> "pd.DataFrame":
        """The figures behind the verdicts, a row for each data set and scalar."""
        import pandas as pd

        labels, mean, sd, r_hat, ess = self.moments
        converged = np.broadcast_to(self.converged[:, None], mean.shape)
        figures = {"mean": mean, "sd": sd, "ess_bulk": ess, "r_hat": r_hat, "converged": converged}
        index = pd.MultiIndex.from_product([range(len(self)), labels], names=["data_set", "parameter"])
        return pd.DataFrame({name: values.ravel() for name, values in figures.items()}, index)

    def _collect(self, read: Callable[[Outcome], PyTree], missing: Any) -> PyTree:
        """`read` gives arrays with a row for each place in a group."""
        whole = np.full(len(self), missing) if not self._groups else None
        for number, (members, outcome) in enumerate(self._groups):
            part = read(outcome)
            if whole is None:
                whole = jax.tree.map(lambda a: np.full((len(self), *a.shape[1:]), missing), part)
            places = np.flatnonzero((members >= 0) & (self._where[members, 0] == number))
            for array, values in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                array[members[places]] = values[places]
        return whole

    def __repr__(self) -> str:
        return f"<mcjax.Batch: {len(self):,} data sets, {(~self.converged).sum():,} not converged>"

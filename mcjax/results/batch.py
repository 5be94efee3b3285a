"""What `sample_many` returns."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from mcjax.core.pytree import PyTree
from mcjax.results.result import Moments, Result
from mcjax.run.outcome import Outcome

if TYPE_CHECKING:
    import pandas as pd


class Batch(Sequence[Result]):
    """`batch[i]` is the result for data set i. Arrays here have one row for each data set.

    `converged` comes from the runner's own estimates, with a margin; a result's comes from ArviZ. A data set
    that could not be sampled has NaN figures, no draws, and the reason in its `problem`.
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
        self.converged: np.ndarray = self._collect(lambda outcome: outcome.converged, False)
        ess, r_hat, mean, sd, _ = (
            self._collect(lambda outcome: outcome.reading, np.nan) if groups else [np.ones((count, 0))] * 5
        )
        self.moments = Moments(groups[0][1].labels if groups else [], mean, sd, r_hat, ess)

    def __len__(self) -> int:
        return len(self._where)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number, place = self._where[index]
        if number >= 0:
            outcome = self._groups[number][1]
            return outcome.result(int(place) if outcome.batched else None)
        moments = Moments(self.moments.labels, *(part[index] for part in self.moments[1:]))
        problem = self._failures.get(index % len(self), "the batch was interrupted before it")
        return Result(
            None, None, moments, "no kernel", {"chains": 0, "draws": 0}, np.nan, 0, 0, 0, None, problem, []
        )

    def map(self, function: Callable[[PyTree], PyTree]) -> PyTree:
        """Apply a NumPy function to many data sets' draws at once, (data set, chain, draw, ...).

        It must keep the first axis and reduce the draws, whose number differs between data sets.
        """

        def apply(outcome: Outcome) -> PyTree:
            if not outcome.store.arrays:
                raise ValueError("this batch kept moments only, so it has no draws: see .moments")
            draws = outcome.store.view(outcome.settings["draws"])[0]
            stacked = jax.tree.map(lambda a: np.moveaxis(a, 2, 0) if outcome.batched else a[None], draws)
            return jax.tree.map(lambda value: value if outcome.batched else value[0], function(stacked))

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
        """The runner's estimates, a row for each data set and scalar."""
        import pandas as pd

        labels, mean, sd, r_hat, ess = self.moments
        converged = np.broadcast_to(self.converged[:, None], mean.shape)
        figures = {"mean": mean, "sd": sd, "ess_bulk": ess, "r_hat": r_hat, "converged": converged}
        index = pd.MultiIndex.from_product([range(len(self)), labels], names=["data_set", "parameter"])
        return pd.DataFrame({name: values.ravel() for name, values in figures.items()}, index)

    def _collect(self, read: Callable[[Outcome], PyTree], missing: Any) -> PyTree:
        whole = np.full(len(self), missing) if not self._groups else None
        for number, (members, outcome) in enumerate(self._groups):
            part = jax.tree.map(lambda a, o=outcome: a if o.batched else np.asarray(a)[None], read(outcome))
            if whole is None:
                whole = jax.tree.map(lambda a: np.full((len(self), *a.shape[1:]), missing), part)
            places = np.flatnonzero((members >= 0) & (self._where[members, 0] == number))
            for array, values in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                array[members[places]] = values[places]
        return whole

    def __repr__(self) -> str:
        return f"<mcjax.Batch: {len(self):,} data sets, {(~self.converged).sum():,} not converged>"

"""What a run returns."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from mcjax.core.arrays import working_dtype
from mcjax.core.pytree import PyTree, entry_labels, named_leaves
from mcjax.results import storage, summary
from mcjax.results.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class ConvergenceWarning(UserWarning):
    """The draws may not represent the target."""


class Expectation(NamedTuple):
    """Both are shaped like what the function returns."""

    estimate: PyTree
    error: PyTree


class Moments(NamedTuple):
    """The figures behind the verdict, with one entry for each label."""

    labels: list[str]
    mean: np.ndarray
    sd: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    draws: (
        PyTree  # like `init`, or like what `keep` gives; leaves are (chain, draw, ...). None if moments only
    )
    log_density: np.ndarray | None  # (chain, draw), of the unconstrained position
    moments: Moments
    kernel: str  # which one ran, and what else the default tried
    settings: dict[str, Any]  # the seed, the lengths that were run, and the libraries' versions
    acceptance: float
    evaluations: float  # of the density, by all chains, after warm-up. One with its gradient counts as three
    divergences: int
    nan_count: int  # proposals rejected because the density was NaN, warm-up included
    first_nan: PyTree  # the first such position of the first chain that met one, or None
    verdict: Verdict
    fixed: list[str]  # labels that are constant by construction, and so have no R-hat
    continuation: Any = None  # the run's plan and state, which a loaded or batched result lacks

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def problem(self) -> str | None:
        """Why the run has not converged, or None."""
        return self.verdict.problem

    def warn(self, stacklevel: int = 3) -> None:
        if self.problem is not None:
            warnings.warn(
                f"the run has not converged: {self.problem}.", ConvergenceWarning, stacklevel=stacklevel
            )

    def summary(self, probability: float = 0.95) -> "pd.DataFrame":
        """Means, SDs, equal-tailed intervals and diagnostics, a row for each scalar."""
        import pandas as pd

        labels, mean, sd, r_hat, ess = self.moments
        figures = {"mean": mean, "sd": sd, "ess_bulk": ess, "r_hat": r_hat, "mcse_mean": sd / ess**0.5}
        table = pd.DataFrame(figures, labels)
        return table if self.draws is None else summary.of_draws(self._watched(), probability, table)

    def expectation(self, h: Callable[[PyTree], PyTree] = lambda position: position) -> Expectation:
        """The estimate of E[h] and its Monte Carlo standard error. `h` is a JAX function of one draw."""
        leaves = jax.tree.leaves(self._stored())
        with jax.enable_x64(
            (working_dtype() == np.float64) or any(leaf.dtype == np.float64 for leaf in leaves)
        ):
            values = jax.tree.map(lambda v: np.asarray(v, float), jax.jit(jax.vmap(jax.vmap(h)))(self.draws))
        self.warn()
        errors = jax.tree.map(lambda v: summary.standard_error(np.moveaxis(v, (0, 1), (-2, -1)))[()], values)
        return Expectation(jax.tree.map(lambda v: v.mean((0, 1)), values), errors)

    def to_arviz(self) -> "xr.DataTree":
        """The groups `posterior` and `sample_stats`, with the pytree's names."""
        self._stored()
        return storage.to_tree(vars(self))

    def save(self, path: str | os.PathLike) -> None:
        """Write netCDF that ArviZ opens and `mcjax.load` reads back."""
        storage.save(vars(self), path)

    def extend(self, draws: int | None = None, ess: float | None = None) -> "Result":
        """A longer result: `draws` more for each chain, or as many as reach `ess` in all."""
        if self.continuation is None:
            raise ValueError(
                "a loaded or batched result has no live chains: to extend a run in another process, "
                "give sample a checkpoint= and call it again with a larger draws= or ess="
            )
        if (draws is None) == (ess is None):
            raise ValueError("give either draws or ess")
        longer = self.continuation.extended(draws, ess)
        longer.warn()
        return longer

    def coupling_bound(self, **options: Any) -> Any:
        """`convergence.coupling_bound` for this target and start, with the kernel as this run tuned it."""
        from mcjax.convergence import bound_of_result

        return bound_of_result(self, **options)

    def _watched(self) -> dict[str, np.ndarray]:
        """The draws, less any that the target stores without asking them to converge."""
        labels = {label.removeprefix("kept ") for label in self.moments.labels}
        leaves = named_leaves(self.draws).items()
        return {
            name: leaf
            for name, leaf in leaves
            if labels.issuperset(entry_labels(name, (1,) * (leaf.ndim - 2)))
        }

    def _stored(self) -> PyTree:
        if not self.settings["draws"]:
            raise ValueError(f"there are no draws, because {self.problem}")
        if self.draws is None:
            raise ValueError("this run kept moments only, so it has no draws: see summary(), or use keep=")
        return self.draws

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"continuation": None}

    def __repr__(self) -> str:
        size = f"{self.settings['chains']} chains x {self.settings['draws']:,} draws"
        verdict = "" if self.problem is None else f"; NOT CONVERGED: {self.problem}"
        return f"<mcjax.Result: {size} by {self.kernel}{verdict}>"


def load(path: str | os.PathLike) -> Result:
    """Read a saved result. Named tuples and dataclasses in its draws come back as dictionaries."""
    fields = storage.read(path)
    return Result(moments=Moments(*fields.pop("moments")), **fields)

"""The log posterior of a column or a pair, as the sampler calls it.

`quick` leaves out the accurate routine, which halves the time to compile. It bounds its own error, and gives
NaN wherever that could matter. A run that meets one NaN is repeated with `accurate`.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcjax.censored.likelihood import QUICK_ERROR, quick_cells, table_term
from mcjax.censored.margins import Margin
from mcjax.censored.models import KINDS, Terms
from mcjax.special.lanes import lanewise
from mcjax.special.normal import bounded
from mcjax.special.quadrant import grid_probabilities

PRIOR = (
    "Uniform on each correlation; flat on means, coefficients and thresholds; flat on each log SD, "
    "fading beyond ten times its maximum-likelihood estimate."
)
SD_REACH = 10
TOLERANCE = 0.01  # on the bound of the log density's error, which is some fifty times the error itself
NEGLIGIBLE = 12  # a fall from the peak, beyond one for each parameter, that leaves about 1e-6 of the mass


class CountGrid(NamedTuple):
    counts: Any
    design: tuple[Any, Any]  # of the cuts down the rows and across the columns
    offset: tuple[Any, Any]

    def cuts(self, at: Array) -> tuple[Array, Array]:
        x, y = (offset + _times(design, at) for design, offset in zip(self.design, self.offset, strict=True))
        return x, y


class Posterior(NamedTuple):
    """The parameters are `centre + factor @ position`. Those that are `spare` are standard normal."""

    centre: Any
    factor: Any
    spare: Any
    paired: Any
    floors: Any  # where the prior of each 1 / sd fades; 0 for other parameters
    powers: Any
    terms: dict[str, Terms]
    grid: CountGrid | None
    above: Any
    below: Any
    level: Any  # the log density near its peak


def scale_prior(margin: Margin, best: float) -> tuple[float, float]:
    """The power and floor that make the prior flat in the mean, the coefficients and log sd."""
    return (0, 0) if margin.ordinal else (-margin.size, best / SD_REACH)


def log_scale_prior(scale: Array, power: Array, floor: Array) -> Array:
    """Of a 1 / sd, where `floor` is positive. `power` may include the Jacobian of exact values."""
    scale = jnp.where(floor > 0, scale, 1)
    return jnp.where(scale > 0, power * jnp.log(scale) - (floor / scale) ** 2 / 2, -jnp.inf)


def accurate(position: Array, data: Posterior) -> Array:
    at, rho, prior = _prior(position, data)
    total = prior + sum(_total(kind, terms, at, rho) for kind, terms in data.terms.items())
    if data.grid is not None:
        total += table_term(data.grid.counts, *data.grid.cuts(at), rho)
    return jnp.where(prior > -jnp.inf, total, -jnp.inf)


def quick(position: Array, data: Posterior) -> Array:
    at, rho, prior = _prior(position, data)
    total = prior + sum(_total(kind, terms, at, rho) for kind, terms in data.terms.items() if kind != "cell")
    if data.grid is not None:
        most, doubt = (
            part[0] for part in _table_bound(*jax.tree.map(lambda a: a[..., None], (data.grid, at, rho)))
        )
    elif "cell" in data.terms:
        edges, weights = _edges(data.terms["cell"], at), data.terms["cell"].weights
        most, doubt = (part.sum() for part in _bound(weights, quick_cells(*edges, rho)))  # type: ignore[call-arg]
        most = jnp.where(((edges[0] < edges[1]) & (edges[2] < edges[3])).all(), most, -jnp.inf)
    else:
        return jnp.where(prior > -jnp.inf, total, -jnp.inf)
    total += most
    matters = total > data.level - NEGLIGIBLE - len(at)
    return jnp.where(
        prior > -jnp.inf, jnp.where(doubt < TOLERANCE, total, jnp.where(matters, jnp.nan, -jnp.inf)), -jnp.inf
    )


def _bound(weights: Any, probabilities: Array) -> tuple[Array, Array]:
    """An upper bound on each term of the log-likelihood, and about half of how far it may lie above."""
    most = jnp.maximum(probabilities, 0) + QUICK_ERROR
    return weights * jnp.log(most), QUICK_ERROR * weights / most


@lanewise
def _table_bound(grid: CountGrid, at: Array, rho: Array) -> tuple[Array, Array]:
    x, y = lax.optimization_barrier([bounded(cuts) for cuts in grid.cuts(at)])
    most, doubt = lax.optimization_barrier(
        _bound(grid.counts, lax.optimization_barrier(grid_probabilities(x, y, rho)))
    )
    crossed = _sum(1 * (x[:-1] > x[1:])) + _sum(1 * (y[:-1] > y[1:]))
    return jnp.where(crossed > 0, -jnp.inf, _sum(_sum(most))), _sum(_sum(doubt))


def _parameters(position: Array, data: Posterior) -> Array:
    return data.centre + _times(data.factor, position)


def _sum(array: Array) -> Array:
    """Over the first axis, by slices: XLA vectorises that across chains, and not a small reduction."""
    return reduce(operator.add, array)


def _times(matrix: Array, vector: Array) -> Array:
    return _sum(matrix.swapaxes(0, 1) * vector[:, None])


def reported(position: Array, data: Posterior) -> Array:
    point = jnp.append(_parameters(position, data), 1)
    return (data.above @ point) / (data.below @ point)


def _prior(position: Array, data: Posterior) -> tuple[Array, Array, Array]:
    """The parameters, rho, and the log prior."""
    at = _parameters(position, data)
    rho = jnp.tanh(at[0])
    others = log_scale_prior(at, data.powers, data.floors) - data.spare * position**2 / 2
    return at, rho, data.paired * jnp.log((1 - rho) * (1 + rho)) + _sum(others)


def _edges(terms: Terms, at: Array) -> list[Array]:
    return [terms.design[:, k] @ at + terms.offset[:, k] for k in range(terms.offset.shape[1])]


def _total(kind: str, terms: Terms, at: Array, rho: Array) -> Array:
    function, _, correlated = KINDS[kind]
    return (terms.weights * function(*_edges(terms, at), *[rho] * correlated)).sum()

"""Distances, and sums over pairs in memory that is linear in the number of particles.

Here and in the modules that build on this one, points have the coordinate axis first, since a CPU
vectorises the last.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mcjax.core.pytree import PyTree


class Lags(NamedTuple):
    """Lag k stands for the n pairs (i, i + k mod n). The weights sum to one."""

    lag: Array
    weight: Array


def nearest_image(difference: Array, box: float | None) -> Array:
    if box is None:
        return difference
    return difference - box * jnp.round(difference * (1 / box))


def wrapped(points: Array, box: float | None) -> Array:
    """The images of the points that lie in the box."""
    return points if box is None else points - box * jnp.floor(points / box)


def squared_distance(a: Array, b: Array, box: float | None = None) -> Array:
    squares = [nearest_image(x - y, box) ** 2 for x, y in zip(a, b, strict=True)]
    return sum(squares[1:], squares[0])


def every_lag(n: int) -> Lags:
    """Every pair, with equal weight."""
    lag = np.arange(1, n // 2 + 1)
    return Lags(jnp.asarray(lag), jnp.asarray(np.where(2 * lag == n, 1, 2) / (n - 1)))


def some_lags(n: int, count: int, phase: Array) -> Lags:
    """Evenly spaced lags. If `phase` is uniform on (0, 1), every pair has the same expected weight."""
    lag = 1 + ((jnp.arange(count) + phase) * ((n - 1) / count)).astype(int)
    return Lags(lag, jnp.full(count, 1 / count))


def pair_mean(total: Callable[[Array], PyTree], points: Array, box: float | None, lags: Lags) -> PyTree:
    """The mean over pairs of a function, given its `total` over a vector of squared distances."""
    n = points.shape[1]
    twice = jnp.concatenate([points, points], axis=1)

    def add(sums: PyTree, at: Lags) -> tuple[PyTree, None]:
        partners = lax.dynamic_slice_in_dim(twice, at.lag, n, axis=1)
        terms = total(squared_distance(points, partners, box))
        return jax.tree.map(lambda s, term: s + term * (at.weight / n), sums, terms), None

    zeros = jax.tree.map(lambda term: jnp.zeros(term.shape), jax.eval_shape(total, points[0]))
    return lax.scan(add, zeros, lags)[0]

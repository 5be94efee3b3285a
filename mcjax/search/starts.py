"""Where chains start: spread over every mode that the search found to hold mass."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcjax.core.gaussian import Gaussian, times
from mcjax.core.pytree import PyTree
from mcjax.kernels.base import Kernel
from mcjax.run.monitor import SHORT_CHAINS, SUPERCHAINS
from mcjax.search.modes import Peak, short_climb, toward
from mcjax.target.density import Target

NEGLIGIBLE = 15.0  # a mode is left out only if Laplace gives it under exp(-15) of the heaviest one's mass
# Searches start in opposite pairs: at these distances in the user's units, or in widths of the target.
ABSOLUTE = np.array([0, 1, 0, 2, 0, 4, 0, 0])
RELATIVE = np.array([0, 0, 20, 0, 8, 0, 50, 25])


class Starts(NamedTuple):
    init: Any
    peaks: Peak | None  # of the search, those worth a chain first
    worthy: Any  # how many of the peaks are worth a chain
    exact: Any  # a row for each chain, if they are not to be dispersed


def search_offsets(rng: np.random.Generator, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Absolute and relative offsets for `count` searches, the first of which starts at the user's own start."""
    pairs = np.arange(count) // 2 % len(ABSOLUTE)
    direction = np.repeat(rng.standard_normal((-(-count // 2), size)), 2, axis=0)[:count]
    direction *= (-1) ** np.arange(count)[:, None] / np.sqrt((direction**2).mean(1, keepdims=True))
    relative = RELATIVE[pairs] + 3.0 * (np.arange(count) == 1)
    return ABSOLUTE[pairs, None] * direction, relative[:, None] * direction


def heaviest_first(peaks: Peak) -> tuple[Peak, np.ndarray]:
    """The distinct peaks that hold mass, first and by mass, and their number. On the host, for a batch too."""
    mass = np.where(np.isfinite(peaks.log_mass), peaks.log_mass, -np.inf)
    best = mass.max(-1, keepdims=True)
    best_arrival = np.where(peaks.arrived, mass, -np.inf).max(-1, keepdims=True)
    # A point that a search only passed may be on the way down a funnel, where chains would stick. The
    # user's own start is safer, so it stands in for such points unless they are far heavier.
    own = (
        (np.arange(mass.shape[-1]) == 0)
        & ~peaks.arrived
        & (mass > best - short_climb(peaks.gaussian.mean.shape[-1]))
    )
    found = (mass > best - NEGLIGIBLE) & (peaks.arrived | (mass > best_arrival))
    passing = (mass == best) & ~own.any(-1, keepdims=True)
    worthy = own | np.where(best_arrival > best - NEGLIGIBLE, found, passing)

    order = np.argsort(np.where(worthy, -(mass + 3 * peaks.is_mode), np.inf), axis=-1, kind="stable")
    peaks, worthy = _reordered((peaks, worthy), order)
    mean, factor = peaks.gaussian
    sd = np.linalg.norm(factor, axis=-1) if factor.ndim > mean.ndim else factor
    with np.errstate(all="ignore"):
        distance = (abs(mean[..., :, None, :] - mean[..., None, :, :]) / sd[..., None, :, :]).max(-1)
    worthy &= ~np.tril(distance < 0.5, -1).any(-1)
    return _reordered(peaks, np.argsort(~worthy, axis=-1, kind="stable")), np.maximum(worthy.sum(-1), 1)


def _reordered(peaks: PyTree, order: np.ndarray) -> PyTree:
    def take(leaf: np.ndarray) -> np.ndarray:
        return leaf[order] if order.ndim == 1 else leaf[np.arange(len(order))[:, None], order]

    return jax.tree.map(take, peaks)


def place_chains(
    kernel: Kernel, target: Target, starts: Starts, key: Array, chains: int
) -> tuple[Gaussian, Array]:
    """The kernel's first guess at the target, and one starting position a row."""
    if starts.peaks is None:
        guess = kernel.guess(target, starts.init) or Gaussian(starts.init, jnp.ones_like(starts.init))
        level = target.log_density(starts.init)
        gaussians, levels = jax.tree.map(lambda leaf: leaf[None], (guess, level))
    else:
        gaussians, levels = starts.peaks.gaussian, starts.peaks.log_density
        guess = jax.tree.map(lambda leaf: leaf[0], gaussians)
    if starts.exact is not None:
        return guess, starts.exact[jnp.arange(chains) % len(starts.exact)]

    def place(number: Array, normal: Array) -> Array:
        peak = number % (1 if starts.worthy is None else starts.worthy)
        # Wider than the target, so that R-hat can tell; less so in many dimensions, where it adds up.
        offset = times(gaussians.factor[peak], normal.astype(float)) * (1 + target.size**-0.5)
        return toward(target.log_density, gaussians.mean[peak], offset, levels[peak] - 5 * target.size - 20)[
            0
        ]

    distinct = SUPERCHAINS if chains > SHORT_CHAINS else chains  # nested R-hat needs groups with one start
    normals = jax.random.normal(key, (distinct, target.size), jnp.float32)
    return guess, jax.vmap(place)(jnp.arange(distinct), normals)[jnp.arange(chains) % distinct]

"""The search for modes, and their Laplace approximations.

Each search repeats a cycle: measure the width along every axis, whiten by the Hessian, and climb. Measuring
afresh is what makes it indifferent to units.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from mcjax.core.gaussian import Gaussian
from mcjax.core.noise import SEARCH_STREAM, key_words
from mcjax.search.climbing import Bfgs, LimitedBfgs, climb
from mcjax.search.probes import axis_widths, heights, slopes, toward, whitening
from mcjax.search.problem import Problem
from mcjax.target.precision import coarseness, precision_complaint

DENSE_SIZE = 150  # larger Hessians cost more than they save
CYCLES, CYCLES_ONCE_FOUND = 12, 4
TRIES, FEW_TRIES = 20, 5  # at measuring a width
NEGLIGIBLE = 15.0  # a mode is left out only if Laplace gives it under exp(-15) of the heaviest one's mass
# Searches start in opposite pairs: at these distances in the user's units, or in widths of the target.
ABSOLUTE = np.array([0, 1, 0, 2, 0, 4, 0, 0])
RELATIVE = np.array([0, 0, 20, 0, 8, 0, 50, 25])


class Peaks(NamedTuple):
    """For each search, the point that stands for the most mass. In a batch, for each data set's searches."""

    mean: np.ndarray
    factor: np.ndarray
    log_density: np.ndarray
    log_mass: np.ndarray  # without the factor (2 pi)^(d/2)
    arrived: np.ndarray  # whether the climb ended here, at a mode, a kink or an edge, or was only passing
    is_mode: np.ndarray  # a smooth maximum. Otherwise `factor` has only the widths along the axes
    worthy: np.ndarray  # whether it is distinct and holds mass. These come first, the heaviest foremost

    def gaussian(self, index: Any) -> Gaussian:
        return Gaussian(self.mean[index], self.factor[index])

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.factor, axis=-1) if self.factor.ndim > self.mean.ndim else self.factor

    def check_precision(self) -> None:
        worst = coarseness(self.mean[0], self.sd[0])
        if complaint := precision_complaint(self.mean.dtype, self.log_density[0], worst):
            raise ValueError(complaint)


def search(problem: Problem, seed: int, starts: np.ndarray | None = None) -> Peaks:
    """Search from the problem's start and around it, or else from each row of `starts`."""
    size, leading = problem.target.size, problem.init.shape[:-1]
    origins = problem.init.reshape(-1, size) if starts is None else starts
    sets = np.arange(len(origins)) * problem.batched
    count = _search_count(problem) if starts is None else 1
    absolute, relative = _offsets(np.random.default_rng(key_words(seed, SEARCH_STREAM)[0]), count, size)
    with np.errstate(all="ignore"):
        levels, ones = heights(problem, origins, sets), np.ones(origins.shape)
        widths = axis_widths(problem, origins, sets, levels, ones, np.full(len(sets), TRIES))
        offsets = (absolute + relative * widths[:, None]).reshape(-1, size)
        origins, owners, widths = (np.repeat(part, count, 0) for part in (origins, sets, widths))
        peaks = _searched(problem, owners, widths, *toward(problem, origins, owners, offsets, -np.inf))
        return _heaviest_first(Peaks(*(part.reshape(*leading, -1, *part.shape[1:]) for part in peaks)))


def _search_count(problem: Problem) -> int:
    """Fewer as each grows dearer: a Hessian costs a gradient for each parameter, or a value for each pair."""
    size, (many, few) = problem.target.size, (30, DENSE_SIZE) if problem.differentiable else (10, 40)
    return (8 if problem.batched else 16) if size <= many else 4 if size <= few else 1


def _offsets(rng: np.random.Generator, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Absolute and relative offsets for `count` searches, the first of which starts at the user's own start."""
    pairs = np.arange(count) // 2 % len(ABSOLUTE)
    direction = np.repeat(rng.standard_normal((-(-count // 2), size)), 2, axis=0)[:count]
    direction *= (-1) ** np.arange(count)[:, None] / np.sqrt((direction**2).mean(1, keepdims=True))
    relative = RELATIVE[pairs] + 3.0 * (np.arange(count) == 1)
    return ABSOLUTE[pairs, None] * direction, relative[:, None] * direction


def _short_climb(size: int) -> float:
    """A gain in log mass that chains soon make by themselves, and more safely than an optimiser."""
    return 2.0 * size + 20


def _searched(problem: Problem, owners: Any, widths: Any, points: Any, values: Any) -> Peaks:
    (count, size), rows = points.shape, np.arange(len(points))
    axes = np.eye(size, dtype=points.dtype) if size <= DENSE_SIZE else np.ones(size, points.dtype)
    flags = np.zeros((3, count), bool)
    best = Peaks(points.copy(), np.stack([axes] * count), *np.full((2, count), -np.inf), *flags)
    points, found = points.astype(float), np.zeros(owners.max() + 1, bool)
    for cycle in range(CYCLES):
        # Walls and steps need many tries. A search that has lost its way would waste them all.
        tries = np.where(found[owners] | (cycle == 0), FEW_TRIES, TRIES)
        widths = axis_widths(problem, points, owners, values, widths, tries)
        peaks, points, values = _cycle(problem, points, owners, values, widths)
        # By mass and not by height, or the search would end in the neck of a funnel.
        better = peaks.log_mass > best.log_mass[rows] + np.where(peaks.arrived, -3, _short_climb(size))
        for kept, new in zip(best, peaks, strict=True):
            kept[rows[better]] = new[better]
        found[owners[best.is_mode[rows]]] = True
        going = ~peaks.arrived & (cycle + 1 < np.where(found[owners], CYCLES_ONCE_FOUND, CYCLES))
        going &= ~_repeats(points, values, owners, widths, going, best.is_mode[rows])
        if not going.any():
            break
        rows, owners, points, values, widths = (
            part[going] for part in (rows, owners, points, values, widths)
        )
    return best


def _cycle(problem: Problem, points: Any, owners: Any, values: Any, widths: Any) -> tuple[Peaks, Any, Any]:
    """What each point stands for, and the higher points from which to go on, with their heights."""
    if problem.target.size <= DENSE_SIZE:
        factors, log_volume, concave = whitening(problem, points, owners, widths)
        axes, guide = widths[..., None] * np.eye(points.shape[1]), Bfgs(factors)
    else:
        factors, log_volume, concave = widths, 0.0, np.zeros(len(points), bool)
        axes, guide = widths, LimitedBfgs(widths)  # type: ignore[assignment]
    higher, tops, steepness = climb(
        lambda at, rows: slopes(problem, at, owners[rows], widths[rows]), points, guide
    )
    is_mode = concave & (steepness < 0.05)
    log_mass = values + np.log(widths).sum(1) + np.where(is_mode, log_volume, 0)
    arrived = is_mode | (abs(higher - points) < 0.1 * widths).all(1)
    mean, factors = np.where(is_mode[:, None], higher, points), np.where(is_mode, factors.T, axes.T).T
    return Peaks(mean, factors, values, log_mass, arrived, is_mode, arrived), higher, tops


def _repeats(points: Any, values: Any, owners: Any, widths: Any, going: Any, settled: Any) -> np.ndarray:
    """Which searches have come to the very point of another that will go on, or that has found a mode there."""
    order = np.lexsort([-values, owners])
    near = abs(np.diff(points[order], axis=0)) < 0.02 * np.minimum(widths[order[1:]], widths[order[:-1]])
    same = near.all(1) & (np.diff(values[order]) > -1e-3) & (np.diff(owners[order]) == 0)
    repeats = np.zeros(len(points), bool)
    repeats[order[1:]] = same & (going | settled)[order[:-1]]
    return repeats


def _heaviest_first(peaks: Peaks) -> Peaks:
    mass = np.where(np.isfinite(peaks.log_mass), peaks.log_mass, -np.inf)
    best = mass.max(-1, keepdims=True)
    best_arrival = np.where(peaks.arrived, mass, -np.inf).max(-1, keepdims=True)
    # A point that a search only passed may be on the way down a funnel, where chains would stick. The
    # user's own start is safer, so it stands in for such points unless they are far heavier.
    is_first = np.arange(mass.shape[-1]) == 0
    own = is_first & ~peaks.arrived & (mass > best - _short_climb(peaks.mean.shape[-1]))
    found = (mass > best - NEGLIGIBLE) & (peaks.arrived | (mass > best_arrival))
    passing = (mass == best) & ~own.any(-1, keepdims=True)
    worthy = own | np.where(best_arrival > best - NEGLIGIBLE, found, passing)
    peaks = _sorted(peaks._replace(worthy=worthy), np.where(worthy, -(mass + 3 * peaks.is_mode), np.inf))
    gaps = abs(peaks.mean[..., :, None, :] - peaks.mean[..., None, :, :]) / peaks.sd[..., None, :, :]
    worthy = peaks.worthy & ~np.tril(gaps.max(-1) < 0.5, -1).any(-1) | is_first
    return _sorted(peaks._replace(worthy=worthy), ~worthy)


def _sorted(peaks: Peaks, keys: np.ndarray) -> Peaks:
    order = np.argsort(keys, axis=-1, kind="stable")
    index = order if order.ndim == 1 else (np.arange(len(order))[:, None], order)
    return jax.tree.map(lambda leaf: leaf[index], peaks)

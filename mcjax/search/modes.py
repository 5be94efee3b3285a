"""The search for modes, and their Laplace approximations.

Each search repeats a cycle: measure the width along every axis, whiten by the Hessian, and climb. Measuring
afresh is what makes it indifferent to units.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from mcjax.core.devices import host_arithmetic
from mcjax.core.gaussian import Gaussian
from mcjax.core.noise import SEARCH_STREAM, key_words
from mcjax.search.climbing import Bfgs, LimitedBfgs, climb
from mcjax.search.probes import axis_widths, heights, slopes, toward, whitening
from mcjax.search.problem import Problem
from mcjax.target.precision import coarseness, precision_complaint

DENSE_SIZE = 150  # larger Hessians cost more than they save
CYCLES, CYCLES_ONCE_FOUND = 12, 4
STEPS, FEW_STEPS = 25, 10  # of a climb; fewer while several searches may yet prove to be on one hill
TRIES, FEW_TRIES = 20, 3  # at measuring a width
HILL_SHARES = np.array(
    [0.003, 0.02, 0.1, 0.25, 0.45, 0.65, 0.85]
)  # of the way, at which a valley is looked for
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


class Surroundings(NamedTuple):
    """The density about each of some points."""

    widths: np.ndarray
    factor: np.ndarray  # of the inverse Hessian; for a large target, the widths again
    log_volume: np.ndarray  # of the factor, over that of the widths
    concave: np.ndarray


def search(problem: Problem, seed: int, starts: np.ndarray | None = None) -> Peaks:
    """Search from the problem's start and around it, or else from each row of `starts`."""
    size, leading = problem.target.size, problem.init.shape[:-1]
    origins = problem.init.reshape(-1, size) if starts is None else starts
    sets = np.arange(len(origins)) * problem.batched
    count = _search_count(problem) if starts is None else 1
    absolute, relative = _offsets(np.random.default_rng(key_words(seed, SEARCH_STREAM)[0]), count, size)
    with host_arithmetic(size):
        levels, tries = heights(problem, origins, sets), np.full(len(sets), TRIES)
        around = _measured(problem, origins.astype(float), sets, levels, np.ones(origins.shape), tries)
        offsets = (absolute + relative * around.widths[:, None]).reshape(-1, size)
        origins, owners, *shared = (np.repeat(part, count, 0) for part in (origins, sets, *around))
        points, values = toward(problem, origins, owners, offsets, -np.inf)
        peaks = _searched(problem, owners, points, values, Surroundings(*shared), ~offsets.any(1))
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


def _measured(
    problem: Problem, points: Any, owners: Any, values: Any, guess: Any, tries: Any
) -> Surroundings:
    widths = axis_widths(problem, points, owners, values, guess, tries)
    if problem.target.size <= DENSE_SIZE:
        return Surroundings(widths, *whitening(problem, points, owners, widths))
    return Surroundings(widths, widths, np.zeros(len(points)), np.zeros(len(points), bool))


def _searched(
    problem: Problem, owners: Any, points: Any, values: Any, around: Surroundings, own: Any
) -> Peaks:
    """At first, only the searches marked `own` have surroundings that were measured where they are."""
    (count, size), rows = points.shape, np.arange(len(points))
    masses, flags = np.full((2, count), -np.inf), np.zeros((3, count), bool)
    best = Peaks(points.copy(), _axes(np.ones_like(points)), *masses, *flags)
    points, found = points.astype(float), np.zeros(owners.max() + 1, bool)
    for cycle in range(1, CYCLES + 1):
        steps = FEW_STEPS if len(rows) > len(found) and cycle < CYCLES_ONCE_FOUND else STEPS
        peaks, points, values = _climbed(problem, points, owners, values, around, own, steps)
        # By mass and not by height, or the search would end in the neck of a funnel.
        better = peaks.log_mass > best.log_mass[rows] + np.where(peaks.arrived, -3, _short_climb(size))
        for kept, new in zip(best, peaks, strict=True):
            kept[rows[better]] = new[better]
        found[owners[best.is_mode[rows]]] = True
        going = ~peaks.arrived & (cycle < np.where(found[owners], CYCLES_ONCE_FOUND, CYCLES))
        source = np.arange(len(rows))
        if going.any() and len(rows) > len(found):
            source, going = _one_for_each_hill(problem, points, values, owners, going)
        if not going.any():
            break
        rows, owners, source, own = rows[going], owners[going], source[going], True
        points, values = points[source], values[source]
        # Walls and steps need many tries. A search that has lost its way would waste them all.
        tries = np.where(
            found[owners] | (values < values[_highest(values, owners)] - NEGLIGIBLE), FEW_TRIES, TRIES
        )
        around = _measured(problem, points, owners, values, around.widths[source], tries)
    return best


def _axes(widths: np.ndarray) -> np.ndarray:
    size = widths.shape[1]
    return widths[..., None] * np.eye(size, dtype=widths.dtype) if size <= DENSE_SIZE else widths


def _highest(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each search, the highest of its data set's."""
    order = np.lexsort([-values, owners])
    return order[np.searchsorted(owners[order], owners)]


def _climbed(
    problem: Problem, points: Any, owners: Any, values: Any, around: Surroundings, own: Any, steps: int
) -> tuple[Peaks, Any, Any]:
    """What each point stands for, and the higher points from which to go on, with their heights."""
    widths, factor, log_volume, concave = around
    guide = Bfgs(factor) if factor.ndim == 3 else LimitedBfgs(widths)
    room = problem.rows * len(set(owners.tolist())) if problem.differentiable else 1
    higher, tops, steepness = climb(
        lambda at, rows: slopes(problem, at, owners[rows], widths[rows]), points, guide, steps, room
    )
    is_mode = own & concave & (steepness < 0.05)
    log_mass = values + np.log(widths).sum(1) + np.where(is_mode, log_volume, 0)
    arrived = is_mode | own & (abs(higher - points) < 0.1 * widths).all(1)
    mean, factor = np.where(is_mode[:, None], higher, points), np.where(is_mode, factor.T, _axes(widths).T).T
    return (
        Peaks(mean, factor, values, np.where(own, log_mass, -np.inf), arrived, is_mode, arrived),
        higher,
        tops,
    )


def _one_for_each_hill(problem: Problem, points: Any, values: Any, owners: Any, going: Any) -> tuple:
    """Where each search goes on from, and whether it does.

    Searches with no valley between them and their data set's highest would all end at one point. So the first
    of them goes on from the highest point, unless one that has arrived there makes even that needless.
    """
    highest = _highest(values, owners)
    line = points[:, None] + HILL_SHARES[:, None] * (points[highest] - points)[:, None]
    along = heights(problem, line.reshape(-1, points.shape[1]), owners.repeat(len(HILL_SHARES)))
    path = np.column_stack([values, along.reshape(len(points), -1), values[highest]])
    same = (np.diff(path) > -0.01).all(1)
    first = np.zeros_like(same)
    first[np.flatnonzero(same)[np.unique(owners[same], return_index=True)[1]]] = True
    return np.where(first, highest, np.arange(len(points))), np.where(same, first & going[highest], going)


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

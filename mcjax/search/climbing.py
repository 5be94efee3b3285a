"""Quasi-Newton ascent from many points at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from mcjax.core.programs import Program

FACTORS = np.array([1, 0.3, 3, 0.08, 10, 0.6, 1.6, 0.02])  # on the length of a step
LEVEL = 1e-3  # a climb ends when a whole step promises no more than this


class Bfgs:
    """Directions from a whole inverse Hessian, which starts as F F'."""

    def __init__(self, factors: np.ndarray) -> None:
        self.inverse = factors @ factors.mT

    def direction(self, gradient: np.ndarray, step: Any = None, fall: Any = None) -> np.ndarray:
        """Having learned, if there was a `step`, that the gradient fell by `fall` along it."""
        if step is not None:
            bend, turned = np.vecdot(step, fall), np.vecdot(self.inverse, fall[:, None])
            weight = np.where(bend > 0, 1 / bend, 0)[:, None]
            half = weight * ((1 + weight * np.vecdot(fall, turned)[:, None]) / 2 * step - turned)
            change = half[:, :, None] * step[:, None]
            self.inverse += change + change.mT
        return np.vecdot(self.inverse, gradient[:, None])


class LimitedBfgs:
    """Directions from Optax's L-BFGS, in units of the widths, for targets too large for a matrix."""

    def __init__(self, widths: np.ndarray) -> None:
        self.widths, self.at, self.memory, self.update = widths, 0 * widths, None, Program(_limited_update)
        self.fresh = jax.tree.map(
            lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(jax.vmap(_optax().init), widths)
        )

    def direction(self, gradient: np.ndarray, step: Any = None, fall: Any = None) -> np.ndarray:
        self.at = self.at if step is None else self.at + step / self.widths
        found, self.memory = self.update(-gradient * self.widths, self.memory or self.fresh, self.at)
        found = -np.asarray(found) * self.widths
        uphill = np.vecdot(found, gradient)[:, None] > 0
        return np.where(uphill, found, gradient * self.widths**2)


def _optax() -> Any:
    import optax

    return optax.scale_by_lbfgs(memory_size=5, scale_init_precond=False)


def _limited_update(downhill: Array, memory: Any, at: Array) -> tuple[Array, Any]:
    return jax.vmap(_optax().update)(downhill, memory, at)


def climb(
    slopes: Callable, points: np.ndarray, guide: Bfgs | LimitedBfgs, steps: int, room: int
) -> tuple[np.ndarray, ...]:
    """Higher points, their heights, and the squared whitened gradient at the start.

    `slopes(positions, rows)` gives the height and gradient at new positions for these rows. A call costs about
    the same for up to `room` of them, which are spent on trying several lengths of step at once.
    """
    rows, points, length = np.arange(len(points)), points.copy(), np.ones(len(points))
    value, gradient = slopes(points, rows)
    direction = guide.direction(gradient)
    steepness = promised = np.vecdot(direction, gradient)
    for _ in range(steps):
        factors = FACTORS[: max(room // len(rows), 1)]
        lengths, count = length[rows, None] * factors, len(factors)
        strides = (lengths[..., None] * direction[rows, None]).reshape(-1, points.shape[1])
        owners = rows.repeat(count)
        values, gradients = slopes(points[owners] + strides, owners)
        best = values.reshape(-1, count).argmax(1) + np.arange(0, len(owners), count)
        taken = lengths.ravel()[best]
        better = values[best] > value[rows] + 1e-4 * taken * promised[rows]
        still_steep = np.vecdot(direction[rows], gradients[best]) > 0.3 * promised[rows]
        longer = np.where(still_steep, 2 * taken, np.minimum(3 * taken, 1))
        length[rows] = np.where(better, longer, length[rows] * factors.min() / 5)
        if better.any():
            rows, best, (step, fall) = rows[better], best[better], np.zeros((2, *points.shape))
            step[rows], fall[rows] = strides[best], gradient[rows] - gradients[best]
            points, value[rows], gradient[rows] = points + step, values[best], gradients[best]
            direction = guide.direction(gradient, step, fall)
            promised = np.vecdot(direction, gradient)
        if not len(rows := np.nonzero(length * promised > LEVEL)[0]):
            break
    return points, value, steepness

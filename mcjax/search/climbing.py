"""Quasi-Newton ascent from many points at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from mcjax.core.programs import Program

STEPS = 25
LEVEL = 1e-5  # a climb ends when a whole step promises no more than this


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
        if step is not None and not step.any():
            return self.last
        self.at = self.at if step is None else self.at + step / self.widths
        found, self.memory = self.update(-gradient * self.widths, self.memory or self.fresh, self.at)
        found = -np.asarray(found) * self.widths
        uphill = np.vecdot(found, gradient)[:, None] > 0
        self.last: np.ndarray = np.where(uphill, found, gradient * self.widths**2)
        return self.last


def _optax() -> Any:
    import optax

    return optax.scale_by_lbfgs(memory_size=5, scale_init_precond=False)


def _limited_update(downhill: Array, memory: Any, at: Array) -> tuple[Array, Any]:
    return jax.vmap(_optax().update)(downhill, memory, at)


def climb(slopes: Callable, points: np.ndarray, guide: Bfgs | LimitedBfgs) -> tuple[np.ndarray, ...]:
    """Higher points, their heights, and the squared whitened gradient at the start.

    `slopes(positions, rows)` gives the height and gradient at a new position for each of these rows.
    """
    rows, points, length = np.arange(len(points)), points.copy(), np.ones(len(points))
    value, gradient = slopes(points, rows)
    direction = guide.direction(gradient)
    steepness = promised = np.vecdot(direction, gradient)
    for _ in range(STEPS):
        tried, new_value, new_gradient = points.copy(), value.copy(), gradient.copy()
        tried[rows] += length[rows, None] * direction[rows]
        new_value[rows], new_gradient[rows] = slopes(tried[rows], rows)
        better = new_value > value + 1e-4 * length * promised
        still_steep = np.vecdot(direction, new_gradient) > 0.3 * promised
        length = np.where(better, np.where(still_steep, 2 * length, np.minimum(3 * length, 1)), length / 5)
        failed = ~better
        tried[failed], new_value[failed], new_gradient[failed] = (
            points[failed],
            value[failed],
            gradient[failed],
        )
        direction = guide.direction(new_gradient, tried - points, gradient - new_gradient)
        points, value, gradient = tried, new_value, new_gradient
        promised = np.vecdot(direction, gradient)
        if not len(rows := np.flatnonzero(length * promised > LEVEL)):
            break
    return points, value, steepness

"""Estimates that pooled adaptation makes from one window of many chains."""

from typing import Any

from jax import Array

from mcjax.core.arrays import namespace, normal_quantile


def best_walk_acceptance(size: int) -> float:
    """Within 0.015 of the optimum for normal targets: 0.44 in one dimension, falling to 0.234."""
    return 0.234 + 0.206 / size


def walk_rescaling(acceptance: Array, goal: Any, limit: float = 10) -> Array:
    """The factor on a walk's step that reaches the goal, if acceptance is 2 Phi(-c step) as for a normal."""
    xp = namespace(acceptance)
    quantiles = normal_quantile(
        xp.stack([xp.full_like(acceptance, goal), xp.clip(acceptance, 1e-30, 0.9999)]) / 2
    )
    return xp.clip(quantiles[0] / quantiles[1], 1 / limit, limit)


def next_step_size(
    size: Array, cliff: Array, acceptance: Array, goal: Any, order: float
) -> tuple[Array, Array]:
    """For a gradient kernel, whose rejections grow as size^order until, at a cliff, it accepts nothing.

    The cliff is remembered and approached by halves, and recedes as the metric improves.
    """
    xp = namespace(acceptance)
    failed = acceptance < 0.1
    wanted = size * walk_rescaling(acceptance, goal, limit=9) ** (1 / order)
    new = xp.where(
        failed, size * xp.where(acceptance < 1e-3, 0.3, 0.6), xp.minimum(wanted, xp.sqrt(size * cliff))
    )
    return xp.clip(new, 1e-10, 10), xp.where(failed, size, cliff * 1.2)


def effective_share(squared_jump: Array, variance: Array) -> Array:
    """Effective draws a step of a first-order autoregression with this mean squared jump."""
    correlation = namespace(squared_jump).clip(1 - squared_jump / (2 * variance), 0, 1)
    return (1 - correlation) / (1 + correlation)


def trust(departure: Array, noise: Array) -> Array:
    """The James-Stein weight on a new estimate whose squared departure from the old one is partly noise."""
    return namespace(noise).clip(1 - noise / departure, 0, 1)

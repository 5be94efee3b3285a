"""The law of independence proposals: a standard normal, mixed with a Student t of 2 degrees of freedom.

A chain sticks wherever the target's tail outweighs the proposal's, and visits such places too seldom for
any diagnostic to notice. The t reaches them, and `heavy` is its share.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mcjax.core.state import quick_log

UNIFORMS = 2
T_SCALE = 1.3
LEAST_HEAVY, MOST_HEAVY = 0.04, 0.6


def stretch(heavy: Any, uniforms: Array) -> Array:
    """The factor that turns a normal vector into a draw. Minus the log of a uniform is half a chi-squared(2)."""
    return jnp.where(uniforms[0] < heavy, T_SCALE * lax.rsqrt(-quick_log(uniforms[1])), 1)


def log_density(heavy: Any, white: Array) -> Array:
    """Up to a constant."""
    power, half_square = 1 + len(white) / 2, (white**2).sum() / 2
    constant = jnp.log(heavy / (1 - heavy)) + math.lgamma(power) - len(white) * math.log(T_SCALE)
    tail = constant - power * quick_log(jnp.minimum(1 + half_square / T_SCALE**2, 1e38))
    return jnp.maximum(-half_square, tail) + quick_log(1 + jnp.exp(-abs(half_square + tail)))

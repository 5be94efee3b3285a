"""The search for modes, and their Laplace approximations.

Each search repeats a cycle: measure the width along every axis, whiten by the Hessian, and climb by
Optax's L-BFGS. Measuring afresh is what makes it indifferent to units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from mcjax.core.arrays import matmul, select
from mcjax.core.gaussian import Gaussian, times
from mcjax.target.density import Target

Density = Callable[[Array], Array]
Slope = Callable[[Array], tuple[Array, Array]]
DENSE_SIZE = 150  # larger Hessians cost more than they save
CLIMB_STEPS = 25
CYCLES, CYCLES_ONCE_FOUND = 12, 4
TRIES, FEW_TRIES = 20, 5  # at measuring a width


class Peak(NamedTuple):
    """The point of one search that stands for the most mass."""

    gaussian: Gaussian
    log_density: Array
    log_mass: Array  # without the factor (2 pi)^(d/2)
    arrived: Array  # whether the climb ended here, at a mode, a kink or an edge, or was only passing
    is_mode: Array  # a smooth maximum. Otherwise `gaussian` has only the widths along the axes


def short_climb(size: int) -> float:
    """A gain in log mass that chains soon make by themselves, and more safely than an optimiser."""
    return 2.0 * size + 20


def search(target: Target, start: Array, absolute: Array, relative: Array, differentiable: bool) -> Peak:
    """One search from each row of `start + absolute + relative * widths`."""
    least_width = jnp.asarray(target.layout.integers, float)

    def density(x: Array) -> Array:
        value = target.log_density(x)
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def any_found(best: Peak) -> Array:
        return lax.pmax(best.is_mode * 1, "searches") > 0

    def cycle(carry: tuple, absolute: Array, relative: Array) -> tuple:
        number, x, widths, best, _ = carry
        found = any_found(best)

        def measure(turn: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
            x, _ = toward(density, at[0], (turn == 1) * (absolute + relative * at[1]), -jnp.inf)
            # Walls and steps need many tries. A search that has lost its way would waste them all.
            tries = jnp.where(found | (turn == 1), FEW_TRIES, TRIES)
            return x, jnp.maximum(axis_widths(density, x, at[1], tries), least_width)

        x, widths = lax.fori_loop(0, jnp.where(number == 0, 2, 1), measure, (x, widths))
        slope = jax.value_and_grad(density) if differentiable else _differenced(density, widths)
        axes = jnp.diag(widths) if target.size <= DENSE_SIZE else widths
        factor, log_volume, concave = _whiten(slope, x, widths) if axes.ndim == 2 else (axes, 0.0, False)
        value, steepness, higher = _climb(slope, x, factor)
        is_mode = concave & (steepness < 0.05)
        log_mass = value + jnp.log(widths).sum() + jnp.where(is_mode, log_volume, 0)
        arrived = is_mode | jnp.all(abs(higher - x) < 0.1 * widths)
        gaussian = select(is_mode, Gaussian(higher, factor), Gaussian(x, axes))
        # By mass and not by height, or the search would end in the neck of a funnel.
        better = log_mass > best.log_mass + jnp.where(arrived, -3, short_climb(target.size))
        return (
            number + 1,
            higher,
            widths,
            select(better, Peak(gaussian, value, log_mass, arrived, is_mode), best),
            arrived,
        )

    def one(absolute: Array, relative: Array) -> Peak:
        def unfinished(carry: tuple) -> Array:
            number, _, _, best, stalled = carry
            return ~stalled & (number < jnp.where(any_found(best), CYCLES_ONCE_FOUND, CYCLES))

        ones, nothing = jnp.ones_like(start), jnp.array(-jnp.inf, start.dtype)
        unit = Gaussian(start, jnp.diag(ones) if target.size <= DENSE_SIZE else ones)
        carry = (
            jnp.int32(0),
            start,
            ones,
            Peak(unit, nothing, nothing, jnp.array(False), jnp.array(False)),
            jnp.array(False),
        )
        return lax.while_loop(unfinished, lambda c: cycle(c, absolute, relative), carry)[3]

    return jax.vmap(one, axis_name="searches")(absolute, relative)


def toward(density: Density, x: Array, offset: Array, floor: Any) -> tuple[Array, Array]:
    """`x + offset`, drawn back towards `x` until the density there is above `floor`; and that density."""

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries = carry[0]
        point = x + offset * jnp.where(tries < 20, 0.5 ** (tries * (1 + tries / 8)), 0)
        return tries + 1, point, density(point)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[0] <= 20) & ~((carry[2] > floor) & (carry[2] < jnp.inf))

    return lax.while_loop(unfinished, attempt, (jnp.zeros((), x.dtype), x, jnp.full((), jnp.nan, x.dtype)))[
        1:
    ]


def axis_widths(density: Density, x: Array, guess: Array, most_tries: Any) -> Array:
    """Along each axis, the distance at which the log density has bent by about 1: a normal's SD."""
    sides = jnp.array([-1.0, 0.0, 1.0], x.dtype)

    def refine(axis: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries, reach, _ = carry
        left, middle, right = jax.vmap(lambda side: density(x + side * reach * (jnp.arange(x.size) == axis)))(
            sides
        )
        # Beside a wall only one side can be read.
        bend = jnp.where(
            jnp.isfinite(left + right), left + right - 2 * middle, jnp.maximum(left, right) - middle
        )
        readable = jnp.maximum(1, 1e3 * jnp.finfo(x.dtype).eps * abs(middle))
        ratio = jnp.nan_to_num(abs(bend) / readable, nan=jnp.inf, posinf=jnp.inf)
        limit = 100.0 ** (1 / (1 + tries / 8))  # shrinks, so that a search astride a wall or a step settles
        reach = reach * jnp.clip(ratio**-0.5, 1 / limit, limit)
        done = (ratio > 0.25) & (ratio < 4)
        return tries + 1, jnp.where(done, reach / jnp.sqrt(readable), reach), done

    def width(axis: Array) -> Array:
        carry = jnp.zeros((), x.dtype), guess[axis], jnp.array(False)
        return lax.while_loop(lambda c: (c[0] < most_tries) & ~c[2], lambda c: refine(axis, c), carry)[1]

    return lax.map(width, jnp.arange(x.size))


def _difference_step(x: Array) -> float:
    return 1e-3 if x.dtype == jnp.float64 else 0.2


def _along_axes(function: Callable[[Array], Array], x: Array, widths: Array) -> Array:
    """Central differences along each axis, per width. One axis at a time bounds the memory."""
    steps = _difference_step(x) * jnp.array([1.0, -1.0], x.dtype)

    def difference(axis: Array) -> Array:
        ahead, behind = jax.vmap(lambda step: function(x + step * widths * (jnp.arange(x.size) == axis)))(
            steps
        )
        return (ahead - behind) / (2 * steps[0])

    return lax.map(difference, jnp.arange(x.size))


def _differenced(density: Density, widths: Array) -> Slope:
    return lambda x: (density(x), _along_axes(density, x, widths) / widths)


def _spectrum(matrix: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(matrix))


def _whiten(slope: Slope, x: Array, widths: Array) -> tuple[Array, Array, Array]:
    """A factor of the inverse Hessian, its log volume over that of the widths, and whether it is concave."""
    curvature = -_along_axes(lambda point: slope(point)[1] * widths, x, widths)
    # One matrix at a time on a CPU, so that searches can share the cores: see `run.compiled.waits_on_pool`.
    values, vectors = lax.platform_dependent(
        jnp.nan_to_num(curvature, posinf=0, neginf=0), cpu=sequential_vmap(_spectrum), default=_spectrum
    )
    least = jnp.finfo(x.dtype).eps ** 0.75
    # Curvature far from what the widths imply belongs to a kink or a plateau, and says nothing of mass.
    concave = (values[0] > least) & jnp.all(abs(jnp.log10(jnp.diag(curvature))) < 2)
    values = jnp.where(abs(values) > least, abs(values), 1)
    return widths[:, None] * vectors * values**-0.5, -jnp.log(values).sum() / 2, concave


def _climb(slope: Slope, x: Array, factor: Array) -> tuple[Array, Array, Array]:
    """The log density and squared whitened gradient at `x`, and a higher point."""
    import optax

    lbfgs = optax.scale_by_lbfgs(memory_size=5, scale_init_precond=False)

    class Climber(NamedTuple):
        at: Array
        value: Array
        gradient: Array
        direction: Array
        memory: Any

    def attempt(carry: tuple) -> tuple:
        number, current, length, first = carry
        at = current.at + length * current.direction
        value, gradient = slope(x + times(factor, at))
        gradient = jnp.nan_to_num(times(factor.T, gradient), posinf=0, neginf=0)
        direction, memory = lbfgs.update(-gradient, current.memory, at)
        direction = jnp.where(matmul(direction, gradient) < 0, -direction, gradient)
        promised = matmul(current.direction, current.gradient)
        better = (number == 0) | (value > current.value + 1e-4 * length * promised)
        still_steep = matmul(current.direction, gradient) > 0.3 * promised
        length = jnp.where(better, jnp.where(still_steep, 2 * length, jnp.minimum(3 * length, 1)), length / 5)
        first = select(number == 0, (value, matmul(gradient, gradient)), first)
        return (
            number + 1,
            select(better, Climber(at, value, gradient, direction, memory), current),
            length,
            first,
        )

    def unfinished(carry: tuple) -> Array:
        number, current = carry[:2]
        return (number < 2) | (number < CLIMB_STEPS) & (matmul(current.gradient, current.gradient) > 1e-6)

    origin, zero = jnp.zeros_like(x), jnp.zeros((), x.dtype)
    carry = jnp.int32(0), Climber(origin, zero, origin, origin, lbfgs.init(origin)), zero + 1, (zero, zero)
    _, last, _, (value, steepness) = lax.while_loop(unfinished, attempt, carry)
    return value, steepness, x + times(factor, last.at)

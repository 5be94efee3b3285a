"""One step of two chains that are made to meet, each by the kernel's own `step`.

Only the noise is coupled. The leader's is left alone; the follower shares its uniforms, and gets a normal
vector that is again exactly standard. The two proposals coincide as often as any coupling allows. Otherwise
the noise is mirrored along the line between the chains and, across that line, turned so that both chains
climb or descend alike, and so accept together. This is the gradient-aligned reflection of Papp and Sherlock
(2024), written as a rotation; plain reflection all but stops meeting in many dimensions.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mcjax.core.arrays import matmul, select
from mcjax.core.gaussian import Gaussian
from mcjax.core.pytree import Node, static
from mcjax.core.state import Clock, Info, Noise, State
from mcjax.kernels.adaptive import AdaptiveMetropolis
from mcjax.kernels.base import Kernel
from mcjax.kernels.gradient import Mala
from mcjax.kernels.walk import RandomWalk
from mcjax.pure import Sampler

COUPLED = (RandomWalk, AdaptiveMetropolis, Mala)
ALIGNED_SIZE = 16  # in fewer dimensions the gradients cost more than they save


class Pairs(NamedTuple):
    """Here and below, arrays have the pair axis last."""

    leader: State
    follower: State
    met: Array

    @classmethod
    def of(cls, leader: State, follower: State) -> "Pairs":
        return cls(leader, follower, (leader.position == follower.position).all(0))


class Coupling(Node):
    sampler: Sampler
    inverse: Array | None  # of a walk's step matrix
    aligned: bool = static()

    @classmethod
    def of(cls, sampler: Sampler, differentiable: bool) -> "Coupling":
        kernel, target, tuning = sampler
        if isinstance(kernel, Mala):
            return cls(sampler, None, False)
        step = tuning.scale * tuning.factor
        inverse = 1 / step if step.ndim < 2 else Gaussian(jnp.zeros(target.size), step).inverse
        return cls(sampler, inverse, differentiable and target.size >= ALIGNED_SIZE)

    @property
    def noise_size(self) -> tuple[int, int]:
        normals, uniforms = self.sampler.kernel.noise_size(self.sampler.target)
        return normals, uniforms + 1

    def step(self, pairs: Pairs, noise: Noise, clock: Clock) -> Pairs:
        kernel, _, tuning = self.sampler
        noise, uniform = noise._replace(uniform=noise.uniform[:-1]), noise.uniform[-1]
        normal, same = self._follow(pairs, noise.normal, uniform)
        if isinstance(kernel, AdaptiveMetropolis):
            independent = kernel.is_independent(tuning, noise)
            normal, same = jnp.where(independent, noise.normal, normal), same | independent
        leader, led = step_each(self.sampler, pairs.leader, noise, clock)
        follower, followed = step_each(self.sampler, pairs.follower, noise._replace(normal=normal), clock)
        met = pairs.met | (same & led.accepted & followed.accepted)
        return Pairs(
            leader, select(met, leader, follower), met
        )  # one proposal reached two ways rounds two ways

    def _follow(self, pairs: Pairs, normal: Array, uniform: Array) -> tuple[Array, Array]:
        """The follower's normal vector, and whether it leads to the leader's proposal."""
        gap = self._gap(pairs)
        over_length = _over(_dot(gap, gap))
        same = uniform < jnp.exp(-(_dot(gap, normal) + _dot(gap, gap) / 2).astype(uniform.dtype))
        apart = -normal if len(gap) == 1 else normal - 2 * over_length * _dot(gap, normal) * gap
        if self.aligned:
            ahead, behind = (self._uphill(state, gap, over_length) for state in pairs[:2])
            # Two mirrors make the least turn from one direction to the other.
            for axis in ahead, ahead + behind:
                apart -= 2 * _over(_dot(axis, axis), 1e-4) * _dot(axis, apart) * axis
        return jnp.where(same, normal + gap, apart), same

    def _gap(self, pairs: Pairs) -> Array:
        """Between the means of the two proposals, in units of the noise."""
        kernel, _, tuning = self.sampler
        if self.inverse is not None:
            return _times(self.inverse, pairs.leader.position - pairs.follower.position)
        assert isinstance(kernel, Mala)
        mean = each(lambda state: kernel.propose(tuning, state, jnp.zeros_like(state.position)))
        return each(tuning.metric.whiten)(mean(pairs.leader) - mean(pairs.follower)) / tuning.scale

    def _uphill(self, state: State, gap: Array, over_length: Array) -> Array:
        """The direction of the whitened gradient's part across the gap; zero if rounding would decide it."""
        _, target, tuning = self.sampler
        gradient = _times(tuning.factor.T, each(jax.grad(target.log_density))(state.position))
        along = _dot(gradient, gap)
        across = gradient - over_length * along * gap
        scaling = jnp.sqrt(_over(_dot(across, across), 1e-4 * over_length * along**2))
        return jnp.where(scaling > 0, scaling * across, 0)


def each(function: Callable) -> Callable:
    return jax.vmap(function, -1, -1)


def step_each(sampler: Sampler, states: State, noise: Noise, clock: Clock) -> tuple[State, Info]:
    """The kernel's own step. No coupled kernel reads the key, so all chains are handed the same one."""
    kernel, target, tuning = sampler

    def one(state: State, normal: Array, uniform: Array) -> tuple[State, Info]:
        return kernel.step(target, tuning, state, Noise(normal, uniform, noise.key), clock)

    return each(one)(states, noise.normal, noise.uniform)


def check_coupled(kernel: Kernel) -> None:
    if type(kernel) not in COUPLED:
        raise TypeError(
            f"{getattr(kernel, 'name', repr(kernel))} cannot be coupled: the kernels that can are "
            "mcjax.random_walk(), mcjax.adaptive_metropolis() and mcjax.mala(). Pass one as kernel=, and "
            "the bound is then for that kernel. On a finite space, use convergence.MetropolisChain"
        )


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(0)


def _over(value: Array, least: Array | float = 0.0) -> Array:
    """The reciprocal, or zero for a value that is NaN or too small to trust."""
    return jnp.where(value > least, 1 / value, 0)


def _times(factor: Array, columns: Array) -> Array:
    return matmul(factor, columns) if factor.ndim == 2 else factor[..., None] * columns

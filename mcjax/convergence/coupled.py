"""Kernels for two chains that are made to meet, each moving by the kernel's own `step`.

Only the noise is coupled. The leader's is left alone; the follower shares its uniforms, and gets a normal
vector that is again exactly standard. The two proposals coincide as often as any coupling allows. Otherwise
the noise is mirrored along the line between the chains and, across that line, turned so that both chains
climb or descend alike, and so accept together. This is the gradient-aligned reflection of Papp and Sherlock
(2024), written as a rotation; plain reflection all but stops meeting in many dimensions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mcjax.core.arrays import select
from mcjax.core.gaussian import Gaussian, times
from mcjax.core.pytree import flatten, static
from mcjax.core.state import Clock, Info, Noise, State
from mcjax.kernels.adaptive import AdaptiveMetropolis
from mcjax.kernels.base import Kernel, Wrapper
from mcjax.kernels.gradient import Mala
from mcjax.kernels.scan import Sampler
from mcjax.kernels.walk import RandomWalk
from mcjax.target.density import Target

COUPLED = (RandomWalk, AdaptiveMetropolis, Mala)
ALIGNED_SIZE = 16  # in fewer dimensions the gradients cost more than they save


class Average(NamedTuple):
    """The mean of `h` over the leader's steps `first` to `last`, made unbiased (Jacob, O'Leary and Atchade, 2020)."""

    h: Any  # traced; or None for no average
    lag: Any
    first: Any = 0
    last: Any = -1

    def values(self, target: Target, state: State) -> Array:
        return jnp.zeros(0) if self.h is None else flatten(self.h(target.position(state.position)))

    def term(self, time: Array, values: Array) -> Array:
        return jnp.where((self.first <= time) & (time <= self.last), values, 0)

    def correction(self, time: Array, difference: Array) -> Array:
        """Weighted by how many of the averaged steps lie a whole number of lags before this one."""
        weight = (time - self.first) // self.lag + -jnp.maximum(self.lag, time - self.last) // self.lag + 1
        return jnp.where(weight > 0, weight * difference, 0)


class Leading(Wrapper):
    """The leader's head start, after which it stands still. Its memory is its sum for the average."""

    average: Average

    def init(self, target: Target, tuning: Any, position: Array) -> State:
        state = self.kernel.init(target, tuning, position)
        return state._replace(memory=jnp.zeros_like(self.average.values(target, state)))

    def step(
        self, target: Target, tuning: Any, state: State, noise: Noise, clock: Clock
    ) -> tuple[State, Info]:
        time = clock.step.astype(jnp.int32)
        total = state.memory + self.average.term(time, self.average.values(target, state))
        after, info = self.kernel.step(target, tuning, state._replace(memory=total), noise, clock)
        return select(time < self.average.lag, after, state), info


class Pair(NamedTuple):
    """The memory of a leader that has a follower."""

    follower: State
    met: Array
    age: Array  # coupled steps taken
    apart: Array  # how many of them began with the chains apart
    total: Array  # for the average


def paired(leader: State, follower: State) -> State:
    """From a leader whose memory is its total so far."""
    met, zero = (leader.position == follower.position).all(), jnp.int32(0)
    return leader._replace(memory=Pair(follower, met, zero, zero, leader.memory))


class Coupled(Wrapper):
    average: Average
    inverse: Array | None  # of a walk's step matrix
    aligned: bool = static()

    @classmethod
    def of(cls, sampler: Sampler, average: Average, differentiable: bool) -> "Coupled":
        kernel, target, tuning = sampler
        if isinstance(kernel, Mala):
            return cls(kernel, average, None, False)
        step = tuning.scale * tuning.factor
        inverse = 1 / step if step.ndim < 2 else Gaussian(jnp.zeros(target.size), step).inverse
        return cls(kernel, average, inverse, differentiable and target.size >= ALIGNED_SIZE)

    def noise_size(self, target: Target) -> tuple[int, int]:
        normals, uniforms = self.kernel.noise_size(target)
        return normals, uniforms + 1

    def step(
        self, target: Target, tuning: Any, state: State, noise: Noise, clock: Clock
    ) -> tuple[State, Info]:
        kernel, average, leader, (follower, met, age, apart, total) = (
            self.kernel,
            self.average,
            state._replace(memory=None),
            state.memory,
        )
        time, ahead = age + average.lag, average.values(target, leader)
        correction = average.correction(time, ahead - average.values(target, follower))
        total += average.term(time, ahead) + jnp.where(met, 0, correction)

        noise, uniform = noise._replace(uniform=noise.uniform[:-1]), noise.uniform[-1]
        normal, same = self.follow(target, tuning, leader, follower, noise.normal, uniform)
        if isinstance(kernel, AdaptiveMetropolis):
            independent = kernel.is_independent(tuning, noise)
            normal, same = jnp.where(independent, noise.normal, normal), same | independent
        leader, led = kernel.step(target, tuning, leader, noise, clock)
        follower, followed = kernel.step(target, tuning, follower, noise._replace(normal=normal), clock)
        together = met | (same & led.accepted & followed.accepted)
        follower = select(together, leader, follower)  # one proposal reached two ways rounds two ways
        return leader._replace(memory=Pair(follower, together, age + 1, apart + ~met, total)), led

    def follow(
        self, target: Target, tuning: Any, leader: State, follower: State, normal: Array, uniform: Array
    ) -> tuple[Array, Array]:
        """The follower's normal vector, and whether it leads to the leader's proposal."""
        gap = self._gap(tuning, leader, follower)
        over_length = _over(_dot(gap, gap))
        same = uniform < jnp.exp(-(_dot(gap, normal) + _dot(gap, gap) / 2).astype(jnp.float32))
        apart = -normal if len(gap) == 1 else normal - 2 * over_length * _dot(gap, normal) * gap
        if self.aligned:
            ahead, behind = (_uphill(target, tuning, state, gap, over_length) for state in (leader, follower))
            # Two mirrors make the least turn from one direction to the other.
            for axis in ahead, ahead + behind:
                apart -= 2 * _over(_dot(axis, axis), 1e-4) * _dot(axis, apart) * axis
        return jnp.where(same, normal + gap, apart), same

    def _gap(self, tuning: Any, leader: State, follower: State) -> Array:
        """Between the means of the two proposals, in units of the noise."""
        if self.inverse is not None:
            return times(self.inverse, leader.position - follower.position)
        assert isinstance(self.kernel, Mala)
        ahead, behind = (
            self.kernel.propose(tuning, state, 0 * state.position) for state in (leader, follower)
        )
        return tuning.metric.whiten(ahead - behind) / tuning.scale


def _uphill(target: Target, tuning: Any, state: State, gap: Array, over_length: Array) -> Array:
    """The direction of the whitened gradient's part across the gap; zero if rounding would decide it."""
    gradient = times(tuning.factor.T, jax.grad(target.log_density)(state.position))
    along = _dot(gradient, gap)
    across = gradient - over_length * along * gap
    scaling = jnp.sqrt(_over(_dot(across, across), 1e-4 * over_length * along**2))
    return jnp.where(scaling > 0, scaling * across, 0)


def check_coupled(kernel: Kernel) -> None:
    if type(kernel) not in COUPLED:
        raise TypeError(
            f"{getattr(kernel, 'name', repr(kernel))} cannot be coupled: the kernels that can are "
            "mcjax.random_walk(), mcjax.adaptive_metropolis() and mcjax.mala(). Pass one as kernel=, and "
            "the bound is then for that kernel. On a finite space, use convergence.MetropolisChain"
        )


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum()


def _over(value: Array, least: Array | float = 0.0) -> Array:
    """The reciprocal, or zero for a value that is NaN or too small to trust."""
    return jnp.where(value > least, 1 / value, 0)

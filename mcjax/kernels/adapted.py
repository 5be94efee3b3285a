"""A kernel with adaptation rules, applied to each chain alone or to all chains pooled."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcjax.adaptation.rules import Rule
from mcjax.adaptation.schedules import Schedule, WarmupOnly
from mcjax.core.arrays import (
    namespace,
    select,
)
from mcjax.core.gaussian import Gaussian
from mcjax.core.pytree import PyTree, static
from mcjax.core.state import Clock, Info, Noise, State
from mcjax.kernels.base import Kernel, Window, Wrapper, blank_step
from mcjax.target.density import Target


class Learned(NamedTuple):
    tuning: PyTree
    memories: tuple


class AdaptedTuning(NamedTuple):
    learned: Learned  # where each chain starts from, unless pooled
    log_size: Array  # of the steps in the last window


class Own(NamedTuple):
    """What a chain that adapts alone remembers."""

    learned: Learned
    sums: tuple
    steps: Array  # in the sums
    updates: Array
    inner: PyTree


class Adapted(Wrapper):
    rules: tuple[Rule, ...]
    schedule: Schedule

    @property
    def name(self) -> str:
        return f"{self.kernel.name} adapted by {' and '.join(type(rule).__name__ for rule in self.rules)}"

    def tune(self, target: Target, guess: Gaussian) -> AdaptedTuning:
        tuning, memories = self.kernel.tune(target, guess), []
        for rule in self.rules:
            tuning, memory = rule.init(tuning, guess)
            memories.append(memory)
        return AdaptedTuning(Learned(tuning, tuple(memories)), _log_size(tuning) + math.inf)

    def statistics(self, learned: Learned, info: Info) -> tuple:
        return tuple(
            r.observe(learned.tuning, m, info) for r, m in zip(self.rules, learned.memories, strict=True)
        )

    def updated(self, learned: Learned, means: tuple, gain: Any) -> Learned:
        tuning, memories = learned.tuning, []
        for rule, memory, mean in zip(self.rules, learned.memories, means, strict=True):
            tuning, memory = rule.update(tuning, memory, mean, gain)
            memories.append(memory)
        return select(gain > 0, Learned(tuning, tuple(memories)), learned)


class Pooled(Adapted):
    @property
    def adapts_forever(self) -> bool:
        return not isinstance(self.schedule, WarmupOnly)

    def init(self, target: Target, tuning: AdaptedTuning, position: Array) -> State:
        return self.kernel.init(target, tuning.learned.tuning, position)

    def known_state(self, known: State) -> State | None:
        return self.kernel.known_state(known)

    def step(
        self, target: Target, tuning: AdaptedTuning, state: State, noise: Noise, clock: Clock
    ) -> tuple[State, Info]:
        return self.kernel.step(target, tuning.learned.tuning, state, noise, clock)

    def observe(self, tuning: AdaptedTuning, info: Info) -> tuple:
        return self.statistics(tuning.learned, info)

    def adapt(self, tuning: AdaptedTuning, means: tuple, window: Window) -> tuple[AdaptedTuning, Array]:
        gain = self.schedule.gain(window.number + 1.0, window.clock.warming, window.uniform)
        # The windows of warm-up grow, which quietens their noise without any fall in the gain.
        learned = self.updated(tuning.learned, means, select(window.clock.warming, 1.0, gain))
        log_size = _log_size(learned.tuning)
        return AdaptedTuning(learned, log_size), (abs(log_size - tuning.log_size) < 0.1).all()


class Alone(Adapted):
    every: int = static()

    def noise_size(self, target: Target) -> tuple[int, int]:
        normals, uniforms = self.kernel.noise_size(target)
        return normals, uniforms + 1

    def init(self, target: Target, tuning: AdaptedTuning, position: Array) -> State:
        learned = tuning.learned
        state = self.kernel.init(target, learned.tuning, position)
        sums = jax.eval_shape(
            lambda: self._one(learned, blank_step(self.kernel, target, learned.tuning, state))
        )
        return state._replace(
            memory=Own(
                learned, jax.tree.map(jnp.zeros_like, sums), jnp.zeros(()), jnp.zeros(()), state.memory
            )
        )

    def _one(self, learned: Learned, info: Info) -> tuple:
        return self.statistics(learned, jax.tree.map(lambda leaf: leaf[..., None], info))

    def step(
        self, target: Target, tuning: AdaptedTuning, state: State, noise: Noise, clock: Clock
    ) -> tuple[State, Info]:
        own, inner_noise = state.memory, noise._replace(uniform=noise.uniform[:-1])
        state, info = self.kernel.step(
            target, own.learned.tuning, state._replace(memory=own.inner), inner_noise, clock
        )
        own = Own(
            own.learned,
            jax.tree.map(jnp.add, own.sums, self._one(own.learned, info)),
            own.steps + 1,
            own.updates,
            state.memory,
        )

        def update(own: Own) -> Own:
            gain = self.schedule.gain(own.updates + 1, clock.warming, noise.uniform[-1])
            learned = self.updated(own.learned, jax.tree.map(lambda total: total / own.steps, own.sums), gain)
            return Own(
                learned, jax.tree.map(jnp.zeros_like, own.sums), 0 * own.steps, own.updates + 1, own.inner
            )

        due = (clock.warming | (not isinstance(self.schedule, WarmupOnly))) & (
            (clock.step + 1) % self.every == 0
        )
        own = lax.cond(due, update, lambda own: own, own)
        return state._replace(memory=own), info._replace(detail=_log_size(own.learned.tuning))

    def observe(self, tuning: AdaptedTuning, info: Info) -> Array:
        return info.detail.mean(-1)

    def adapt(self, tuning: AdaptedTuning, means: Array, window: Window) -> tuple[AdaptedTuning, Array]:
        steady = (abs(means - tuning.log_size) < 0.05).all() & (
            window.steps >= 30 * max(self.every, len(means))
        )
        return tuning._replace(log_size=means), steady


def _log_size(tuning: Any) -> Array:
    xp = namespace(tuning)
    if not hasattr(tuning, "scale"):
        raise TypeError(
            "rules tune the scale of one kernel's steps: put adaptive() around a walk, not a composite"
        )
    factor = getattr(tuning, "factor", xp.ones(()))
    return xp.atleast_1d(
        xp.log(
            tuning.scale
            * (xp.linalg.norm(factor, axis=0 if tuning.scale.ndim else 1) if factor.ndim == 2 else factor)
        )
    )


def adaptive(
    kernel: Kernel,
    *rules: Rule,
    schedule: Schedule | None = None,
    pooled: bool = False,
    every: int | None = None,
) -> Kernel:
    """Tune a walk by rules from `mcjax.adaptation`, in warm-up only unless the schedule says otherwise.

    Each chain adapts alone, after `every` steps; or with `pooled`, all share one tuning, updated in windows.
    """
    if not rules or not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError("adaptive needs one or more rules, such as mcjax.adaptation.Scale()")
    if every is not None and every < 1:
        raise ValueError(f"every must be at least 1, not {every}")
    schedule = schedule or WarmupOnly()
    if pooled:
        return Pooled(kernel, rules, schedule)
    return Alone(kernel, rules, schedule, every or max(rule.every for rule in rules))

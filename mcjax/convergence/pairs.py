"""The compiled program that runs thousands of lagged pairs until they meet.

Meeting times have a long tail, so pairs do not wait for one another: a few slots step together, and a slot
whose pair has met takes the next from the queue. Arrays have the pair axis last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcjax import pure
from mcjax.convergence.coupled import Coupling, Pairs, each, step_each
from mcjax.core.arrays import select
from mcjax.core.noise import as_key, to_normal, to_uniform
from mcjax.core.pytree import PyTree, flatten
from mcjax.core.state import Clock, Noise, State
from mcjax.pure import Sampler
from mcjax.run.compiled import compiled
from mcjax.target.density import Target


@dataclass(frozen=True)
class Shape:
    """Everything that the program depends on, beyond its arguments."""

    slots: int
    block: int  # steps between refills
    differentiable: bool
    h: Callable[[PyTree], PyTree] | None = None  # to estimate the mean of
    version: int = 0  # changes with what h captures


class Order(NamedTuple):
    pairs: Any
    lag: Any
    cap: Any  # on a pair's coupled steps
    first: Any = 0  # the leader's steps over which h is averaged
    last: Any = -1


class Slots(NamedTuple):
    pairs: Pairs
    number: Array  # in the queue
    age: Array  # coupled steps taken
    apart: Array  # how many of them began with the chains apart
    total: Array  # of the unbiased estimator's terms


class Outcome(NamedTuple):
    apart: Any  # the meeting time less the lag; over the cap for a pair that did not meet
    total: Any


@compiled
def run_pairs(
    shape: Shape, sampler: Sampler, init: Array, leaders: Array, words: Array, order: Array
) -> Outcome:
    """Followers start at `init`. `leaders` has a start in each column, for whole rounds of the slots."""
    at, keys = Order(*order), as_key(words)
    start = sampler.kernel.init(sampler.target, sampler.tuning, init)
    rounds = leaders.T.reshape(-1, shape.slots, len(init))

    def lead(number: Array, positions: Array) -> tuple[State, Array]:
        steps = jnp.where(number * shape.slots < at.pairs, at.lag, 0)
        return _lead(shape, sampler, at, jax.random.fold_in(keys[0], number), positions, steps)

    led = lax.map(lambda inputs: lead(*inputs), (jnp.arange(len(rounds), dtype=jnp.int32), rounds))
    queue = jax.tree.map(
        lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], a.shape[0] * a.shape[-1]), led
    )
    return _meet(shape, Coupling.of(sampler, shape.differentiable), at, keys[1], start, *queue)


def _lead(
    shape: Shape, sampler: Sampler, at: Order, key: Array, positions: Array, steps: Array
) -> tuple[State, Array]:
    """The leaders after their head start, and their sums of h before it ends."""
    kernel, target, _ = sampler

    def step(carry: tuple[State, Array], noise: Noise, clock: Clock) -> tuple[State, Array]:
        state, total = carry
        time = clock.step.astype(jnp.int32)
        averaged = (at.first <= time) & (time <= at.last) & (time < steps)
        total += jnp.where(averaged, _values(shape, target, state), 0)
        return select(time < steps, step_each(sampler, state, noise, clock)[0], state), total

    def block(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        return _block(shape, step, kernel.noise_size(target), key, number, carry)

    states = pure.first_states(sampler, positions)
    totals = jnp.zeros_like(_values(shape, target, states))
    return lax.fori_loop(jnp.int32(0), -(-steps // shape.block), block, (states, totals))


def _meet(
    shape: Shape, coupling: Coupling, at: Order, key: Array, start: State, leaders: State, totals: Array
) -> Outcome:
    target, capacity = coupling.sampler.target, totals.shape[-1]
    followers = jax.tree.map(lambda a: jnp.broadcast_to(a[..., None], (*a.shape, shape.slots)), start)

    def fresh(numbers: Array) -> Slots:
        leader, total = jax.tree.map(lambda a: a.take(numbers, -1, mode="clip"), (leaders, totals))
        return Slots(
            Pairs.of(leader, followers), numbers, jnp.zeros_like(numbers), jnp.zeros_like(numbers), total
        )

    def step(slot: Slots, noise: Noise, clock: Clock) -> Slots:
        if shape.h is not None:
            slot = slot._replace(total=slot.total + _term(shape, target, at, slot))
        return slot._replace(
            pairs=coupling.step(slot.pairs, noise, clock),
            age=slot.age + 1,
            apart=slot.apart + ~slot.pairs.met,
        )

    def block(carry: tuple[Array, Array, Slots, Outcome]) -> tuple[Array, Array, Slots, Outcome]:
        number, taken, slots, outcome = carry
        slots = _block(shape, step, coupling.noise_size, key, number, slots)
        done = jnp.where(slots.pairs.met, slots.age + at.lag > at.last, slots.apart > at.cap)
        done &= slots.number < at.pairs
        place = jnp.where(done, slots.number, capacity)
        outcome = jax.tree.map(
            lambda all, new: all.at[..., place].set(new, mode="drop"),
            outcome,
            Outcome(slots.apart, slots.total),
        )
        turns = jnp.cumsum(done, dtype=jnp.int32)
        return number + 1, taken + turns[-1], select(done, fresh(taken + turns - 1), slots), outcome

    slots = fresh(jnp.arange(shape.slots, dtype=jnp.int32))
    carry = jnp.int32(0), jnp.int32(shape.slots), slots, Outcome(jnp.zeros(capacity, jnp.int32), totals)
    return lax.while_loop(lambda carry: carry[1] < at.pairs + shape.slots, block, carry)[3]


def _term(shape: Shape, target: Target, at: Order, slot: Slots) -> Array:
    """One step's part of the estimator of Jacob, O'Leary and Atchade (2020), before it is divided."""
    time = slot.age + at.lag
    ahead, behind = (_values(shape, target, state) for state in slot.pairs[:2])
    # How many of the averaged steps lie a whole number of lags before this one.
    weight = (time - at.first) // at.lag + -jnp.maximum(at.lag, time - at.last) // at.lag + 1
    correction = jnp.where((weight > 0) & ~slot.pairs.met, weight * (ahead - behind), 0)
    return jnp.where((at.first <= time) & (time <= at.last), ahead, 0) + correction


def _values(shape: Shape, target: Target, state: State) -> Array:
    if (h := shape.h) is None:
        return jnp.zeros((0, shape.slots))
    return each(lambda free: flatten(h(target.position(free))))(state.position)


def _block(shape: Shape, step: Callable, size: tuple[int, int], key: Array, number: Array, carry: Any) -> Any:
    """A few steps of every slot."""
    key = jax.random.fold_in(key, number)

    def transition(carry: Any, inputs: tuple[Array, ...]) -> tuple[Any, None]:
        turn, normals, uniforms = inputs
        clock = Clock(number * shape.block + turn, jnp.array(False), key)
        return step(carry, Noise(normals.astype(float), uniforms, key), clock), None

    return lax.scan(transition, carry, (jnp.arange(shape.block, dtype=jnp.int32), *_noise(shape, size, key)))[
        0
    ]


def _noise(shape: Shape, size: tuple[int, int], key: Array) -> list[Array]:
    """As `draw_rows`, but for a whole block from one key, which is faster where steps need no numbers of their own."""
    word = jax.dtypes.canonicalize_dtype(jnp.uint64)
    shifts = jnp.arange(0, 8 * word.itemsize, 32, dtype=word)
    normals, uniforms = (count * shape.slots * shape.block // len(shifts) for count in size)
    bits = jax.random.bits(key, (normals + uniforms,), word)

    def part(shift: Array) -> tuple[Array, Array]:
        uniform = to_uniform(bits >> shift)
        return to_normal(uniform[:normals]), uniform[normals:]

    return [table.reshape(shape.block, -1, shape.slots) for table in lax.map(part, shifts)]

"""Thousands of lagged pairs, run on the shared scan until they meet.

Meeting times have a long tail, so pairs do not wait for one another: a few slots step together, and a slot
whose pair has met takes the next from the queue. Arrays have the pair axis last.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcjax.convergence.coupled import Average, Coupled, Leading, paired
from mcjax.core.arrays import select
from mcjax.core.noise import as_key
from mcjax.core.state import State
from mcjax.kernels.scan import Sampler, first_states, scan_block


def meetings(
    block: int,
    differentiable: bool,
    sampler: Sampler,
    average: Average,
    starts: tuple,
    words: Array,
    counts: Array,
) -> tuple[Array, Array]:
    """For each pair, its coupled steps until it met, which are over the cap if it did not; and its total.

    `starts` are the followers' one, and the leaders' as (round, slot, coordinate). `counts` are the number of
    pairs and the cap. Slots are refilled after each `block` of steps.
    """
    (init, rounds), (pairs, cap) = starts, counts
    slots, capacity = rounds.shape[1], rounds.shape[0] * rounds.shape[1]
    leading = sampler._replace(kernel=Leading(sampler.kernel, average))
    coupled = sampler._replace(kernel=Coupled.of(sampler, average, differentiable))

    def stepped(sampler: Sampler, key: Array, number: Array, state: State) -> State:
        return scan_block(sampler, state, as_key(key), number.astype(jnp.uint32) * block, block, False)[0]

    def led(number: Array, key: Array, positions: Array) -> State:
        blocks = jnp.where(number * slots < pairs, -(-average.lag // block), 0)
        return lax.fori_loop(
            0, blocks, lambda *at: stepped(leading, key, *at), first_states(leading, positions)
        )

    leaders = lax.map(lambda inputs: led(*inputs), (jnp.arange(len(rounds)), words[1:], rounds))
    queue = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], capacity), leaders)
    follower = sampler.kernel.init(sampler.target, sampler.tuning, init)

    def fresh(places: Array) -> State:
        return jax.vmap(paired, (-1, None), -1)(
            jax.tree.map(lambda a: a.take(places, -1, mode="clip"), queue), follower
        )

    def refilled(carry: tuple) -> tuple:
        number, taken, places, state, found = carry
        pair = (state := stepped(coupled, words[0], number, state)).memory
        done = jnp.where(pair.met, pair.age + average.lag > average.last, pair.apart > cap) & (places < pairs)
        at: Any = (..., jnp.where(done, places, capacity))
        found = jax.tree.map(
            lambda whole, new: whole.at[at].set(new, mode="drop"), found, (pair.apart, pair.total)
        )
        turns = jnp.cumsum(done, dtype=jnp.int32)
        places, state = select(done, (taken + turns - 1, fresh(taken + turns - 1)), (places, state))
        return number + 1, taken + turns[-1], places, state, found

    places, found = jnp.arange(slots, dtype=jnp.int32), (jnp.zeros(capacity, jnp.int32), queue.memory)
    carry = jnp.int32(0), jnp.int32(slots), places, fresh(places), found
    return lax.while_loop(lambda carry: carry[1] < pairs + slots, refilled, carry)[-1]

"""The one transition loop. Arrays have the chain axis last, where a CPU vectorises."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcjax.core.arrays import namespace
from mcjax.core.noise import as_key, nth_words, table_by_step
from mcjax.core.pytree import PyTree
from mcjax.core.state import Clock, Info, Noise, State
from mcjax.kernels.base import Kernel
from mcjax.target.density import Target


class Sampler(NamedTuple):
    """What all chains share."""

    kernel: Kernel
    target: Target
    tuning: PyTree


class Steps(NamedTuple):
    """Which steps to take."""

    first: Any  # the number of the first
    count: Any
    warming: Any
    skipped: Any = 0  # rows of the table of noise that earlier steps have used
    since_draw: Any = 0  # steps taken since the last draw


def first_states(sampler: Sampler, positions: Array) -> State:
    kernel, target, tuning = sampler
    return jax.vmap(lambda position: kernel.init(target, tuning, position), out_axes=-1)(positions)


def scan(
    sampler: Sampler,
    state: State,
    table: Array,
    words: Array,
    span: Steps,
    of_step: Callable[[State, Info], PyTree] = lambda state, info: None,
    of_draw: Callable[[State], PyTree] = lambda state: None,
    thin: int = 1,
    block: int = 1,
) -> tuple[State, PyTree, PyTree]:
    """The state after a span of steps, and buffers that begin with a report of each step and of each draw.

    `table` is the noise, (step, row, chain). `words` are those of a key that the chains share, and then of one
    for each. A span of traced length is taken `block` steps at a time, and any other must be one block.
    """
    kernel, target, tuning = sampler
    normals = kernel.noise_size(target)[0]

    def row_of(buffer: Array, index: Array) -> Array:
        return lax.dynamic_index_in_dim(buffer, index, keepdims=False, allow_negative_indices=False)

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def step(state: State, index: Array) -> tuple[State, PyTree, PyTree]:
        number, row = span.first + index, row_of(table, span.skipped + index).astype(float)
        keys = as_key(nth_words(words, number))
        clock = Clock(number, jnp.asarray(span.warming, bool), keys[0])
        noise = Noise(row[:normals], row[normals:], keys[1:])
        state, info = jax.vmap(lambda s, n: kernel.step(target, tuning, s, n, clock), -1, -1)(state, noise)
        record = jax.jit(jax.vmap(of_draw, -1, -1), inline=True)
        if thin == 1:
            return state, of_step(state, info), record(state)
        blank = jax.tree.map(jnp.zeros_like, record.eval_shape(state))
        due = (span.since_draw + index + 1) % thin == 0
        return state, of_step(state, info), lax.cond(due, record, lambda _: blank, state)

    def written(buffers: PyTree, values: PyTree, index: Array) -> PyTree:
        def write(buffer: Array, value: Array) -> Array:
            return lax.dynamic_update_index_in_dim(buffer, value, index, 0, allow_negative_indices=False)

        return jax.tree.map(write, buffers, values)

    def one(index: Array, carry: tuple) -> tuple:
        state, report, record = step(carry[0], index)
        draw = index if thin == 1 else (span.since_draw + index) // thin
        return state, written(carry[1], report, index), written(carry[2], record, draw)

    def several(number: Array, carry: tuple) -> tuple:
        """A loop of known length, since a GPU asks the host at every turn of any other."""
        indices = number * block + jnp.arange(block, dtype=jnp.uint32)
        return lax.scan(lambda carry, index: (one(index, carry), None), carry, indices)[0]

    def buffers(shapes: PyTree, length: int) -> PyTree:
        return jax.tree.map(lambda leaf: lax.empty((length, *leaf.shape), leaf.dtype), shapes)

    _, report, record = step.eval_shape(state, jnp.uint32(0))
    carry = state, buffers(report, len(table)), buffers(record, len(table) // thin + 2 * (thin > 1))
    if isinstance(span.count, int):
        return several(jnp.uint32(0), carry)
    return lax.fori_loop(jnp.uint32(0), span.count // block, one if block == 1 else several, carry)


def scan_block(
    sampler: Sampler, state: State, key: Array, first: Array, count: int, warming: Any, **reports: Any
) -> tuple[State, PyTree, PyTree]:
    """`scan` over a fixed number of steps, with noise that depends on one key and the step numbers."""
    chains, words = state.log_density.size, jax.random.key_data(key)
    numbers = first + jnp.arange(count, dtype=jnp.uint32)
    size = sampler.kernel.noise_size(sampler.target)
    table = table_by_step(size, chains, nth_words(words, numbers[:, None]))
    own = jax.random.bits(as_key(~words), (chains + 1, 2), jnp.uint32)
    return scan(sampler, state, table, own, Steps(first, count, warming), block=count, **reports)


def observed(kernel: Kernel, tuning: PyTree, info: Info) -> PyTree:
    """The kernel's statistics of some steps, which it sees with steps and chains merged into one last axis."""
    xp = namespace(info.accepted)
    merged = jax.tree.map(lambda leaf: xp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1), info)
    return kernel.observe(tuning, merged)


def block_length(kernel: Kernel, target: Target, chains: int, entries: int) -> int:
    """The most steps, a power of two, whose noise for these chains fits in so many entries."""
    per_step = chains * max(sum(kernel.noise_size(target)), target.size)
    return 1 << max((entries // per_step).bit_length() - 1, 0)

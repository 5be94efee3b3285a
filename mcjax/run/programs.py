"""The compiled programs. A run of any length, seed or data uses the same ones.

Chains are divided into lanes, which advance without waiting for one another: on threads, or one to a
device. Every array of a lane has the chain axis last, of length one where its chains share a value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mcjax import pure
from mcjax.core.noise import as_key
from mcjax.core.pytree import PyTree, flatten
from mcjax.core.state import Clock, Info, State
from mcjax.kernels.base import Kernel, Window
from mcjax.pure import Chains, Sampler
from mcjax.run import monitor as monitoring
from mcjax.run.compiled import compiled
from mcjax.run.monitor import Monitor, Reading
from mcjax.search.modes import Peak, search
from mcjax.search.starts import Starts, place_chains
from mcjax.target.density import Target


@dataclass(frozen=True)
class Shape:
    """Everything about a run that a compiled program depends on, beyond its arguments."""

    chains: int
    lanes: int
    block: int  # steps
    thin: int
    capacity: int  # strides that one call can return; 0 to return no draws
    batched: bool  # whether every argument but the kernel has a leading axis of data sets
    mesh: Mesh | None

    @property
    def lane_chains(self) -> int:
        """Rounded up. The spare chains run like the others and are left out of the results."""
        return -(-self.chains // self.lanes)

    @property
    def stride(self) -> int:
        """The unit in which a run advances, in steps: whole blocks that make whole draws."""
        return max(self.block, self.thin)

    @property
    def stride_draws(self) -> int:
        return self.stride // self.thin

    @property
    def stacked(self) -> bool:
        """Whether the lanes are one array, sharded along a leading axis."""
        return self.mesh is not None and not self.batched

    def key(self, words: Array) -> Array:
        return as_key(words, sharded=self.mesh is not None)

    def each(self, function: Callable) -> Callable:
        return jax.vmap(function) if self.batched else function

    def sharded(self, tree: PyTree, split: bool = True) -> PyTree:
        if self.mesh is None:
            return tree
        spec = PartitionSpec(*self.mesh.axis_names) if split else PartitionSpec()
        return lax.with_sharding_constraint(tree, NamedSharding(self.mesh, spec))

    def joined(self, lanes: tuple[PyTree, ...]) -> PyTree:
        if self.stacked:
            return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1), lanes[0])
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *lanes)


class Tally(NamedTuple):
    """Sums for each chain since the start of the phase: of a window in warm-up, or of sampling."""

    accepted: Array
    diverged: Array
    cost: Array
    level: Array  # the log density at the start, about which the next two are taken
    rise: Array
    rise_squared: Array


class Lane(NamedTuple):
    state: State
    key: Array
    observed: PyTree  # sums over the window of the kernel's statistics
    tally: Tally
    invalid: Array  # NaN proposals over the whole run
    first_invalid: Array
    monitor: Monitor


class Order(NamedTuple):
    """Where the run stands, as one array of integers, since each argument costs a transfer."""

    step: Any
    strides: Any  # to take now
    phase_strides: Any  # already taken in this phase
    window_strides: Any  # already taken in this window
    warming: Any
    windows: Any


class Review(NamedTuple):
    """The chains' behaviour over a phase."""

    acceptance: Any
    diverged: Any
    cost: Any  # evaluations a step
    rise: Any  # of the mean log density, over that at the start
    level_sd: Any
    highest: Any
    coarseness: (
        Any  # the gap between neighbouring floats, over the spread of the chains: the worst coordinate
    )


@compiled
def evaluate(batched: bool, target: Target, positions: Array) -> Array:
    """The log density at each row."""
    at_rows = jax.vmap(type(target).log_density, (None, 0))
    return (jax.vmap(at_rows) if batched else at_rows)(target, positions)


@compiled
def survey(how: tuple[bool, bool], target: Target, init: Array, offsets: Array) -> Peak:
    batched, differentiable = how

    def one(target: Target, init: Array) -> Peak:
        return search(target, init, offsets[0], offsets[1], differentiable)

    return (jax.vmap(one) if batched else one)(target, init)


@compiled
def begin(shape: Shape, kernel: Kernel, target: Target, starts: Starts, words: Array) -> tuple[PyTree, tuple]:
    """The first tuning, and the lanes. `words` holds a key for each lane, and one to place the chains."""

    def one(target: Target, starts: Starts, words: Array) -> tuple[PyTree, Any]:
        guess, positions = place_chains(
            kernel, target, starts, shape.key(words[-1]), shape.lanes * shape.lane_chains
        )
        sampler = Sampler(kernel, target, kernel.tune(target, guess))
        by_lane = positions.reshape(shape.lanes, shape.lane_chains, -1)
        lanes = jax.vmap(partial(_first_lane, shape, sampler))(by_lane, words[:-1])
        if shape.stacked:
            return sampler.tuning, (lanes,)
        return sampler.tuning, tuple(jax.tree.map(lambda a, i=i: a[i], lanes) for i in range(shape.lanes))

    tuning, lanes = _strong(shape.each(one)(target, starts, words))
    return shape.sharded(tuning, shape.batched), shape.sharded(lanes)


@compiled
def advance(shape: Shape, kernel: Kernel, target: Target, tuning: PyTree, lane: Lane, order: Array) -> tuple:
    """The lane after some strides, and a buffer that starts with their draws."""

    def one(target: Target, tuning: PyTree, lane: Lane) -> tuple[Lane, PyTree]:
        take = partial(_advance, shape, Sampler(kernel, target, tuning), Order(*order))
        return jax.vmap(take)(lane) if shape.stacked else take(lane)

    return shape.sharded(shape.each(one)(target, tuning, lane))


@compiled
def retune(shape: Shape, kernel: Kernel, tuning: PyTree, lanes: tuple, order: Array) -> tuple[PyTree, Array]:
    """The tuning after a window, and in one array whether it has settled and then the review."""
    at = Order(*order)

    def one(tuning: PyTree, lanes: tuple) -> tuple[PyTree, Array]:
        lane = shape.joined(lanes)
        steps = at.window_strides.astype(float) * shape.stride
        means = jax.tree.map(lambda total: total.mean(-1) * shape.block / steps, lane.observed)
        clock = Clock(at.step, at.warming > 0, jax.random.fold_in(shape.key(lane.key[:, 0]), ~at.step))
        window = Window(
            steps,
            jnp.asarray(shape.lanes * shape.lane_chains, float),
            at.windows,
            clock,
            jax.random.uniform(clock.key),
        )
        tuning, settled = kernel.adapt(tuning, means, window)
        return tuning, flatten((settled, _review(shape, lane, at)))

    tuning, report = _strong(shape.each(one)(tuning, lanes))
    return shape.sharded(tuning, shape.batched), shape.sharded(report, False)


@compiled
def judge(shape: Shape, lanes: tuple, order: Array) -> tuple[Array, Array]:
    """The monitor's reading and the review of the sampling so far, each as one array."""
    at = Order(*order)

    def one(lanes: tuple) -> tuple[Array, Array]:
        lane = jax.tree.map(lambda a: a[..., : shape.chains], shape.joined(lanes))
        draws = at.phase_strides.astype(float) * shape.stride_draws
        reading: Reading = monitoring.read(lane.monitor, at.phase_strides.astype(jnp.int32), draws)
        return jnp.stack(reading), flatten(_review(shape, lane, at))

    return shape.sharded(shape.each(one)(lanes), False)


def _strong(tree: PyTree) -> PyTree:
    """Weakly typed outputs would make the next call compile again."""
    return jax.tree.map(lambda leaf: lax.convert_element_type(leaf, jnp.result_type(leaf)), tree)


def _first_lane(shape: Shape, sampler: Sampler, positions: Array, words: Array) -> Lane:
    state, zeros = pure.first_states(sampler, positions), jnp.zeros(shape.lane_chains)

    def sizes(state: State) -> tuple[PyTree, Array]:
        _, (states, info) = pure.block(sampler, Chains(state, shape.key(words), jnp.uint32(0)), 1, True)
        return pure.observed(sampler, info), _records(sampler.target, states)[1]

    means, watched = jax.eval_shape(sizes, state)
    observed = jax.tree.map(lambda mean: jnp.zeros((*mean.shape, 1)), means)
    bins = monitoring.bin_count(shape.chains)
    monitor = monitoring.empty(watched.shape[1], shape.stride_draws, shape.lane_chains, bins)
    tally = Tally(*[zeros] * len(Tally._fields))
    return Lane(state, words[:, None], observed, tally, zeros, jnp.zeros_like(state.position), monitor)


def _records(target: Target, states: State) -> tuple[PyTree, Array]:
    """What to keep and what to watch, for states with the step axis first and the chain axis last."""

    def record(state: State) -> tuple[PyTree, list[Array]]:
        kept, watched = target.record(state)
        return (kept, state.log_density), [jnp.ravel(value).astype(float) for value in watched.values()]

    kept, watched = jax.vmap(jax.vmap(record, -1, -1))(states)
    return kept, jnp.concatenate(watched, axis=1)  # joined under vmap, they would be transposed


def _advance(shape: Shape, sampler: Sampler, order: Order, lane: Lane) -> tuple[Lane, PyTree]:
    warming, key = order.warming > 0, shape.key(lane.key[:, 0])

    def block(lane: Lane, step: Array) -> tuple[Lane, State]:
        chains, (states, info) = pure.block(sampler, Chains(lane.state, key, step), shape.block, warming)
        lane = _count(lane._replace(state=chains.state), states, info)
        if jax.tree.leaves(lane.observed):

            def observe(sums: PyTree) -> PyTree:
                return jax.tree.map(lambda s, mean: s + mean[..., None], sums, pure.observed(sampler, info))

            learning = warming | sampler.kernel.adapts_forever
            lane = lane._replace(observed=lax.cond(learning, observe, lambda sums: sums, lane.observed))
        every = min(shape.thin, shape.block)
        return lane, jax.tree.map(lambda leaf: leaf[every - 1 :: every], states)

    def stride(lane: Lane, number: Array) -> tuple[Lane, PyTree]:
        step = order.step + number * shape.stride
        if shape.stride == shape.block:
            lane, states = block(lane, step)
        else:
            steps = step + jnp.arange(0, shape.stride, shape.block, dtype=jnp.uint32)
            lane, _ = lax.scan(lambda lane, step: (block(lane, step)[0], None), lane, steps)
            states = jax.tree.map(lambda leaf: leaf[None], lane.state)
        kept, watched = _records(sampler.target, states)
        monitor = monitoring.update(lane.monitor, watched, (order.phase_strides + number).astype(jnp.int32))
        return lane._replace(monitor=monitor), kept if shape.capacity else None

    def write(number: Array, carry: tuple[Lane, PyTree]) -> tuple[Lane, PyTree]:
        lane, kept = stride(carry[0], number)
        return lane, jax.tree.map(
            lambda all, new: lax.dynamic_update_index_in_dim(all, new, number, 0), carry[1], kept
        )

    fresh = jax.tree.map(jnp.zeros_like, lane.tally)._replace(level=lane.state.log_density)
    lane = lane._replace(
        tally=jax.tree.map(partial(jnp.where, order.phase_strides > 0), lane.tally, fresh),
        observed=jax.tree.map(lambda total: jnp.where(order.window_strides > 0, total, 0), lane.observed),
    )
    sample = jax.eval_shape(_records, sampler.target, jax.tree.map(lambda leaf: leaf[None], lane.state))[0]
    buffer = jax.tree.map(
        lambda a: jnp.zeros((shape.capacity, shape.stride_draws, *a.shape[1:]), a.dtype), sample
    )
    return lax.fori_loop(jnp.uint32(0), order.strides, write, (lane, buffer if shape.capacity else None))


def _count(lane: Lane, states: State, info: Info) -> Lane:
    tally, steps = lane.tally, len(info.accepted)
    rise = states.log_density - tally.level
    tally = tally._replace(
        accepted=tally.accepted + info.accepted.sum(0, dtype=float),
        diverged=tally.diverged + (0 if info.diverged is None else info.diverged.sum(0, dtype=float)),
        cost=tally.cost + (steps if info.cost is None else info.cost.sum(0, dtype=float)),
        rise=tally.rise + rise.sum(0),
        rise_squared=tally.rise_squared + (rise**2).sum(0),
    )
    invalid = info.invalid.sum(0, dtype=float)
    first = (invalid > 0) & (lane.invalid == 0)

    def note() -> Array:
        earliest = jnp.take_along_axis(info.proposal, jnp.argmax(info.invalid > 0, 0)[None, None], 0)[0]
        return jnp.where(first, earliest, lane.first_invalid)

    first_invalid = lax.cond(first.any(), note, lambda: lane.first_invalid)
    return lane._replace(tally=tally, invalid=lane.invalid + invalid, first_invalid=first_invalid)


def _review(shape: Shape, lane: Lane, order: Order) -> Review:
    tally, steps, position = lane.tally, order.phase_strides.astype(float) * shape.stride, lane.state.position
    rise = tally.rise / steps
    spread = position.std(-1)
    gap = jnp.finfo(position.dtype).eps * abs(position).max(-1)
    return Review(
        acceptance=tally.accepted.mean() / steps,
        diverged=tally.diverged.sum(),
        cost=tally.cost.mean() / steps,
        rise=rise.mean(),
        level_sd=jnp.sqrt(jnp.maximum((tally.rise_squared / steps - rise**2).mean(), 0)),
        highest=lane.state.log_density.max(),
        coarseness=jnp.where(spread > 0, gap / spread, 0).max(),
    )

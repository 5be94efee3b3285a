"""A sweep of single-particle Metropolis moves, each of which costs one particle's change of energy.

With cells it is the checkerboard scheme of Anderson, Jankowski, Grubb, Engel and Glotzer (2013). The grid
is laid at random, whatever the state, and no move leaves its cell. So every choice that depends on which
particle is in which cell stays the same through the sweep, and each move keeps the target invariant. CellSet
that are not adjacent cannot affect each other, and move together.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mcjax.adaptation.estimates import best_walk_acceptance, walk_rescaling
from mcjax.core.arrays import namespace
from mcjax.core.gaussian import Gaussian
from mcjax.core.pytree import static
from mcjax.core.state import Clock, Info, Noise, State, accept
from mcjax.kernels.base import Kernel, Window
from mcjax.particles.cells import CellGrid, CellSet, Occupancy
from mcjax.particles.ensemble import Ensemble
from mcjax.particles.pairs import squared_distance, wrapped

SETTLING_WINDOW = 256  # sweeps; over fewer, a lattice that is still melting can look level
CANCELLATION = 1e4  # a rise in log density, a particle, that leaves too few digits in the running total


class Reach(NamedTuple):
    """A move adds to each coordinate a uniform number between -size and size."""

    size: Array
    most: Array
    goal: Array  # acceptance


class Moves(NamedTuple):
    """A proposal for each particle."""

    old: Array
    new: Array
    log_uniform: Array
    rise: Array  # in energy, from all but the particles that take turns with it


class Decisions(NamedTuple):
    accepted: Array
    invalid: Array
    gain: Array  # in log density


class ParticleSweep(Kernel):
    rough_start: bool = static(default=False)  # whether the running energy may need to be recomputed

    def guess(self, target: Any, start: Array) -> Gaussian:
        return Gaussian(start, namespace(start).ones_like(start))

    def tune(self, target: Any, guess: Gaussian) -> Reach:
        xp = namespace(guess)
        system = target.system
        extent = system.box or 4 * guess.mean.reshape(system.n, -1).std(0).mean()
        size = xp.where(extent > 0, extent, 1) * system.n ** (-1 / system.dim) / 8
        most = target.grid.width if target.grid else (system.box or xp.inf) / 2
        return Reach(xp.minimum(size, most), xp.array(most), xp.array(best_walk_acceptance(system.dim)))

    def init(self, target: Any, tuning: Reach, position: Array) -> State:
        return State(position, target.log_density(position), memory=jnp.array(0.5))

    def noise_size(self, target: Any) -> tuple[int, int]:
        return 0, (target.system.n + 1) * (target.system.dim + 1) + 1

    def step(
        self, target: Any, tuning: Reach, state: State, noise: Noise, clock: Clock
    ) -> tuple[State, Info]:
        return target.chainwise(self._sweep)(target, tuning, state, noise.uniform)

    def _sweep(self, target: Ensemble, tuning: Reach, state: State, uniform: Array) -> tuple[State, Info]:
        system, grid, old = target.system, target.grid, target.points(state.position)
        rows = uniform[1:].reshape(system.dim + 1, system.n + 1)
        own, shared = rows[:, 1:], rows[:, 0]
        new = old + tuning.size * (2 * own[1:] - 1)
        if grid is not None:
            table = grid.sort(old, shared[1:] * grid.side * grid.width, (shared[0] * system.n).astype(int))
            new = _reflected(new, grid.corner(old, table.origin), grid.width)
        moves = Moves(old, new, jnp.log(own[0]), system.field_energies(new) - system.field_energies(old))
        if grid is None:
            decisions, tried = _in_turn(target, moves, system.box), jnp.array(system.n)
        else:
            decisions, tried = _by_cells(target, grid, table, moves)

        def position(moved: Array) -> Array:
            return jnp.where(moved, wrapped(new, system.box), old).T.ravel()

        after, gain = position(decisions.accepted), decisions.gain.sum()
        log_density = state.log_density + gain
        if self.rough_start:
            # A loop, since under vmap a conditional would recompute it at every step.
            stale = (gain > CANCELLATION * system.n).astype(int)
            log_density = lax.fori_loop(0, stale, lambda *_: target.log_density(after), log_density)
        acceptance = decisions.accepted.sum() / jnp.maximum(tried, 1)
        info = Info(acceptance, decisions.invalid.sum(), position(decisions.invalid), cost=tried)
        return State(after, log_density, memory=uniform[0]), info

    def observe(self, tuning: Reach, info: Info) -> tuple[Array, Array]:
        assert info.cost is not None
        return (info.accepted * info.cost).mean(-1), info.cost.mean(-1, dtype=float)

    def adapt(self, tuning: Reach, means: tuple[Array, Array], window: Window) -> tuple[Reach, Array]:
        xp = namespace(means)
        accepted, tried = means
        size = xp.minimum(tuning.size * walk_rescaling(accepted / tried, tuning.goal), tuning.most)  # type: ignore[arg-type]
        steady = abs(xp.log(size / tuning.size)) < 0.2
        return tuning._replace(size=size), steady & (window.steps >= SETTLING_WINDOW)


def _reflected(points: Array, corner: Array, width: float) -> Array:
    """Folded back at a cell's walls, which keeps a proposal symmetric."""
    return corner + width - abs(width - abs(points - corner))


def _in_turn(target: Ensemble, moves: Moves, box: float | None) -> Decisions:
    """Decide the moves one after another. Points are (coordinate, particle) or (coordinate, seat, cell)."""
    numbers = jnp.arange(len(moves.rise))

    def decide(points: Array, turn: tuple[Array, Moves]) -> tuple[Array, Decisions]:
        number, move = turn
        before, after = (target.system.pair_energies(squared_distance(at, points, box)) for at in move[:2])
        others = (numbers != number).reshape(-1, *[1] * move.rise.ndim)
        gain = -(move.rise + jnp.where(others, after - before, 0).sum(0)) / target.data.temperature
        state, info = accept(move.log_uniform, State(move.old, jnp.zeros_like(gain)), State(move.new, gain))
        points = lax.dynamic_update_index_in_dim(points, state.position, number, 1)
        return points, Decisions(info.accepted, info.invalid, state.log_density)

    turns = moves._replace(old=moves.old.swapaxes(0, 1), new=moves.new.swapaxes(0, 1))
    return lax.scan(decide, moves.old, (numbers, turns))[1]


def _by_cells(target: Ensemble, grid: CellGrid, table: Occupancy, moves: Moves) -> tuple[Decisions, Array]:
    """Decide the moves of the first few particles of each cell, and count them. The rest stand still."""
    n, moves = len(table.order), jax.tree.map(lambda leaf: leaf[..., table.order], moves)

    def energy(squared: Array, rank: Array) -> Array:
        return target.system.pair_energies(squared)

    def decide(points: Array, cells: CellSet) -> tuple[Array, tuple[Array, Decisions]]:
        places = grid.seated(table, cells)
        old, new = (grid.local(table, cells, at, places) for at in (moves.old, moves.new))
        both, seated = jnp.concatenate([old, new], axis=1), jnp.minimum(table.filled[cells.own], grid.seats)
        before, after = jnp.split(grid.neighbour_sum(energy, both, table, points, cells, seated), 2)
        rise = moves.rise.at[places].get(mode="fill", fill_value=jnp.inf) + (after - before)
        decisions = _in_turn(
            target, Moves(old, new, moves.log_uniform.at[places].get(mode="clip"), rise), None
        )
        moved = jnp.where(decisions.accepted, places, n)
        points = points.at[:, moved].set(moves.new.at[:, places].get(mode="clip"), mode="drop")
        return points, (places, decisions)

    places, decisions = lax.scan(decide, moves.old, grid.apart())[1]
    particles = table.order.at[places].get(mode="fill", fill_value=n)
    accepted, invalid = (jnp.zeros(n, bool).at[particles].set(flags, mode="drop") for flags in decisions[:2])
    return Decisions(accepted, invalid, decisions.gain), (places < n).sum()

"""A grid of cells at least a cut-off wide, so that a particle's neighbours lie in the cells about its own.

Particles are sorted by cell, and a neighbourhood is read a chunk at a time for as long as it lasts. So a
cell has no capacity to overflow, and a crowded one costs only time. Without a box the grid repeats through
space: distant particles may then share a cell, and their true distance keeps them from interacting.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mcjax.particles.pairs import nearest_image, squared_distance

FEWEST_CELLS = 4  # along a side; with three, every cell is next to every other
LEAST_OCCUPANCY = 8  # emptier cells cost more in bookkeeping than they save in pairs
CPU_PAIRS, ACCELERATOR_PAIRS = 2**17, 2**26  # evaluated at once
CHUNKS = 4  # in a typical neighbourhood, on a CPU
VECTOR = 8  # numbers in a CPU's widest register
UNROLLED = 8  # neighbours in one pass of a CPU's innermost loop


class Occupancy(NamedTuple):
    """Particles sorted by cell. The last cell is an empty one, for padding."""

    order: Array  # the particle in each place
    first: Array  # the first place of each cell
    filled: Array  # how many places each has
    origin: Array


class CellSet(NamedTuple):
    """A group of cells that are handled at once, along the last axis; or a stack of groups."""

    about: Any  # the numbers of each cell, and then of its neighbours
    centre: Any  # from the grid's origin

    @property
    def own(self) -> Array:
        return self.about[0]


@dataclass(frozen=True)
class CellGrid:
    dim: int
    side: int  # cells
    width: float
    box: float | None
    seats: int  # particles of a cell that are handled at once
    chunk: int  # neighbours that are read at once
    group: int  # cells that are handled at once, at most

    @classmethod
    def fitted(cls, points: np.ndarray, box: float | None, cutoff: float | None) -> "CellGrid | None":
        """The grid that suits a configuration like this one, or None if all pairs are cheaper."""
        dim, n = points.shape
        # A uniform cube whose side is 12 ** 0.5 standard deviations stands in for a cloud.
        extent = box or math.sqrt(12 * points.var(1).mean())
        if cutoff is None or not extent > 0:
            return None
        side = int(min(extent / cutoff * (1 - 1e-9), (n / LEAST_OCCUPANCY) ** (1 / dim) + 1e-9))
        if side < FEWEST_CELLS:
            return None
        occupancy = n / side**dim
        seats = (
            round(2 * occupancy / VECTOR) * VECTOR // 2
        )  # so that old and new positions fill whole vectors
        on_cpu = jax.default_backend() == "cpu"
        chunk = math.ceil(1.1 * occupancy * 3**dim / (CHUNKS if on_cpu else 1) / UNROLLED) * UNROLLED
        group = max((CPU_PAIRS if on_cpu else ACCELERATOR_PAIRS) // (seats * chunk), 1)
        fringe = side // 2 if box is None else 0
        return cls(dim, side + fringe, extent / side, box, seats, chunk, group)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.side,) * self.dim

    @property
    def size(self) -> int:
        return self.side**self.dim

    def corner(self, points: Array, origin: Array) -> Array:
        """The lowest corner of the cell that each point is in."""
        return origin[:, None] + self.width * self._coordinates(points, origin)

    def _coordinates(self, points: Array, origin: Array) -> Array:
        return jnp.floor((points - origin[:, None]) * (1 / self.width))

    def sort(self, points: Array, origin: Array, leader: Array | int = 0) -> Occupancy:
        """Within a cell, particles stand in the cyclic order that starts from the `leader`."""
        coordinates = self._coordinates(points, origin).astype(jnp.int64)
        cell = jnp.ravel_multi_index(tuple(coordinates), self.shape, mode="wrap")
        bits = len(cell).bit_length()
        # One array of keys sorts several times as fast as keys with a payload.
        keys = lax.sort(cell << bits | (jnp.arange(len(cell)) - leader) & (2**bits - 1), is_stable=False)
        order = ((keys + leader) & (2**bits - 1)).astype(jnp.int32)
        count = jnp.zeros(self.size + 1, jnp.int32).at[cell].add(1, mode="promise_in_bounds")
        return Occupancy(order, jnp.cumsum(count, dtype=jnp.int32) - count, count, origin)

    def apart(self) -> CellSet:
        """Groups of cells, no two of a group adjacent. On an odd side, the last layer is left out."""
        numbers, even = np.arange(self.size).reshape(self.shape), self.side // 2 * 2
        colours = itertools.product([slice(0, even, 2), slice(1, even, 2)], repeat=self.dim)
        return self._grouped(np.stack([numbers[colour].ravel() for colour in colours]), half=False)

    def _grouped(self, colours: np.ndarray, half: bool) -> CellSet:
        """Each row of cells split into equal groups. With `half`, one of each two opposite neighbours."""
        groups = -(-colours.shape[1] // self.group)
        padded = np.pad(colours, [(0, 0), (0, -colours.shape[1] % groups)], constant_values=self.size)
        numbers = padded.reshape(len(colours) * groups, -1)
        at = np.stack(np.unravel_index(numbers % self.size, self.shape))
        ways = [
            way
            for way in itertools.product([0, 1, -1], repeat=self.dim)
            if not half or way >= (0,) * self.dim
        ]
        beside = [np.ravel_multi_index(tuple((at.T + way).T), self.shape, mode="wrap") for way in ways]
        about = np.where(numbers < self.size, beside, self.size).astype(np.int32)
        return CellSet(about.swapaxes(0, 1), (at.swapaxes(0, 1) + 0.5) * self.width)

    def seated(self, table: Occupancy, cells: CellSet, skip: Array | int = 0) -> Array:
        """The places of the cells' first particles after `skip`, as (seat, cell). Place n is nowhere."""
        seat = skip + jnp.arange(self.seats, dtype=jnp.int32)[:, None]
        return jnp.where(seat < table.filled[cells.own], table.first[cells.own] + seat, len(table.order))

    def local(self, table: Occupancy, cells: CellSet, points: Array, places: Array) -> Array:
        """The points at these places, (..., cell), each as its image nearest that cell, or at infinity."""
        found = points.at[:, places].get(mode="clip", wrap_negative_indices=False)
        if self.box is not None:
            found = nearest_image(found - (table.origin[:, None] + cells.centre)[:, None], self.box)
        return jnp.where(places < points.shape[1], found, jnp.inf)

    def neighbour_sum(
        self,
        function: Callable[[Array, Array], Array],
        own: Array,
        table: Occupancy,
        points: Array,
        cells: CellSet,
        skip: Array,
    ) -> Array:
        """For each of the `own` points, the sum of `function(squared distance, rank)` over its neighbours.

        Those are the particles in and about its cell, the cell's own ranked first, after the first `skip`.
        """
        count, own = table.filled[cells.about], own.mT
        ends = jnp.cumsum(count, axis=0, dtype=jnp.int32)
        lead = table.first[cells.about] - (ends - count)  # of a particle's place over its rank, in each cell
        longest = (ends[-1] - skip).max()

        def add_chunk(number: Array, sums: Array) -> Array:
            first = number * self.chunk
            rank = first + jnp.arange(self.chunk, dtype=jnp.int32)[:, None] + skip

            def look_in(places: Array, cell: tuple[Array, Array]) -> tuple[Array, None]:
                return jnp.where(rank < cell[0], rank + cell[1], places), None

            # Unrolled in full, it would be fused with what follows and redone for every coordinate.
            nowhere = jnp.full((self.chunk, len(cells.own)), points.shape[1], jnp.int32)
            places, _ = lax.scan(look_in, nowhere, (ends, lead), reverse=True, unroll=len(ends) // 3 or 1)
            others = self.local(table, cells, points, places)

            @jax.jit  # traced once, though it is spelt out several times
            def term(row: Array) -> Array:
                other = lax.dynamic_index_in_dim(others, row, 1, keepdims=False, allow_negative_indices=False)
                return function(squared_distance(own, other[..., None]), first + row)

            return _added(sums, term, self.chunk, jnp.minimum(longest - first, self.chunk))

        return lax.fori_loop(jnp.int32(0), -(-longest // self.chunk), add_chunk, jnp.zeros(own.shape[1:])).T

    def pair_sum(self, function: Callable[[Array], Array], points: Array) -> Array:
        """The sum over pairs of a function of squared distance that is zero beyond a cell's width."""
        table = self.sort(points, jnp.zeros(self.dim))
        points = points[:, table.order]

        def once(squared: Array, rank: Array) -> Array:
            return jnp.where(rank > jnp.arange(self.seats), function(squared), 0)

        def of_group(cells: CellSet) -> Array:
            def add(number: Array, total: Array) -> Array:
                skip = number * self.seats
                own = self.local(table, cells, points, self.seated(table, cells, skip))
                return total + self.neighbour_sum(once, own, table, points, cells, skip).sum()

            return lax.fori_loop(jnp.int32(0), -(-table.filled[cells.own].max() // self.seats), add, 0.0)

        return lax.map(of_group, self._grouped(np.arange(self.size)[None], half=True)).sum()


def _added(sums: Array, term: Callable[[Array], Array], rows: int, needed: Array) -> Array:
    """Add the terms of the first `needed` rows or more."""
    if jax.default_backend() != "cpu":
        return sums + jax.vmap(term)(jnp.arange(rows, dtype=jnp.int32)).sum(0)

    # XLA writes a reduction's terms to memory first, but keeps a few that are spelt out in registers.
    def add(number: Array, sums: Array) -> Array:
        return sum((term(number * UNROLLED + row) for row in range(UNROLLED)), sums)

    return lax.fori_loop(jnp.int32(0), -(-needed // UNROLLED), add, sums)

"""The canonical distribution of a system, and what is recorded of it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from mcjax.core.pytree import Node, PyTree, named_leaves, static
from mcjax.core.state import State
from mcjax.particles.cells import CellGrid
from mcjax.particles.pairs import every_lag, pair_mean, some_lags
from mcjax.particles.potentials import SPHERE_AREA
from mcjax.particles.steps import Step, contact_virial, steps_of
from mcjax.particles.system import System
from mcjax.target.density import Target

# With cells, a larger system's distances come from a sample of its pairs, so that their cost stays linear.
LARGEST_EXACT, SAMPLED_LAGS = 1000, 64
FILLS_A_CORE = 64  # particles
NEIGHBOURS = 400  # about as many as lie in the cells around a particle's
RECORDED = ("energy", "mean_distance", "pressure", "g", "positions")


class Conditions(NamedTuple):
    """The numbers that a run depends on, so that a checkpoint knows them. The last four need a box."""

    temperature: Any
    tail_energy: Any = 0.0
    tail_virial: Any = None
    volume: Any = None
    edges: Any = None  # of the bins of g(r)
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, system: System, temperature: float) -> "Conditions":
        if system.box is None:
            return cls(temperature)
        edges = 2 * system.radii[0] * np.arange(system.g_bins + 1)
        return cls(temperature, *system.tails(), system.volume, edges, steps_of(system, temperature))


class Extras(Node):
    """What the user asked to have stored, as a function of one configuration."""

    observables: tuple[tuple[str, Callable[[Array], PyTree]], ...] = static()
    configurations: bool = static()

    def __call__(self, positions: Array) -> dict[str, PyTree]:
        values = {name: jax.tree.map(jnp.asarray, function(positions)) for name, function in self.observables}
        return values | ({"positions": positions} if self.configurations else {})


class Ensemble(Target):
    """The density exp(-H / temperature). `data` holds its `Conditions`, and `derive` any `Extras`."""

    system: System = static(default=None)
    grid: CellGrid | None = static(default=None)
    flat: bool = static(default=False)  # whether the energy may be constant

    def functions(self) -> Iterator[Callable]:
        yield from self.system.functions()
        if self.derive is not None:
            yield from dict(self.derive.observables).values()

    def traced(self, batched: bool) -> Target:
        """The energies are called in many ways, so each program that holds a user's is traced whole."""
        return self

    @property
    def cost(self) -> int:
        return 10 * self.system.n * (min(self.system.n, NEIGHBOURS) if self.grid else self.system.n)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return Target.call(self.replace(data=None), function, *arguments)

    def points(self, free: Array) -> Array:
        return self.position(free).T

    def chainwise(self, function: Callable) -> Callable:
        """On a CPU, chains of many particles are quicker to compile and to run in turn than side by side."""
        in_turn = jax.default_backend() == "cpu" and jax.device_count() == 1 and self.system.n >= FILLS_A_CORE
        return sequential_vmap(function) if in_turn else function

    def log_density(self, free: Array) -> Array:
        energy = self.chainwise(partial(self.system.total_energy, self.grid))(self.points(free))
        return -(energy + self.data.tail_energy) / self.data.temperature

    def record(self, state: State) -> tuple[PyTree, dict[str, Array]]:
        """g(r) and the positions are stored, but need not converge."""
        draw = self.chainwise(Ensemble._measured)(self, state)
        if self.derive is not None:
            draw |= self.call(self.derive, self.position(state.position))
        return draw, named_leaves({name: draw[name] for name in draw if name not in ("g", "positions")})

    def must_vary(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, name == "mean_distance" or (name == "energy" and not self.flat))

    def _measured(self, state: State) -> dict[str, Array]:
        """`state.memory` is a fresh uniform."""
        system, points = self.system, self.points(state.position)
        means = self._pair_means(points, state.memory)
        draw = {"energy": -state.log_density * self.data.temperature, "mean_distance": means["distance"]}
        if system.box is not None:
            virial = system.pair_sum(self._virials, self.grid, points) + self.data.tail_virial
            draw["pressure"] = (system.n * self.data.temperature + virial / system.dim) / self.data.volume
            shells = SPHERE_AREA[system.dim] / system.dim * jnp.diff(self.data.edges**system.dim)
            draw["g"] = means["bins"][:-1] * self.data.volume / shells
        return draw

    def _virials(self, squared: Array) -> Array:
        contacts = (
            contact_virial(step, jnp.sqrt(squared), self.data.temperature) for step in self.data.steps
        )
        return sum(contacts, self.system.pair_virials(squared))

    def _pair_means(self, points: Array, phase: Array) -> dict[str, Array]:
        system = self.system

        def totals(squared: Array) -> dict[str, Array]:
            distance = jnp.sqrt(squared)
            if system.box is None:
                return {"distance": distance.sum()}
            bins = jnp.minimum(distance * (1 / self.data.edges[1]), system.g_bins).astype(jnp.int32)
            counts = jnp.zeros(system.g_bins + 1, jnp.int32).at[bins].add(1, mode="promise_in_bounds")
            return {"distance": distance.sum(), "bins": counts}

        exact = self.grid is None or system.n <= LARGEST_EXACT
        lags = every_lag(system.n) if exact else some_lags(system.n, SAMPLED_LAGS, phase)
        return pair_mean(totals, points, system.box, lags)

"""What is sampled: the particles, their energies and their container."""

import math
import numbers
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcjax.core.checks import whole_number
from mcjax.particles.cells import CellGrid
from mcjax.particles.pairs import every_lag, pair_mean, wrapped
from mcjax.particles.potentials import (
    LennardJones,
    PairEnergy,
    energy_at,
    on_host,
    tails,
    virial_at,
)

MOST_PARTICLES = 10_000_000
MOST_WITHOUT_CUTOFF = 100_000  # where one sweep already takes several seconds


@dataclass(frozen=True)
class System:
    """`n` identical particles, whose energy H sums `pair_energy` over pairs and `field` over particles.

    Args:
        pair_energy: pure JAX, of one distance. Return `jnp.inf` inside a hard core.
        n: the number of particles.
        dim: 1, 2 or 3.
        box: the side of a periodic cube, whose coordinates run from 0 to `box`. Each pair counts once,
            at its nearest image.
        cutoff: the distance from which the pair energy is taken as zero. It makes a move's cost
            independent of `n`.
        field: pure JAX, the energy of one particle at one position of shape (dim,). Without a box it must
            confine the particles.
        tail: add to the energy and pressure what a uniform fluid beyond the cut-off would.
        g_bins: the number of bins of g(r), which is recorded in a box.
        g_range: where they end. By default twice the cut-off or six mean spacings, within half the box.
    """

    pair_energy: PairEnergy
    n: int = 500
    dim: int = 3
    box: float | None = None
    cutoff: float | None = None
    field: Callable[[Array], Array] | None = None
    _: KW_ONLY
    tail: bool = False
    g_bins: int = 100
    g_range: float | None = None

    def __post_init__(self) -> None:
        for name, least in [("n", 2), ("dim", 1), ("g_bins", 1)]:
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if self.n > (MOST_WITHOUT_CUTOFF if self.cutoff is None else MOST_PARTICLES):
            raise ValueError(
                f"n is {self.n:,}, but the limit is {MOST_PARTICLES:,} particles with a cutoff, "
                f"and {MOST_WITHOUT_CUTOFF:,} without one"
            )
        if self.dim > 3:
            raise ValueError(f"dim must be 1, 2 or 3, not {self.dim}")
        for name in ("box", "cutoff", "g_range"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, positive_number(name, getattr(self, name)))
        if self.box is None and self.field is None:
            raise ValueError(
                "with no box and no confining field the particles drift away for ever: "
                "give box=, or a field= that grows with distance"
            )
        for name in ("cutoff", "g_range"):
            if self.box is not None and (getattr(self, name) or 0) > self.box / 2:
                raise ValueError(
                    f"the {name}, {getattr(self, name):g}, is over half the box, {self.box / 2:g}, "
                    f"so a particle could reach two images of another: shorten it, or use a larger box"
                )
        if self.tail and (self.box is None or self.cutoff is None):
            raise ValueError("tail corrections need a box and a cutoff")
        _check_function("pair_energy", self.pair_energy, (), "one distance")
        if self.field is not None:
            _check_function("field", self.field, (self.dim,), f"one position, of shape ({self.dim},)")

    @property
    def volume(self) -> float:
        if self.box is None:
            raise ValueError("a system with no box has no volume, and so no density, pressure or g(r)")
        return self.box**self.dim

    @property
    def density(self) -> float:
        return self.n / self.volume

    @property
    def radii(self) -> np.ndarray:
        """The middles of the bins of g(r)."""
        usual = 2 * self.cutoff if self.cutoff else 6 * self.density ** (-1 / self.dim)
        reach = self.g_range or min(usual, self.volume ** (1 / self.dim) / 2)
        return (np.arange(self.g_bins) + 0.5) * (reach / self.g_bins)

    @property
    def tail_energy(self) -> float:
        """The constant that `tail` adds to H."""
        return self.tails()[0]

    def tails(self) -> tuple[float, float]:
        """The tail corrections to H and to the virial."""
        if not self.tail or self.cutoff is None:
            return 0.0, 0.0
        with jax.enable_x64(True):
            energy, virial = tails(self.pair_energy, self.cutoff, self.dim)
        return self.n * self.density / 2 * energy, self.n * self.density / 2 * virial

    def energy(self, positions: Any) -> Any:
        """H of a configuration (n, dim), or of each in a stack, with the tail correction if there is one."""
        return self._of_each(System.total_energy, positions) + self.tail_energy

    def virial(self, positions: Any) -> Any:
        """The sum of -r h'(r) over the pairs within the cut-off, for a configuration or each in a stack."""
        return self._of_each(System.total_virial, positions)

    def checked(self, positions: Any, name: str = "positions") -> np.ndarray:
        positions = np.asarray(positions, float)
        if positions.shape[-2:] != (self.n, self.dim) or not positions.size:
            raise ValueError(f"{name} must have shape ({self.n}, {self.dim}), not {positions.shape}")
        if not np.isfinite(positions).all():
            raise ValueError(f"{name} must be finite")
        return positions

    def functions(self) -> list[Callable]:
        return [function for function in (self.pair_energy, self.field) if function is not None]

    def _of_each(self, total: Callable, positions: Any) -> Any:
        positions = self.checked(positions)
        stack = positions.reshape(-1, self.n, self.dim).mT
        grid = CellGrid.fitted(stack[0], self.box, self.cutoff)
        of_one = on_host(_total, (total, self, grid), self.functions())
        with jax.enable_x64(True):
            return np.reshape([of_one(points) for points in stack], positions.shape[:-2])[()]

    # The rest are JAX functions of squared distances, or of points with the coordinate axis first.

    def pair_energies(self, squared: Array) -> Array:
        return self._truncated(energy_at, squared)

    def pair_virials(self, squared: Array) -> Array:
        return self._truncated(virial_at, squared)

    def field_energies(self, points: Array) -> Array:
        if self.field is None:
            return jnp.zeros(points.shape[1])
        return jax.vmap(self.field, 1)(wrapped(points, self.box)).astype(float)

    def total_energy(self, grid: CellGrid | None, points: Array) -> Array:
        return self.pair_sum(self.pair_energies, grid, points) + self.field_energies(points).sum()

    def total_virial(self, grid: CellGrid | None, points: Array) -> Array:
        return self.pair_sum(self.pair_virials, grid, points)

    def _truncated(self, function: Callable[[PairEnergy, Array], Array], squared: Array) -> Array:
        """Zero too where the distance is infinite or NaN, which is how a missing partner is marked."""
        return jnp.where(squared < (self.cutoff or math.inf) ** 2, function(self.pair_energy, squared), 0)

    def pair_sum(self, function: Callable[[Array], Array], grid: CellGrid | None, points: Array) -> Array:
        if grid is not None:
            return grid.pair_sum(function, points)
        mean = pair_mean(lambda squared: function(squared).sum(), points, self.box, every_lag(self.n))
        return math.comb(self.n, 2) * mean


def lennard_jones(
    n: int = 500,
    density: float | None = None,
    *,
    box: float | None = None,
    dim: int = 3,
    cutoff: float | None = None,
    epsilon: float = 1.0,
    sigma: float = 1.0,
    **options: Any,
) -> System:
    """Particles with the pair energy 4 epsilon ((sigma / r)^12 - (sigma / r)^6), truncated and not shifted.

    Give the `density` or the `box`, or a confining `field`. The cut-off is 3 sigma by default, and in a
    box the tail corrections are on. Other options are those of `System`.
    """
    pair_energy = LennardJones(positive_number("epsilon", epsilon), positive_number("sigma", sigma))
    if density is not None:
        if box is not None:
            raise ValueError("give the density or the box, not both")
        box = (whole_number("n", n, 2) / positive_number("density", density)) ** (
            1 / whole_number("dim", dim, 1)
        )
    cutoff = 3 * pair_energy.sigma if cutoff is None else cutoff
    return System(pair_energy, n, dim, box, cutoff, **{"tail": box is not None, **options})


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, np.ndarray | Array) and value.shape == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be one number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def _total(what: tuple[Callable, System, CellGrid | None], points: Array) -> Array:
    total, system, grid = what
    return total(system, grid, points)


def _check_function(name: str, function: Any, shape: tuple[int, ...], argument: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function of {argument}, not {function!r}")
    try:
        with jax.enable_x64(True):
            value = jax.eval_shape(lambda x: jnp.asarray(function(x)), jax.ShapeDtypeStruct(shape, float))
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(f"{name} must be pure JAX: use jax.numpy, and jnp.where in place of if") from error
    if value.shape != ():
        raise ValueError(f"{name} must return one number for {argument}, but it returned shape {value.shape}")

"""Pair energies, and what is worked out from one: its virial and its tails."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcjax.core.programs import Program
from mcjax.core.tracing import is_built_in

PairEnergy = Callable[[Array], Array]
CLOSEST_PACKING = {1: 1.0, 2: 2 / math.sqrt(3), 3: math.sqrt(2)}  # densities of spheres of unit diameter
SPHERE_AREA = {1: 2.0, 2: 2 * math.pi, 3: 4 * math.pi}

_gauss_legendre = cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True)
class LennardJones:
    epsilon: float
    sigma: float

    def __call__(self, distance: Array) -> Array:
        return self.of_square(distance**2)

    def of_square(self, squared: Array) -> Array:
        sixth = (self.sigma**2 / squared) ** 3
        return 4 * self.epsilon * sixth * (sixth - 1)


def energy_at(pair_energy: PairEnergy, squared: Array) -> Array:
    """At each of an array of squared distances."""
    if isinstance(pair_energy, LennardJones):
        return pair_energy.of_square(squared)  # a root would cost as much as all the rest
    return jnp.vectorize(pair_energy)(jnp.sqrt(squared)).astype(float)


def virial_at(pair_energy: PairEnergy, squared: Array) -> Array:
    """-r h'(r) at each of an array of squared distances."""
    return jax.jvp(lambda s: energy_at(pair_energy, s), (squared,), (-2 * squared,))[1]


def on_host(method: Callable, subject: Any, functions: list[Callable]) -> Callable[[np.ndarray], np.ndarray]:
    """`method(subject, array)` as a NumPy function. `functions` are those that the subject holds."""
    program = Program(method, subject, retrace=not all(map(is_built_in, functions)))
    return lambda array: np.asarray(program(array))


def tabulated(pair_energy: PairEnergy, quantity: Callable = energy_at) -> Callable[[np.ndarray], np.ndarray]:
    """The energy, or the virial, as a NumPy function of distances."""
    of_square = on_host(quantity, pair_energy, [pair_energy])
    return lambda distance: of_square(distance**2)


def tails(pair_energy: PairEnergy, cutoff: float, dim: int) -> tuple[float, float]:
    """The integrals of the energy and the virial over all space beyond the cut-off.

    Gauss-Legendre quadrature in cutoff / r is exact for whole inverse powers.
    """
    rules = [_gauss_legendre(count) for count in (64, 128)]
    nodes, weights = (np.concatenate(parts) for parts in zip(*rules, strict=True))
    distance = 2 * cutoff / (nodes + 1)
    measure = SPHERE_AREA[dim] * distance ** (dim + 1) * weights / (2 * cutoff)
    terms = np.stack([tabulated(pair_energy, part)(distance) for part in (energy_at, virial_at)]) * measure
    rough, fine = terms[:, :64].sum(1), terms[:, 64:].sum(1)
    if not np.all(abs(rough - fine) <= 0.01 * abs(terms[:, 64:]).sum(1)):
        raise ValueError(
            f"the tail corrections do not converge: the pair energy must fall faster than 1 / r^{dim}"
        )
    return float(fine[0]), float(fine[1])

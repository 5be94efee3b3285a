"""Exact draws must stay exact under the sweep, on grids so small that most cells are over-full."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcjax import State
from mcjax.kernels.scan import Sampler, scan_block
from mcjax.particles import System
from mcjax.particles.cells import CellGrid
from mcjax.particles.ensemble import Conditions, Ensemble
from mcjax.particles.kernel import ParticleSweep, Reach
from mcjax.target.layout import Layout

N, CHAINS, SWEEPS = 10, 3000, 8


def pair_energies(x, box):
    gaps = (x[:, :, None] - x[:, None])[(slice(None), *np.triu_indices(N, 1))]
    distance = np.linalg.norm(gaps if box is None else gaps - box * np.round(gaps / box), axis=-1)
    return np.where(distance < 1, 1.5 - distance, 0).sum(1)


def field_energies(x, box):
    return (x**2).sum((1, 2)) / 18 if box is None else np.zeros(len(x))


def exact_draws(dim, box):
    """By rejection from the ideal gas, since the pair energy is never negative."""
    rng, shape = np.random.default_rng(0), (200_000, N, dim)
    x = 3 * rng.standard_normal(shape) if box is None else rng.uniform(0, box, shape)
    return x[rng.exponential(size=len(x)) > pair_energies(x, box)][:CHAINS]


@pytest.mark.parametrize(("dim", "box", "side"), [(2, 5.0, 5), (2, None, 4)])
def test_the_sweep_by_cells_is_invariant(dim, box, side):
    system = System(lambda r: 1.5 - r, N, dim, box, 1.0, None if box else lambda x: x @ x / 18)
    grid = CellGrid(dim, side, 1.0, box, seats=1 if box else 2, chunk=8, group=3)
    before = exact_draws(dim, box)
    start = -pair_energies(before, box) - field_energies(before, box)

    @jax.jit
    def swept(temperature):
        target = Ensemble(None, Layout.of(before[0]), Conditions(temperature), system=system, grid=grid)
        sampler = Sampler(ParticleSweep(), target, Reach(*jnp.array([0.8, 1, 0.3])))
        state = State(before.reshape(CHAINS, -1).T, start, memory=jnp.zeros(CHAINS))
        return scan_block(sampler, state, jax.random.key(1, impl="philox4x32"), jnp.uint32(0), SWEEPS, False)[
            0
        ]

    def drift(after):
        """In standard errors, the worst of the two energies."""
        changes = [part(after, box) - part(before, box) for part in (pair_energies, field_energies)]
        return max(abs(change.mean()) / change.std() * CHAINS**0.5 for change in changes if change.any())

    right, wrong = swept(1.0), swept(1.4)
    after, too_warm = (np.asarray(state.position).T.reshape(before.shape) for state in (right, wrong))
    assert (after != before).mean() > 0.9
    # Moves made together must not have interacted.
    np.testing.assert_allclose(
        right.log_density, -pair_energies(after, box) - field_energies(after, box), atol=1e-12
    )
    assert drift(after) < 4.5 < drift(too_warm)

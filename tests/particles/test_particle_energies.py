"""Energies, virials, tails and steps, against NIST's configurations, plain NumPy and closed forms."""

import json
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from mcjax.particles import System, lennard_jones
from mcjax.particles.cells import CellGrid
from mcjax.particles.steps import contact_virial, steps_of


def nist(reference, number):
    folder = reference / "particles"
    row = json.loads((folder / "reference.json").read_text())["nist_configs_recomputed"][number]
    return row, np.loadtxt(folder / row["file"], skiprows=2)[:, 1:]


@pytest.mark.parametrize("number", range(8))
def test_nist_configurations(reference, number):
    row, positions = nist(reference, number)
    system = lennard_jones(row["N"], box=row["L"], cutoff=row["rc"])
    assert system.tail_energy == pytest.approx(row["U_tail"], rel=1e-10)
    assert system.energy(positions) == pytest.approx(row["U"] + row["U_tail"], rel=1e-10)
    assert system.virial(positions) == pytest.approx(row["W"], rel=1e-10)


def test_eight_copies_of_a_nist_configuration_by_cells(reference):
    row, positions = nist(reference, 0)
    copies = (positions + row["L"] * np.array(list(np.ndindex(2, 2, 2)))[:, None]).reshape(-1, 3)
    system = lennard_jones(len(copies), box=2 * row["L"], tail=False)
    assert CellGrid.fitted(copies.T, system.box, system.cutoff) is not None
    assert system.virial(copies) == pytest.approx(8 * row["W"], rel=1e-10)


@pytest.mark.parametrize(
    ("dim", "n", "box", "backend"), [(1, 101, 30.0, "cpu"), (2, 400, None, "cpu"), (3, 1000, 5.0, "gpu")]
)
def test_no_neighbour_is_lost_from_a_crowded_cell(dim, n, box, backend, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: backend)  # which chooses the form of the sums
    system = System(lambda r: jnp.cos(r), n, dim, box, cutoff=1.0, field=lambda x: jnp.sin(x[0]))
    spread = np.random.default_rng(dim).uniform(0, box or 20, (n, dim))
    stack = np.stack([spread, spread / 3, spread / 100, np.vstack([spread[:9], spread[9:] / 50])])
    assert CellGrid.fitted(spread.T, box, 1.0) is not None

    def energy(x):
        gaps = np.stack([pdist(column[:, None]) for column in x.T])
        distances = np.linalg.norm(gaps if box is None else np.minimum(gaps, box - gaps), axis=0)
        return np.cos(distances[distances < 1]).sum() + np.sin(x[:, 0]).sum()

    np.testing.assert_allclose(system.energy(stack), [energy(x) for x in stack], rtol=1e-11)


def test_tail_corrections():
    system = lennard_jones(500, 0.1, epsilon=1.5, sigma=1.2, cutoff=3.0)
    scale, third = 500 * math.pi * 0.1 * 1.5 * 1.2**3, (1.2 / 3) ** 3
    expected = 8 / 3 * scale * (third**3 / 3 - third), 16 * scale * (2 / 3 * third**3 - third)
    assert system.tails() == pytest.approx(expected, rel=1e-12)
    flat = System(lambda r: jnp.exp(-r), 10, 2, box=10, cutoff=2, tail=True)
    assert flat.tail_energy == pytest.approx(10 * 0.1 * math.pi * 3 * math.exp(-2), rel=1e-9)
    with pytest.raises(ValueError, match="must fall faster"):
        System(lambda r: r**-3, 10, box=10, cutoff=2, tail=True).tails()


@pytest.mark.parametrize(
    ("pair_energy", "cutoff"),
    [
        (lambda r: jnp.select([r < 1, r < 1.5], [jnp.inf, -1.0]), None),
        (lambda r: jnp.select([r < 1, r < 1.5], [jnp.inf, -1.0]), 1.5),
        (lambda r: jnp.where(r < 1, jnp.inf, -1.0), 1.5),
    ],
)
def test_steps_give_the_exact_pressure_of_two_particles_in_a_square_well(pair_energy, cutoff):
    box, temperature = 8.0, 0.7
    steps = steps_of(System(pair_energy, 2, 1, box, cutoff), temperature)
    distance = (np.arange(600_000) + 0.5) / 600_000 * (box / 2 - 1) + 1
    weight = np.where(distance < 1.5, math.exp(1 / temperature), 1)
    virial = np.average(sum(contact_virial(step, distance, temperature) for step in steps), weights=weight)
    # Z = box * free, and the pressure is temperature * d log Z / d box.
    free = box - 3 + math.exp(1 / temperature)
    assert (2 * temperature + virial) / box == pytest.approx(temperature * (1 / box + 1 / free), rel=2e-3)


def test_a_smooth_energy_has_no_steps():
    assert steps_of(lennard_jones(500, 0.8), 0.01) == ()
    assert steps_of(System(lambda r: jnp.sin(9 * r) / r, 50, box=9.0), 1.0) == ()


def test_a_changed_global_is_seen():
    strength = [1.0]
    system = System(lambda r: strength[0] * r, 2, 1, box=10.0)
    assert system.energy([[0], [2]]) == 2
    strength[0] = 3.0
    assert system.energy([[0], [2]]) == 6

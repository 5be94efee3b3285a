"""Whole runs, against exactly solved gases and NIST's averages."""

import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import beta

import mcjax
from mcjax import particles
from mcjax.results.summary import standard_error

pytestmark = pytest.mark.filterwarnings("ignore::mcjax.ConvergenceWarning")
LOG_GAS = {2: 1.8799712059732514, 10: 3.2024165238722264, 100: 9.178257341416206}


def repulsion(r):
    return -2 * jnp.log(r)


def trap(z):
    return z @ z


def assert_mean(draws, exact, its_error=0.0, within=math.inf):
    """`within` bounds the standard error, so that a chain cannot pass by being noisy."""
    error = standard_error(np.asarray(draws))
    assert error < within
    assert abs(draws.mean() - exact) < 4.5 * math.hypot(error, its_error)


@pytest.mark.parametrize("n", [2, 100])
def test_the_log_gas_by_default(n):
    with jax.enable_x64(False):
        result = particles.sample(particles.System(repulsion, n, dim=2, field=trap), temperature=1.0, seed=n)
        assert not jax.config.jax_enable_x64
    assert result.converged
    assert set(result.draws) == {"energy", "mean_distance"}
    assert result.draws["energy"].dtype == np.float64
    assert 0.25 < result.acceptance < 0.45
    assert_mean(result.draws["mean_distance"], LOG_GAS[n], within=0.06)


def test_several_temperatures_and_an_observable():
    system, temperatures = particles.System(repulsion, 10, dim=2, field=trap), [0.2, 1.0, 5.0]
    batch = particles.sample(system, temperatures, seed=0, observables={"spread": lambda z: (z**2).sum()})
    assert batch.converged.all()
    assert_mean(batch[1].draws["mean_distance"], LOG_GAS[10], within=0.02)
    for result, temperature in zip(batch, temperatures, strict=True):
        assert_mean(result.draws["spread"], 45 + 10 * temperature, within=2)  # by the virial theorem


@pytest.mark.parametrize(
    ("density", "energy", "pressure"),
    [
        (0.776, (-5.5121, 4.55e-4, 0.007), (6.7714e-3, 1.77e-3, 0.04)),
        (0.005, (-5.1901e-2, 7.53e-5, 5e-4), (4.1003e-3, 5.05e-7, 1e-5)),
    ],
)
def test_nist_averages(density, energy, pressure):
    result = particles.sample(particles.lennard_jones(500, density), 0.85, seed=1, chains=2, draws=400)
    assert_mean(result.draws["energy"] / 500, *energy)
    assert_mean(result.draws["pressure"], *pressure)


def test_hard_rods_have_the_exact_pressure_and_pair_distribution():
    n, box = 40, 60.0
    system = particles.System(lambda r: jnp.where(r < 1, jnp.inf, 0), n, 1, box, 1.0, g_bins=4)
    result = particles.sample(system, 2.0, seed=2, draws=1500)
    assert result.continuation.plan.problem.target.grid is not None
    assert not result.draws["energy"].any()
    assert_mean(result.draws["pressure"], 2 * ((n - 1) / (box - n) + 1 / box), within=0.17)
    np.testing.assert_allclose(system.radii, [0.25, 0.75, 1.25, 1.75])
    assert not result.draws["g"][..., :2].any()
    # Under two diameters only next neighbours count, and a gap's share of the free length is Beta(1, n - 1).
    shares = np.diff(beta.cdf(np.array([0, 0.5, 1]) / (box - n), 1, n - 1))
    for column, share in zip([2, 3], shares, strict=True):
        assert_mean(result.draws["g"][..., column], share * box / (n - 1) / 0.5, within=0.007)


def test_a_long_run_from_overlapping_particles_that_condense(tmp_path):
    """The start's energy is astronomical, and the droplets that follow over-fill their cells."""
    system = particles.lennard_jones(1024, 0.15, dim=2, cutoff=2.5)
    start = np.random.default_rng(0).uniform(0, system.box, (1024, 2))
    assert system.energy(start) > 1e9
    options = {"start": start, "chains": 1, "warmup": 200, "thin": 40, "configurations": True}
    particles.sample(system, 0.35, seed=3, draws=5, checkpoint=tmp_path / "run", **options)
    result = particles.sample(system, 0.35, draws=30, checkpoint=tmp_path / "run", **options)
    unbroken = particles.sample(system, 0.35, seed=3, draws=10, **options)
    positions = result.draws["positions"]
    np.testing.assert_array_equal(positions[:, :10], unbroken.draws["positions"])

    assert result.draws["energy"][0, -1] < -1024
    assert not result.converged
    np.testing.assert_allclose(result.draws["energy"], system.energy(positions), rtol=1e-8)
    virial = system.virial(positions) + system.tails()[1]
    np.testing.assert_allclose(result.draws["pressure"], 0.15 * 0.35 + virial / 2 / system.volume, atol=1e-12)
    assert positions.min() >= 0 and positions.max() <= system.box

    def mean_distance(x):
        gaps = np.stack([pdist(column[:, None]) for column in x.T])
        return np.hypot(*np.minimum(gaps, system.box - gaps)).mean()

    errors = result.draws["mean_distance"][0] - [mean_distance(x) for x in positions[0]]
    assert abs(errors.mean()) < 4.5 * errors.std() / 30**0.5 < 0.1

    assert list(result.summary().index) == ["energy", "mean_distance", "pressure"]
    result.save(tmp_path / "run.nc")
    np.testing.assert_array_equal(mcjax.load(tmp_path / "run.nc").draws["g"], result.draws["g"])


def test_the_example_on_a_small_system(tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lennard_jones.py"))["main"]
    found = main(tmp_path, n=200, warmup=400, draws=20)
    assert -5.2 < found["energy"] < -4.8
    assert 1.0 < found["first_peak"] < 1.15
    assert (tmp_path / "lennard_jones.png").stat().st_size > 10_000

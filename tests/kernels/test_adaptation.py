import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models import assert_moments, standard_normal

import mcjax
from mcjax import adaptation, pure
from mcjax.adaptation.metric import Scatter, first_metric, learned_metric
from mcjax.core.gaussian import Gaussian

ROOT = np.array([[1.0, 0, 0], [9, 3, 0], [0.1, -0.2, 0.1]])
COVARIANCE = ROOT @ ROOT.T
POOR = mcjax.random_walk(0.05)


def correlated(x):
    return -x @ np.linalg.inv(COVARIANCE) @ x / 2


def run_alone(kernel, steps, density=correlated, warming=True):
    sampler, chains = pure.initialise(jax.random.key(0), density, np.zeros(3), kernel, chains=8)
    chains, _, info = jax.jit(pure.scan, static_argnums=2)(sampler, chains, steps, warming)
    return chains.state.memory.learned.tuning, float(info.accepted[steps // 2 :].mean())


@pytest.mark.parametrize(
    ("rule", "power", "acceptance"),
    [(adaptation.Covariance(), 1, 0.3196), (adaptation.Robust(), 2 / 3, 0.234)],
)
def test_each_chain_learns_the_shape_of_the_target(rule, power, acceptance):
    tuning, accepted = run_alone(mcjax.adaptive(POOR, rule, schedule=adaptation.Diminishing(power)), 40_000)
    assert accepted == pytest.approx(acceptance, abs=0.02)  # 0.3196 is exact for steps of 2.38 / sqrt(3)
    for factor in np.moveaxis(tuning.factor, -1, 0):
        assert np.linalg.cond(np.linalg.solve(ROOT, factor)) < 1.3


def test_batches_tune_each_coordinate_to_its_conditional_sd():
    kernel = mcjax.within_gibbs(adaptation.Batches(), adaptation.Diminishing(0.5), pooled=False)
    tuning, accepted = run_alone(kernel, 60_000)
    assert accepted == pytest.approx(0.44, abs=0.01)
    best = 2.42 / np.sqrt(np.diag(np.linalg.inv(COVARIANCE)))
    np.testing.assert_allclose((tuning.scale * tuning.factor).mean(-1), best, rtol=0.1)


def test_adaptation_is_frozen_after_warm_up_by_default():
    tuning, _ = run_alone(mcjax.adaptive(POOR, adaptation.Scale()), 64, warming=False)
    assert (tuning.scale == 1).all()


def test_parameters_stay_bounded_on_a_flat_target():
    rules = adaptation.Robust(), adaptation.Scale()
    tuning, _ = run_alone(
        mcjax.adaptive(POOR, *rules, schedule=adaptation.Diminishing(0.1)), 2000, lambda x: 0.0
    )
    assert tuning.scale.max() <= 1e8 and 1e5 < abs(tuning.factor).max() <= 0.05 * 1e8


@pytest.mark.parametrize(
    "kernel",
    [
        mcjax.dram(0.05),
        mcjax.adaptive(
            POOR, adaptation.Covariance(), adaptation.Scale(), schedule=adaptation.Diminishing(), pooled=True
        ),
        mcjax.mixture(mcjax.adaptive(POOR, adaptation.Robust()), mcjax.barker(), mcjax.adaptive_metropolis()),
        mcjax.mala(),
    ],
    ids=lambda kernel: kernel.name,
)
def test_adapted_kernels_converge_on_the_runner_and_compile_once(kernel, compilations):
    result = mcjax.sample(correlated, np.zeros(3), kernel=kernel, seed=0)
    compilations.clear()
    mcjax.sample(correlated, np.ones(3), kernel=kernel, seed=1)
    assert not compilations and result.evaluations / result.moments.ess.min() < 100
    assert_moments(result, 0, np.sqrt(np.diag(COVARIANCE)))


def test_the_metric_is_exact_for_a_normal_from_a_few_points_anywhere():
    points = np.random.default_rng(0).uniform(5, 9, (3, 6))
    gradients = jax.vmap(jax.grad(correlated), 1, 1)(points)
    unit = first_metric(Gaussian(jnp.zeros(3), jnp.ones(3)))
    metric = jax.jit(learned_metric)(unit, Scatter.of(points), Scatter.of(gradients), 6.0)
    np.testing.assert_allclose(jax.jit(jax.vmap(metric.covariance_times))(np.eye(3)), COVARIANCE, rtol=1e-4)


def test_an_integer_walk_matches_its_exact_matrix():
    weights, reach = np.array([1.0, 2, 3, 3, 2, 1]), 3

    def density(x):
        return jnp.where((x >= 0) & (x < 6), jnp.log(weights)[x], -jnp.inf)

    sampler, chains = pure.initialise(jax.random.key(0), density, 2, mcjax.integer_walk(reach), chains=60_000)
    counts = np.bincount(np.asarray(jax.jit(pure.scan, static_argnums=2)(sampler, chains, 1)[1]).ravel())
    exact = np.minimum(1, weights / weights[2]) / (2 * reach) * (np.arange(6) != 2)
    exact[2] = 1 - exact.sum()
    assert np.all(abs(counts / 60_000 - exact) < 4.5 * np.sqrt(exact * (1 - exact) / 60_000))


def test_a_walk_has_the_exact_acceptance_rate():
    options = {"kernel": mcjax.random_walk(2.38), "warmup": 0, "draws": 20_000, "seed": 0}
    exact = 2 / np.pi * np.arctan(2 / 2.38)
    assert mcjax.sample(standard_normal, 0.0, **options).acceptance == pytest.approx(
        exact, abs=4.5 / 320_000**0.5
    )

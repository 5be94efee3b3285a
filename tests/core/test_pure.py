import jax
import numpy as np
import pytest
from models import INIT, OBSERVED, POSITIVE_SIGMA, normal_model, standard_normal
from scipy import stats

import mcjax
from mcjax import pure
from mcjax.core.noise import key_words, nth_words, table_by_chain, table_by_step

scan = jax.jit(pure.scan, static_argnums=2)


def test_cutting_a_scan_changes_nothing():
    sampler, chains = pure.initialise(
        jax.random.key(0), standard_normal, np.zeros(2), mcjax.random_walk(1.0), chains=3
    )
    _, whole, _ = scan(sampler, chains, 12)
    chains, first, _ = scan(sampler, chains, 11)
    chains, _ = jax.jit(pure.step)(sampler, chains)
    np.testing.assert_allclose(
        np.concatenate([first, chains.state.position.T[:, None]], axis=1), whole, rtol=1e-12
    )


def test_it_adapts_and_samples_inside_jit_and_vmap():
    def fit(key, y):
        sampler, chains = pure.initialise(
            key,
            normal_model,
            INIT,
            mcjax.adaptive_metropolis(),
            chains=32,
            data=y,
            constraints=POSITIVE_SIGMA,
        )

        def window(carry, number):
            chains, draws, info = pure.scan(*carry, 64, warming=True)
            return (pure.adapt(carry[0], chains, info, number)[0], chains), (
                draws["mu"].mean(),
                info.accepted.mean(),
            )

        return jax.lax.scan(window, (sampler, chains), np.arange(8))[1]

    means, acceptance = jax.jit(jax.vmap(fit))(
        jax.random.split(jax.random.key(0)), np.stack([OBSERVED, -OBSERVED])
    )
    assert (acceptance[:, 0] < 0.3).all() and (acceptance[:, -1] > 0.5).all()
    error = OBSERVED.std() / 17**0.5 / (32 * 64 / 5) ** 0.5
    np.testing.assert_allclose(means[:, -1], [OBSERVED.mean(), -OBSERVED.mean()], atol=4.5 * error)


def test_a_walk_evaluates_the_density_once_a_step():
    calls = []

    def counted(x):
        jax.debug.callback(calls.append, x)
        return standard_normal(x)

    sampler, chains = pure.initialise(jax.random.key(0), counted, 0.0, mcjax.adaptive_metropolis(), chains=2)
    jax.block_until_ready(scan(sampler, chains, 10))
    jax.effects_barrier()
    assert len(calls) == 2 * (1 + 10)


@pytest.mark.parametrize("keyed_by", ["step", "chain"])
def test_noise_has_its_laws_and_never_reaches_zero(keyed_by):
    if keyed_by == "step":
        table = table_by_step(
            (2, 1), 64, nth_words(key_words(0)[0], np.arange(2000, dtype=np.uint32)[:, None])
        )
    else:
        table = np.vstack(
            [table_by_chain((2, 1), 500, nth_words(key_words(0, count=64), n)) for n in range(4)]
        )
    rows = np.reshape(table, (2000, -1))
    normal, uniform = rows[:, :128], rows[:, 128:]
    assert abs(np.corrcoef(rows.T) - np.eye(192)).max() < 5.5 / 2000**0.5
    assert (
        stats.kstest(normal.ravel(), "norm").pvalue > 1e-5
        and stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-5
    )
    assert uniform.min() > 0 and uniform.max() < 1
    assert abs(np.mean(normal[1:] * normal[:-1])) < 4.5 / normal.size**0.5

"""Ways of keeping less, and of running very many chains or data sets."""

import jax.numpy as jnp
import numpy as np
import pytest
from models import INIT, OBSERVED, POSITIVE_SIGMA, assert_moments, fit_normal, normal_model

import mcjax

EXACT = {"kernel": mcjax.random_walk(0.5), "warmup": 0, "chains": 3}
pytestmark = pytest.mark.filterwarnings("ignore::mcjax.ConvergenceWarning")


@pytest.fixture(scope="module")
def every_step():
    return fit_normal(draws=2560, **EXACT)


@pytest.mark.parametrize("thin", [3, 250])
def test_thinning_keeps_every_nth_step(every_step, thin):
    thinned = fit_normal(draws=10, thin=thin, **EXACT)
    np.testing.assert_allclose(
        thinned.draws["mu"], every_step.draws["mu"][:, thin - 1 :: thin][:, :10], rtol=1e-12
    )


def test_keeping_chosen_or_derived_quantities(every_step):
    assert list(fit_normal(draws=10, keep=["sigma"], **EXACT).draws) == ["sigma"]
    derived = fit_normal(
        draws=2560, keep=lambda p, y: {"gap": p["mu"] - y[0], "never": p["sigma"] < 0}, **EXACT
    )
    np.testing.assert_allclose(derived.draws["gap"], every_step.draws["mu"] - OBSERVED[0], atol=1e-12)
    assert derived.fixed == ["never"] and derived.moments.labels[:2] == ["mu", "sigma"]


def test_running_moments_equal_those_of_the_draws(every_step, tmp_path):
    running = fit_normal(draws=2560, moments_only=True, **EXACT)
    assert running.draws is None and running.continuation.store.draw_bytes == 0
    running.save(tmp_path / "moments.nc")
    summary = mcjax.load(tmp_path / "moments.nc").summary()
    expected = [[draws.mean(), draws.std(ddof=1)] for draws in every_step.draws.values()]
    np.testing.assert_allclose(summary[["mean", "sd"]], expected, rtol=1e-9)
    with pytest.raises(ValueError, match="moments only"):
        running.expectation()


def test_many_short_chains_are_judged_by_nested_r_hat():
    result = fit_normal(chains=4100)
    assert result.draws["mu"].shape[0] == 4100 and result.settings["draws"] <= 64
    assert_moments(result, OBSERVED.mean(), OBSERVED.std() / 17**0.5, of=lambda p: p["mu"])
    assert (result.summary()["r_hat"] < 1.01).all()
    assert not fit_normal(chains=4100, kernel=mcjax.random_walk(0.01), warmup=1, draws=16).converged


def stack(count):
    rng = np.random.default_rng(1)
    return rng.normal(size=(count, 20)) * 10.0 ** rng.uniform(-3, 3, (count, 1)) + np.arange(count)[:, None]


def many(data, **options):
    return mcjax.sample_many(normal_model, INIT, data, POSITIVE_SIGMA, seed=0, **options)


def test_each_data_set_gets_its_own_posterior_and_a_bad_one_spoils_no_other():
    data = stack(75)
    data[3, 0], data[40] = np.nan, 0.5  # no finite start; and a density with a pole
    with pytest.warns(
        mcjax.ConvergenceWarning, match="2 of 75 data sets.*For the first, 3: the log density is nan"
    ):
        batch = many(data, kernel=mcjax.adaptive_metropolis(), max_draws=4000)
    good = batch.converged
    assert list(np.flatnonzero(~good)) == [3, 40] and not batch[40].converged and batch[3].draws is None
    error = (batch.moments.sd / np.sqrt(batch.moments.ess))[good, 0]
    scores = (batch.moments.mean[good, 0] - data[good].mean(1)) / error
    assert abs(scores).max() < 5 and 0.6 < scores.std() < 1.4
    assert np.mean([batch[number].converged for number in np.flatnonzero(good)]) > 0.95
    ends = batch.quantile([0.025, 0.975])["sigma"]
    np.testing.assert_allclose(ends[-1], np.quantile(batch[-1].draws["sigma"], [0.025, 0.975]))
    assert np.isnan(ends[3]).all() and batch.summary().shape == (150, 5)


def test_a_batch_resumes_from_its_checkpoint(tmp_path):
    options = {"kernel": mcjax.adaptive_metropolis(), "draws": 300}
    first = many(stack(40), checkpoint=tmp_path, **options)
    for lost in tmp_path.glob("group-1.*"):
        lost.unlink()
    again = many(stack(40), checkpoint=tmp_path, **options)
    np.testing.assert_equal([result.draws for result in again], [result.draws for result in first])
    with pytest.raises(mcjax.CheckpointError, match="its data"):
        many(np.vstack([stack(40)[:-1], np.arange(20)]), checkpoint=tmp_path, **options)


def test_stacked_data_must_agree_in_length():
    with pytest.raises(ValueError, match="a has 3, b has 2"):
        mcjax.sample_many(lambda x, data: -jnp.sum(x**2), 0.0, {"a": np.ones(3), "b": np.ones(2)})

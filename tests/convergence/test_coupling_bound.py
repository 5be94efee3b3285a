import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import mcjax
from mcjax.convergence import CouplingBound, MetropolisChain, NoBound, coupling_bound
from mcjax.kernels import student

GRID = np.linspace(-8, 14, 551)
WIDTH, STEPS = GRID[1] - GRID[0], np.arange(400)


def humps(x, apart):
    """N(0, 1) in equal mixture with N(apart, 1). One function for most tests, so that it compiles once."""
    return jnp.logaddexp(-(x**2) / 2, -((x - apart) ** 2) / 2)


def walk(start, scale, apart=0.0, seed=0, **options):
    return coupling_bound(humps, start, mcjax.random_walk(scale), seed=seed, data=apart, **options)


def exact_chain(density, apart=0.0):
    """The same chain on a fine grid, from the proposal's density at each column."""
    proposal = WIDTH * density
    log_weights = np.logaddexp(-(GRID**2) / 2, -((GRID - apart) ** 2) / 2)
    return MetropolisChain(log_weights, proposal / max(proposal.sum(1).max(), 1), log=True)


def assert_above(bound, chain, start, within):
    """`within` says how many times the exact B the bound's may be."""
    cell = int(abs(GRID - start).argmin())
    exact = chain.tv(STEPS, cell)
    assert (bound.band(STEPS, 1 - 1e-6)[1] >= exact).all()
    assert 0.9 * chain.burn_in(0.01, cell) <= bound.burn_in(0.01) <= within * chain.burn_in(0.01, cell)


@pytest.fixture(scope="module")
def normal():
    return walk(10.0, 0.5)


def test_the_normal_example(normal):
    chain = exact_chain(stats.norm.pdf(GRID, GRID[:, None], 0.5))
    assert_allclose(chain.tv([50, 80, 100], 450), [0.48805, 0.06446, 0.01239], rtol=3e-3)
    assert_above(normal, chain, 10, within=1.1)
    for seed in range(10):
        assert 100 <= walk(10.0, 0.5, seed=seed).burn_in(0.01) <= 115
    assert normal.burn_in(0.01) < normal.burn_in(0.01, confidence=0.999)
    assert np.quantile(normal.meeting_times - normal.lag, 0.8) < normal.lag < 400


@pytest.mark.parametrize(("lag", "apart"), [(1, 5.76882), (150, 53.41927)])
def test_mean_meeting_times_match_an_independent_run(lag, apart):
    times = walk(10.0, 0.5, lag=lag, pairs=20_001).meeting_times
    assert len(times) == 20_001
    times = np.maximum(times, lag + 1)  # that run did not look for a meeting before the first coupled step
    assert abs(times.mean() - lag - apart) < 4.5 * times.std() * np.sqrt(1 / len(times) + 1 / 100_000)


def test_above_the_exact_curve_with_two_modes():
    assert_above(
        walk(0.0, 2.0, apart=6.0), exact_chain(stats.norm.pdf(GRID, GRID[:, None], 2), 6), 0, within=2
    )


def test_above_the_exact_curve_for_mala():
    bound = coupling_bound(humps, 10.0, mcjax.mala(0.5), seed=0, data=0.0)
    assert_above(bound, exact_chain(stats.norm.pdf(GRID, GRID[:, None] * (1 - 0.125), 0.5)), 10, within=1.5)


@pytest.mark.parametrize("lag", [1, 7, 150, 1000])
def test_the_curve_is_the_formula(lag):
    bound = walk(10.0, 0.5, lag=lag, pairs=1000)
    terms = np.maximum(0, np.ceil((bound.meeting_times[:, None] - lag - STEPS) / lag))
    assert_allclose(bound.tv(STEPS), np.minimum(terms.mean(0), 1), atol=1e-12)
    assert bound.burn_in(0.0505) == np.argmax(terms.mean(0) < 0.0505)


def test_the_band_covers(normal):
    rng, lag, stay, steps = np.random.default_rng(0), 10, 0.9, np.array([10, 30, 50, 70, 200])
    truth = stay**steps / (1 - stay**lag)
    bounds = [
        CouplingBound(normal._experiment, lag, rng.geometric(1 - stay, 400) * 1.0, None) for _ in range(400)
    ]
    low, high = np.array([bound.band(steps) for bound in bounds]).swapaxes(0, 1)
    coverage = ((low <= truth) & (truth <= high)).mean(0)
    assert (coverage > 0.95 - 4 * np.sqrt(0.05 * 0.95 / 400)).all()
    assert coverage[0] < 0.995


def moments(x):
    return {"x": x, "powers": x ** jnp.array([2, 4])}


@pytest.mark.parametrize(("lag", "first", "steps"), [(None, None, None), (40, 0, 1), (7, 20, 30), (60, 3, 9)])
def test_estimates_are_unbiased_even_with_no_burn_in(lag, first, steps):
    estimate, error = walk(4.0, 0.5, lag=lag).expectation(moments, first, steps)
    assert abs(estimate["x"]) < 4.5 * error["x"] < 0.25
    assert (abs(estimate["powers"] - [1, 3]) < 4.5 * error["powers"]).all()


def test_standard_errors_match_the_spread():
    runs = [walk(4.0, 0.5, seed=seed, pairs=300).expectation(moments) for seed in range(60)]
    assert 0.6 < np.std([estimate["x"] / error["x"] for estimate, error in runs]) < 1.45


def test_a_seed_fixes_the_answer(normal):
    assert_array_equal(walk(10.0, 0.5).meeting_times, normal.meeting_times)
    fresh = walk(10.0, 0.5, seed=None)
    assert_array_equal(walk(10.0, 0.5, seed=fresh.seed).meeting_times, fresh.meeting_times)
    assert (fresh.meeting_times != normal.meeting_times).any()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (
            {"start": 10.0, "scale": 0.5, "lag": 150, "max_steps": 110},
            r"\d+ of 16,384 pairs had not met after 110",
        ),
        ({"start": 0.0, "scale": 0.5, "apart": 20.0, "max_steps": 2000}, "has mass near x=(20|19.9)"),
        ({"start": 0.0, "scale": 1.0, "apart": 8.0, "lag": 1, "pairs": 100}, "raise the lag"),
        ({"start": 0.0, "scale": 1e-6, "search": False, "max_steps": 2000}, "pilot pairs had not met"),
        ({"start": 0.0, "scale": 1e9, "search": False, "max_steps": 100}, "still at the start"),
    ],
)
def test_no_bound_comes_with_its_reason(options, reason):
    bound = walk(**options)
    assert "no bound" in repr(bound)
    assert bound.tv(10**9) == 1 == bound.band(10**9)[1]
    for ask in (bound.burn_in, bound.expectation):
        with pytest.raises(NoBound, match=f"no bound: .*{reason}"):
            ask()


def test_unmet_pairs_are_kept():
    bound = walk(10.0, 0.5, lag=150, max_steps=110)
    assert len(bound.meeting_times) == bound.pairs == 16_384
    assert 0 < np.isinf(bound.meeting_times).sum() < 300
    assert "no bound" in bound.plot(Figure().subplots()).get_title()


def test_few_pairs_cannot_show_a_small_distance():
    bound = walk(10.0, 0.5, pairs=200)
    for arguments in [(0.001,), (0.01, 0.95)]:
        with pytest.raises(NoBound, match="200 pairs are too few"):
            bound.burn_in(*arguments)


def test_the_plot(normal):
    ax = normal.plot(Figure().subplots())
    steps, curve = ax.lines[0].get_data()
    assert_allclose(np.nan_to_num(curve), normal.tv(steps))
    assert f"B = {normal.burn_in()}" in ax.get_legend_handles_labels()[1]


def test_a_walk_meets_in_a_hundred_dimensions():
    sd = np.linspace(0.5, 1.5, 100)
    kernel = mcjax.random_walk(0.2)
    bound = coupling_bound(lambda x: -((x / sd) ** 2).sum() / 2, sd, kernel, 2000, 100, seed=0, search=False)
    assert bound.reason is None
    assert (bound.meeting_times - bound.lag).mean() < 2000  # plain reflection takes over 5,000


def test_a_result_couples_its_tuned_kernel():
    result = mcjax.sample(humps, 4.0, data=0.0, kernel=mcjax.adaptive_metropolis(), seed=0)
    bound, tuning = result.coupling_bound(seed=0), result.continuation.state.tuning
    assert bound.kernel == "adaptive_metropolis"
    # Each of the two moves has its own accept step, so the chain's matrix is a mixture of theirs.
    step = abs(tuning.factor.item())
    shape = jax.jit(lambda white: jnp.exp(student.log_density(tuning.heavy, jnp.array([white]))))
    proposal = jax.vmap(shape)((GRID - tuning.mean) / step) / step / integrate.quad(shape, -np.inf, np.inf)[0]
    local = exact_chain(stats.norm.pdf(GRID, GRID[:, None], step * tuning.scale))
    independent = exact_chain(np.tile(proposal, (len(GRID), 1)))
    chain = mcjax.convergence.FiniteChain(
        tuning.share * independent.matrix + (1 - tuning.share) * local.matrix
    )
    assert (bound.band(STEPS[:12], 1 - 1e-6)[1] >= chain.tv(STEPS[:12], 300)).all()
    assert bound.burn_in() <= chain.burn_in(0.01, 300) + 2

    assert result.coupling_bound(kernel=mcjax.random_walk(0.5), seed=0).burn_in() > 5 * bound.burn_in()
    assert coupling_bound(humps, 4.0, data=0.0, seed=0).burn_in() < 3 * bound.burn_in()
    with pytest.raises(ValueError, match="no target of its own"):
        pickle.loads(pickle.dumps(result)).coupling_bound()


def test_named_constrained_parameters_in_float32():
    def gamma(position):
        return 2 * jnp.log(position["rate"]) - position["rate"] - (position["beta"] ** 2).sum() / 2

    with jax.enable_x64(False):
        init, constraints = {"rate": 20.0, "beta": np.ones(2)}, {"rate": mcjax.positive}
        bound = coupling_bound(
            gamma, init, mcjax.random_walk(1.0), seed=0, constraints=constraints, search=False
        )
        with pytest.raises(ValueError, match="float32 is too coarse"):
            coupling_bound(lambda x: -50 * (x - 1e6) ** 2, 1e6, mcjax.random_walk(0.2))
    estimate, error = bound.expectation()
    assert abs(estimate["rate"] - 3) < 4.5 * error["rate"] < 0.05
    assert (abs(estimate["beta"]) < 4.5 * error["beta"]).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"kernel": mcjax.hmc()},
            TypeError,
            "hmc.* cannot be coupled.*random_walk.*adaptive_metropolis.*mala",
        ),
        ({"kernel": mcjax.random_walk}, TypeError, "must be a kernel"),
        ({"lag": 0}, ValueError, "lag must be at least 1"),
        ({"pairs": 2.5}, TypeError, "pairs must be a whole number"),
        ({"pairs": 10**12}, ValueError, "pairs must be at most"),
        ({"data": np.nan}, ValueError, "nan at the start"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        coupling_bound(humps, 0.0, **{"data": 0.0} | options)


@pytest.mark.filterwarnings("ignore::mcjax.ConvergenceWarning")
def test_a_results_bound_knows_the_modes_that_its_run_found(monkeypatch):
    def two_modes(x):
        return jnp.logaddexp(-(x**2) / 2, -((x - 20) ** 2) / 2)

    result = mcjax.sample(two_modes, 0.0, kernel=mcjax.random_walk(1.0), draws=100, seed=0)
    monkeypatch.setattr("mcjax.search.modes._search_count", lambda problem: 1)  # a search that would miss one
    assert "has mass near" in result.coupling_bound(seed=0, max_steps=500).reason

"""What the sampling benchmarks share: taking turns, scoring, and the peers at their best.

Import this first. It gives the peers the 512-bit vectors that mcjax asks XLA for, and float64.
"""

import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_prefer_vector_width=512"

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", "the run has not converged")
SEEDS = (1, 2, 3)
THREADS = ThreadPoolExecutor(os.cpu_count())


def timed(function, *arguments):
    start = time.perf_counter()
    value = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, value


def median_seconds(*contenders, seeds=(1, 2, 3, 4, 5)):
    """Warm times of functions of a seed, which take turns."""
    return np.median([[timed(run, seed)[0] for run in contenders] for seed in (0, *seeds)][1:], axis=0)


def flat_draws(draws):
    """(chain, draw, parameter), in the order of `ravel_pytree`."""
    return np.concatenate([leaf.reshape(*leaf.shape[:2], -1) for leaf in jax.tree.leaves(draws)], axis=-1)


def r_hat_and_ess(draws):
    """ArviZ's, for each parameter of flat draws."""
    from arviz_stats.base import array_stats

    values = np.moveaxis(draws, -1, 0)
    return array_stats.rhat(values), array_stats.ess(values, method="bulk")


def ess_rates(samplers, seeds=SEEDS):
    """Median ESS a second of each sampler. A run scores 0 if R-hat is over 1.01 or its means are off the rest's."""
    runs = {name: [] for name in samplers}
    for seed in (0, *seeds):
        for name, sampler in samplers.items():
            seconds, draws = timed(sampler, seed)
            if seed:
                draws = flat_draws(draws)
                r_hat, ess = r_hat_and_ess(draws)
                runs[name].append((seconds, r_hat.max(), ess.min(), draws.mean((0, 1)), draws.std((0, 1))))
    mean, sd = np.median([run[3:] for each in runs.values() for run in each if run[1] < 1.01], axis=0)

    def score(seconds, r_hat, ess, own_mean, own_sd):
        right = np.all(abs(own_mean - mean) < sd * (5 / ess**0.5 + 0.03)) and np.allclose(
            own_sd, sd, rtol=0.15
        )
        return ess / seconds if r_hat < 1.01 and right else 0.0

    return {name: float(np.median([score(*run) for run in each])) for name, each in runs.items()}


def flattened(log_density, init):
    start, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, float), init))
    return lambda x: log_density(unravel(x)), start


def four_chains(chain):
    """A jitted chain, four times over, on threads: all cores, with no tracing on later calls."""
    chain = jax.jit(chain)
    return lambda seed: np.stack(
        list(THREADS.map(lambda key: np.asarray(chain(key)), jax.random.split(jax.random.key(seed), 4)))
    )


def numpyro_chain(log_density, init, dense, warmup=1000, draws=2500):
    from numpyro.infer.hmc import hmc

    density, start = flattened(log_density, init)

    def chain(key):
        jitter, key = jax.random.split(key)
        begin, step = hmc(lambda x: -density(x), algo="NUTS")
        state = begin(
            start + 0.1 * jax.random.normal(jitter, start.shape), warmup, dense_mass=dense, rng_key=key
        )
        return jax.lax.scan(lambda state, _: (new := step(state), new.z), state, length=warmup + draws)[1][
            warmup:
        ]

    return chain


def numpyro_nuts(log_density, init, **lengths):
    return {
        f"NumPyro {metric}": four_chains(numpyro_chain(log_density, init, metric == "dense", **lengths))
        for metric in ("diagonal", "dense")
    }


def blackjax_nuts(log_density, init):
    import blackjax

    density, start = flattened(log_density, init)

    def chain(key):
        first, rest = jax.random.split(key)
        tuner = blackjax.window_adaptation(blackjax.nuts, density, is_mass_matrix_diagonal=False)
        (state, tuning), _ = tuner.run(first, start, 1000)
        step = blackjax.nuts(density, **tuning).step
        return jax.lax.scan(
            lambda s, key: (new := step(key, s)[0], new.position), state, jax.random.split(rest, 2500)
        )[1]

    return four_chains(chain)


def nutpie_nuts(log_density, init):
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    density, start = flattened(log_density, init)
    slope = jax.jit(jax.value_and_grad(density))

    def evaluate(x):
        value, gradient = slope(x)
        return float(value), np.array(gradient)

    model = from_pyfunc(
        start.size,
        lambda: evaluate,
        lambda *_: lambda x: {"x": x.copy()},
        [np.dtype(float)],
        [start.shape],
        ["x"],
    )

    def run(seed):
        options = {"adaptation": "low_rank", "tune": 400, "draws": 2500 if seed else 1, "progress_bar": False}
        return nutpie.sample(model, chains=4, seed=seed, **options).posterior["x"].to_numpy()

    return run


def emcee_walkers(log_density, init):
    import emcee

    density, start = flattened(log_density, init)
    batched = jax.jit(lambda x: jnp.nan_to_num(jax.vmap(density)(x), nan=-jnp.inf))

    def run(seed):
        walkers, steps = max(32, 2 * start.size + 2), 20_000 if seed else 5  # seed 0 only compiles
        sampler = emcee.EnsembleSampler(walkers, start.size, lambda x: np.asarray(batched(x)), vectorize=True)
        sampler.run_mcmc(
            start + 0.1 * np.random.default_rng(seed).standard_normal((walkers, start.size)), steps
        )
        return sampler.get_chain(discard=steps // 5).swapaxes(0, 1)

    return run


def report(rows):
    """Print rows of (work, peer, target, measured) as they come, and return them."""
    return [print(" | ".join(row), flush=True) or row for row in rows]

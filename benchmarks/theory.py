"""Known answers that take too long for the tests. Nothing here is timed.

python benchmarks/theory.py [scaling] [classic] [default] [coverage]
"""

import sys

import harness
import jax
import jax.numpy as jnp
import numpy as np
import targets

import mcjax
from mcjax import adaptation, pure

# Size: the best acceptance of a Gaussian walk on N(0, I), and its effective draws a step.
OPTIMA = {1: (0.439, 0.228), 5: (0.284, 0.060), 10: (0.259, 0.032), 50: (0.239, 0.0066)}


def standard_normal(x):
    return -x @ x / 2


def scaling():
    """The step with the greatest mean squared jump, by a parabola through a grid; then a long run with it."""
    for size, (acceptance, efficiency) in OPTIMA.items():
        starts, grid = np.random.default_rng(0).standard_normal((4096, size)), np.linspace(2.0, 2.8, 5)

        def run(step, draws, size=size, starts=starts):
            kernel = mcjax.random_walk(step / size**0.5)
            return mcjax.sample(
                standard_normal, starts[0], kernel=kernel, starts=starts, warmup=0, draws=draws, seed=0
            )

        jumps = [np.mean(np.diff(run(step, 128).draws, axis=1) ** 2) for step in grid]
        curve = np.polyfit(np.log(grid), jumps, 2)
        best = np.exp(-curve[1] / (2 * curve[0]))
        options = {
            "kernel": mcjax.random_walk(best / size**0.5),
            "chains": 2048,
            "moments_only": True,
            "seed": 0,
        }
        long = mcjax.sample(standard_normal, starts[0], draws=8192, **options)
        measured = f"{long.acceptance:.3f}, {long.moments.ess.mean() / long.evaluations:.4f}"
        yield f"Best acceptance and ESS a step, d = {size}", "exact", f"{acceptance}, {efficiency}", measured


def suboptimality(covariance, root):
    """Roberts and Rosenthal's b, which is 1 when the covariance is proportional to the truth."""
    inverse = np.linalg.inv(root)
    roots = np.sqrt(np.linalg.eigvalsh(inverse @ covariance @ inverse.T))
    return len(roots) * np.sum(roots**-2) / np.sum(1 / roots) ** 2


def classic():
    density, init, root = targets.ill_conditioned(np.random.default_rng(0), 100)
    small = mcjax.random_walk(0.1 / 100**0.5)
    haario = mcjax.adaptive(small, adaptation.Covariance(), schedule=adaptation.Diminishing(1), every=1)
    sampler, chains = pure.initialise(
        jax.random.key(0), density, init, mcjax.mixture(haario, small, weights=[19, 1]), chains=3
    )
    advance = jax.jit(lambda chains: pure.scan(sampler, chains, 100_000)[0])
    for steps in range(100_000, 500_001, 100_000):
        chains = advance(chains)
        if expected := {200_000: "about 4", 500_000: "about 1.16"}.get(steps):
            factors = np.moveaxis(chains.state.memory[0].learned.tuning.factor, -1, 0)
            measured = ", ".join(f"{suboptimality(factor @ factor.T, root):.2f}" for factor in factors)
            yield (
                f"Classic adaptive Metropolis, b at {steps:,} steps, 3 chains",
                "reference",
                expected,
                measured,
            )


def default():
    """Every evaluation of the call is counted, by a density that runs on the host."""
    _, init, root = targets.ill_conditioned(np.random.default_rng(0), 100)
    precision, count = np.linalg.inv(root @ root.T), []

    def on_host(x):
        count.append(x.size // 100)
        return -np.asarray(x) @ precision

    def slope(x):
        return jax.pure_callback(
            on_host, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="expand_dims"
        )

    def opaque(x):
        return x @ slope(x) / 2

    smooth = jax.custom_vjp(opaque)
    smooth.defvjp(
        lambda x: (x @ (gradient := slope(x)) / 2, gradient), lambda gradient, out: (out * gradient,)
    )
    for name, density, target in [("no gradient", opaque, "250,000"), ("gradients", smooth, "25,000")]:
        count.clear()
        tuning = mcjax.sample(density, init, draws=1, seed=0).continuation.state.tuning
        dense = (
            tuning.factor @ tuning.factor.T
            if density is opaque
            else jax.vmap(tuning.metric.covariance_product())(np.eye(100))
        )
        measured = f"b = {suboptimality(np.asarray(dense), root):.3f} in {sum(count):,}"
        yield f"Default, d = 100, {name}: evaluations", "classic", f"b < 1.1 in {target}", measured


def coverage(runs=400):
    """For independent standard logistics, E cos(t x) = pi t / sinh(pi t), so E cos(sum(x) / 20) is known."""

    def density(x):
        return -jnp.sum(x + 2 * jax.nn.softplus(-x))

    def h(x):
        return jnp.array([jnp.cos(x.sum() / 20), jnp.mean(x**2)])

    truth = np.array([(np.pi / 20 / np.sinh(np.pi / 20)) ** 100, np.pi**2 / 3])
    found = [mcjax.sample(density, np.zeros(100), keep=h, seed=seed).expectation() for seed in range(runs)]
    covered = np.mean([abs(estimate - truth) < 1.96 * error for estimate, error in found], axis=0)
    yield (
        f"Coverage of two integrals, d = 100, {runs} runs",
        "exact",
        "95%",
        ", ".join(f"{share:.1%}" for share in covered),
    )


def main(names=()):
    parts = [part for part in (scaling, classic, default, coverage) if not names or part.__name__ in names]
    return harness.report(row for part in parts for row in part())


if __name__ == "__main__":
    main(sys.argv[1:])

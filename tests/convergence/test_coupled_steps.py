"""Each chain of a pair must move as the kernel alone would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import mcjax
from mcjax.convergence.coupled import ALIGNED_SIZE, Average, Coupled, paired

COUNT = 40_000


def skewed(x):
    return (x - jnp.exp(x)).sum() - (x[0] - 2 * x[-1]) ** 2 / 8


@jax.jit
def coupled_and_alone(sampler, starts, normals, uniforms):
    kernel, target, tuning = sampler
    coupled, clock = Coupled.of(sampler, Average(None, 1), True), mcjax.Clock(0, False, None)
    leader, follower = (kernel.init(target, tuning, start) for start in starts)
    count = coupled.noise_size(target)[1]

    def stepped(kernel, state, normals, uniforms):
        def one(normal, uniform):
            return kernel.step(target, tuning, state, mcjax.Noise(normal, uniform, None), clock)[0]

        return jax.vmap(one, -1, -1)(normals, uniforms)

    pair = paired(leader._replace(memory=jnp.zeros(0)), follower)
    return (
        stepped(coupled, pair, normals[0], uniforms[0, :count]),
        stepped(kernel, leader, normals[0], uniforms[0, : count - 1]).position,
        stepped(kernel, follower, normals[1], uniforms[1, : count - 1]).position,
    )


def mixing(size):
    return (np.eye(size) + np.tri(size, k=-1) / size**0.5) * np.linspace(0.5, 1, size)


@pytest.mark.parametrize(
    ("size", "kernel"),
    [
        (1, mcjax.random_walk(1.0)),
        (ALIGNED_SIZE, mcjax.random_walk(0.4 * mixing(ALIGNED_SIZE))),
        (3, mcjax.adaptive_metropolis(mixing(3) @ mixing(3).T)),
        (3, mcjax.mala(0.8)),
    ],
    ids=["walk", "aligned walk", "adaptive", "mala"],
)
def test_each_chain_has_the_kernels_law(size, kernel):
    rng = np.random.default_rng(0)
    starts = rng.normal(size=size) / 3 + np.outer([0, 1], rng.normal(size=size)) * 1.5 / size
    sampler, _ = jax.jit(lambda: mcjax.pure.initialise(jax.random.key(0), skewed, starts[0], kernel))()
    pairs, leader_alone, follower_alone = jax.tree.map(
        np.asarray,
        coupled_and_alone(sampler, starts, rng.normal(size=(2, size, COUNT)), rng.random((2, 8, COUNT))),
    )
    np.testing.assert_allclose(pairs.position, leader_alone)
    assert 0.02 < pairs.memory.met.mean() < 0.9
    assert (pairs.memory.met == (abs(pairs.position - pairs.memory.follower.position) < 1e-12).all(0)).all()
    directions = np.array([starts[1] - starts[0], 1 - np.exp(starts[1]), *rng.normal(size=(3, size))])

    def views(positions):
        jumps = positions - starts[1][:, None]
        return [*(directions @ jumps), (jumps**2).sum(0)]

    for coupled, alone in zip(views(pairs.memory.follower.position), views(follower_alone), strict=True):
        assert stats.ks_2samp(coupled, alone).pvalue > 1e-5


@jax.jit
def follow(sampler, starts, normal, uniform):
    kernel, target, tuning = sampler
    coupled, states = (
        Coupled.of(sampler, Average(None, 1), True),
        [kernel.init(target, tuning, x) for x in starts],
    )
    return jax.vmap(lambda *noise: coupled.follow(target, tuning, *states, *noise), -1, -1)(normal, uniform)


@pytest.mark.parametrize("case", ["general", "gradients along the gap", "opposed", "flat", "NaN gradient"])
def test_the_followers_noise_is_standard_and_meets_most_often(case):
    rng, size = np.random.default_rng(1), ALIGNED_SIZE
    a, b = rng.normal(size=(2, size)) / size**0.5
    first, last = np.eye(size)[[0, -1]]
    starts, weights = {
        "general": ([a, b], np.linspace(0.2, 3, size)),
        "gradients along the gap": ([a, 2 * a], np.ones(size)),
        "opposed": ([first + last, -first], first),
        "flat": ([a, b], np.zeros(size)),
        "NaN gradient": ([0 * a, b], np.ones(size)),
    }[case]
    sampler, _ = mcjax.pure.initialise(jax.random.key(0), cone, a, mcjax.random_walk(1.0), data=weights)
    normal, same = map(
        np.asarray, follow(sampler, np.array(starts), rng.normal(size=(size, COUNT)), rng.random(COUNT))
    )
    gap = starts[0] - starts[1]
    assert abs(normal.mean(1)).max() < 5 / COUNT**0.5
    assert abs(np.cov(normal) - np.eye(size)).max() < 5 * (2 / COUNT) ** 0.5
    assert stats.kstest(gap @ normal / np.linalg.norm(gap), "norm").pvalue > 1e-5
    assert abs(same.mean() - 2 * stats.norm.cdf(-np.linalg.norm(gap) / 2)) < 2.5 / COUNT**0.5


def cone(x, weights):
    return -jnp.sqrt((weights * x**2).sum() + (weights.sum() == 0))

"""Lagged pairs a second: `coupling_bound` against the same coupling in vectorised NumPy.

    python benchmarks/coupling.py [CASE ...]

mcjax is timed through its public call, with its check for missed modes. NumPy makes no such check, drops
each pair as it meets, and has a hand-written gradient. It is timed as it stands, and with a process a core.
"""

import multiprocessing
import sys
import time
from typing import NamedTuple

import jax
import numpy as np

import mcjax
from mcjax.convergence.coupled import ALIGNED_SIZE
from mcjax.core.devices import cores


class Case(NamedTuple):
    """A normal target with these SDs, and a random walk from `start` in every coordinate."""

    sd: np.ndarray
    start: float
    scale: float
    lag: int
    pairs: int


CASES = {
    "1": Case(np.ones(1), 10.0, 0.5, 150, 16_384),
    "1-large": Case(np.ones(1), 10.0, 0.5, 150, 100_000),
    "10": Case(np.linspace(0.5, 1.5, 10), 3.0, 0.6, 400, 4096),
    "100": Case(np.linspace(0.5, 1.5, 100), 1.0, 0.2, 3000, 512),
}
BATCH_ENTRIES = 2**14  # NumPy is quickest on arrays that stay in cache


def log_density(x, precision):
    return -(precision * x * x).sum() / 2


def dot(a, b):
    return a[0] * b[0] if len(a) == 1 else np.einsum("ij,ij->j", a, b)


def unit(a):
    return a / np.sqrt(dot(a, a) + 1e-300)


def mirror(a, axis):
    return a - 2 * dot(a, axis) * axis


def numpy_batch(case, pairs, rng):
    """The coupled steps until each pair meets. Arrays are (dimension, pair)."""
    precision = case.sd[:, None] ** -2

    def energy(x):
        return dot(x, precision / 2 * x)

    def move(x, level, proposal, exponential):
        new = energy(proposal)
        accepted = exponential > new - level
        return np.where(accepted, proposal, x), np.where(accepted, new, level), accepted

    x = y = np.full((len(precision), pairs), case.start)
    x_level = y_level = energy(x)
    for _ in range(case.lag):
        proposal = x + case.scale * rng.standard_normal(x.shape)
        x, x_level, _ = move(x, x_level, proposal, rng.standard_exponential(pairs))
    apart, waiting, step = np.zeros(pairs), np.arange(pairs), 0
    while len(waiting):
        step += 1
        normal, exponential = rng.standard_normal(x.shape), rng.standard_exponential((2, len(waiting)))
        gap = (x - y) / case.scale
        same = exponential[0] > dot(gap, normal + gap / 2)
        other = -normal if len(x) == 1 else mirror(normal, axis := unit(gap))
        if len(x) >= ALIGNED_SIZE:
            ahead, behind = (unit(g - dot(g, axis) * axis) for g in (-precision * x, -precision * y))
            other = mirror(mirror(other, ahead), unit(ahead + behind))
        proposal = x + case.scale * normal
        x, x_level, x_moved = move(x, x_level, proposal, exponential[1])
        y, y_level, y_moved = move(
            y, y_level, np.where(same, proposal, y + case.scale * other), exponential[1]
        )
        met = same & x_moved & y_moved
        if met.any():
            apart[waiting[met]], left = step, np.flatnonzero(~met)
            x, y, x_level, y_level, waiting = (a.take(left, -1) for a in (x, y, x_level, y_level, waiting))
    return apart


def numpy_pairs(case, pairs, seed):
    rng, batches = np.random.default_rng(seed), -(-pairs * len(case.sd) // BATCH_ENTRIES)
    return np.concatenate(
        [numpy_batch(case, len(part), rng) for part in np.array_split(np.arange(pairs), batches)]
    )


def compare(name, case, pool):
    def ours(seed):
        init, kernel = np.full(len(case.sd), case.start), mcjax.random_walk(case.scale)
        bound = mcjax.convergence.coupling_bound(
            log_density, init, kernel, case.lag, case.pairs, seed, data=case.sd**-2
        )
        return bound.meeting_times - bound.lag

    def plain(seed):
        return numpy_pairs(case, case.pairs, seed)

    def spread(seed):
        shares = [(case, case.pairs // cores(), (seed, core)) for core in range(cores())]
        return np.concatenate(pool.starmap(numpy_pairs, shares, 1))

    def timed(run, seed):
        began = time.perf_counter()
        apart = run(seed)
        return time.perf_counter() - began, apart.mean(), apart.var() / len(apart)

    first = timed(ours, 0)[0]
    seeds = range(1, 4 if len(case.sd) > 10 else 10)
    runs = np.array([[timed(run, seed) for run in (ours, plain, spread)] for seed in seeds])
    seconds, means, variances = (
        np.median(runs[..., 0], 0),
        runs[..., 1].mean(0),
        runs[..., 2].mean(0) / len(runs),
    )
    if not (abs(means - means[0]) < 5 * np.sqrt(variances + variances[0])).all():
        raise SystemExit(f"case {name}: the mean meeting times disagree: {means}")
    rates = case.pairs / seconds
    measured = (
        f"{rates[0] / rates[1]:.1f}x ({rates[0]:,.0f} a second; first call {first:.1f} s); "
        f"{rates[0] / rates[2]:.1f}x NumPy with a process on each core"
    )
    row = f"Coupled pairs, d = {len(case.sd)}, {case.pairs:,} pairs", "vectorised NumPy", "5x", measured
    print(" | ".join(row), flush=True)
    return row


def main(names=()):
    jax.config.update("jax_enable_x64", True)
    with multiprocessing.get_context("spawn").Pool(cores()) as pool:
        pool.starmap(numpy_pairs, [(CASES["1"], 50_000, 0)] * cores(), 1)
        return [compare(name, CASES[name], pool) for name in names or CASES]


if __name__ == "__main__":
    main(sys.argv[1:])

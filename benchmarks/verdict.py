"""The verdict's share of a run of 3,000 parameters, and the memory that many models leave behind.

python benchmarks/verdict.py
"""

import time
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import mcjax
from mcjax.run import stopping

jax.config.update("jax_enable_x64", True)


def share():
    scales, spent, review = np.linspace(0.5, 2, 3000), [], stopping.review

    def timed(*arguments):
        start = time.perf_counter()
        state = review(*arguments)
        spent.append(time.perf_counter() - start)
        return state

    with mock.patch.object(stopping, "review", timed):
        start = time.perf_counter()
        assert mcjax.sample(lambda x: -jnp.sum((x / scales) ** 2) / 2, np.zeros(3000), seed=0).converged
    return f"{sum(spent):.2f} s of {time.perf_counter() - start:.1f} s"


def growth(centres):
    """Of the process, after the first tenth of the calls."""
    sizes = []
    for centre in centres:
        with warnings.catch_warnings(action="ignore"):
            mcjax.sample(lambda x, centre=centre: -((x - centre) ** 2) / 2, 0.0, draws=100, seed=0)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    return f"{sizes[-1] - sizes[len(sizes) // 10]:+.0f} MB"


def main():
    rows = [
        ("Memory over 1,000 new functions of one model", "", "flat", growth([1] * 1000)),
        ("Memory over 300 models", "", "flat", growth(range(300))),
        ("Judging 3,000 parameters", "The whole run", "a small part", share()),
    ]
    return [print(" | ".join(row)) or row for row in rows]


if __name__ == "__main__":
    main()

"""The host's side of running pairs: sizes, keys and threads."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mcjax.captured import version_of
from mcjax.convergence.checks import NoBound
from mcjax.convergence.pairs import Order, Outcome, Shape, run_pairs
from mcjax.core.noise import key_words
from mcjax.core.pytree import PyTree
from mcjax.kernels.walk import RandomWalk
from mcjax.pure import Sampler
from mcjax.results.result import Expectation
from mcjax.run.placement import in_threads
from mcjax.run.problem import Problem

PAIR_STREAM = 2  # after those of the search and the chains, so that tuning and pairs share no noise
SCOUTS, PILOTS, BOUND, ESTIMATE = range(4)
CPU_ROUNDS, ACCELERATOR_ROUNDS = 32, 4  # pairs in a call, for each slot


class Experiment:
    """A fixed kernel on a target, from one start."""

    def __init__(self, problem: Problem, sampler: Sampler, seed: int, cap: int) -> None:
        self.sampler, self.init, self.seed, self.cap = sampler, problem.init, seed, cap
        self.on_cpu = problem.placement.on_cpu
        slots = int(np.clip(1024 >> (len(self.init) - 1).bit_length(), 32, 256)) if self.on_cpu else 4096
        block = 16 if isinstance(sampler.kernel, RandomWalk) else 4  # the other kernels meet in a few steps
        self.shape = Shape(slots, block, problem.differentiable)

    def compile(self) -> None:
        self._run(self.shape, (), Order(pairs=1, lag=0, cap=0))

    def apart(
        self, stream: tuple[int, ...], lag: int, pairs: int, leaders: np.ndarray | None = None
    ) -> np.ndarray:
        """The coupled steps that each pair took to meet; inf if the cap came first."""
        steps = self._run(self.shape, stream, Order(pairs, lag, self.cap), leaders).apart
        return np.where(steps > self.cap, np.inf, steps)

    def estimate(
        self, h: Callable[[PyTree], PyTree], lag: int, pairs: int, first: int, last: int
    ) -> Expectation:
        with version_of(h) as version, self._precision():
            shape = dataclasses.replace(self.shape, h=h, version=version)
            values = jax.eval_shape(lambda free: h(self.sampler.target.position(free)), self.init)
            steps, totals = self._run(shape, (ESTIMATE,), Order(pairs, lag, self.cap, first, last))
        self.check_met(np.where(steps > self.cap, np.inf, steps), "pairs")
        estimates = np.asarray(totals, float) / (last - first + 1)
        leaves, structure = jax.tree.flatten(values)

        def shaped(flat: np.ndarray) -> PyTree:
            parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
            return jax.tree.unflatten(
                structure, [part.reshape(leaf.shape)[()] for part, leaf in zip(parts, leaves, strict=True)]
            )

        return Expectation(shaped(estimates.mean(1)), shaped(estimates.std(1, ddof=1) / math.sqrt(pairs)))

    def check_met(self, apart: np.ndarray, what: str) -> None:
        if unmet := np.isinf(apart).sum():
            raise NoBound(
                f"{unmet:,} of {len(apart):,} {what} had not met after {self.cap:,} steps. The kernel mixes "
                "slowly here, or the target has separate modes: tune the kernel, or raise max_steps"
            )

    def _precision(self) -> Any:
        return jax.enable_x64(bool(self.init.dtype == np.float64))

    def _run(
        self, shape: Shape, stream: tuple[int, ...], order: Order, leaders: np.ndarray | None = None
    ) -> Outcome:
        # The split depends on the pairs alone, so that a seed means the same on any number of cores.
        capacity = shape.slots * (CPU_ROUNDS if self.on_cpu else ACCELERATOR_ROUNDS)
        calls = math.ceil(order.pairs / capacity)
        calls += calls % 2 if self.on_cpu and order.pairs > shape.slots else 0
        ends = [order.pairs * call // calls for call in range(calls + 1)]
        words = key_words(self.seed, PAIR_STREAM, *stream, count=2 * calls).reshape(calls, 2, 2)

        def run(call: int) -> Outcome:
            count, starts = ends[call + 1] - ends[call], np.repeat(self.init[:, None], capacity, axis=1)
            if leaders is not None:
                starts[:, :count] = leaders[ends[call] : ends[call + 1]].T
            packed = np.array(order._replace(pairs=count), np.int32)
            outcome = run_pairs(shape, self.sampler, self.init, starts, words[call], packed)
            return Outcome(*(np.asarray(part)[..., :count] for part in outcome))

        with self._precision():
            outcomes = in_threads(run, calls, self.on_cpu)
        return Outcome(*(np.concatenate(parts, axis=-1) for parts in zip(*outcomes, strict=True)))

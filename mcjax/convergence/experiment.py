"""The host's side of running pairs: sizes, keys and threads."""

import math
from collections.abc import Callable

import jax
import numpy as np

from mcjax.convergence.checks import NoBound
from mcjax.convergence.coupled import ALIGNED_SIZE, Average
from mcjax.convergence.pairs import meetings
from mcjax.core.arrays import precision_of
from mcjax.core.devices import in_threads
from mcjax.core.noise import PAIR_STREAM, key_words
from mcjax.core.programs import Program
from mcjax.core.pytree import PyTree
from mcjax.core.tracing import trace
from mcjax.kernels.scan import Sampler
from mcjax.kernels.walk import RandomWalk
from mcjax.results.result import Expectation
from mcjax.search.problem import Problem

SCOUTS, PILOTS, BOUND, ESTIMATE = range(4)
CPU_ROUNDS, ACCELERATOR_ROUNDS = 32, 4  # pairs in a call, for each slot


class Experiment:
    """A fixed kernel on a target, from one start."""

    def __init__(self, problem: Problem, sampler: Sampler, seed: int, cap: int) -> None:
        self.sampler, self.init, self.seed, self.cap = sampler, problem.init, seed, cap
        self.device, self.on_cpu = problem.device, problem.device.platform == "cpu"
        self.slots = int(np.clip(1024 >> (len(self.init) - 1).bit_length(), 32, 256)) if self.on_cpu else 4096
        block = 16 if isinstance(sampler.kernel, RandomWalk) else 4  # the other kernels meet in a few steps
        self.program = Program(meetings, block, len(self.init) >= ALIGNED_SIZE and problem.differentiable)

    def apart(
        self, stream: tuple[int, ...], lag: int, pairs: int, leaders: np.ndarray | None = None
    ) -> np.ndarray:
        """The coupled steps that each pair took to meet; inf if the cap came first."""
        return self._run(self.program, stream, Average(None, lag), pairs, leaders)[0]

    def estimate(
        self, h: Callable[[PyTree], PyTree], lag: int, pairs: int, first: int, last: int
    ) -> Expectation:
        with precision_of(self.init):
            traced = trace(h, position := self.sampler.target.layout.example())
            values = jax.eval_shape(lambda at: traced(at), position)
        program = Program(meetings, *self.program.settings)
        apart, totals = self._run(program, (ESTIMATE,), Average(traced, lag, first, last), pairs)
        self.check_met(apart, "pairs")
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

    def _run(
        self, program: Program, stream: tuple, average: Average, pairs: int, leaders: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        # The split depends on the pairs alone, so that a seed means the same on any number of cores.
        rounds = CPU_ROUNDS if self.on_cpu else ACCELERATOR_ROUNDS
        calls = math.ceil(pairs / (self.slots * rounds))
        calls += calls % 2 if self.on_cpu and pairs > self.slots else 0
        ends = [pairs * call // calls for call in range(calls + 1)]
        words = key_words(self.seed, PAIR_STREAM, *stream, count=calls * (rounds + 1)).reshape(calls, -1, 2)
        average = Average(average.h, *np.array(average[1:], np.int32))

        def run(call: int) -> list[np.ndarray]:
            count, rows = ends[call + 1] - ends[call], np.tile(self.init, (rounds * self.slots, 1))
            if leaders is not None:
                rows[:count] = leaders[ends[call] : ends[call + 1]]
            starts, counts = (
                (self.init, rows.reshape(rounds, self.slots, -1)),
                np.array([count, self.cap], np.int32),
            )
            found = program(self.sampler, average, starts, words[call], counts, device=self.device)
            return [np.asarray(part)[..., :count] for part in found]

        with precision_of(self.init):
            found = in_threads(run, calls, None if self.on_cpu else 1)
        apart, totals = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
        return np.where(apart > self.cap, np.inf, apart), totals

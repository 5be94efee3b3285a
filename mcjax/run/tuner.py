"""Calls a kernel's methods other than `step`.

For one data set on a CPU, the built-in kernels' run in NumPy and compile nothing. Users' own are JAX code,
and a batch or an accelerator has too much to tune for the host, so there they are compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mcjax.core.arrays import to_host
from mcjax.core.gaussian import Gaussian
from mcjax.core.noise import as_key
from mcjax.core.programs import Program
from mcjax.core.pytree import PyTree
from mcjax.core.state import Clock, Info, State
from mcjax.core.tracing import is_built_in
from mcjax.kernels.base import Kernel, Window
from mcjax.kernels.scan import Sampler, first_states, observed
from mcjax.search.problem import Problem
from mcjax.target.density import Target, each_data_set


class Tuner:
    def __init__(self, kernel: Kernel, batched: bool, device: Any) -> None:
        self.kernel, self.batched, self.device = kernel, batched, device
        self.built_in = all(map(is_built_in, kernel.nodes()))
        self.on_host = self.built_in and not batched and device.platform == "cpu"
        self.programs: dict[Callable, Program] = {}

    def guess(self, target: Target, init: np.ndarray) -> Gaussian | None:
        return None if type(self.kernel).guess is Kernel.guess else self._call(_guess, target, init)

    def tune(self, target: Target, guess: Gaussian) -> PyTree:
        return self._call(_tune, target, guess)

    def first_states(self, problem: Problem, tuning: PyTree, positions: np.ndarray) -> State:
        values, gradients = problem.at_rows(positions)
        if gradients is not None:
            gradients = np.where(np.isfinite(gradients), gradients, 0).mT
        known = self.built_in and self.kernel.known_state(State(positions.mT, values, gradients))
        return known or self._compiled(_first_states, problem.placed, (tuning, positions))

    def observe(self, tuning: PyTree, info: Info, steps: int, block: int) -> PyTree:
        """Sums of the kernel's statistics over the first steps of `info`."""
        if not self.on_host:
            return self._compiled(_observed_sums, None, (tuning, info), np.int32(steps // block), block=block)
        means = observed(self.kernel, tuning, jax.tree.map(lambda leaf: leaf[:steps], info))
        return jax.tree.map(lambda mean: mean * steps, means)

    def adapt(self, tuning: PyTree, means: PyTree, window: Window) -> tuple[PyTree, np.ndarray]:
        """The window's key is given by its words."""
        return self._call(_adapt, None, (tuning, means), window)

    def _call(self, function: Callable, target: Target | None, own: PyTree, *shared: Any) -> Any:
        if self.on_host:
            return to_host(function(self.kernel, target, own, *shared))
        return self._compiled(function, target, own, *shared)

    def _compiled(self, function: Callable, target: Any, own: PyTree, *shared: Any, block: int = 0) -> Any:
        """In a batch, `own` and the target's data have a leading axis of data sets."""
        program = self.programs.setdefault(function, Program(_mapped, function, block, self.batched))
        return to_host(program(self.kernel, target, own, shared, device=self.device))


def _mapped(
    function: Callable, block: int, batched: bool, kernel: Kernel, target: Any, own: Any, shared: tuple
) -> Any:
    def one(target: Any, own: PyTree) -> Any:
        return function(kernel, target, own, *shared, *[block] * (block > 0))

    if not batched or not jax.tree.leaves((own, target)):
        return one(target, own)
    return jax.vmap(partial(one, None))(own) if target is None else each_data_set(one, target, own)


def _guess(kernel: Kernel, target: Target, init: Array) -> Gaussian | None:
    return kernel.guess(target, init)


def _tune(kernel: Kernel, target: Target, guess: Gaussian) -> PyTree:
    return kernel.tune(target, guess)


def _first_states(kernel: Kernel, target: Target, own: tuple) -> State:
    return first_states(Sampler(kernel, target, own[0]), own[1])


def _observed_sums(kernel: Kernel, _: None, own: tuple, blocks: Array, block: int) -> PyTree:
    @jax.jit
    def sums(number: Array) -> PyTree:
        info = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, number * block, block), own[1])
        return jax.tree.map(lambda mean: mean * float(block), observed(kernel, own[0], info))

    zeros = jax.tree.map(jnp.zeros_like, sums.eval_shape(blocks))
    return lax.fori_loop(
        0 * blocks, blocks, lambda number, total: jax.tree.map(jnp.add, total, sums(number)), zeros
    )


def _adapt(kernel: Kernel, _: None, own: tuple, window: Window) -> tuple[PyTree, Array]:
    step, warming, words = window.clock
    key = as_key(words) if isinstance(words, Array) else None
    return kernel.adapt(*own, window._replace(clock=Clock(step, warming, key)))  # type: ignore[call-arg, arg-type]

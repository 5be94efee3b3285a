"""`sample`: from a log density to a result."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax import Array

from mcjax.captured import version_of
from mcjax.core.pytree import PyTree
from mcjax.kernels.base import Kernel
from mcjax.results.result import Result
from mcjax.run.checkpoint import Checkpoint, opened
from mcjax.run.driver import finish
from mcjax.run.identity import identify
from mcjax.run.loop import Run
from mcjax.run.placement import Placement
from mcjax.run.problem import Problem
from mcjax.run.settings import Settings
from mcjax.target.density import Target
from mcjax.target.layout import Constraints, Layout


def sample(
    log_density: Callable[..., Array] | Target,
    init: PyTree,
    data: PyTree = None,
    constraints: Constraints = None,
    kernel: Kernel | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    ess: float = 1000,
    thin: int = 1,
    seed: int | Array | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike | None = None,
    checkpoint_every: float = 30,
    *,
    starts: PyTree = None,
    keep: Callable[..., PyTree] | Sequence[str] | None = None,
    moments_only: bool = False,
    max_draws: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Result:
    """Draw from the distribution with this log density, until the draws have converged.

    Args:
        log_density: pure JAX, of `(position)` or, given `data`, of `(position, data)`; up to a constant.
        init: one position with a finite density: a scalar, an array or a pytree. Integers stay integers.
        data: a pytree of arrays. New data of the same shapes compile nothing.
        constraints: by name, such as `{"sigma": mcjax.positive}`. Their Jacobians are added.
        kernel: None chooses one.
        chains: by default 16 on a CPU (up to 64 as `ess` grows), and 256 on an accelerator.
        warmup: steps, rounded up to whole blocks. None runs until the tuning settles. With 0, every chain
            starts exactly at `init`.
        draws: for each chain. None runs until R-hat is under 1.01 and `ess` is reached.
        ess: the least bulk effective sample size wanted, when `draws` is None.
        thin: steps for each draw.
        seed: an integer or a JAX key. None draws one, which the result records.
        progress: None shows a bar on a terminal or in a notebook, on long runs only.
        checkpoint: a folder. The same call resumes from it, and a larger `draws` or `ess` extends it.
        checkpoint_every: seconds between saves.
        starts: like `init` with a leading axis: an exact start for each chain, in place of dispersed ones.
        keep: the names to store, or a function, called like `log_density`, of what to store.
        moments_only: store no draws, only running means and SDs.
        max_draws: the cap on `draws=None`; by default 200,000 steps a chain, or 20,000 of HMC.
        devices: those to shard the chains over; by default all that JAX has.
    """
    placement = Placement(devices)
    with current_target(log_density, init, data, constraints, kernel, keep) as target:
        free = target.layout.checked(init)
        exact, chains = exact_starts(target, free, starts, chains, warmup)
        chains = usual_chains(placement, target.size, ess) if chains is None else chains
        seed_given, seed = seed is not None, placement.shared_seed(seed)
        settings = Settings(chains, warmup, draws, ess, max_draws, thin, seed, moments_only)
        problem = Problem(target, free, exact, placement)
        problem.check_start()
        inputs = target.data, free, exact
        with checkpointed(
            checkpoint, checkpoint_every, problem, kernel, settings, inputs, seed_given
        ) as held:
            result = finish(Run(problem, kernel, held[1]), progress, held[0])
    result.warn(3)
    return result


def usual_chains(placement: Placement, size: int, ess: Any) -> int:
    """More chains vectorise better, but R-hat asks some 150 effective draws of each, and each must warm up."""
    if not placement.on_cpu:
        return 256
    wanted = ess if isinstance(ess, int | float | np.number) else 0
    return 64 if wanted >= 8000 and size <= 100 else 32 if wanted >= 4000 else 16


@contextmanager
def current_target(
    log_density: Any, init: PyTree, data: PyTree, constraints: Constraints, kernel: Kernel | None, keep: Any
) -> Iterator[Target]:
    """The target, marked so that no code compiled for an earlier state of the user's functions is reused."""
    if kernel is not None and not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a kernel, such as mcjax.random_walk(0.5), not {kernel!r}")
    target = (
        log_density if isinstance(log_density, Target) else Target.of(log_density, init, data, constraints)
    )
    if keep is not None:
        target = target.replace(
            keep=keep if callable(keep) else (keep,) if isinstance(keep, str) else tuple(keep)
        )
    with version_of(*target.functions(), *(kernel.functions() if kernel else ())) as version:
        yield target.replace(version=version)


@contextmanager
def checkpointed(
    folder: str | os.PathLike | None,
    every: float,
    problem: Problem,
    kernel: Kernel | None,
    settings: Settings,
    inputs: PyTree,
    seed_given: bool,
) -> Iterator[tuple[Checkpoint | None, Settings]]:
    """The checkpoint, if there is one, and the settings with the seed that it was started with."""
    if folder is None:
        yield None, settings
        return
    identity = identify(problem, kernel, settings, inputs)
    with opened(folder, every, problem.placement, identity, settings.seed, seed_given) as checkpoint:
        yield checkpoint, dataclasses.replace(settings, seed=checkpoint.seed)


def exact_starts(
    target: Target, init: np.ndarray, starts: PyTree, chains: int | None, warmup: int | None
) -> tuple[np.ndarray | None, int | None]:
    """The rows at which chains must start, if any, and the number of chains that they imply."""
    if starts is None:
        return init[..., None, :] if warmup == 0 else None, chains
    rows = stacked_positions(target.layout, starts, "starts")
    if chains is not None and chains != len(rows):
        raise ValueError(f"starts holds {len(rows)} positions, but chains is {chains}")
    return np.broadcast_to(rows, (*init.shape[:-1], *rows.shape)), len(rows)


def stacked_positions(layout: Layout, positions: PyTree, name: str) -> np.ndarray:
    """A row of free numbers for each leading index."""
    leaves = [np.asarray(leaf) for leaf in layout.structure.flatten_up_to(positions)]
    count = leaves[0].shape[:1]
    if not count or any(
        leaf.shape != count + v.shape for leaf, v in zip(leaves, layout.variables, strict=True)
    ):
        raise ValueError(f"{name} must be like one position, with one more leading axis on every leaf")
    return np.stack(
        [layout.checked(jax.tree.unflatten(layout.structure, row)) for row in zip(*leaves, strict=True)]
    )

"""`sample_many`: one posterior for each of a stack of data sets."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from mcjax.core.pytree import PyTree, named_leaves
from mcjax.kernels.base import Kernel
from mcjax.results.batch import Batch
from mcjax.results.result import ConvergenceWarning
from mcjax.run.checkpoint import Checkpoint, CheckpointError
from mcjax.run.driver import Interrupted, drive
from mcjax.run.loop import Run
from mcjax.run.outcome import Outcome
from mcjax.run.placement import Placement, in_threads
from mcjax.run.problem import Problem, start_complaint
from mcjax.run.sample import checkpointed, current_target, exact_starts, stacked_positions
from mcjax.run.settings import Settings
from mcjax.run.store import check_room
from mcjax.run.watch import Watch
from mcjax.target.density import Target
from mcjax.target.layout import Constraints

CPU_GROUP = 32  # data sets that advance together: more leave the cache, and wait longer for the slowest
CPU_GROUP_BYTES = 2**25


def sample_many(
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
    inits: PyTree = None,
    starts: PyTree = None,
    keep: Callable[..., PyTree] | Sequence[str] | None = None,
    moments_only: bool = False,
    max_draws: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Batch:
    """`sample` for each index of the leading axis that every leaf of `data` has.

    Each data set has its own tuning and verdict. They advance in groups that fit the device; one that
    lags far behind its group is run again alone. `inits`, like `init` with a leading axis, gives each
    its own start. `chains` is 8 by default, and `devices` share out the data sets.
    """
    placement = Placement(devices)
    with current_target(log_density, init, data, constraints, kernel, keep) as target:
        target = jax.tree.map(
            np.asarray, target, is_leaf=lambda part: isinstance(part, list) and np.isscalar(part[0])
        )
        count = _count(target)
        free = np.tile(target.layout.checked(init), (count, 1))
        if inits is not None and len(free := stacked_positions(target.layout, inits, "inits")) != count:
            raise ValueError(f"inits holds {len(free)} positions, but there are {count} data sets")
        exact, chains = exact_starts(target, free, starts, chains, warmup)
        seed_given, seed = seed is not None, placement.shared_seed(seed)
        settings = Settings(
            8 if chains is None else chains, warmup, draws, ess, max_draws, thin, seed, moments_only
        )
        work = _Work(target, free, exact, kernel, settings, placement)
        first, inputs = work.problem(work.groups[0]), (target.data, free, exact)
        with (
            checkpointed(checkpoint, checkpoint_every, first, kernel, settings, inputs, seed_given) as (
                folder,
                settings,
            ),
            Watch(progress, "data sets", checkpoint is not None) as watch,
        ):
            work.settings = settings
            batch = work.run(watch, folder)
    if watch.caught is not None:
        raise Interrupted(batch)
    if len(unconverged := np.flatnonzero(~batch.converged)):
        reason = batch[unconverged[0]].problem or "it is too near the limits on R-hat or ESS to be sure"
        message = (
            f"{len(unconverged):,} of {count:,} data sets have not converged. For the first, {unconverged[0]}"
        )
        warnings.warn(f"{message}: {reason}.", ConvergenceWarning, stacklevel=2)
    return batch


@dataclasses.dataclass
class _Work:
    target: Target
    init: np.ndarray
    exact: np.ndarray | None
    kernel: Kernel | None
    settings: Settings
    placement: Placement

    def __post_init__(self) -> None:
        count, size = len(self.init), self._group_size()
        self.groups = np.pad(np.arange(count), (0, -count % size), constant_values=-1).reshape(-1, size)
        self.failures: dict[int, str] = {}
        self.finished = 0

    def _group_size(self) -> int:
        """A power of two for each device, so that most stacks share their compiled code."""
        count, devices, size = len(self.init), self.placement.devices, self.target.size
        data_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.target)) // count
        # A density's intermediate values are taken to be a few times its data, for each chain or search.
        each = max(self.settings.chains, 16) * (4 * data_bytes + 8 * size * (size + 500))
        if self.placement.on_cpu:
            most = min(CPU_GROUP, CPU_GROUP_BYTES // each, -(-count // max(2, len(devices))))
        else:
            memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**32)
            most = min(memory // (4 * each), -(-count // len(devices)))
        return len(devices) << (max(most, 1) - 1).bit_length()

    def problem(self, members: Any) -> Problem:
        """Of a group, whose empty places repeat another member; or of one data set alone."""
        if np.ndim(members):
            members = np.where(members >= 0, members, members.max())
        target, init, exact = jax.tree.map(lambda leaf: leaf[members], (self.target, self.init, self.exact))
        return Problem(target, init, exact, self.placement)

    def run(self, watch: Watch, checkpoint: Checkpoint | None) -> Batch:
        def attempt(name: str, members: Any, stream: tuple[int, int]) -> Outcome | None:
            if self.placement.agree(watch.caught is not None)[0] or np.max(members) < 0:
                return None
            run = Run(self.problem(members), self.kernel, self.settings, stream)
            self._check_room(run)
            drive(run, watch, checkpoint, name, show=False)
            return Outcome(run) if run.draws else None

        def group(number: int) -> Outcome | None:
            members = self.groups[number]
            self._leave_out_bad_starts(members)
            outcome = attempt(f"group-{number}", members, (0, number))
            self.finished += int((members >= 0).sum())
            watch.show("sampling", self.finished, len(self.init))
            return outcome

        def alone(data_set: int) -> Outcome | None:
            try:
                return attempt(f"alone-{data_set}", data_set, (1, data_set))
            except CheckpointError:
                raise
            except ValueError as error:
                self.failures[data_set] = str(error)
                return None

        threaded = self.placement.on_cpu and self.placement.mesh is None
        outcomes = in_threads(group, len(self.groups), threaded)
        done = [(members, outcome) for members, outcome in zip(self.groups, outcomes, strict=True) if outcome]
        for members, outcome in done[:] if self.settings.draws is None else []:
            for data_set in members[(members >= 0) & ~outcome.converged].tolist():
                if again := alone(data_set):
                    done.append((np.array([data_set]), again))
        return Batch(len(self.init), done, self.failures)

    def _leave_out_bad_starts(self, members: np.ndarray) -> None:
        problem = self.problem(members)
        values = problem.log_density(problem.init[:, None] if problem.exact is None else problem.exact)
        for place in np.flatnonzero(~np.isfinite(values).all(1) & (members >= 0)):
            value = values[place][~np.isfinite(values[place])][0]
            self.failures[int(members[place])] = start_complaint(value, problem.position(problem.init[place]))
            members[place] = -1

    def _check_room(self, run: Run) -> None:
        draws = self.settings.draws or max(self.settings.ess / self.settings.chains, 128)
        if run.shape.batched and not self.finished:
            remedy = "use keep= to store fewer variables, moments_only=True, or several smaller calls"
            size = draws * run.engine.store.draw_bytes * len(self.groups)
            check_room(size, f"the draws of {len(self.init):,} data sets", remedy)


def _count(target: Target) -> int:
    lengths = {name: leaf.shape[0] if leaf.ndim else 0 for name, leaf in named_leaves(target.data).items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        found = ", ".join(f"{name} has {length or 'none'}" for name, length in lengths.items())
        raise ValueError(
            f"every leaf of data needs the same leading axis of data sets, but {found or 'it is empty'}"
        )
    return next(iter(lengths.values()))

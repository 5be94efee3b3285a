"""Drives a run to its end or to an interruption."""

import copy
import dataclasses
from typing import Any

import jax
import numpy as np

from mcjax.results.result import Result
from mcjax.run.checkpoint import Checkpoint, Saver
from mcjax.run.loop import Run
from mcjax.run.outcome import Outcome
from mcjax.run.settings import whole_number
from mcjax.run.watch import Watch


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `result` holds the draws so far, or None if there are none."""

    def __init__(self, result: Any) -> None:
        kept = "the draws so far are this exception's .result (at a prompt: sys.last_value.result)"
        super().__init__("stopped in warm-up, before any draws" if result is None else kept)
        self.result = result


def drive(
    run: Run, watch: Watch, checkpoint: Checkpoint | None, name: str = "run", show: bool = True
) -> None:
    saver, stopping = checkpoint and Saver(checkpoint, name, run), False
    while not (run.status.done or stopping):
        run.tick()
        if run.problem.placement.agree(watch.caught is not None)[0]:
            stopping, watch.caught = True, watch.caught or 0
        if saver:
            saver.save_if_due(stopping)
        if show:
            at = run.status
            planned = at.step + (at.goal - at.phase_strides) * run.shape.stride
            watch.show("warm-up" if at.warming else "sampling", at.step, at.step if at.done else planned)


def finish(run: Run, progress: bool | None = None, checkpoint: Checkpoint | None = None) -> Result:
    with Watch(progress, "steps", checkpoint is not None) as watch:
        drive(run, watch, checkpoint)
    if not run.draws:
        raise Interrupted(None)
    result = Outcome(run).result()
    result.run = run
    if watch.caught is not None:
        raise Interrupted(result)
    return result


def extend(result: Result, draws: int | None, ess: float | None) -> Result:
    if result.run is None:
        raise ValueError(
            "a loaded or batched result has no live chains: to extend a run in another process, "
            "give sample a checkpoint= and call it again with a larger draws= or ess="
        )
    if (draws is None) == (ess is None):
        raise ValueError("give either draws or ess")
    run = copy.copy(result.run)
    run.status, run.engine = copy.deepcopy(run.status), copy.copy(run.engine)
    run.engine.store = copy.deepcopy(run.engine.store)
    total = None if draws is None else run.draws + whole_number("draws", draws, 1)
    with jax.enable_x64(bool(run.problem.init.dtype == np.float64)):
        run.aim(dataclasses.replace(run.settings, draws=total, ess=ess or run.settings.ess, max_draws=None))
        longer = finish(run)
    longer.warn()
    return longer

"""What a run found, on the host, from which its results are made."""

import dataclasses
from functools import cache
from typing import Any

import jax
import numpy as np

from mcjax.results import diagnostics
from mcjax.results.result import Moments, Result
from mcjax.run.loop import Run
from mcjax.run.problem import precision_complaint, user_position
from mcjax.run.programs import Review


class Outcome:
    """Holds nothing on a device. For a batch, its arrays have a leading axis of data sets."""

    def __init__(self, run: Run) -> None:
        engine, self.batched = run.engine, run.shape.batched
        self.reading, self.review = (
            run.judged if run.status.done and run.judged else engine.judge(run.order())
        )
        self.labels, self.constant, self.store = engine.labels, engine.constant(self.reading), engine.store
        self.layout, self.dtype = run.problem.target.layout, run.problem.init.dtype
        self.invalid = engine.gathered(lambda lane: lane.invalid)
        self.first_invalid = engine.gathered(lambda lane: lane.first_invalid) if self.invalid.any() else None
        self.diverges = run.diverges(self.review)
        self.at_bounds = self.layout.at_bounds(engine.gathered(lambda lane: lane.state.position))
        self.converged = run.passed & run.sound(self.reading, self.review) & ~self.at_bounds.any(-1)
        tried = [kernel.name for kernel in run.kernels[: len(run.status.yields)] if kernel is not run.kernel]
        self.kernel = run.kernel.name + (f" (after trying {', '.join(tried)})" if tried else "")
        self.settings: dict[str, Any] = dataclasses.asdict(run.settings) | {
            "warmup": run.status.warmup,
            "draws": run.draws,
            "needed_ess": run.settings.needed_ess,
            "dtype": str(self.dtype),
            "versions": versions(),
        }

    def result(self, data_set: int | None = None) -> Result:
        at: Any = () if data_set is None else data_set
        ess, r_hat, mean, sd, _ = (part[at] for part in self.reading)
        review = Review(*(part[at] for part in self.review))
        varies = ~self.constant[at]
        labels = [label for label, counts in zip(self.labels, varies, strict=True) if counts]
        problem = diagnostics.complaint(labels, r_hat[varies], ess[varies], self.settings["needed_ess"])
        if self.diverges[at]:
            problem = (
                f"{review.diverged:,.0f} steps diverged, so the chains may be missing a narrow part of the "
                "target. Non-centre any hierarchy, or raise the kernel's acceptance"
            )
        if self.at_bounds[at].any():
            name = next(
                name for name in self.layout.names if self.at_bounds[at][self.layout.mask([name])].any()
            )
            problem = (
                f"{name} has run to the end of its range, as far as {self.dtype} can hold it: "
                "check that the density is proper there"
            )
        if problem and self.dtype == np.float32:
            problem += ". Rounding may play a part: try jax_enable_x64"
        if self.batched:  # a single run raises these
            pole = "the log density reached +inf" if review.highest == np.inf else None
            problem = pole or precision_complaint(self.dtype, review.highest, review.coarseness) or problem
        draws, log_density = self.store.view(self.settings["draws"], data_set) or (None, None)
        first_nan = None
        if self.first_invalid is not None and self.invalid[at].any():
            first_nan = user_position(self.layout, self.first_invalid[at][:, np.argmax(self.invalid[at] > 0)])
        return Result(
            draws=draws,
            log_density=log_density,
            moments=Moments(self.labels, mean, sd, r_hat, ess),
            kernel=self.kernel,
            settings=self.settings,
            acceptance=float(review.acceptance),
            evaluations=float(review.cost)
            * self.settings["chains"]
            * self.settings["draws"]
            * self.settings["thin"],
            divergences=int(review.diverged),
            nan_count=int(self.invalid[at].sum()),
            first_nan=first_nan,
            problem=problem,
            fixed=[self.labels[number].removeprefix("kept ") for number in np.flatnonzero(~varies)],
        )


@cache
def versions() -> dict[str, str]:
    import jaxlib

    import mcjax

    return {module.__name__: module.__version__ for module in (mcjax, jax, jaxlib, np)}

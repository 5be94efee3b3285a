"""The mode and Laplace approximation of a log density."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from mcjax.core.pytree import PyTree
from mcjax.run.placement import Placement
from mcjax.run.problem import Problem, describe
from mcjax.run.sample import current_target
from mcjax.search.modes import DENSE_SIZE
from mcjax.search.starts import heaviest_first
from mcjax.target.layout import Constraints


class Laplace(NamedTuple):
    """A normal law on the unconstrained scale, whose coordinates are the leaves of `init` in JAX's order."""

    mode: PyTree  # like `init`: `mean`, constrained
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float  # the log of the approximation's integral


def laplace(
    log_density: Callable[..., Array], init: PyTree, data: PyTree = None, constraints: Constraints = None
) -> Laplace:
    """Search from `init` and around it, and approximate the mode that holds most mass.

    The mode is that of the unconstrained density, Jacobians included. For up to 150 free parameters.
    """
    with current_target(log_density, init, data, constraints, None, None) as target:
        if target.size > DENSE_SIZE or target.layout.integers.any():
            raise ValueError(
                f"laplace takes up to {DENSE_SIZE} free parameters, all real: write 1.0 in place of 1"
            )
        problem = Problem(target, target.layout.checked(init), None, Placement())
        problem.check_start()
        peaks, _ = heaviest_first(problem.search(0))
        best = int(np.argmax(peaks.is_mode))
        mean = np.asarray(peaks.gaussian.mean[best])
        if not peaks.is_mode[best]:
            raise ValueError(
                f"found no smooth maximum; the search ended near {describe(problem.position(mean))}. "
                "The density may be unbounded, flat in some direction, or highest at an edge"
            )
        # Once more from the mode itself, for a Hessian taken there and not merely near it.
        peaks = Problem(target, mean, None, problem.placement).search(0)
        mean, factor = (np.asarray(leaf[0]) for leaf in peaks.gaussian)
        log_evidence = float(peaks.log_mass[0]) + target.size / 2 * math.log(2 * math.pi)
        return Laplace(problem.position(mean), mean, factor @ factor.T, log_evidence)

"""What makes two calls the same run, in a form that outlives the process and the libraries' versions."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np

from mcjax.core.pytree import PyTree, flatten
from mcjax.kernels.base import Kernel
from mcjax.run.problem import Problem
from mcjax.run.settings import Settings

PROBE_REACH = np.array([0, 1e-6, 1e-3, 0.01, 0.1, 0.3, 1, 3])


def digest(tree: PyTree) -> str:
    hasher = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        array = np.ascontiguousarray(leaf)
        hasher.update(f"{jax.tree_util.keystr(path, simple=True)} {array.dtype} {array.shape}".encode())
        hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def identify(problem: Problem, kernel: Kernel | None, settings: Settings, inputs: PyTree) -> dict[str, Any]:
    """Each entry under the name by which a refusal calls it. `inputs` are the data and the starts."""
    keep = problem.target.keep
    variables = problem.target.layout.variables
    return {
        "parameters": [f"{v.name} {v.shape} {v.integer} {v.constraint}" for v in variables],
        "precision": str(problem.init.dtype),
        "data": digest(inputs[0]),
        "start": digest(inputs[1:]),
        "kernel": _plain(kernel),
        "keep": list(keep) if isinstance(keep, tuple) else keep is not None,
        "number of devices": len(problem.placement.devices),
        **{name: getattr(settings, name) for name in ("chains", "warmup", "thin", "moments_only")},
        "log density": probe(problem).ravel().tolist(),
        "keep function": _kept_at_start(problem) if callable(keep) else [],
    }


def probe(problem: Problem) -> np.ndarray:
    """The log density at fixed points about the start. A function is known by its values."""
    directions = np.sin(
        np.outer(np.arange(1, len(PROBE_REACH) + 1), np.arange(1, problem.target.size + 1) ** 1.5)
    )
    points = problem.init[..., None, :] + (PROBE_REACH[:, None] * directions).astype(problem.init.dtype)
    return problem.log_density(points).reshape(-1, len(PROBE_REACH))[:8]


def same_values(a: Any, b: Any, dtype: np.dtype) -> bool:
    """Up to what another compiler's rounding could change."""
    tolerance = np.finfo(dtype).eps ** 0.75
    return np.shape(a) == np.shape(b) and np.allclose(a, b, tolerance, tolerance, equal_nan=True)


def _kept_at_start(problem: Problem) -> list[float]:
    target, init = problem.placement.fetch(problem.target), problem.init
    if problem.batched:
        target, init = jax.tree.map(lambda leaf: leaf[0], (target, init))
    at = jax.jit(lambda t, free: flatten(t.call(t.keep, t.position(free))))
    return [value for shift in (0, 0.37) for value in np.asarray(at(target, init + shift))[:1000].tolist()]


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {type(value).__name__: _plain(vars(value))}
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if value is None or isinstance(value, str | bool | int | float):
        return value
    return digest(value) if isinstance(value, np.ndarray | np.generic | jax.Array) else type(value).__name__

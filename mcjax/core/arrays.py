"""Code that is written once runs in NumPy on the host, where it compiles nothing, and in JAX under `jit`.

Such code takes its functions from `namespace`. This module holds what the two libraries do differently.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(trees)) else np


def working_dtype() -> np.dtype:
    """float64 if JAX's global setting or a scoped one allows it, and otherwise float32."""
    return jax.dtypes.canonicalize_dtype(float)


def precision_of(array: Any) -> Any:
    """A scope in which JAX works in this array's precision."""
    return jax.enable_x64(bool(array.dtype == np.float64))


def to_host(tree: T) -> T:
    """NumPy arrays, with floats in the working precision. Keys have no such form, and stay as they are."""

    floats = working_dtype()

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            return np.asarray(leaf) if isinstance(leaf.dtype, np.dtype) else leaf
        return array.astype(floats, copy=False) if (array := np.asarray(leaf)).dtype.kind == "f" else array

    return jax.tree.map(convert, tree)


def select(condition: Any, if_true: T, if_false: T) -> T:
    where = namespace(condition, if_true, if_false).where
    return jax.tree.map(lambda a, b: where(condition, a, b), if_true, if_false)


def branch(condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if isinstance(condition, Array):
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def each(function: Callable[..., T], *trees: Any) -> T:
    """`function` of each index of the leading axis."""
    if namespace(trees) is jnp:
        return jax.vmap(function)(*trees)
    leaves, structure = jax.tree.flatten(trees)
    results = [function(*jax.tree.unflatten(structure, row)) for row in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


def matmul(a: Any, b: Any) -> Any:
    """At full precision: a GPU's rounded products would break the symmetry of proposals."""
    return a @ b if namespace(a, b) is np else jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _nan_on_failure(name: str, failed: Callable[[np.ndarray], Any]) -> Callable[[Any], Any]:
    def call(matrix: Any) -> Any:
        try:
            return getattr(namespace(matrix).linalg, name)(matrix)
        except np.linalg.LinAlgError:  # JAX gives NaN
            return failed(np.full_like(matrix, np.nan))

    return call


cholesky = _nan_on_failure("cholesky", lambda nans: nans)
inverse = _nan_on_failure("inv", lambda nans: nans)
eigh = _nan_on_failure("eigh", lambda nans: (nans[..., 0], nans))


def normal_quantile(probability: Any) -> Any:
    """In NumPy it is interpolated, to within 1e-5, since importing SciPy's takes longer than most runs."""
    if isinstance(probability, Array):
        return jax.scipy.special.ndtri(probability)
    return np.interp(probability, *_normal_table())


@cache
def _normal_table() -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.linspace(-12, 7, 8001)
    return np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in quantiles.tolist()]), quantiles

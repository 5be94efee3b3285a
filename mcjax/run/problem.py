"""A target with its checked start: everything that is worked out before any chain moves."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mcjax.core.noise import key_words
from mcjax.core.pytree import PyTree, entry_labels, named_leaves
from mcjax.kernels.base import Kernel
from mcjax.run import programs
from mcjax.run.placement import Placement, in_threads
from mcjax.search.modes import DENSE_SIZE, Peak
from mcjax.search.starts import Starts, heaviest_first, search_offsets
from mcjax.target.density import Target
from mcjax.target.layout import Layout

COARSEST_DENSITY = 0.01  # the gap between neighbouring values of the log density
COARSEST_POSITION = 0.1  # the same for a parameter, in standard deviations
SEARCH_STREAM, CHAIN_STREAM = 0, 1


@dataclass
class Problem:
    """In a batch, the target's data and `init` have a leading axis of data sets."""

    target: Target
    init: np.ndarray
    exact: np.ndarray | None  # a start for each chain
    placement: Placement

    def __post_init__(self) -> None:
        self.batched = self.init.ndim == 2
        for name, leaf in named_leaves(self.target.data).items():
            if not isinstance(leaf, jax.Array) and np.asarray(leaf).dtype.kind not in "biufc":
                raise TypeError(f"data must hold numbers and arrays of them, but {name!r} is {leaf!r:.60}")
        self.target = self.placement.put(jax.tree.map(_as_array, self.target), self.batched)
        leaves, structure = jax.tree.flatten(self.target)
        kinds = tuple((leaf.shape[self.batched :], leaf.dtype) for leaf in leaves)
        self.signature = structure, kinds, self.init.dtype
        self.peaks: tuple[Peak, np.ndarray] | None = None

    @property
    def differentiable(self) -> bool:
        return _differentiable(*self.signature)

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        """At each row. In a batch, each data set has its own rows."""
        rows = self.placement.put(positions, self.batched)
        return self.placement.fetch(programs.evaluate(self.batched, self.target, rows))

    def position(self, free: Any) -> PyTree:
        return user_position(self.target.layout, free)

    def check_start(self) -> None:
        rows = self.init[None] if self.exact is None else self.exact
        for row, value in zip(rows, self.log_density(rows), strict=True):
            if not np.isfinite(value):
                raise ValueError(start_complaint(value, self.position(row)))

    def verify(self, kernel: Kernel) -> None:
        target, init = self.target, self.init
        if left_out := sorted(set(target.layout.names) - kernel.moves(target)):
            raise ValueError(f"the kernel never moves {', '.join(left_out)}: cycle it with a block that does")
        if self.batched or self.placement.mesh is not None:
            target = self.placement.fetch(target)
        kernel.verify(
            *(jax.tree.map(lambda leaf: leaf[0], (target, init)) if self.batched else (target, init))
        )

    def needs_search(self, kernel: Kernel | None) -> bool:
        """Not if the kernel and the exact starts between them leave no need."""
        if kernel is None:
            return True
        return not ((self.exact is not None and not kernel.uses_guess) or _has_guess(kernel, *self.signature))

    def starts(self, kernel: Kernel | None, seed: int) -> Starts:
        if not self.needs_search(kernel):
            return Starts(self.init, None, None, self.exact)
        if self.peaks is None:
            self.peaks = heaviest_first(self.search(seed))
        return Starts(self.init, self.peaks[0], self.peaks[1].astype(np.int32), self.exact)

    @property
    def searches(self) -> int:
        """Fewer as each grows dearer: a Hessian costs a gradient for each parameter, or a value for each pair."""
        many, few = (30, DENSE_SIZE) if self.differentiable else (10, 40)
        return (
            (8 if self.batched else 16) if self.target.size <= many else 4 if self.target.size <= few else 1
        )

    def search(self, seed: int) -> Peak:
        size, smooth, count = self.target.size, self.differentiable, self.searches
        offsets = np.stack(
            search_offsets(np.random.default_rng(key_words(seed, SEARCH_STREAM)[0]), count, size)
        )
        threaded = count > 1 and self.placement.mesh is None and self.placement.on_cpu and not self.batched
        shares = np.split(offsets.astype(self.init.dtype), 2 if threaded else 1, axis=1)
        init = self.placement.put(self.init, self.batched)

        def run(share: int) -> Peak:
            return self.placement.fetch(
                programs.survey((self.batched, smooth), self.target, init, shares[share])
            )

        return jax.tree.map(lambda *parts: np.concatenate(parts), *in_threads(run, len(shares)))

    def records(self, state: Any) -> tuple[PyTree, list[str], np.ndarray]:
        """For one chain's abstract state: what is stored, the watched quantities, and which must vary."""
        leaves, structure = jax.tree.flatten(state)
        return _records(structure, tuple(leaves), *self.signature)


def user_position(layout: Layout, free: np.ndarray) -> PyTree:
    with jax.enable_x64(bool(free.dtype == np.float64)):
        return jax.tree.map(np.asarray, _constrain(layout, free)[0])


_constrain = jax.jit(Layout.constrain, static_argnums=0)


def start_complaint(value: float, position: PyTree) -> str:
    advice = {
        "nan": "look for the log or root of a negative number, or a missing value in the data",
        "-inf": "start inside the support, and declare bounds with constraints=",
        "inf": "the density has a pole there, or overflows",
    }[str(float(value))]
    return f"the log density is {float(value)} at the start, {describe(position)}: {advice}"


def describe(position: PyTree) -> str:
    with np.printoptions(threshold=8, precision=6):
        return ", ".join(f"{name}={value}" for name, value in list(named_leaves(position).items())[:12])


def is_precise(dtype: np.dtype, log_density: Any, coarseness: Any) -> Any:
    return (np.finfo(dtype).eps * abs(log_density) <= COARSEST_DENSITY) & ~(coarseness > COARSEST_POSITION)


def precision_complaint(dtype: np.dtype, log_density: float, coarseness: float) -> str | None:
    """Why rounding would distort the draws, if it would."""
    if is_precise(dtype, log_density, np.float64(coarseness)):
        return None
    remedy = "rescale the model, or drop constant terms from the density"
    if dtype == np.float32:
        remedy = 'call jax.config.update("jax_enable_x64", True) before making any array'
    if coarseness > COARSEST_POSITION:
        return f"{dtype} is too coarse for a parameter that is so large beside its spread: {remedy}"
    return (
        f"{dtype} is too coarse for a log density of {log_density:.3g}, whose rounding errors of about "
        f"{np.finfo(dtype).eps * abs(log_density):.2g} would distort acceptance: {remedy}"
    )


def _as_array(leaf: Any) -> Any:
    """Python numbers become arrays, so that 1 and 1.0 alone decide a type, and pandas objects are read."""
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)


def _abstract(structure: Any, kinds: tuple, dtype: np.dtype) -> tuple[Target, jax.ShapeDtypeStruct]:
    target = structure.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)
    return target, jax.ShapeDtypeStruct((target.size,), dtype)


@lru_cache(256)
def _differentiable(*signature: Any) -> bool:
    try:
        jax.eval_shape(lambda target, x: jax.grad(target.log_density)(x), *_abstract(*signature))
    except (ValueError, TypeError, NotImplementedError):  # a while loop, a callback or the like
        return False
    return True


def _has_guess(kernel: Kernel, *signature: Any) -> bool:
    leaves, structure = jax.tree.flatten(kernel)
    return _guesses(structure, tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves), *signature)


@lru_cache(256)
def _guesses(structure: Any, kinds: tuple, *signature: Any) -> bool:
    kernel = structure.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)
    return jax.eval_shape(lambda k, target, x: k.guess(target, x), kernel, *_abstract(*signature)) is not None


@lru_cache(256)
def _records(structure: Any, leaves: tuple, *signature: Any) -> tuple[PyTree, list[str], np.ndarray]:
    target = _abstract(*signature)[0]
    names: list[str] = []

    def record(target: Target, state: Any) -> tuple[PyTree, list]:
        kept, watched = target.record(state)
        names.extend(watched)  # JAX would sort the keys of a returned dictionary
        return (kept, state.log_density), list(watched.values())

    kept, values = jax.eval_shape(record, target, structure.unflatten(leaves))
    shapes = [(name, value.shape) for name, value in zip(names, values, strict=True)]
    labels = [label for name, shape in shapes for label in entry_labels(name, shape)]
    return kept, labels, np.concatenate([target.must_vary(name, shape).ravel() for name, shape in shapes])

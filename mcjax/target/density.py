"""The distribution to sample, as kernels see it: a log density of one vector of free numbers."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcjax.core.pytree import Node, PyTree, named_leaves, static
from mcjax.target.layout import Constraints, Layout, matching

Keep = Callable[..., PyTree] | tuple[str, ...] | None
_ONE_AT_A_TIME = (
    threading.RLock()
)  # users' functions, such as NumPyro's, need not be safe to trace on threads


class Target(Node):
    function: Callable[..., Array] = static()
    layout: Layout = static()
    data: PyTree = None
    keep: Keep = static(default=None)
    version: int = static(default=0)  # changes with what the user's functions capture

    @classmethod
    def of(
        cls,
        log_density: Callable[..., Array],
        init: PyTree,
        data: PyTree = None,
        constraints: Constraints = None,
    ) -> "Target":
        if not callable(log_density):
            raise TypeError(f"log_density must be a function, not {type(log_density).__name__}")
        return cls(log_density, Layout.of(init, constraints), data)

    @property
    def size(self) -> int:
        return self.layout.size

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call one of the user's functions, with the data last if there are any."""
        # A GPU would otherwise round products to 10 bits.
        with _ONE_AT_A_TIME, jax.default_matmul_precision("highest"):
            return function(*arguments) if self.data is None else function(*arguments, self.data)

    def log_density(self, free: Array) -> Array:
        position, log_jacobian = self.layout.constrain(free)
        value = self.call(self.function, position)
        if not isinstance(value, Array | np.ndarray | np.number | float | int) or np.shape(value) != ():
            found = f"shape {value.shape}: sum its terms" if hasattr(value, "shape") else type(value).__name__
            raise ValueError(f"log_density must return one number, but it returned {found}")
        return jnp.asarray(value, free.dtype) + log_jacobian

    def position(self, free: Array) -> PyTree:
        """The user's pytree for a vector of free numbers."""
        return self.layout.constrain(free)[0]

    def record(self, state: Any) -> tuple[PyTree, dict[str, Array]]:
        """What to store of one chain's state, and the named quantities that must converge."""
        position = self.position(state.position)
        parameters = named_leaves(position)
        if self.keep is None:
            return position, parameters
        if isinstance(self.keep, tuple):
            return {name: parameters[name] for name in matching(parameters, self.keep)}, parameters
        derived = jax.tree.map(jnp.asarray, self.call(self.keep, position))
        return derived, parameters | {f"kept {name}": value for name, value in named_leaves(derived).items()}

    def must_vary(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """The entries of a recorded quantity for which never moving means that the chains are stuck."""
        for variable in self.layout.variables:
            if (variable.name, variable.shape) == (name, shape):
                return variable.constraint.varies(shape)
        return np.zeros(shape, bool)


class Conditional(Target):
    """Some variables of a target, given the rest. `data` is the whole target and its position."""

    @classmethod
    def within(cls, whole: Target, names: tuple[str, ...], position: Array | None = None) -> "Conditional":
        return cls(whole.function, whole.layout.only(names), (whole, position))

    @property
    def index(self) -> np.ndarray:
        return self.data[0].layout.index(self.layout.names)

    def embed(self, free: Array) -> Array:
        return self.data[1].at[self.index].set(free, unique_indices=True)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.data[0].call(function, *arguments)

    def log_density(self, free: Array) -> Array:
        return self.data[0].log_density(self.embed(free))


class Tempered(Target):
    """A target raised to a power. `data` is that target and the power."""

    @classmethod
    def of_power(cls, whole: Target, power: Any) -> "Tempered":
        return cls(whole.function, whole.layout, (whole, power))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.data[0].call(function, *arguments)

    def log_density(self, free: Array) -> Array:
        return self.data[1] * self.data[0].log_density(free)

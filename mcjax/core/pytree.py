"""Frozen dataclasses that JAX can trace, and helpers on trees of arrays."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

PyTree = Any
T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as part of the compiled program: a function, a name or a size."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Node:
    """Subclasses are frozen dataclasses and pytrees, whose fields are traced unless `static`."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def replace(self: T, **changes: Any) -> T:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def nodes(self) -> Iterator["Node"]:
        """This node, and all those inside it."""
        yield self
        for part in jax.tree.leaves(list(vars(self).values()), lambda part: isinstance(part, Node)):
            yield from part.nodes() if isinstance(part, Node) else ()

    def functions(self) -> Iterator[Callable]:
        """The functions in this node's fields and in those of the nodes inside it."""
        for part in jax.tree.leaves(list(vars(self).values()), lambda p: isinstance(p, Node) or callable(p)):
            if isinstance(part, Node):
                yield from part.functions()
            elif callable(part):
                yield part


def leaf_names(tree: PyTree) -> list[str]:
    """One name a leaf, such as `beta` or `prior.scale`. Leaves with no name are `x`, `x0`, `x1`."""
    names: list[str] = []
    for path, _ in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if not path or isinstance(path[0], jax.tree_util.SequenceKey):
            name = f"x{name}"
        if name in names:
            raise ValueError(f"two variables are both called {name!r}: rename one")
        names.append(name)
    return names


def named_leaves(tree: PyTree) -> dict[str, Any]:
    return dict(zip(leaf_names(tree), jax.tree.leaves(tree), strict=True))


def entry_labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """ArviZ's labels for the entries of one variable: `mu`, `beta[0]`, `omega[0, 1]`."""
    return [f"{name}{list(index)}" if shape else name for index in np.ndindex(shape)]


def flatten(tree: PyTree) -> Array:
    """Every entry of a tree in one vector of the working precision."""
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])

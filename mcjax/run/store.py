"""The draws so far, on the host."""

import copy
import math

import jax
import numpy as np

from mcjax.core.checks import fits
from mcjax.core.pytree import PyTree

SPARE = 3  # times the room that is needed


class Store:
    """Arrays are held as the device writes them, (draw, data set if any, ..., chain), so a copy is contiguous."""

    def __init__(self, draw: PyTree, batched: bool) -> None:
        """`draw` has the shapes of one draw of all chains."""
        leaves, self.structure = jax.tree.flatten(draw)
        self.arrays, self.batched = [np.empty((0, *leaf.shape), leaf.dtype) for leaf in leaves], batched
        self.draw_bytes = sum(math.prod(array.shape[1:]) * array.itemsize for array in self.arrays)

    def reserve(self, draws: int, keeping: int) -> None:
        # Pages cost nothing until they are written, and room to spare saves copying as the run grows.
        for number, array in enumerate(self.arrays):
            if len(array) < draws:
                room = draws * (SPARE if fits(SPARE * draws * self.draw_bytes) else 1)
                self.arrays[number] = np.empty((room, *array.shape[1:]), array.dtype)
                self.arrays[number][:keeping] = array[:keeping]

    def rows(self, first: int, end: int, chains: slice = slice(None)) -> list[np.ndarray]:
        return [array[first:end, ..., chains] for array in self.arrays]

    def write(self, first: int, leaves: list[np.ndarray], chains: slice = slice(None)) -> None:
        for array, leaf in zip(self.arrays, leaves, strict=True):
            array[first : first + len(leaf), ..., chains] = leaf

    def forked(self, draws: int) -> "Store":
        """One that holds these draws and has no room for more, so that it never writes to this one's arrays."""
        fork = copy.copy(self)
        fork.arrays = self.rows(0, draws)
        return fork

    def view(self, draws: int) -> PyTree:
        """Shaped (data set if any, chain, draw, ...)."""
        axes = (1, 2) if self.batched else (0, 1)
        return jax.tree.unflatten(
            self.structure, [np.moveaxis(a, (-1, 0), axes) for a in self.rows(0, draws)]
        )

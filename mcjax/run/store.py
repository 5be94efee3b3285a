"""The draws so far, on the host."""

import math
from typing import Any

import jax
import numpy as np

from mcjax.core.pytree import PyTree

SPARE = 2**25  # bytes
SMALL = 2**28  # bytes that are taken for granted, which spares most runs the query


def fits(size: float, share: float = 0.8) -> bool:
    """Whether this many bytes take no more than a share of the free memory."""
    if size < SMALL:
        return True
    import psutil

    return size < share * psutil.virtual_memory().available


def check_room(size: float, what: str, remedy: str) -> None:
    if not fits(size):
        raise MemoryError(f"{what} need {size / 1e9:,.1f} GB, more than is free: {remedy}")


class Store:
    """Leaves are held as the device writes them, (draw, data set if any, ..., chain), so a copy is contiguous."""

    def __init__(self, template: PyTree, leading: tuple[int, ...], chains: int) -> None:
        self.structure: Any
        leaves, self.structure = jax.tree.flatten(template)
        self.arrays = [np.empty((0, *leading, *leaf.shape, chains), leaf.dtype) for leaf in leaves]
        self.draw_bytes = sum(math.prod(array.shape[1:]) * array.itemsize for array in self.arrays)

    def reserve(self, draws: int, keeping: int) -> None:
        # Pages cost nothing until they are written, and room to spare saves copying as the run grows.
        room = max(draws, min(8 * draws, SPARE // max(self.draw_bytes, 1)))
        for number, array in enumerate(self.arrays):
            if len(array) < draws:
                self.arrays[number] = np.empty((room, *array.shape[1:]), array.dtype)
                self.arrays[number][:keeping] = array[:keeping]

    def write(self, first_draw: int, first_chain: int, leaves: list[np.ndarray]) -> None:
        for array, leaf in zip(self.arrays, leaves, strict=True):
            room = array[first_draw : first_draw + len(leaf), ..., first_chain : first_chain + leaf.shape[-1]]
            room[...] = leaf[..., : room.shape[-1]]

    def view(self, draws: int, data_set: int | None = None) -> PyTree:
        """Shaped (chain, draw, ...)."""
        arrays = self.arrays if data_set is None else [array[:, data_set] for array in self.arrays]
        return self.structure.unflatten(np.moveaxis(array[:draws], -1, 0) for array in arrays)

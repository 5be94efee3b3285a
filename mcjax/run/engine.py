"""One kernel's chains on the devices: it moves them and reads them, and decides nothing."""

import math
import time
from typing import Any

import jax
import numpy as np

from mcjax import pure
from mcjax.core.noise import key_words
from mcjax.kernels.base import Kernel
from mcjax.run import programs
from mcjax.run.monitor import Reading
from mcjax.run.placement import in_threads
from mcjax.run.problem import CHAIN_STREAM, Problem
from mcjax.run.programs import Lane, Order, Review, Shape
from mcjax.run.settings import Settings
from mcjax.run.store import Store
from mcjax.search.starts import Starts

CPU_BUFFER, ACCELERATOR_BUFFER = 2**22, 2**26  # bytes of draws that one call returns
ACCELERATOR_BLOCK = 2**24  # entries of noise
THREAD_SECONDS = 2e-4  # less work than this is done sooner than another thread wakes


class Engine:
    def __init__(
        self, problem: Problem, kernel: Kernel, starts: Starts, settings: Settings, stream: tuple
    ) -> None:
        self.problem, self.placement, self.name = problem, problem.placement, kernel.name
        self.kernel = self.placement.put(kernel)
        self.shape = _shape(problem, kernel, settings)
        leading = problem.init.shape[:-1]
        words = key_words(
            settings.seed, CHAIN_STREAM, *stream, count=math.prod(leading) * (self.shape.lanes + 1)
        )
        inputs = self.placement.put((starts, words.reshape(*leading, -1, 2)), problem.batched)
        self.tuning, self.lanes = programs.begin(self.shape, self.kernel, problem.target, *inputs)

        skip = int(self.shape.batched or self.shape.stacked)
        state = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[skip:-1], a.dtype), self.lanes[0].state)
        kept, self.labels, self.must_vary = problem.records(state)
        self.store = Store(None if settings.moments_only else kept, leading, settings.chains)
        self.stride_seconds = math.inf

    def advance(self, order: Order) -> None:
        """Take the strides of the order, and store their draws unless it is warming up."""
        shape, began = self.shape, time.perf_counter()
        storing = not order.warming and bool(self.store.arrays)
        most = shape.capacity or order.strides

        def run(number: int) -> Lane:
            lane, waiting = self.lanes[number], None
            for done in range(0, order.strides, most):
                piece = Order(
                    order.step + done * shape.stride,
                    min(most, order.strides - done),
                    order.phase_strides + done,
                    order.window_strides + done,
                    *order[4:],
                )
                target = self.problem.target
                lane, buffer = programs.advance(shape, self.kernel, target, self.tuning, lane, _packed(piece))
                if waiting:  # copied while the device works on the next piece
                    self._store(number, *waiting)
                waiting = (piece, buffer) if storing else None
            if waiting:
                self._store(number, *waiting)
            lane.invalid.block_until_ready()
            return lane

        self.lanes = tuple(
            in_threads(run, len(self.lanes), self.stride_seconds * order.strides > THREAD_SECONDS)
        )
        self.stride_seconds = (time.perf_counter() - began) / order.strides

    def _store(self, lane: int, piece: Order, buffer: Any) -> None:
        shape, leaves = self.shape, []
        for leaf in jax.tree.leaves(self.placement.fetch(buffer)):
            if shape.batched or shape.stacked:
                leaf = np.moveaxis(leaf[:, : piece.strides], 0, 2 if shape.batched else -2)
            inner = (*leaf.shape[2:-2], leaf.shape[-2] * leaf.shape[-1]) if shape.stacked else leaf.shape[2:]
            leaves.append(leaf[: piece.strides].reshape(-1, *inner))
        self.store.write(piece.phase_strides * shape.stride_draws, lane * shape.lane_chains, leaves)

    def retune(self, order: Order) -> tuple[np.ndarray, Review]:
        """Adapt to the window just ended. Returns whether the tuning has settled, and a review."""
        self.tuning, report = programs.retune(
            self.shape, self.kernel, self.tuning, self.lanes, _packed(order)
        )
        settled, *review = np.asarray(report).T
        return settled > 0, Review(*review)

    def judge(self, order: Order) -> tuple[Reading, Review]:
        reading, review = programs.judge(self.shape, self.lanes, _packed(order))
        return Reading(*np.moveaxis(np.asarray(reading), -2, 0)), Review(*np.asarray(review).T)

    def constant(self, reading: Reading) -> np.ndarray:
        """Which quantities have never changed and need not: these have no R-hat, and are not judged."""
        return ~self.must_vary & (reading.sd == 0)

    def gathered(self, part: Any) -> np.ndarray:
        """One array of every lane, joined along the chain axis."""
        parts = self.placement.fetch([part(lane) for lane in self.lanes])
        return np.concatenate(list(parts[0]) if self.shape.stacked else parts, axis=-1)[
            ..., : self.shape.chains
        ]

    def centre_monitor(self) -> None:
        """Centre and scale what is watched by the newest draws, robustly."""
        latest = np.moveaxis(self.gathered(lambda lane: lane.monitor.latest), -3, -1)
        values = np.sort(latest.reshape(*latest.shape[:-2], -1))
        low, centre, high = (values[..., int(q * values.shape[-1]), None] for q in (0.16, 0.5, 0.84))
        width = np.where(high > low, high - low, values[..., -1:] - values[..., :1]) / 2
        scaling = np.nan_to_num([centre, np.where(width > 0, width, 1)])
        if self.shape.stacked:
            scaling = np.repeat(scaling[:, None], self.shape.lanes, axis=1)
        centre, width = self.placement.put(tuple(scaling), split=True)
        monitors = [lane.monitor._replace(centre=centre, width=width) for lane in self.lanes]
        self.lanes = tuple(lane._replace(monitor=m) for lane, m in zip(self.lanes, monitors, strict=True))


def _packed(order: Order) -> np.ndarray:
    return np.array(order, np.uint32)


def _shape(problem: Problem, kernel: Kernel, settings: Settings) -> Shape:
    placement, thin = problem.placement, settings.thin
    lanes = 1 if problem.batched else placement.lanes(settings.chains)
    together = -(-settings.chains // lanes) * math.prod(problem.init.shape[:-1])
    entries, buffer = (
        (pure.BLOCK_ENTRIES, CPU_BUFFER) if placement.on_cpu else (ACCELERATOR_BLOCK, ACCELERATOR_BUFFER)
    )
    # A stride has fixed costs that a few steps must share, even where their noise overflows the cache.
    longest = max(pure.block_length(kernel, problem.target, together, entries), min(kernel.block_steps, 8))
    block = longest // thin * thin or next(n for n in range(longest, 0, -1) if thin % n == 0)
    stride_bytes = max(block // thin, 1) * together * (problem.target.size + 1) * problem.init.itemsize
    # The buffer is cleared on every call, however short, so it is large only where strides are.
    capacity = (
        0
        if settings.moments_only
        else max(min(buffer, max(buffer // 8, 12 * stride_bytes)) // stride_bytes, 1)
    )
    return Shape(settings.chains, lanes, block, thin, capacity, problem.batched, placement.mesh)

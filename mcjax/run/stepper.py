"""Moves one kernel's chains, and decides nothing.

The chains are split into groups, each of which steps on its own core or device. Steps are taken a chunk at a
time, at fixed step numbers, so that sums round alike wherever a run is cut.
"""

import math
import time
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mcjax.core.arrays import namespace, to_host
from mcjax.core.devices import Devices, cores
from mcjax.core.noise import CHAIN_STREAM, key_words, nth_words, table_by_chain
from mcjax.core.programs import Program
from mcjax.core.pytree import PyTree
from mcjax.core.state import Info, State
from mcjax.kernels.base import Kernel
from mcjax.kernels.scan import Sampler, Span, block_length, scan
from mcjax.run.record import Record
from mcjax.run.settings import Settings
from mcjax.run.state import PerChain, RunState, Tally
from mcjax.run.store import Store
from mcjax.run.tuner import Tuner
from mcjax.search.problem import Problem
from mcjax.target.density import Target, each_data_set

CPU_ENTRIES, ACCELERATOR_ENTRIES = 2**16, 2**24  # of noise in a chunk
CHUNK_COST = 2**22  # keeps a chunk short on a costly density; for each step of the kernel's `block_steps`
VECTOR, WIDEST = 8, 128  # chains in a group on a CPU: those that fill a register, and the cache
CORE_COST = 2**12  # of a step that is worth a core to itself
THREAD_SECONDS = 2e-3  # less work than this is done sooner than threads can share it
LATEST = 64  # draws


class Reporting(NamedTuple):
    """What a scan is compiled for, beyond its arguments."""

    thin: int
    block: int
    observes: bool
    stores: bool


class Stepper:
    def __init__(
        self, problem: Problem, kernel: Kernel, settings: Settings, devices: Devices, stream: tuple
    ) -> None:
        self.problem, self.kernel, self.settings, self.devices = problem, kernel, settings, devices
        self.tuner, self.stream = Tuner(kernel, problem.batched, problem.device), stream
        chains, leading, target = settings.chains, problem.init.shape[:-1], problem.target
        # The chunk must not depend on the number of cores, or a seed's noise would.
        alone = devices.on_cpu and not leading
        together = min(-(-chains // 2), WIDEST) if alone else chains * math.prod(leading)
        longest = block_length(
            kernel, target, together, CPU_ENTRIES if devices.on_cpu else ACCELERATOR_ENTRIES
        )
        self.block = min(kernel.block_steps, max(longest, 8))  # a call has fixed costs that steps must share
        affordable = CHUNK_COST * kernel.block_steps // (target.cost * together) if devices.on_cpu else 1024
        self.chunk = self.block << max((min(longest, affordable) // self.block).bit_length() - 1, 0)
        self.width = -(-chains // (_group_count(chains, target.cost, devices) if alone else len(devices.all)))
        self.firsts = range(0, chains, self.width)

        words = key_words(
            settings.seed, CHAIN_STREAM, *stream, self.chunk, count=math.prod(leading) * (2 * chains + 1)
        )
        self.table_words, self.step_words = np.split(words.reshape(*leading, -1, 2), [chains], -2)
        self.observes = type(kernel).observe is not Kernel.observe
        reporting = Reporting(
            settings.thin, 1 if devices.on_cpu else self.block, self.observes, not settings.moments_only
        )
        self.scan, self.noise = (
            Program(_scan, reporting),
            Program(_noise, kernel.noise_size(target), self.chunk),
        )
        self.tables: dict[int, tuple[int, Array]] = {}  # each group's latest, which short windows share
        self.targets = {device: jax.device_put(target, device) for device in devices.local[1:]}
        self.targets[problem.device] = problem.placed
        self.step_seconds = 1e-8 * target.cost * chains / kernel.block_steps  # until it is measured

    def prepare(self, tuning: PyTree, chains: State) -> None:
        """Start compiling, and learn what is recorded."""
        members, device = self._members(0), self.problem.device
        table = self.noise.prepare(self.table_words[..., members, :], device=device).output
        arguments = _taken(chains, members), table, self._step_words(members), np.zeros(5, np.uint32)
        self.record: Record = self.scan.prepare(
            self._sampler(tuning, device), *arguments, device=device
        ).output[2]

    @cached_property
    def labels(self) -> tuple[list[str], np.ndarray]:
        """Of the watched quantities, and which of them must vary."""
        return self.record.labels(self.problem.target, self.problem.batched)

    def advance(
        self, state: RunState, steps: int, store: Store, learning: bool
    ) -> tuple[PerChain, Info | None]:
        """The chains after so many steps, whose draws are stored; and the last chunk's info, if `learning`."""
        began, first_draw = time.perf_counter(), state.draws
        cuts = range((state.step // self.chunk + 1) * self.chunk, state.step + steps, self.chunk)
        pieces = list(pairwise([state.step, *cuts, state.step + steps]))

        def of_group(number: int, device: Any) -> tuple:
            own = slice(self.firsts[number], self.firsts[number] + self.width)
            chains, info = self._advance_group(state, pieces, store, number, own, device)
            shared = len(self.devices.hosts) > 1 and chains.sums is not None
            rows = store.rows(first_draw, chains.sums.draws, own) if shared else None
            return chains, self._trimmed(info, own) if learning else None, own, rows

        groups = self.devices.share(of_group, len(self.firsts), self.step_seconds * steps > THREAD_SECONDS)
        for *_, own, rows in groups:
            if rows:
                store.write(first_draw, rows, own)
        self.step_seconds = max(self.devices.gather((time.perf_counter() - began) / steps))
        return jax.tree.map(_joined, *(group[:2] for group in groups))

    def _advance_group(
        self, state: RunState, pieces: list, store: Store, number: int, own: slice, device: Any
    ) -> tuple:
        members, sampler = self._members(number), self._sampler(state.tuning, device)
        moving, words = _taken(state.chains.state, members), self._step_words(members)
        chains, waiting = _taken(state.chains, own), None
        if chains.sums is not None:
            chains = chains._replace(sums=chains.sums._replace(bins=chains.sums.bins.copy()))
        for first, end in [*pieces, (0, 0)]:
            taken = waiting  # which is read while the device works on the next piece
            if end:
                span = Span(
                    first,
                    end - first,
                    state.warming,
                    first % self.chunk,
                    (first - state.warmup) % self.settings.thin,
                )
                table = self._table(number, first // self.chunk, device)
                moving, *reports = self.scan(
                    sampler, moving, table, words, np.array(span, np.uint32), device=device
                )
                waiting = span, *reports
            if taken:
                with np.errstate(all="ignore"):
                    chains = self._counted(chains, store, own, *taken)
        assert waiting
        return chains._replace(state=self._trimmed(moving, own)), waiting[1][1]

    def _counted(
        self, chains: PerChain, store: Store, own: slice, span: Span, report: tuple, record: Record
    ) -> PerChain:
        width, batched = chains.nan_counts.shape[-1], self.problem.batched

        def rows(buffer: Array, count: int = span.count) -> np.ndarray:
            array = np.asarray(buffer)
            return (array.swapaxes(0, 1) if batched else array)[:count, ..., :width]

        def total(buffer: Array | None, each: int) -> Any:
            return each * span.count if buffer is None else np.einsum("i...->...", rows(buffer), dtype=float)

        (log_density, info), tally = report, chains.tally
        rise = rows(log_density) - tally.level if span.warming else np.zeros(1)
        changes = (
            total(info.accepted, 0),
            total(info.diverged, 0),
            total(info.cost, 1),
            0,
            rise.sum(0),
            (rise**2).sum(0),
        )
        chains = chains._replace(tally=Tally(*map(np.add, tally, changes)))
        if (invalid := rows(info.invalid)).any():
            earliest = np.take_along_axis(
                rows(info.proposal), (invalid > 0).argmax(0)[None, ..., None, :], 0
            )[0]
            first_nans = np.where(chains.nan_counts[..., None, :] > 0, chains.first_nans, earliest)
            chains = chains._replace(nan_counts=chains.nan_counts + invalid.sum(0), first_nans=first_nans)
        if not (draws := (span.since_draw + span.count) // self.settings.thin):
            return chains
        record = record.replace(values=[rows(buffer, draws) for buffer in record.values])
        if chains.sums is None:
            return chains._replace(latest=record.watched_values(batched, LATEST))
        store.write(chains.sums.draws, jax.tree.leaves(record.stored()), own)
        return chains._replace(sums=chains.sums.plus(record.watched_values(batched, draws)))

    def _members(self, group: int) -> np.ndarray:
        """Where the groups are uneven, the last repeats a chain, so that one program serves all."""
        return np.minimum(self.firsts[group] + np.arange(self.width), self.settings.chains - 1)

    def _trimmed(self, tree: PyTree, own: slice) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[..., : self.settings.chains - own.start], to_host(tree))

    def _step_words(self, members: np.ndarray) -> np.ndarray:
        return self.step_words[..., np.append(-1, members), :]

    def _sampler(self, tuning: PyTree, device: Any) -> Sampler:
        return Sampler(self.kernel, self.targets[device], tuning)

    def _table(self, group: int, chunk: int, device: Any) -> Array:
        if self.tables.get(group, [None])[0] != chunk:
            words = nth_words(self.table_words[..., self._members(group), :], chunk)
            self.tables[group] = chunk, self.noise(words, device=device)
        return self.tables[group][1]


def _group_count(chains: int, cost: int, devices: Devices) -> int:
    """One for each core, unless so few chains of a cheap density would leave its registers half empty."""
    workers = max(min(devices.gather(cores())) * len(devices.hosts), len(devices.all))
    narrowest = min(max(CORE_COST // cost, 1), VECTOR)
    count = max(min(workers, max(chains // narrowest, 2)), len(devices.all))
    return min(count * -(-chains // (count * WIDEST)), chains)


def _taken(tree: PyTree, chains: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[..., chains] if np.ndim(leaf) else leaf, tree)


def _joined(*parts: Any) -> Any:
    return namespace(parts[0]).concatenate(parts, -1) if parts[1:] and np.ndim(parts[0]) else parts[0]


def _noise(size: tuple[int, int], steps: int, words: Array) -> Array:
    table = table_by_chain(size, steps, words.reshape(-1, 2))
    return (
        table if words.ndim == 2 else table.reshape(*table.shape[:2], *words.shape[:2]).transpose(2, 0, 1, 3)
    )


def _scan(
    reporting: Reporting, sampler: Sampler, state: State, table: Array, words: Array, span: Array
) -> tuple:
    def of_step(state: State, info: Info) -> tuple[Array, Info]:
        return state.log_density, info if reporting.observes else info._replace(log_ratio=None, detail=None)

    def of_data_set(target: Target, tuning: PyTree, *own: Any) -> tuple:
        def of_draw(state: State) -> Record:
            return Record.of(target, state, reporting.stores)

        return scan(
            Sampler(sampler.kernel, target, tuning), *own, Span(*span), of_step, of_draw, *reporting[:2]
        )  # type: ignore[call-arg]

    own = sampler.target, sampler.tuning, state, table, words
    return each_data_set(of_data_set, *own) if words.ndim == 3 else of_data_set(*own)

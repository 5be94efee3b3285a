"""Where the work runs: on threads of one CPU device, or sharded over devices and hosts."""

import os
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from mcjax.core.arrays import working_dtype
from mcjax.core.noise import seed_number
from mcjax.core.pytree import PyTree

T = TypeVar("T")
_thread = threading.local()


class Placement:
    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        if devices is None:
            chosen = jax.config.values["jax_default_device"]
            devices = jax.devices(chosen) if chosen is None or isinstance(chosen, str) else [chosen]
        if not len(devices):
            raise ValueError("devices is empty: leave it out to use them all")
        self.devices = list(devices)
        self.on_cpu = self.devices[0].platform == "cpu"
        self.several_hosts = len({device.process_index for device in self.devices}) > 1
        self.leads = jax.process_index() == min(device.process_index for device in self.devices)
        self.mesh = (
            Mesh(np.array(self.devices), ("split",), axis_types=(AxisType.Auto,)) if devices[1:] else None
        )

    def lanes(self, chains: int) -> int:
        """Independent of the number of cores, so that a seed means the same draws on any CPU."""
        if self.mesh is not None:
            return len(self.devices)
        return min(chains, max(2, min(chains // 128, 16))) if self.on_cpu else 1

    def put(self, tree: PyTree, split: bool = False) -> PyTree:
        """On every device, or split between them along the leading axis."""
        if self.mesh is None:
            return jax.device_put(tree, self.devices[0])
        sharding = NamedSharding(self.mesh, PartitionSpec("split") if split else PartitionSpec())

        def place(leaf: Any) -> jax.Array:
            whole = np.asarray(leaf, jax.dtypes.result_type(leaf))
            return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])

        return jax.tree.map(place, tree)

    def fetch(self, tree: PyTree) -> PyTree:
        """Whole NumPy arrays, on every host."""
        if self.several_hosts:
            tree = _gatherer(self.mesh)(tree)
        return jax.tree.map(np.asarray, tree)

    def shared_seed(self, seed: Any) -> int:
        """The user's seed, or a fresh one that is the same on every host."""
        if seed is not None:
            return seed_number(seed)
        parts = self.agree(secrets.randbits(16), secrets.randbits(16))  # each exact in float32
        return sum(int(part) << 16 * place for place, part in enumerate(parts))

    def agree(self, *values: float) -> list[float]:
        """The greatest of each value across hosts, which must all take the same decisions."""
        if not self.several_hosts:
            return list(values)
        assert self.mesh is not None
        row, sharding = np.array([values], np.float32), NamedSharding(self.mesh, PartitionSpec("split"))
        rows = jax.make_array_from_callback((len(self.devices), len(values)), sharding, lambda _: row)
        return self.fetch(rows).max(0).tolist()


@cache
def _gatherer(mesh: Mesh) -> Callable[[PyTree], PyTree]:
    return jax.jit(lambda tree: tree, out_shardings=NamedSharding(mesh, PartitionSpec()))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(cores() - 1, 1), thread_name_prefix="mcjax")


def sharing_cores() -> bool:
    """Whether this thread is doing one share of `in_threads`."""
    return getattr(_thread, "sharing", False)


def in_threads(function: Callable[[int], T], count: int, worthwhile: bool = True) -> list[T]:
    """`function` of each number under `count`, shared among the cores. Compiled code releases the GIL."""
    threads = min(count, cores()) if worthwhile else 1
    double = working_dtype() == np.float64

    def share(thread: int) -> list[T]:
        before = sharing_cores()
        _thread.sharing = before or threads > 1
        try:
            with jax.enable_x64(double):  # a scoped setting belongs to one thread
                return [function(number) for number in range(thread, count, threads)]
        finally:
            _thread.sharing = before

    others = [_pool(os.getpid()).submit(share, thread) for thread in range(1, threads)]
    shares = [share(0)]
    # A share that no thread has taken up, because the pool is busy with a caller's, is done here.
    shares += [share(thread) if other.cancel() else other.result() for thread, other in enumerate(others, 1)]
    return [shares[number % threads][number // threads] for number in range(count)]

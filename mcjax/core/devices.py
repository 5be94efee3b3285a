"""Where work runs: on the cores of a CPU, on several devices, or on several hosts."""

import os
import pickle
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from mcjax.core.arrays import working_dtype
from mcjax.core.noise import seed_number

T = TypeVar("T")
THREADED_SIZE = 400
_blas_lock, _blas_users = threading.Lock(), list[Any]()


class Devices:
    """Each device works alone. Hosts meet only in `gather`, and must all take the same decisions."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        if devices is None:
            chosen = jax.config.values["jax_default_device"]
            devices = jax.devices(chosen) if chosen is None or isinstance(chosen, str) else [chosen]
        if not len(devices):
            raise ValueError("devices is empty: leave it out to use them all")
        self.all = list(devices)
        self.local = [device for device in devices if device.process_index == jax.process_index()]
        self.hosts = sorted({device.process_index for device in devices})
        self.leads, self.on_cpu = jax.process_index() == self.hosts[0], devices[0].platform == "cpu"

    def share(self, function: Callable[[int, Any], T], count: int, worthwhile: bool = True) -> list[T]:
        """`function(number, device)` of each number under `count`, dealt out to the devices of all hosts."""
        dealt = [(number, self.all[number % len(self.all)]) for number in range(count)]
        mine = [(number, device) for number, device in dealt if device in self.local]
        threads = max(cores() if self.on_cpu else 1, len(self.local)) if worthwhile else 1
        found = in_threads(lambda turn: (mine[turn][0], function(*mine[turn])), len(mine), threads)
        by_number = {number: value for host in self.gather(found) for number, value in host}
        return [by_number[number] for number in range(count)]

    def gather(self, value: T) -> list[T]:
        """Every host's value, on every host."""
        if len(self.hosts) == 1:
            return [value]
        content = np.frombuffer(pickle.dumps(value), np.uint8)
        longest = int(self._stacked(np.array([len(content)], np.int64).view(np.uint8)).view(np.int64).max())
        rows = self._stacked(np.resize(content, 1 << longest.bit_length()))  # few lengths, so few programs
        return [pickle.loads(row.tobytes()) for row in rows]

    def _stacked(self, row: np.ndarray) -> np.ndarray:
        firsts = [next(d for d in self.all if d.process_index == host) for host in self.hosts]
        mesh = Mesh(np.array(firsts), ("host",), axis_types=(AxisType.Auto,))
        split, whole = (NamedSharding(mesh, spec) for spec in (PartitionSpec("host"), PartitionSpec()))
        rows = jax.make_array_from_callback((len(firsts), len(row)), split, lambda _: row[None])
        return np.asarray(jax.jit(_same, out_shardings=whole)(rows))

    def shared_seed(self, seed: Any) -> int:
        """The user's seed, or a fresh one that is the same on every host."""
        return self.gather(secrets.randbits(32))[0] if seed is None else seed_number(seed)


def _same(value: T) -> T:
    return value


def default_device() -> Any:
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. It starts threads only as they are needed."""
    return ThreadPoolExecutor(1024, thread_name_prefix="mcjax")


@contextmanager
def host_arithmetic(size: int) -> Iterator[None]:
    """NumPy's settings for work on matrices of this size: NaN is a value, and small ones get one thread.

    After the least use, BLAS's other threads spin for a tenth of a second, on cores that the chains need.
    """
    with _blas_lock:
        _blas_users.append(_blas().limit(limits=1) if size < THREADED_SIZE and not any(_blas_users) else None)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _blas_lock:
            if limit := _blas_users.pop():
                limit.restore_original_limits()


@cache
def _blas() -> Any:
    """NumPy's own, and not the one that JAX's linear algebra calls."""
    found = ThreadpoolController()
    return found.select(filepath=[each["filepath"] for each in found.info() if "numpy" in each["filepath"]])


def in_threads(function: Callable[[int], T], count: int, threads: int | None = None) -> list[T]:
    """`function` of each number under `count`, on a thread for each core. Compiled code releases the GIL."""
    if (threads := min(count, threads or cores())) <= 1:
        return [function(number) for number in range(count)]
    double = working_dtype() == np.float64

    def share(thread: int) -> list[T]:
        with jax.enable_x64(bool(double)):  # a scoped setting belongs to one thread
            return [function(number) for number in range(thread, count, threads)]

    others = [_pool(os.getpid()).submit(share, thread) for thread in range(1, threads)]
    shares = [share(0), *(other.result() for other in others)]
    return [shares[number % threads][number // threads] for number in range(count)]

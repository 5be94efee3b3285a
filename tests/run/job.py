"""A checkpointed run in a process of its own, which sends itself a signal at a chosen moment."""

import argparse
import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--signal", default="SIGKILL")
parser.add_argument("--when", choices=["warm-up", "sampling", "writing"])
parser.add_argument("--every", type=float, default=0)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--rank", type=int)
parser.add_argument("--port")
options = parser.parse_args()

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", options.devices)
jax.config.update("jax_compilation_cache_dir", str(options.folder.parent / "cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
if options.rank is not None:
    address = f"127.0.0.1:{options.port}"
    jax.distributed.initialize(address, 2, options.rank, coordinator_bind_address=address)

sys.path.insert(0, str(Path(__file__).parents[1]))
from models import INIT, OBSERVED, POSITIVE_SIGMA, fit_normal, normal_model  # noqa: E402

import mcjax  # noqa: E402
from mcjax.run import loop  # noqa: E402

loop.TURN_SECONDS, savez = 0, np.savez
KERNEL = mcjax.adaptive_metropolis(np.diag([0.2, 0.03]))


def strike(now):
    if now:
        os.kill(os.getpid(), getattr(signal, options.signal))


def watch(stage, steps, planned):
    strike(options.when == stage and steps >= {"warm-up": 150, "sampling": 3000}[stage])


def torn_write(file, **arrays):
    savez(file, **arrays)
    if options.when == "writing" and "record" in arrays and len(list(options.folder.glob("*.draws-*"))) == 2:
        file.truncate(file.tell() // 2)
        strike(True)


def fit(**more):
    return fit_normal(kernel=KERNEL, chains=13, warmup=600, ess=30_000, **more)


np.savez = torn_write
resumed = fit(checkpoint=options.folder, checkpoint_every=options.every, progress=watch)
found = {"resumed": resumed.draws["mu"], "unbroken": fit().draws["mu"], "problem": str(resumed.problem)}
if options.devices > 1 or options.rank is not None:
    found["shards"] = len(resumed.continuation.plan.stepper_at(resumed.continuation.state).groups)
    stacked = OBSERVED + np.arange(5)[:, None] / 5
    batch = mcjax.sample_many(normal_model, INIT, stacked, POSITIVE_SIGMA, KERNEL, seed=0)
    found |= {"batch means": batch.moments.mean[:, 0], "batch converged": batch.converged}
savez(options.folder.parent / f"found-{options.rank or 0}.npz", **found)

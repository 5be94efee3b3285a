"""Turns on JAX's compilation cache in the user's cache folder, so that later commands start sooner."""

import contextlib
import os
from pathlib import Path

import jax
import platformdirs

MOST_BYTES = 2**28  # beyond which JAX drops the programs that were used longest ago


def use_compilation_cache() -> None:
    """Unless JAX's settings turn it off or it cannot be written. A limit that the user has set stands."""
    settings = jax.config.values
    folder = settings["jax_compilation_cache_dir"] or platformdirs.user_cache_dir("mcjax", appauthor=False)
    if not settings["jax_enable_compilation_cache"] or "://" in folder:  # a remote store is left to JAX
        return
    with contextlib.suppress(OSError):
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if not settings["jax_compilation_cache_dir"] and settings["jax_compilation_cache_max_size"] < 0:
            jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)

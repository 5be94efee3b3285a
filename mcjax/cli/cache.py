"""Keep compiled programs in the user's cache folder, so that a later run starts at once.

JAX's own cache saves compiling, but finds a program only after tracing and lowering it, which costs more than
all the fitting. The command runs nothing but this package's code, so it can find a program by name instead.
"""

import contextlib
import hashlib
import io
import os
import pickle
import platform
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from mcjax.core.arrays import working_dtype
from mcjax.run import compiled


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Use the cache inside this block, unless JAX's settings turn it off or it cannot be written."""
    folder = _folder()
    if folder is not None:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if jax.default_backend() == "cpu" and jax.device_count() == 1:
            compiled.shelf = Shelf(folder)
    try:
        yield
    finally:
        compiled.shelf = None


def _folder() -> Path | None:
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    chosen = jax.config.values["jax_compilation_cache_dir"]
    if chosen and "://" in chosen:  # a remote store, which JAX alone knows how to use
        return None
    folder = Path(chosen or platformdirs.user_cache_path("mcjax", appauthor=False))
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


class Shelf:
    """Calls a jitted function, whose first argument is static, through a stored executable."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.origin = folder, _origin()
        self.loaded: dict[Any, tuple[Callable, bool]] = {}
        self.lock = threading.Lock()

    def __call__(self, jitted: Any, static: Any, *arguments: Any) -> Any:
        program, _ = self._entry(jitted, static, arguments)
        # In JAX 0.12 the arrays from a stored program carry a layout that matches no other, so copy them.
        return jax.device_put(jax.tree.map(np.asarray, program(*arguments)))

    def waits_on_pool(self, jitted: Any, static: Any, *arguments: Any) -> bool:
        return self._entry(jitted, static, arguments)[1]

    def _entry(self, jitted: Any, static: Any, arguments: tuple) -> tuple[Callable, bool]:
        leaves, tree = jax.tree.flatten(arguments)
        types = tuple((each.shape, str(each.dtype), each.weak_type) for each in map(jax.typeof, leaves))
        key = jitted.__module__, jitted.__qualname__, static, tree, types, (working_dtype() == np.float64)
        with self.lock:
            if key not in self.loaded:
                self.loaded[key] = self._fetch(key, lambda: jitted.lower(static, *arguments))
            return self.loaded[key]

    def _fetch(self, key: Any, lower: Callable[[], Any]) -> tuple[Callable, bool]:
        path = None
        # A closure has no name to be found by, and a file that is absent or damaged in any way is made again.
        with contextlib.suppress(Exception):
            path = self.folder / f"{_digest((self.origin, key))}.program"
            stored, waits = pickle.loads(path.read_bytes())
            _link_lapack()
            return serialize_executable.deserialize_and_load(*stored), waits
        lowered = lower()
        program, waits = lowered.compile(), compiled.waits_on_pool(lowered)
        if path:
            with contextlib.suppress(Exception):  # one that cannot be stored only makes the next run slower
                content = pickle.dumps((serialize_executable.serialize(program), waits))
                with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
                    file.write(content)
                Path(file.name).replace(path)
        return program, waits


def _digest(value: Any) -> str:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.fast = True  # otherwise the bytes depend on which equal parts are the same object
    pickler.dump(value)
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def _origin() -> str:
    """Everything besides its arguments that decides a program: the code, the settings and the machine."""
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        code.update(path.read_bytes())
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    processor = np.show_config("dicts")["SIMD Extensions"]
    return repr([code.hexdigest(), jax.__version__, jaxlib.__version__, settings, platform.node(), processor])


@cache
def _link_lapack() -> None:
    """JAX links LAPACK when it first lowers a call to it, and a stored program is never lowered."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))

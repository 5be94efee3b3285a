"""Random numbers as a function of a key and the step number, drawn for many steps at once."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mcjax.core.state import Noise

GENERATOR = "philox4x32"  # on a CPU, four times as fast as JAX's default and far quicker to compile
SHARDED_GENERATOR = "threefry2x32"  # JAX 0.10 cannot partition the multiplication in Philox
VECTOR = 16  # rows padded to whole SIMD registers are drawn several times faster


def seed_number(seed: Any) -> int:
    """An int or a JAX key as the one integer that a result records."""
    if isinstance(seed, Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) and seed.shape == ():
        seed = jax.random.key_data(seed)
    words = np.asarray(seed)
    if words.dtype == np.uint32 and words.shape in [(2,), (4,)]:
        return int.from_bytes(words.astype(">u4").tobytes(), "big")
    if (isinstance(seed, int) or (words.dtype.kind in "iu" and words.shape == ())) and int(seed) >= 0:
        return int(seed)
    raise ValueError(f"seed must be a non-negative integer or one JAX key, not {seed!r}")


def key_words(seed: int, *stream: int, count: int = 1) -> np.ndarray:
    """The words of `count` keys of a numbered stream. Made on the host, they cost no compilation."""
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2 * count).reshape(count, 2)


def as_key(words: Any, sharded: bool = False) -> Array:
    return jax.random.wrap_key_data(words, impl=SHARDED_GENERATOR if sharded else GENERATOR)


def to_uniform(bits: Array) -> Array:
    """In float32, at half the cost. The grid of 2^23 points is symmetric and leaves out 0, whose log accepts all."""
    return ((bits.astype(jnp.uint32) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def to_normal(uniform: Array) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)


def draw_rows(key: Array, steps: Array, size: tuple[int, int], chains: int) -> tuple[Array, Array]:
    """For each step, one flat row of normals and then uniforms for all chains, and a key for other needs.

    Rows stay flat because XLA vectorises only the innermost axis.
    """
    word = jax.dtypes.canonicalize_dtype(jnp.uint64)  # one hash gives two numbers, where JAX has 64 bits
    parts = word.itemsize // 4
    width = -(-sum(size) * chains // (VECTOR * parts)) * VECTOR
    bits = jax.vmap(lambda step: jax.random.bits(jax.random.fold_in(key, step), (width,), word))(steps)

    def part(number: Array) -> Array:
        uniform = to_uniform(bits >> 32 * number.astype(word))
        is_normal = jnp.arange(width, dtype=jnp.int32) < size[0] * chains - number * width
        return jnp.where(is_normal, to_normal(uniform), uniform)

    # In a loop, since XLA would otherwise fuse the hash into each part and work it out twice.
    rows = lax.map(part, jnp.arange(parts, dtype=jnp.int32)).swapaxes(0, 1).reshape(len(steps), -1)
    other_key = jax.random.fold_in(key, np.uint32(2**32 - 1))
    return rows, jax.vmap(jax.random.fold_in, (None, 0))(other_key, steps)


def unpack(row: Array, key: Array, size: tuple[int, int], chains: int) -> tuple[Noise, Array]:
    """One step's noise with the chain axis last, and a key that all its chains share."""
    table = row[: sum(size) * chains].reshape(sum(size), chains).astype(float)
    keys = jax.random.split(key, chains + 1)
    return Noise(table[: size[0]], table[size[0] :], keys[1:]), keys[0]


def divide(noise: Noise, sizes: list[tuple[int, int]]) -> list[Noise]:
    """Independent noise for the parts of a composite kernel."""
    ends = np.cumsum(sizes, axis=0)
    return [
        Noise(noise.normal[end[0] - size[0] : end[0]], noise.uniform[end[1] - size[1] : end[1]], key)
        for size, end, key in zip(sizes, ends, jax.random.split(noise.key, len(sizes)), strict=True)
    ]

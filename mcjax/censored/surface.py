"""The value, gradient and Hessian of many models' log-likelihoods at once.

JAX differentiates each term in its own edges, on blocks of a fixed length, and NumPy applies the chain rule.
So one compiled program for each kind of term serves data of every shape.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mcjax.censored.likelihood import LEAST_QUICK, quick_cells
from mcjax.censored.models import KINDS, Model, Terms, padded, stacked
from mcjax.core.programs import Program
from mcjax.special.bivariate import regular
from mcjax.special.rectangle import Rectangle, log_probability

SHORT, LONG = 256, 8192  # block lengths; the long one is compiled only for data that repay it
PIECE = 1 << 22  # design entries handled at a time


def _block(kind: str, inputs: Array) -> Array:
    function, _, correlated = KINDS[kind]
    if kind == "cell":
        function, inputs = partial(function, value=inputs[-1]), inputs[:-1]

    def gradient(*rows: Array) -> tuple[tuple[Array, ...], Array]:
        value, back = jax.vjp(
            lambda *z: function(*z[:-1], jnp.tanh(z[-1])) if correlated else function(*z), *rows
        )
        return back(jnp.ones_like(value)), value

    slopes, push, value = jax.linearize(gradient, *inputs, has_aux=True)
    curvature = jax.vmap(lambda unit: push(*(jnp.full_like(value, entry) for entry in unit)))(
        jnp.eye(len(inputs))
    )
    return jnp.concatenate(
        lax.optimization_barrier([value[None], *(slope[None] for slope in slopes), *curvature])
    )


def _cell_values(accurate: bool, inputs: Array) -> Array:
    box = regular(Rectangle(*inputs[:4], jnp.tanh(inputs[4])))[0]  # type: ignore[call-arg]
    return (log_probability(box) if accurate else jnp.log(quick_cells(*box)))[None]


_BLOCKS = {kind: Program(_block, kind) for kind in KINDS}
_QUICK, _ACCURATE = Program(_cell_values, False), Program(_cell_values, True)


def term_derivatives(kind: str, inputs: np.ndarray) -> np.ndarray:
    """For each row of edges (then atanh(rho), if the kind has it): the value, gradient and flat Hessian."""
    if kind == "cell":  # valued apart, since the accurate routine is slow to compile and seldom needed
        values = _in_blocks(_QUICK, inputs)
        if (small := ~(values[:, 0] >= math.log(LEAST_QUICK))).any():
            values[small] = _in_blocks(_ACCURATE, inputs[small])
        inputs = np.hstack([inputs, values])
    return _in_blocks(_BLOCKS[kind], inputs)


def prepare(kinds: Iterable[str]) -> None:
    """Start compiling what these kinds of term need, side by side."""
    with jax.enable_x64(True):
        for kind in kinds:
            _, edges, correlated = KINDS[kind]
            _BLOCKS[kind].prepare(np.zeros((edges + correlated + (kind == "cell"), SHORT)))
            if kind == "cell":
                _QUICK.prepare(np.zeros((5, SHORT)))


def _in_blocks(program: Program, inputs: np.ndarray) -> np.ndarray:
    count, width = inputs.shape
    length = SHORT if count < 8 * LONG else LONG
    filler = np.broadcast_to(np.arange(width) / 2 - 1, (-count % length, width))
    blocks = np.concatenate([inputs, filler]).reshape(-1, length, width).mT.copy()
    with jax.enable_x64(True):
        return np.concatenate([np.asarray(block).T for block in list(map(program, blocks))])[:count]


class Surface:
    """Models padded to one size. `free` marks the parameters that each one has."""

    def __init__(self, models: Sequence[Model], rho_prior: bool = False) -> None:
        self.size = max(model.size for model in models)
        self.terms = stacked([model.terms for model in models], self.size)
        self.powers = padded([model.powers for model in models], [self.size])
        self.free = np.arange(self.size) < np.array([[model.size] for model in models])
        self.free[:, 0] = [model.paired for model in models]
        self.rho_prior = rho_prior  # add the log density of a uniform rho, in atanh(rho)

    def __call__(self, which: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Evaluate model `which[i]` at parameters `at[i]`. The value is -inf where they are impossible."""
        scales = np.where(self.powers[which] > 0, at, 1)
        possible = (scales > 0).all(1)
        scales[~possible] = 1
        powers, diagonal = self.powers[which], np.arange(self.size)
        value, gradient = (powers * np.log(scales)).sum(1), powers / scales
        hessian = np.zeros((*at.shape, self.size))
        hessian[:, diagonal, diagonal] = -gradient / scales
        if self.rho_prior:
            rho = np.tanh(at[:, 0])
            value -= 2 * np.log(np.cosh(at[:, 0]))
            gradient[:, 0] -= 2 * rho
            hessian[:, 0, 0] -= 2 * (1 - rho**2)
        step = max(1, PIECE // (len(which) * 5 * min(self.size, 12)))
        with np.errstate(invalid="ignore", over="ignore"):
            for kind, terms in self.terms.items():
                for first in range(0, terms.weights.shape[1], step):
                    piece = Terms(*(part[which, first : first + step] for part in terms))
                    _accumulate(kind, piece, at, value, gradient, hessian)
            possible &= np.isfinite(value + hessian.sum((1, 2)))
        return np.where(possible, value, -np.inf), gradient, hessian


def _accumulate(
    kind: str, terms: Terms, at: np.ndarray, value: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> None:
    lanes, count, edges, size = terms.design.shape
    design = terms.design.reshape(lanes, -1, size)
    inputs = (design @ at[..., None]).reshape(terms.offset.shape) + terms.offset
    if correlated := KINDS[kind][2]:
        inputs = np.concatenate([inputs, np.broadcast_to(at[:, None, :1], (lanes, count, 1))], -1)
    width, used = inputs.shape[-1], terms.weights > 0
    if not used.any():
        return
    found = np.zeros((lanes, count, 1 + width + width**2))
    found[used] = term_derivatives(kind, inputs[used]) * terms.weights[used, None]
    slopes, curvature = found[..., 1 : 1 + width], found[..., 1 + width :].reshape(lanes, count, width, width)
    value += found[..., 0].sum(1)
    if correlated:
        gradient[:, 0] += slopes[..., -1].sum(1)
        hessian[:, 0, 0] += curvature[..., -1, -1].sum(1)
    if size == 1:
        return
    gradient += (slopes[..., :edges].reshape(lanes, 1, -1) @ design)[:, 0]
    hessian += design.mT @ (curvature[..., :edges, :edges] @ terms.design).reshape(design.shape)
    if correlated:
        cross = (curvature[..., -1, :edges].reshape(lanes, 1, -1) @ design)[:, 0]
        hessian[:, 0] += cross
        hessian[:, :, 0] += cross

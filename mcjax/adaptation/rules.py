"""Rules for the `scale` and `factor` of a walk. Each keeps them in a bounded set, as validity needs."""

from typing import Any, ClassVar, NamedTuple

from jax import Array

from mcjax.core.arrays import cholesky, matmul, namespace, select
from mcjax.core.gaussian import Gaussian, second_moment
from mcjax.core.pytree import Node, PyTree
from mcjax.core.state import Info

BOUND = 1e8  # no step grows or shrinks by more than this factor


class Rule(Node):
    """Subclass this and write `observe` and `update`."""

    every: ClassVar[int] = 1  # steps between updates, when each chain adapts alone

    def init(self, tuning: Any, guess: Gaussian) -> tuple[PyTree, PyTree]:
        """The tuning in the form that the rule needs, and the rule's own memory."""
        return tuning, None

    def observe(self, tuning: Any, memory: Any, info: Info) -> PyTree:
        """Means over the last axis of `info`, which runs over the steps since the last update."""
        return info.probability.mean(-1)

    def update(self, tuning: Any, memory: Any, means: Any, gain: Array) -> tuple[PyTree, PyTree]:
        raise NotImplementedError(f"{type(self).__name__} must define update")


def _rescaled(tuning: Any, log_change: Array) -> Any:
    xp = namespace(log_change)
    return tuning._replace(scale=xp.clip(tuning.scale * xp.exp(log_change), 1 / BOUND, BOUND))


class Scale(Rule):
    """Move the log of the scale towards a target acceptance (Andrieu and Thoms, 2008)."""

    acceptance: float = 0.234

    def update(self, tuning: Any, memory: None, means: Array, gain: Array) -> tuple[PyTree, None]:
        # Near its best, a walk's acceptance falls by about 0.4 for each unit of log scale.
        return _rescaled(tuning, 2.5 * gain * (means - self.acceptance)), None


class Batches(Rule):
    """After each 50 steps, move each log scale a little towards 0.44 (Roberts and Rosenthal, 2009)."""

    acceptance: float = 0.44
    largest: float = 0.01
    every: ClassVar[int] = 50

    def update(self, tuning: Any, memory: None, means: Array, gain: Array) -> tuple[PyTree, None]:
        xp = namespace(means)
        return _rescaled(tuning, xp.minimum(self.largest, gain) * xp.sign(means - self.acceptance)), None


class Nudge(Rule):
    """Lengthen an integer walk's reach by one after an acceptance, and shorten it after a rejection."""

    most: float = 20

    def observe(self, tuning: Any, memory: None, info: Info) -> Array:
        return info.accepted.mean(-1, dtype=float)

    def update(self, tuning: Any, memory: None, means: Array, gain: Array) -> tuple[PyTree, None]:
        return tuning._replace(
            scale=namespace(means).clip(tuning.scale + gain * (2 * means - 1), 1, self.most)
        ), None


class History(NamedTuple):
    """In units of the first proposal's standard deviations."""

    unit: Array
    mean: Array
    covariance: Array
    points: Array


class Covariance(Rule):
    """Propose with 2.38^2 / d times the covariance of the past (Haario, Saksman and Tamminen, 2001)."""

    def init(self, tuning: Any, guess: Gaussian) -> tuple[PyTree, History]:
        size, step = len(guess.mean), _as_gaussian(tuning, guess)
        unit = step.matrix / step.sd[:, None]
        covariance = matmul(unit, unit.T) * size / 2.38**2
        return tuning._replace(factor=step.matrix), History(
            step.sd, guess.mean / step.sd, covariance, namespace(guess).ones(())
        )

    def observe(self, tuning: Any, memory: History, info: Info) -> tuple[Array, Array]:
        offset = (info.detail.position / memory.unit[:, None] - memory.mean[:, None]).clip(-BOUND, BOUND)
        return offset.mean(1), second_moment(offset)

    def update(self, tuning: Any, memory: History, means: Any, gain: Array) -> tuple[PyTree, History]:
        xp = namespace(means)
        size, weight = len(memory.mean), xp.minimum(gain, 1 / (memory.points + 1))
        shift = weight * means[0]
        covariance = (1 - weight) * memory.covariance + weight * means[1] - xp.outer(shift, shift)
        root = cholesky(covariance + xp.eye(size) / BOUND**2)
        factor = xp.where(
            xp.isfinite(root).all(), 2.38 / size**0.5 * memory.unit[:, None] * root, tuning.factor
        )
        return tuning._replace(factor=factor), History(
            memory.unit, memory.mean + shift, covariance, memory.points + 1
        )


class Robust(Rule):
    """Stretch or squeeze the proposal along the direction just tried, towards an acceptance (Vihola, 2012)."""

    acceptance: float = 0.234

    def init(self, tuning: Any, guess: Gaussian) -> tuple[PyTree, Array]:
        step = _as_gaussian(tuning, guess)
        return tuning._replace(factor=step.matrix), step.sd

    def observe(self, tuning: Any, memory: Array, info: Info) -> Array:
        direction = info.detail.normal / namespace(info).linalg.norm(info.detail.normal, axis=0)
        return matmul(direction * (info.probability - self.acceptance), direction.T) / direction.shape[1]

    def update(self, tuning: Any, memory: Array, means: Array, gain: Array) -> tuple[PyTree, Array]:
        xp = namespace(means)
        size = len(memory)
        factor = matmul(tuning.factor, cholesky(xp.eye(size) + xp.minimum(1, size * gain) * means))
        growth = xp.concatenate([xp.linalg.norm(factor, axis=1), abs(xp.diag(factor))]) / xp.tile(memory, 2)
        before = xp.diag(tuning.factor) == 0  # a matrix that is not triangular has no floor to read there
        bounded = xp.all(growth < BOUND) & xp.all((growth > 1 / BOUND) | xp.tile(before, 2))
        return select(bounded, tuning._replace(factor=factor), tuning), memory


def _as_gaussian(tuning: Any, guess: Gaussian) -> Gaussian:
    if not hasattr(tuning, "factor"):
        raise TypeError("this rule tunes a random walk or delayed rejection, not this kernel")
    return Gaussian(
        guess.mean,
        tuning.factor if tuning.factor.ndim else namespace(guess).full_like(guess.mean, tuning.factor),
    )

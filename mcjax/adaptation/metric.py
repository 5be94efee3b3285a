"""A metric learned from positions and gradients together.

For a normal target, the S that solves S Cov(gradient) S = Cov(position) is the covariance itself, from as
few as d + 1 points anywhere. It is held as a diagonal and then stretches along a few, or all, directions.
"""

from typing import Any, NamedTuple

from jax import Array, lax

from mcjax.core.arrays import branch, cholesky, eigh, inverse, matmul, namespace, working_dtype
from mcjax.core.gaussian import Gaussian, second_moment, times

LOW_RANK = 24
ALWAYS_DENSE = 64  # up to this size every direction is used
DIAGONAL_ONLY = 1500  # above this size none is, since the d x d statistics would cost more than they save
WORTH_DENSE = 40.0  # the ratio of variances that the low rank may leave unexplained


class Metric(NamedTuple):
    mean: Array
    sd: Array
    directions: Array  # orthonormal rows, the most stretched or squeezed first
    variances: Array  # along them, once `sd` is divided out
    dense: Array  # whether directions past the low rank are in use

    def _times_power(self, power: float, vector: Array, before: Any = 1.0, after: Any = 1.0) -> Array:
        """Apply a power of the stretches, between two scalings."""
        if 0 < len(self.variances) <= ALWAYS_DENSE:  # XLA forms the matrix once, outside the loop over steps
            rows = self.directions * self.variances[:, None] ** (power / 2)
            return times(matmul((rows * after).T, rows * before), vector)

        def along(rank: int) -> Array:
            rows = self.directions[:rank]
            return vector + times(rows.T, (self.variances[:rank] ** power - 1) * times(rows, vector))

        vector = before * vector
        if not len(self.variances):
            return after * vector
        return after * lax.cond(self.dense, lambda: along(len(self.variances)), lambda: along(LOW_RANK))

    def colour(self, white: Array) -> Array:
        """F white, where F F' is the covariance."""
        return self._times_power(0.5, white, after=self.sd)

    def whiten(self, offset: Array) -> Array:
        """The inverse of `colour`."""
        return self._times_power(-0.5, offset, before=1 / self.sd)

    def whiten_gradient(self, gradient: Array) -> Array:
        """F' gradient."""
        return self._times_power(0.5, gradient, before=self.sd)

    def covariance_times(self, gradient: Array) -> Array:
        return self._times_power(1, gradient, self.sd, self.sd)


class Scatter(NamedTuple):
    """Means of positions, or of gradients, in the units of the metric that was in use."""

    mean: Array
    square: Array  # a matrix, or its diagonal alone for a very large target

    @classmethod
    def of(cls, columns: Array) -> "Scatter":
        return cls(
            columns.mean(1), second_moment(columns) if len(columns) <= DIAGONAL_ONLY else (columns**2).mean(1)
        )

    @property
    def variance(self) -> Array:
        xp = namespace(self)
        return xp.maximum((xp.diag(self.square) if self.square.ndim == 2 else self.square) - self.mean**2, 0)

    @property
    def covariance(self) -> Array:
        return self.square - self.mean[:, None] * self.mean


def first_metric(guess: Gaussian) -> Metric:
    xp = namespace(guess)
    size = len(guess.mean)
    if guess.factor.ndim == 1 or size > DIAGONAL_ONLY:
        rank = size if size <= DIAGONAL_ONLY else 0
        return Metric(guess.mean, guess.sd, xp.eye(rank, size), xp.ones(rank), xp.array(False))
    unit = guess.factor / guess.sd[:, None]
    return _from_spectrum(guess.mean, guess.sd, matmul(unit, unit.T))


def learned_metric(old: Metric, positions: Scatter, gradients: Scatter, points: Array) -> Metric:
    xp = namespace(positions)
    size = len(old.mean)
    ratio = xp.nan_to_num((positions.variance / gradients.variance) ** 0.25, nan=1, posinf=1)
    ratio = xp.where(ratio > 0, xp.clip(ratio, 1e-2, 1e2), 1)
    mean, sd = old.mean + old.sd * positions.mean, old.sd * ratio
    if positions.square.ndim == 1:
        return old._replace(mean=mean, sd=sd)

    def with_directions() -> Metric:
        scaling = xp.outer(ratio, ratio)
        # The ridge leaves alone any direction in which neither positions nor gradients have varied.
        ridge = xp.finfo(working_dtype()).eps ** 0.8 * (positions.variance / ratio**2).max() * xp.eye(size)
        root = cholesky(gradients.covariance * scaling + ridge)
        values, vectors = eigh(matmul(root.T, matmul(positions.covariance / scaling + ridge, root)))
        factor = matmul(inverse(root).T, vectors * abs(values) ** 0.25)
        return _from_spectrum(mean, sd, matmul(factor, factor.T))

    def diagonal() -> Metric:
        # Directions found in other units no longer hold; without enough points to refit them, they stand.
        return old._replace(mean=mean, sd=xp.where(xp.all(old.variances == 1), sd, old.sd))

    return branch(points > 1.5 * size, with_directions, diagonal)


def _from_spectrum(mean: Array, sd: Array, covariance: Array) -> Metric:
    xp = namespace(covariance)
    variances, vectors = eigh(covariance)
    variances = xp.maximum(variances, variances[-1] * xp.finfo(working_dtype()).eps)
    typical = variances[len(sd) // 2]
    order = xp.argsort(-abs(xp.log(variances / typical)))
    variances = variances[order] / typical
    rest = variances[min(LOW_RANK, len(sd) - 1) :]
    return Metric(
        mean, sd * xp.sqrt(typical), vectors.T[order], variances, rest.max() > WORTH_DENSE * rest.min()
    )

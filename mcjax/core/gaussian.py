"""Normal laws held as a mean and a square root of the covariance."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from mcjax.core.arrays import inverse, matmul, namespace

FUSED_SIZE = 12  # up to here a multiply and sum fuses with its neighbours, and beats a matrix library


class Gaussian(NamedTuple):
    """`factor` is a matrix F with covariance F F', or a vector of standard deviations."""

    mean: Any
    factor: Any

    @property
    def sd(self) -> Array:
        return self.factor if self.factor.ndim == 1 else namespace(self).linalg.norm(self.factor, axis=1)

    @property
    def inverse(self) -> Array:
        """Of the matrix. Rows are scaled first, so that it is as accurate whatever the units."""
        return inverse(self.matrix / self.sd[:, None]) / self.sd

    @property
    def conditional_sd(self) -> Array:
        """Of each coordinate given all the others."""
        return self.factor if self.factor.ndim == 1 else 1 / namespace(self).linalg.norm(self.inverse, axis=0)

    def marginal(self, index: Any) -> "Gaussian":
        if self.factor.ndim == 1:
            return Gaussian(self.mean[index], self.factor[index])
        return Gaussian(self.mean[index], namespace(self).linalg.qr(self.factor[index].T, mode="r").T)

    @property
    def matrix(self) -> Array:
        """The factor as a matrix, whichever way it is held."""
        return namespace(self).diag(self.factor) if self.factor.ndim == 1 else self.factor


def times(factor: Array, vector: Array) -> Array:
    """Apply a scalar, a diagonal or a matrix."""
    if jnp.ndim(factor) < 2:
        return factor * vector
    if max(factor.shape) > FUSED_SIZE:
        return matmul(factor, vector)
    return (factor * vector).sum(-1)


def second_moment(columns: Array) -> Array:
    return matmul(columns, columns.T) / columns.shape[1]

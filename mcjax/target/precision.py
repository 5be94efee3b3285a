"""Whether floats are fine enough for a target."""

from typing import Any

import numpy as np

COARSEST_DENSITY = 0.01  # the gap between neighbouring values of the log density
COARSEST_POSITION = 0.1  # the same for a parameter, in standard deviations


def coarseness(position: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The gap between neighbouring floats over the SD, for the worst coordinate along the last axis."""
    return (np.finfo(position.dtype).eps * abs(position) / np.where(sd > 0, sd, np.inf)).max(-1)


def precision_complaint(dtype: np.dtype, log_density: Any, coarseness: Any) -> str | None:
    """Why rounding would distort the draws, if it would."""
    rounding = np.finfo(dtype).eps * abs(log_density)
    remedy = "rescale the model, or drop constant terms from the density"
    if dtype == np.float32:
        remedy = 'call jax.config.update("jax_enable_x64", True) before making any array'
    if coarseness > COARSEST_POSITION:
        return f"{dtype} is too coarse for a parameter that is so large beside its spread: {remedy}"
    if not rounding <= COARSEST_DENSITY:
        return (
            f"{dtype} is too coarse for a log density of {log_density:.3g}, whose rounding errors of about "
            f"{rounding:.2g} would distort acceptance: {remedy}"
        )
    return None

"""ArviZ's diagnostics of named draws, and the verdict that they give."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mcjax.core.pytree import entry_labels
from mcjax.run.monitor import SHORT_CHAINS, SUPERCHAINS
from mcjax.run.settings import R_HAT_LIMIT

if TYPE_CHECKING:
    import pandas as pd

Draws = Mapping[str, np.ndarray]


def columns(draws: Draws) -> tuple[list[str], np.ndarray]:
    """A label for each scalar, and their draws as (scalar, chain, draw)."""
    labels = [label for name, leaf in draws.items() for label in entry_labels(name, leaf.shape[2:])]
    parts = [np.moveaxis(leaf.reshape(*leaf.shape[:2], -1), -1, 0) for leaf in draws.values()]
    return labels, np.concatenate(parts, dtype=float)


def r_hat_and_ess(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised R-hat and bulk ESS over the last two axes, (chain, draw). NaN where nothing moves."""
    from arviz_stats.base import array_stats

    chains, draws = values.shape[-2:]
    with np.errstate(all="ignore"):
        if chains > SHORT_CHAINS:
            return _nested(values)
        # ArviZ wants two chains. The halves of one are what Stan compares.
        halved = values if chains > 1 else values[..., draws % 2 :].reshape(*values.shape[:-2], 2, -1)
        r_hat, ess = array_stats.rhat(halved), array_stats.ess(values, method="bulk")
    return r_hat, np.where(np.isnan(r_hat), np.nan, ess)


def _nested(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nested R-hat (Margossian and others, 2024), and ESS from the spread of the many chains' means."""
    from arviz_stats.base import array_stats

    chains = values.shape[-2]
    whole = chains // SUPERCHAINS * SUPERCHAINS
    groups = np.arange(whole) % SUPERCHAINS
    # Ranking millions of draws would take minutes; squashing guards as well against heavy tails.
    low, centre, high = np.quantile(values[..., -1:], [0.16, 0.5, 0.84], axis=-2, keepdims=True)
    squashed = np.tanh((values - centre) / np.where(high > low, 2 * (high - low), 1))
    forms = (squashed[..., :whole, :], abs(squashed[..., :whole, :]))
    bulk, folded = (array_stats.rhat_nested(form, groups, method="identity") for form in forms)
    ess = chains * squashed.var((-2, -1)) / squashed.mean(-1).var(-1, ddof=1)
    return np.where(folded > bulk, folded, bulk), ess


def standard_error(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the mean over the last two axes, (chain, draw)."""
    from arviz_stats.base import array_stats

    chains = values.shape[-2]
    if chains > SHORT_CHAINS:
        # Chains that share a start are not independent, but their groups are.
        means = np.stack([values[..., group::SUPERCHAINS, :].mean((-2, -1)) for group in range(SUPERCHAINS)])
        return np.maximum(
            means.std(0, ddof=1) / SUPERCHAINS**0.5, values.mean(-1).std(-1, ddof=1) / chains**0.5
        )
    return array_stats.mcse(values, method="mean")


def summary(draws: Draws, probability: float) -> "pd.DataFrame":
    import arviz_base
    import arviz_stats
    import pandas as pd

    if len(next(iter(draws.values()))) <= SHORT_CHAINS:
        floats = {name: np.ascontiguousarray(leaf, float) for name, leaf in draws.items()}
        data = arviz_base.dict_to_dataset(floats, check_conventions=False, index_origin=0)
        with np.errstate(all="ignore"):
            table = arviz_stats.summary(data, ci_prob=probability, ci_kind="eti", round_to="none")
        return pd.DataFrame(table)
    labels, values = columns(draws)
    low, high = np.quantile(
        values.reshape(len(labels), -1), [(1 - probability) / 2, (1 + probability) / 2], axis=1
    )
    r_hat, ess = r_hat_and_ess(values)
    interval = {f"eti{100 * probability:.0f}_lb": low, f"eti{100 * probability:.0f}_ub": high}
    moments = {"mean": values.mean((1, 2)), "sd": values.std((1, 2), ddof=1)}
    return pd.DataFrame(
        moments | interval | {"ess_bulk": ess, "r_hat": r_hat, "mcse_mean": standard_error(values)}, labels
    )


def complaint(labels: list[str], r_hat: np.ndarray, ess: np.ndarray, needed_ess: float) -> str | None:
    """What is wrong with the worst quantity, or None if all have converged."""
    with np.errstate(all="ignore"):
        badness = np.maximum((r_hat - 1) / (R_HAT_LIMIT - 1), needed_ess / ess)
    if not len(labels) or np.all((r_hat < R_HAT_LIMIT) & (ess >= needed_ess)):
        return None
    worst = int(np.argmax(badness))  # a NaN counts as the greatest
    if np.isnan(badness[worst]):
        return (
            f"{labels[worst]} has too few distinct draws to judge. "
            "Take more draws; if it never moves, the steps are too long or the support is a single point"
        )
    advice = "Take more draws (by extend, draws= or max_draws=); if the model is a hierarchy, non-centre it"
    if r_hat[worst] > 1.2:
        advice = (
            "The chains disagree: check that the density is proper and identified, "
            "and try mcjax.parallel_tempering() if it has separate modes"
        )
    return (
        f"the worst parameter, {labels[worst]}, has R-hat {r_hat[worst]:.3f} (wanted under {R_HAT_LIMIT}) "
        f"and ESS {ess[worst]:,.0f} (wanted {needed_ess:,.0f}). {advice}"
    )

"""One data set on its way from columns to a `Fit`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from mcjax.censored.estimation import Solution
from mcjax.censored.margins import Margin, Rows, margin_of
from mcjax.censored.models import Model
from mcjax.censored.naive import naive_figures
from mcjax.censored.reading import Column
from mcjax.censored.results import Check, Correlation, Estimate, Fit, Status, Variable


@dataclass(eq=False)
class Study:
    """Columns, and what has been found for each (`singles`) and for each pair that has a model (`pairs`)."""

    margins: list[Margin]
    notes: list[str]
    singles: dict[int, Solution] = field(default_factory=dict)
    pairs: dict[tuple[int, int], Solution] = field(default_factory=dict)
    draws: dict[str, np.ndarray] = field(default_factory=dict)
    posterior: dict[str, dict[str, Any]] = field(default_factory=dict)  # figures, by parameter name
    unsettled: set[str] = field(default_factory=set)  # the parameters whose chains did not converge

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Rows, notes: Sequence[str] = ()) -> "Study":
        study = cls([margin_of(column, rows) for column in columns], list(notes))
        for margin in study.margins:
            empty = [level for level in margin.column.levels if level not in margin.levels]
            if margin.column.kind == "ordinal" and margin.usable and empty:
                study.notes.append(
                    f"{margin.column.name}: left out the empty categor{'y' if len(empty) == 1 else 'ies'} "
                    f"{', '.join(empty)}, since a free threshold needs counts on both sides."
                )
        return study

    def __post_init__(self) -> None:
        columns = [margin.column for margin in self.margins]
        self.counts, self.means, self.sds, self.naive = naive_figures(columns, self.margins[0].rows.weights)

    def rho_name(self, i: int, j: int) -> str:
        names = self.margins[i].column.name, self.margins[j].column.name
        return "rho" if len(self.margins) == 2 else f"rho[{names[0]}, {names[1]}]"

    def pair_models(self, two_step: bool) -> dict[tuple[int, int], tuple[Model, np.ndarray]]:
        """Each pair whose correlation the data can speak to, with a start."""
        found = {}
        for i, j in combinations(self.singles, 2):
            model = Model.of(self.margins[i], self.margins[j])
            shared = model.classes[:, model.complete]
            if shared.size and (shared != shared[:, :1]).any(1).all():
                guess = np.arctanh(np.clip(1.1 * np.nan_to_num(self.naive[i, j]), -0.95, 0.95))
                start = np.concatenate([[guess], self.singles[i].at[1:], self.singles[j].at[1:]])
                found[i, j] = (model.two_step(start), start[:1]) if two_step else (model, start)
        return found

    @property
    def whole(self) -> Solution | None:
        """The pair's solution, if it describes the margins too."""
        pair = self.pairs.get((0, 1))
        return pair if len(self.margins) == 2 and pair and pair.model.given is None else None

    def record(self, names: Sequence[str], draws: np.ndarray, result: Any) -> None:
        """Keep and summarise `draws`, by (name, chain, draw), which are the first of what `result` kept."""
        flat, kept = draws.reshape(len(names), -1), slice(-result.draws.shape[-1], None)
        ordered = np.sort(flat, axis=1)
        below, part = np.divmod(np.array([0.025, 0.975]) * (flat.shape[1] - 1), 1)
        low, high = (ordered[:, below.astype(int)] * (1 - part) + ordered[:, below.astype(int) + 1] * part).T
        r_hat, ess = result.moments.r_hat[kept], result.moments.ess[kept]
        columns = {
            "mean": flat.mean(1),
            "sd": flat.std(1, ddof=1),
            "low": low,
            "high": high,
            "r_hat": r_hat,
            "ess": ess,
        }
        for i, name in enumerate(names):
            self.draws[name] = draws[i]
            self.posterior[name] = {figure: float(values[i]) for figure, values in columns.items()}
        if not result.converged:
            self.unsettled.update(names)

    def fit(self, checks: dict[Solution, Check], **settings: Any) -> Fit:
        variables = {margin.column.name: self._variable(i) for i, margin in enumerate(self.margins)}
        pairs = [self._correlation(i, j, checks) for i, j in combinations(range(len(self.margins)), 2)]
        notes = [part.note for part in (*variables.values(), *pairs) if part.note]  # type: ignore[attr-defined]
        fit = Fit(
            variables,
            pairs,
            notes=tuple(dict.fromkeys(self.notes + notes)),
            columns=tuple(margin.column for margin in self.margins),
            weights=self.margins[0].rows.weights,
            covariates=self.margins[0].rows.covariates,
            draws=self.draws,
            **settings,
        )
        least = fit.least_eigenvalue
        if least is None or least > 0:
            return fit
        note = (
            f"The pairwise matrix is not positive definite: its least eigenvalue is {least:.3g}. It is shown "
            "unrepaired; the joint fit (joint=True, or --joint) gives one that is."
        )
        return replace(fit, notes=(*fit.notes, note))

    def _estimate(self, name: str, ml: Estimate | None) -> Estimate:
        estimate = ml or Estimate()
        return replace(estimate, **self.posterior[name]) if name in self.posterior else estimate

    def _variable(self, i: int) -> Variable:
        margin, name = self.margins[i], self.margins[i].column.name
        naive = (_number(self.means[i]), _number(self.sds[i]))
        plain = Variable(
            name, margin.column.kind, _count(self.counts[i, i]), "not identified", *naive, note=margin.flaw
        )
        if not margin.usable:
            return plain
        single = self.singles[i]
        ml = single.estimates or (self.whole.estimates if self.whole else {})
        estimates = [self._estimate(each, ml.get(each)) for each in margin.names]
        own, coefficients = estimates[: margin.own], estimates[margin.own :]
        status: Status = "not identified" if margin.flaw else "ok"
        note = margin.flaw
        if not margin.ordinal and own[1].profile and own[1].profile[1] == np.inf:
            status, note = (
                "not identified",
                f"{name}: the data put no upper limit on its SD, and so none on its mean.",
            )
        if self.unsettled.intersection(margin.names):
            status, note = "not converged", f"{name}: {_UNSETTLED}"
        return replace(
            plain,
            status=status,
            note=note,
            coefficients=dict(zip(margin.rows.names, coefficients, strict=True)),
            log_likelihood=_number(single.log_likelihood),
            **(
                {"thresholds": tuple(own), "levels": margin.levels}
                if margin.ordinal
                else {"mean": own[0], "sd": own[1]}
            ),  # type: ignore[arg-type]
        )

    def _correlation(self, i: int, j: int, checks: dict[Solution, Check]) -> Correlation:
        first, second = self.margins[i], self.margins[j]
        a, b, count = first.column.name, second.column.name, _count(self.counts[i, j])
        naive, name, pair = _number(self.naive[i, j]), self.rho_name(i, j), self.pairs.get((i, j))
        if pair is None:
            cause = (
                "one of them never varies in the rows that hold both."
                if count
                else "no row holds both values."
            )
            flaws = [margin.flaw for margin in (first, second) if not margin.usable]
            return Correlation(
                a, b, count, "not identified", naive, note=flaws[0] if flaws else f"{a} and {b}: {cause}"
            )
        status, note = ("not converged", _UNSETTLED) if name in self.unsettled else (pair.status, pair.note)
        rho = self._estimate(name, pair.estimates.get("rho"))
        note = note and f"{a} and {b}: {note}"
        return Correlation(
            a, b, count, status, naive, rho, _number(pair.log_likelihood), checks.get(pair), note
        )


_UNSETTLED = "the chains did not converge, so do not rely on the posterior figures."


def _number(value: float | None) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None


def _count(total: float) -> float:
    return round(total) if abs(total - round(total)) < 1e-9 else float(total)

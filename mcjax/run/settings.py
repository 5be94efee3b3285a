"""What the user asked of a run."""

import numbers
from dataclasses import dataclass

from mcjax.core.checks import whole_number
from mcjax.results.verdict import LEAST_ESS


@dataclass(frozen=True)
class Settings:
    chains: int
    warmup: int | None
    draws: int | None
    ess: float
    max_draws: int | None
    thin: int
    seed: int
    moments_only: bool

    def __post_init__(self) -> None:
        for name, least in [("chains", 1), ("warmup", 0), ("draws", 1), ("max_draws", 1), ("thin", 1)]:
            value = getattr(self, name)
            if value is not None or name == "thin":
                object.__setattr__(self, name, whole_number(name, value, least))
        if not isinstance(self.ess, numbers.Real) or not 0 < float(self.ess) < float("inf"):
            raise ValueError(f"ess must be a positive number, not {self.ess!r}")
        object.__setattr__(self, "ess", float(self.ess))

    @property
    def needed_ess(self) -> float:
        return self.ess if self.draws is None else min(self.ess, LEAST_ESS)

"""Exact Metropolis-Hastings chains, with fixed or adaptive proposals, on the states 0 ... n - 1."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcjax.convergence.finite import FiniteChain, at_steps, probability_matrix, start_law, total_variation
from mcjax.core.checks import whole_number

DENSE_JOINT_STATES = 200  # up to here a dense product costs less than a call to a sparse one


def walk_proposal(states: int, reach: int = 1) -> sparse.csr_array:
    """That of `integer_walk`: uniform on x - reach ... x + reach except x. Steps off the ends are lost."""
    states, reach = whole_number("states", states, 2), whole_number("reach", reach, 1)
    furthest = min(reach, states - 1)
    jumps = [jump for jump in range(-furthest, furthest + 1) if jump]
    return sparse.diags_array([0.5 / reach] * len(jumps), offsets=jumps, shape=(states, states), format="csr")


class MetropolisChain(FiniteChain):
    """The chain that proposes by a matrix and accepts by the Metropolis-Hastings rule.

    Args:
        weights: of the target, up to a constant; their logs if `log` is true.
        proposal: Q(x, y), dense or sparse. What a row lacks of 1 is proposed outside the space and rejected.
    """

    def __init__(self, weights: ArrayLike, proposal: Any, *, log: bool = False) -> None:
        log_weights = _log_weights(weights, log)
        proposal = probability_matrix(proposal, "the proposal")
        if proposal.shape[0] != len(log_weights):
            raise ValueError(f"there are {len(log_weights)} weights, but the proposal is {proposal.shape}")
        origin, end = proposal.nonzero()
        forward, backward = proposal.data, proposal[end, origin] if proposal.nnz else proposal.data
        with np.errstate(all="ignore"):
            log_ratio = log_weights[end] - log_weights[origin] + np.log(backward / forward)
        # Between two states of weight 0 the chain moves freely, so that it can find the support.
        chance = np.exp(np.minimum(np.nan_to_num(log_ratio, nan=0), 0))
        self.target = np.exp(log_weights) / np.exp(log_weights).sum()
        self.accepted = sparse.csr_array((forward * chance, (origin, end)), proposal.shape)
        rejected = 1 - self.accepted.sum(1)
        self.rejected = sparse.diags_array(
            np.where(rejected > 1e-14, rejected, 0)
        )  # or rounding hides a period
        super().__init__(self.accepted + self.rejected)

    @property
    def acceptance(self) -> float:
        """The share of proposals accepted in the long run."""
        return float(self.stationary @ self.accepted.sum(1))


class AdaptiveChain:
    """A Metropolis chain whose tuning changes as it goes, followed on the joint space of tuning and state.

    Args:
        weights: of the target, up to a constant; their logs if `log` is true.
        proposals: a proposal matrix for each value that the tuning can take.
        rule: `rule(tuning, accepted)` is the next tuning.
    """

    def __init__(
        self,
        weights: ArrayLike,
        proposals: Mapping[Any, Any],
        rule: Callable[[Any, bool], Hashable],
        *,
        log: bool = False,
    ) -> None:
        if not isinstance(proposals, Mapping) or not proposals:
            raise ValueError("proposals must be a dictionary that gives a matrix for each tuning")
        chains = [MetropolisChain(weights, proposal, log=log) for proposal in proposals.values()]
        self.tunings, self.target = list(proposals), chains[0].target
        blocks = []
        for tuning, chain in zip(self.tunings, chains, strict=True):
            on_accept, on_reject = (
                self._indicator(rule(tuning, accepted), f"rule({tuning!r}, {accepted}) gives")[None]
                for accepted in (True, False)
            )
            blocks.append(sparse.kron(on_accept, chain.accepted) + sparse.kron(on_reject, chain.rejected))
        self.joint = FiniteChain(sparse.vstack(blocks))  # its states run through x for each tuning in turn
        self._frozen = sparse.block_diag([chain.matrix for chain in chains])

    @cached_property
    def limit(self) -> np.ndarray:
        """Where the state spends its time in the long run, if the rule acts at every step."""
        return self._marginal(self.joint.stationary)

    @property
    def limit_tv(self) -> float:
        """The total variation distance of `limit` from the target."""
        return float(total_variation(self.limit, self.target))

    def law(
        self,
        steps: ArrayLike,
        start: ArrayLike,
        tuning: Hashable,
        probability: Callable[[int], float] | None = None,
    ) -> np.ndarray:
        """The law of the state. The rule acts after step n = 1, 2, ... with `probability(n)`, or always."""
        first = np.kron(self._indicator(tuning, "the first tuning is"), start_law(start, len(self.target)))
        if probability is None:
            return self._marginal(self.joint.law(steps, first))
        frozen, adapting = (
            matrix.T.toarray() if self.joint.size <= DENSE_JOINT_STATES else matrix.T.tocsr()
            for matrix in (self._frozen, self.joint.matrix)
        )

        def advance(law: np.ndarray, begin: int, end: int) -> np.ndarray:
            for step in range(begin + 1, end + 1):
                if not 0 <= (chance := probability(step)) <= 1:
                    raise ValueError(f"probability({step}) is {chance}, which is not between 0 and 1")
                law = chance * (adapting @ law) + (1 - chance) * (frozen @ law)
            return law

        return at_steps(steps, first, advance, self._marginal)

    def tv(
        self,
        steps: ArrayLike,
        start: ArrayLike,
        tuning: Hashable,
        probability: Callable[[int], float] | None = None,
    ) -> Any:
        """The total variation distance of `law` from the target."""
        return total_variation(self.law(steps, start, tuning, probability), self.target)

    def _marginal(self, joint: np.ndarray) -> np.ndarray:
        return joint.reshape(*joint.shape[:-1], len(self.tunings), len(self.target)).sum(-2)

    def _indicator(self, tuning: Hashable, source: str) -> np.ndarray:
        if tuning not in self.tunings:
            raise ValueError(f"{source} {tuning!r}, which has no proposal: keep the tuning among the keys")
        return start_law(self.tunings.index(tuning), len(self.tunings))


def _log_weights(weights: ArrayLike, log: bool) -> np.ndarray:
    with np.errstate(all="ignore"):
        logs = np.asarray(weights, float) if log else np.log(np.asarray(weights, float))
    if logs.ndim != 1 or not np.isfinite(logs.max(initial=-np.inf)):
        raise ValueError("weights must be a vector of finite numbers, none negative and not all zero")
    return logs - logs.max()

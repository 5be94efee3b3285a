"""The kernel protocol, and the one accept step."""

import re
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from mcjax.core.gaussian import Gaussian
from mcjax.core.pytree import Node, PyTree, select
from mcjax.target.density import Target


class State(NamedTuple):
    """One chain. `position` is a vector of free numbers: see `Target.position`."""

    position: Array
    log_density: Array
    gradient: Any = None  # kept by kernels that use it
    memory: PyTree = None  # whatever else a kernel carries from step to step


class Info(NamedTuple):
    """What happened in one step of one chain."""

    accepted: Array  # a fraction, for a step of several moves
    invalid: Array  # whether, or how often, the density was NaN
    proposal: Array  # an invalid one, if there was one
    log_ratio: Any = None
    diverged: Array | None = None
    cost: Array | None = None  # in evaluations of the density; None is one
    detail: PyTree = None  # for the kernel's own `observe`

    @property
    def probability(self) -> Array:
        """The chance that the move had of being accepted."""
        if self.log_ratio is None:
            return self.accepted.astype(float)
        return jnp.nan_to_num(jnp.exp(jnp.minimum(self.log_ratio, 0)))


class Noise(NamedTuple):
    """The randomness for one step of one chain."""

    normal: Array
    uniform: Array  # in (0, 1)
    key: Array

    @property
    def log_uniform(self) -> Array:
        """For the accept step, which by convention uses the first uniform."""
        return jnp.log(self.uniform[0])


class Clock(NamedTuple):
    """The same for chains that step together, so a branch on it is a real branch under `vmap`."""

    step: Array
    warming: Array
    key: Array


class Window(NamedTuple):
    """The steps since the last pooled adaptation."""

    steps: Array
    chains: Array
    number: Array  # how many windows came before
    clock: Clock


class Kernel(Node):
    """Subclass this and write `step`. The other methods have defaults for a kernel that does not adapt."""

    block_steps: ClassVar[int] = 16  # steps whose noise is drawn at once, and the shortest window
    patience: ClassVar[int] = 200_000  # the default cap on steps a chain; warm-up has a quarter of it
    good_yield: ClassVar[float] = 0.01  # effective draws an evaluation below which the default tries another

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def uses_guess(self) -> bool:
        """Whether `tune` reads its guess. If not, chains with exact starts need no search."""
        return type(self).adapt is not Kernel.adapt

    @property
    def adapts_forever(self) -> bool:
        """Whether pooled adaptation goes on, diminishing, after warm-up."""
        return False

    def guess(self, target: Target, start: Array) -> Gaussian | None:
        """A normal approximation of the target, if the kernel has one. None asks for a search."""
        return None

    def tune(self, target: Target, guess: Gaussian) -> PyTree:
        """The first tuning, which all chains share. The place to refuse a target that does not suit."""
        return None

    def moves(self, target: Target) -> set[str]:
        """The names of the variables that a step can change."""
        return set(target.layout.names)

    def verify(self, target: Target, position: Array) -> None:
        """Raise if the user's functions contradict the target. Called once, on concrete values."""

    def init(self, target: Target, tuning: PyTree, position: Array) -> State:
        return State(position, target.log_density(position))

    def noise_size(self, target: Target) -> tuple[int, int]:
        """How many normals and uniforms a step uses. They come far cheaper than from `noise.key`."""
        return target.size, 1

    def step(
        self, target: Target, tuning: Any, state: State, noise: Noise, clock: Clock
    ) -> tuple[State, Info]:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def observe(self, tuning: Any, info: Info) -> PyTree:
        """Means over the last axis of `info`, which runs over many steps of many chains."""
        return None

    def adapt(self, tuning: Any, means: Any, window: Window) -> tuple[PyTree, Array]:
        """New tuning from the means of `observe` over a window, and whether it has settled."""
        return tuning, jnp.array(True)


class Wrapper(Kernel):
    """A kernel built around another, whose habits it keeps."""

    kernel: Kernel

    @property
    def block_steps(self) -> int:  # type: ignore[override]
        return min(self.kernel.block_steps, 32)

    @property
    def patience(self) -> int:  # type: ignore[override]
        return self.kernel.patience

    @property
    def good_yield(self) -> float:  # type: ignore[override]
        return self.kernel.good_yield

    @property
    def uses_guess(self) -> bool:
        return self.kernel.uses_guess

    @property
    def adapts_forever(self) -> bool:
        return self.kernel.adapts_forever

    def moves(self, target: Target) -> set[str]:
        return self.kernel.moves(target)

    def verify(self, target: Target, position: Array) -> None:
        self.kernel.verify(target, position)

    def noise_size(self, target: Target) -> tuple[int, int]:
        return self.kernel.noise_size(target)


def accept(
    log_uniform: Array, current: State, proposed: State, log_correction: Any = 0.0
) -> tuple[State, Info]:
    """Choose between two states by the Metropolis-Hastings rule."""
    log_ratio = proposed.log_density - current.log_density + log_correction
    accepted = log_uniform < log_ratio  # NaN compares false, so it is rejected
    info = Info(accepted, jnp.isnan(proposed.log_density), proposed.position, log_ratio)
    return select(accepted, proposed, current), info


def merged(moves: Info) -> Info:
    """One step's info from that of its moves, which lie along a leading axis."""
    return Info(
        accepted=moves.accepted.mean(dtype=float),
        invalid=moves.invalid.sum(dtype=float),
        proposal=moves.proposal[jnp.argmax(moves.invalid > 0)],
        diverged=None if moves.diverged is None else moves.diverged.sum(dtype=float),
        cost=jnp.asarray(len(moves.accepted), float) if moves.cost is None else moves.cost.sum(),
    )


def moved(target: Target, state: State, position: Array) -> State:
    """The state at another position, for a kernel that uses no gradient."""
    return state._replace(position=position, log_density=target.log_density(position))

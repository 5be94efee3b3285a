"""How strongly the nth adaptation acts. Each of these but the last diminishes, as validity needs."""

from jax import Array

from mcjax.core.pytree import Node, static


class Schedule(Node):
    power: float = static(default=0.6)

    def __post_init__(self) -> None:
        if not 0 < self.power <= 1:
            raise ValueError(
                f"power must be above 0, so that adaptation diminishes, and at most 1, not {self.power}"
            )

    def gain(self, count: Array, warming: Array, uniform: Array) -> Array:
        """A number in [0, 1], for `count` from 1."""
        raise NotImplementedError


class WarmupOnly(Schedule):
    """A gain of n^-power in warm-up, and none after: the draws come from a fixed kernel."""

    def gain(self, count: Array, warming: Array, uniform: Array) -> Array:
        return warming * count**-self.power


class Diminishing(Schedule):
    """A gain of n^-power, for ever."""

    def gain(self, count: Array, warming: Array, uniform: Array) -> Array:
        return count**-self.power


class WithProbability(Schedule):
    """A gain of 1 with probability n^-power, and otherwise none."""

    def gain(self, count: Array, warming: Array, uniform: Array) -> Array:
        return (uniform < count**-self.power).astype(float)


class NeverDiminishing(Schedule):
    """A gain of 1 for ever. The chain then samples the wrong law: this exists to show that."""

    i_want_wrong_answers: bool = static(default=False)

    def __post_init__(self) -> None:
        if not self.i_want_wrong_answers:
            raise ValueError(
                "adaptation that never diminishes biases the draws: pass i_want_wrong_answers=True"
            )

    def gain(self, count: Array, warming: Array, uniform: Array) -> Array:
        return count**0

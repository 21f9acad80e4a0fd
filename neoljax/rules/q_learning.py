"""Learning action values by gradient descent, from the reward or from none.

A reconstruction from the poster "EitOR", which omits most settings.
"""

from dataclasses import replace
from typing import ClassVar, NamedTuple

from flax import struct
from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, positive, probability
from neoljax.base.spaces import Box, Discrete
from neoljax.rules.base import Rule, Synapse
from neoljax.rules.features import Feature

ARMS = ("none", "predictive", "self", "extrinsic", "random", "zero", "zero-reward")


class TargetCoefficients(NamedTuple):
    """The coefficient of each term in the temporal-difference target."""

    current_value: float
    reward: float
    noise: float
    next_value: float

    def __call__(self, value: Array, reward: Array, noise: Array, next_value: Array) -> Array:
        immediate = self.current_value * value + self.reward * reward + self.noise * noise
        return immediate + self.next_value * next_value


class QLearning(Rule):
    """The base of the Q-learning rules. Learned weights last one lifetime and are not inherited."""

    keeps_state_between_episodes: ClassVar[bool] = True
    required_features: ClassVar[frozenset[Feature]] = frozenset({Feature.ACTION_VALUES})
    metric_names: ClassVar[tuple[str, ...]] = ("max_q",)

    arm: str = fixed("extrinsic", "The learning signal.", choices=ARMS)
    rate: float = number(0.05, "Step size of plain gradient descent.")
    gradient_limit: float = positive(1.0, "The gradient's norm is clipped to this.")
    discount: float = probability(0.9, "Weight of the next value.")
    horizon: float = positive(
        10.0, "`self`: the current value divided by this replaces the reward."
    )
    reward_scale: float = number(1.0, "`extrinsic`: multiplies the reward.")
    noise: float = number(0.1, "`random`: the reward is drawn from ± this.")
    exploration: float = probability(0.05, "Probability of a random action.")
    target: TargetCoefficients | None = struct.field(default=None)

    def prepare_for_agent(self) -> "QLearning":
        """Convert `arm` to traced coefficients, so that value-learning arms share a program."""
        if self.arm in ("none", "predictive"):
            return self
        terms = {"self": 1 / self.horizon, "extrinsic": self.reward_scale, "random": self.noise}
        coefficients = (1.0 * term * (arm == self.arm) for arm, term in terms.items())
        target = TargetCoefficients._make(
            (*coefficients, 1.0 * self.discount * (self.arm != "zero"))
        )
        return replace(self, arm="values", target=target)

    def validate_network(self, actions: Box | Discrete, *, is_recurrent: bool) -> None:
        if not isinstance(actions, Discrete):
            raise UsageError(
                "Action values need a task with a choice of actions: a `Discrete` action space, "
                "not a `Box`. Choose another task or rule."
            )

    def freeze_weights(self) -> Rule:
        return replace(self, rate=0.0)

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        raise UsageError("This rule learns by gradients, not link by link. Use `as_jax()`.")


class PHA(QLearning):
    """A recurrent network of gated units, which learns by truncated backpropagation."""

    needs_recurrence: ClassVar[bool] = True

    update_chance: float = probability(
        0.9, "Probability that a unit updates in a step instead of keeping its value."
    )
    window: int = fixed(4, "Steps between updates.", low=1, high=256)


class DQN(QLearning):
    """A feed-forward network that learns from replay, against a target network."""

    buffer: int = fixed(256, "Replay buffer capacity, in transitions.", low=1, high=2**16)
    batch: int = fixed(16, "Transitions in each update.", low=1, high=1024)
    target_period: int = number(50, "Steps between copies to the target network.", low=1)

    @property
    def replay_capacity(self) -> int:
        return self.buffer

    def validate_network(self, actions: Box | Discrete, *, is_recurrent: bool) -> None:
        super().validate_network(actions, is_recurrent=is_recurrent)
        if self.arm == "predictive" or self.batch > self.buffer:
            raise UsageError(
                "DQN has no predictive arm, and rule.batch must fit in rule.buffer. Got "
                f"rule.arm={self.arm}, rule.batch={self.batch} and rule.buffer={self.buffer}."
            )

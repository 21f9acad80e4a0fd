"""Projected online gradient descent: the inner learner that NEOL's regret bound covers."""

from dataclasses import replace
from typing import ClassVar

from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.fields import FLOAT_MAX, number, positive
from neoljax.rules.base import Rule, Synapse
from neoljax.rules.features import Feature


class ProjectedGradient(Rule):
    """Gradient ascent on each step's reward. The task's reward must be differentiable."""

    required_features: ClassVar[frozenset[Feature]] = frozenset({Feature.REWARD_GRADIENT})

    rate: float = number(0.01, "Step size.")
    weight_limit: float = positive(10.0, "Weights are projected back into ± this.")

    def apply_gradient(self, weight: Array, gradient: Array) -> Array:
        """Take one SGD step on `weight` against the loss `gradient`, and clip to `weight_limit`."""
        import optax  # slow to import

        optimizer = optax.sgd(self.rate)
        change, _ = optimizer.update(gradient, optimizer.init(weight))
        updated = optax.apply_updates(weight, change)
        return optax.projections.projection_box(updated, -self.weight_limit, self.weight_limit)

    def freeze_weights(self) -> Rule:
        return replace(self, rate=0.0, weight_limit=FLOAT_MAX)

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        raise UsageError(
            "The gradient rule learns from the formula of its task's reward, so its network runs "
            "only in a task in JAX. Use nj.score, or choose another rule."
        )

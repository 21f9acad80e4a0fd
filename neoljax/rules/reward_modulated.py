"""NEOL's reward-modulated rules (Lin and Chen, arXiv:2606.20817)."""

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import fixed, number, positive, probability, subcomponent
from neoljax.genome.attributes import Gene
from neoljax.rules.base import Rule, Synapse


class RewardModulated(Rule):
    """Moves a weight by `rate * reward_scale * reward` times a direction that each rule defines."""

    rate: float = number(1e-4, "Learning rate.")
    reward_scale: float = number(1.0, "Multiplies the reward that gates learning.")
    weight_limit: float = positive(30.0, "Learned weights are clipped to ± this.")
    evolve_rate: bool = fixed(False, "Give each link an evolving `gain` on the rate.")
    gain: Gene = subcomponent(Gene(mean=1.0, mutate_rate=0.2, replace_rate=0.02))

    @property
    def gene_specs(self) -> dict[str, Gene]:
        return {"gain": self.gain} if self.evolve_rate else {}

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        direction, trace = self.compute_direction(synapse)
        step_size = self.rate * self.reward_scale * synapse.reward * synapse.genes.get("gain", 1.0)
        weight = synapse.weight + step_size * direction
        return jnp.clip(weight, -self.weight_limit, self.weight_limit), trace

    def compute_direction(self, synapse: Synapse) -> tuple[Array, Array]:
        """Return the change of weight per unit of rate and reward, and the next trace."""
        raise NotImplementedError


class Hebb(RewardModulated):
    """Reward-modulated Hebbian learning, with an eligibility trace of `pre * post`."""

    trace_decay: float = probability(0.9, "Fraction of the trace kept each step.")

    def compute_direction(self, synapse: Synapse) -> tuple[Array, Array]:
        trace = self.trace_decay * synapse.trace + synapse.pre * synapse.post
        return trace, trace


class Oja(Hebb):
    """`Hebb` plus Oja's normalizing term. The current `pre * post` appears in both."""

    def compute_direction(self, synapse: Synapse) -> tuple[Array, Array]:
        hebbian, trace = Hebb.compute_direction(self, synapse)
        return synapse.post * (synapse.pre - synapse.post * synapse.weight) + hebbian, trace


class BCM(RewardModulated):
    """The reward-modulated Bienenstock-Cooper-Munro rule.

    `Δw = rate * reward_scale * reward * post * (post - threshold) * pre`, where `threshold` is an
    exponential moving average of `post ** 2`.
    """

    rate: float = number(0.01, "Learning rate.")  # higher, because no trace accumulates steps
    threshold_rate: float = probability(0.02, "Rate at which the threshold tracks post squared.")

    def compute_direction(self, synapse: Synapse) -> tuple[Array, Array]:
        post = synapse.post
        threshold = (1 - self.threshold_rate) * synapse.trace + self.threshold_rate * post * post
        return post * (post - threshold) * synapse.pre, threshold

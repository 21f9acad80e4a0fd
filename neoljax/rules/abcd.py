"""Hebb's rule, its ABCD extension, and neuromodulated ABCD (Soltoggio et al., 2008)."""

from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import fixed, number, positive, probability, subcomponent
from neoljax.genome.attributes import Gene
from neoljax.rules.base import Rule, Synapse
from neoljax.rules.features import Feature

_COEFFICIENT = Gene(stdev=0.5, low=-1, high=1, mutate_rate=0.2, replace_rate=0, init="uniform")


class ClippedRule(Rule):
    """A rule that adds `compute_weight_change` to the weight, and clips it to `weight_limit`."""

    keeps_trace: ClassVar[bool] = False

    weight_limit: float = positive(10.0, "Learned weights are clipped to ± this.")

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        weight, change = synapse.weight, self.compute_weight_change(synapse)
        clipped = jnp.clip(weight + change, -self.weight_limit, self.weight_limit)
        return jnp.where(change == 0, weight, clipped), synapse.trace  # rate 0 must not clip

    def compute_weight_change(self, synapse: Synapse) -> Array:
        """Return the change of each weight before clipping, by elementwise operations only."""
        raise NotImplementedError


class PlainHebb(ClippedRule):
    """Hebb's rule without reward modulation: `Δw = rate * pre * post`."""

    rate: float = number(0.01, "Learning rate.")

    def compute_weight_change(self, synapse: Synapse) -> Array:
        return self.rate * synapse.pre * synapse.post


class ABCD(ClippedRule):
    """Generalized Hebbian learning with evolved coefficients.

    `Δw = rate * gain * (a * pre * post + b * pre + c * post + d)`, where `gain`, `a`, `b`, `c`
    and `d` are genes of the genome, or of each connection if `shared` is False.
    """

    rate: float = number(10.0, "Multiplies `gain`; 0 freezes the weights.")
    shared: bool = fixed(True, "One set of genes for the genome. Off: one for each link.")
    flagged: bool = fixed(False, "Only links whose `plastic` gene is above 0 learn.")
    random_weights: bool = fixed(False, "Links that learn start each episode between 0 and 1.")
    gain: Gene = subcomponent(replace(_COEFFICIENT, stdev=0.05, low=-10, high=10, split_value=0.0))
    a: Gene = subcomponent(_COEFFICIENT)
    b: Gene = subcomponent(_COEFFICIENT)
    c: Gene = subcomponent(_COEFFICIENT)
    d: Gene = subcomponent(_COEFFICIENT)
    plastic: Gene = subcomponent(replace(_COEFFICIENT, split_value=-0.5))

    @property
    def draws_weights(self) -> bool:  # type: ignore[override]
        return self.random_weights

    @property
    def gene_specs(self) -> dict[str, Gene]:
        per = "genome" if self.shared else "link"
        genes = {name: replace(getattr(self, name), per=per) for name in ("gain", *"abcd")}
        return genes | ({"plastic": self.plastic} if self.flagged else {})

    def newborn(self, weight: Array, chance: Array, genes: dict[str, Array]) -> Array:
        return self._select_if_plastic(genes, chance, weight) if self.random_weights else weight

    def compute_weight_change(self, synapse: Synapse) -> Array:
        genes, pre, post = synapse.genes, synapse.pre, synapse.post
        terms = (genes["a"] * post + genes["b"]) * pre + (genes["c"] * post + genes["d"])
        return self._select_if_plastic(
            genes, synapse.modulation * (self.rate * genes["gain"]) * terms, 0.0
        )

    def _select_if_plastic(
        self, genes: dict[str, Array], value: Array, default: Array | float
    ) -> Array:
        return jnp.where(genes["plastic"] > 0, value, default) if self.flagged else value


class Modulated(ABCD):
    """ABCD with modulatory nodes, which NEAT can add.

    Each weight change is multiplied by `tanh(gate_slope * m)`, where `m` is the target node's
    input from modulatory nodes.
    """

    required_features: ClassVar[frozenset[Feature]] = frozenset({Feature.MODULATORY_NODES})

    modulatory: float = probability(0.5, "Probability that a new hidden node is modulatory.")
    gate_slope: float = number(0.5, "A node's gate is tanh of this times its modulatory input.")

    @property
    def modulatory_probability(self) -> float:
        return self.modulatory

    def compute_modulation(self, modulatory_input: Array) -> Array:
        return jnp.tanh(self.gate_slope * modulatory_input)

"""Learning from a prediction error, as in the fly's mushroom body."""

from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import fixed, number, subcomponent
from neoljax.genome.attributes import Gene, LogisticGene
from neoljax.rules.base import Rule, Synapse

_RATE_GENE = LogisticGene.from_initial_value(0.4, 0.01, 10**0.5, is_logarithmic=True)
_TERM_GENE = Gene(stdev=0.0, low=-2.0, high=2.0, replace_rate=0.0, per="genome")
_FORM_DEFAULTS = {"prediction": 1.0, "saturation": 1.0, "idle_decay": 0.0, "idle_learning": 0.0}
_WEIGHT_LIMIT = 1e6  # a step size above 2 diverges, and nothing else clips the weight


class Dopamine(Rule):
    """Moves the weights of active connections towards the sign of the reward prediction error.

    The error is `reward - prediction * post`. The learning rate is the gene `rate_up` if the
    error is positive, or else `rate_down`.
    """

    keeps_trace: ClassVar[bool] = False

    rate: float = number(1.0, "Multiplies both rates; 0 freezes the weights.")
    rate_up: LogisticGene = subcomponent(_RATE_GENE)
    rate_down: LogisticGene = subcomponent(_RATE_GENE)
    evolve_form: bool = fixed(False, "Let the four genes of the rule's form evolve too.")
    prediction: Gene = subcomponent(replace(_TERM_GENE, mean=1.0))
    saturation: Gene = subcomponent(replace(_TERM_GENE, mean=1.0))
    idle_decay: Gene = subcomponent(_TERM_GENE)
    idle_learning: Gene = subcomponent(_TERM_GENE)

    @property
    def gene_specs(self) -> dict[str, Gene]:
        return {
            name: x
            for name, x in super().gene_specs.items()
            if self.evolve_form or name not in _FORM_DEFAULTS
        }

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        weight, active = synapse.weight, synapse.pre
        genes = {name: getattr(self, name).mean for name in _FORM_DEFAULTS} | synapse.genes
        error = synapse.reward - genes["prediction"] * synapse.post
        rate = self.rate * jnp.where(error > 0, genes["rate_up"], genes["rate_down"])
        eligibility = active + (1 - active) * genes["idle_learning"]
        decay = active * genes["saturation"] + (1 - active) * genes["idle_decay"]
        change = rate * error * eligibility - rate * jnp.abs(error) * decay * weight
        return jnp.clip(weight + change, -_WEIGHT_LIMIT, _WEIGHT_LIMIT), synapse.trace

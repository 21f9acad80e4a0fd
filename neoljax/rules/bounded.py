"""Four Hebbian rules that keep |weight| within [0, 1] (after Urzelai and Floreano, 2001)."""

from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import fixed, number, probability, subcomponent
from neoljax.genome.attributes import Gene
from neoljax.rules.base import Rule, Synapse

# A real gene that is read in bins, so that an evolution strategy can search it too.
_CHOICE_GENE = Gene(
    mean=0.5, stdev=0.25, low=0, high=1, mutate_rate=0.1, replace_rate=0.05, init="uniform"
)


def _select_bin(gene: Array, *options: Array | float) -> Array | float:
    selected = options[0]
    for index, option in enumerate(options[1:], 1):
        selected = jnp.where(gene >= index / len(options), option, selected)
    return selected


class Bounded(Rule):
    """Bounded Hebbian learning. Weights are sampled initially, and not inherited.

    The genes `sign`, `speed` and `form` select each weight's sign, its learning rate, and one of
    the plain Hebbian, postsynaptic, presynaptic and covariance rules.
    """

    keeps_trace: ClassVar[bool] = False
    draws_weights: ClassVar[bool] = True

    rate: float = probability(0.9, "The highest rate; the others are 0, a third and two thirds.")
    birth_size: float = number(0.1, "Weights start below this magnitude.", low=0, high=1)
    per: str = fixed(
        "node", "Whether each node or each link has the genes.", choices=("node", "link")
    )
    sign: Gene = subcomponent(_CHOICE_GENE)
    speed: Gene = subcomponent(_CHOICE_GENE)
    form: Gene = subcomponent(_CHOICE_GENE)

    @property
    def gene_specs(self) -> dict[str, Gene]:
        return {name: replace(gene, per=self.per) for name, gene in super().gene_specs.items()}

    def newborn(self, weight: Array, chance: Array, genes: dict[str, Array]) -> Array:
        return _select_bin(genes["sign"], -1.0, 1.0) * self.birth_size * chance

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        genes, magnitude = synapse.genes, jnp.abs(synapse.weight)
        pre, post = (jnp.clip(value, 0.0, 1.0) for value in (synapse.pre, synapse.post))
        hebb, similarity = (1 - magnitude) * pre * post, jnp.tanh(2 - 4 * jnp.abs(pre - post))
        postsynaptic, presynaptic = (
            magnitude * (pre - 1) * post + hebb,
            magnitude * pre * (post - 1) + hebb,
        )
        covariance = jnp.where(similarity > 0, 1 - magnitude, magnitude) * similarity
        change = _select_bin(genes["form"], hebb, postsynaptic, presynaptic, covariance)
        magnitude += self.rate * _select_bin(genes["speed"], 0.0, 1 / 3, 2 / 3, 1.0) * change
        return _select_bin(genes["sign"], -1.0, 1.0) * magnitude, synapse.trace

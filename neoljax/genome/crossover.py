"""Crossover: a child has the fitter parent's structure, and attribute values from both parents."""

from dataclasses import replace

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from neoljax.base import random
from neoljax.base.fields import probability
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.genome.genes import Genes, Genome
from neoljax.genome.slots import Flag, GeneList, Graph


@struct.dataclass
class Crossover:
    """The `search.crossover.*` settings."""

    rate: float = probability(0.75, "Fraction of offspring with two parents.")
    interspecies: float = probability(
        0.0, "Probability that the mate is another species' champion."
    )
    average: float = probability(
        0.4, "Probability of averaging matched values instead of picking one."
    )
    unmutated: float = probability(0.0, "Probability that a child of two parents skips mutation.")
    mix_enabled: float = probability(
        0.0, "Probability that `disabled_in_*`, not the fitter parent, decides `enabled`."
    )
    disabled_in_one: float = probability(
        0.75, "Probability of disabling a link disabled in one parent."
    )
    disabled_in_both: float = probability(1.0, "Probability of disabling a link disabled in both.")

    def cross_graphs(
        self, key: Key, primary_parent: Graph, secondary_parent: Genome, is_selected: Flag
    ) -> Graph:
        """Create one child's graph. Unless `is_selected` is True, it copies `primary_parent`."""
        is_averaged = random.bernoulli(random.fold(key, Stream.CROSSOVER_AVERAGE), self.average)

        def cross_genes[G: Genes](stream: Stream, genes: GeneList[G], others: G) -> GeneList[G]:
            stream_key = random.fold(key, stream)
            return genes.update_genes(
                lambda slot, *pair: self._mix_genes(
                    random.fold(stream_key, slot), is_averaged, *pair
                ),
                genes.align_genes(others, is_selected),
                condition=is_selected,
            )

        return Graph(
            cross_genes(Stream.NODE_GENES, primary_parent.nodes, secondary_parent.nodes),
            cross_genes(Stream.CONNECTION_GENES, primary_parent.links, secondary_parent.links),
        )

    def _mix_genes[G: Genes](self, gene_key: Key, is_averaged: Flag, gene: G, other: Genes) -> G:
        """Mix the attributes of `gene` with those of `other`, where their ids are equal."""
        is_matched = gene.id == other.id
        attributes, rule_names = {}, gene.rule_attribute_names
        for name, primary in gene.attributes.items():
            # A rule's genes share a key, so that they are inherited from the same parent.
            key = random.fold(gene_key, rule_names[0] if name in rule_names else name)
            secondary = other.attributes[name]
            if name == "enabled":
                disable_probability = jnp.where(
                    primary | secondary, self.disabled_in_one, self.disabled_in_both
                )
                mixed = (primary & secondary) | ~random.bernoulli(key, disable_probability)
                enabled_key = random.fold(key, Stream.CROSSOVER_ENABLED)
                mixed = jnp.where(random.bernoulli(enabled_key, self.mix_enabled), mixed, primary)
            else:
                mixed = jnp.where(random.bernoulli(key, 0.5), primary, secondary)
            if jnp.issubdtype(primary.dtype, jnp.floating):
                mixed = jnp.where(is_averaged, (primary + secondary) / 2, mixed)
            attributes[name] = jnp.where(is_matched, mixed, primary)
        return replace(gene, attributes=attributes)


def sample_global_donors(
    keys: Key,
    primary_parent: Int[Array, "batch"],
    secondary_parent: Int[Array, "batch"],
    crossover_mask: Bool[Array, "batch"],
) -> Int[Array, "batch"]:
    """Sample the index of the parent from which each child inherits all its global genes."""
    is_secondary = crossover_mask & random.bernoulli(random.fold(keys, Stream.GLOBAL_GENES), 0.5)
    return jnp.where(is_secondary, secondary_parent, primary_parent)

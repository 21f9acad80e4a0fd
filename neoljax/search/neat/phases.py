"""Phased pruning (Green, 2004): phases that only add genes alternate with ones that only delete."""

from dataclasses import replace
from typing import NamedTuple, cast

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.fields import fixed, number, probability
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import compute_finite_mean
from neoljax.genome import pruning
from neoljax.genome.genes import Genome
from neoljax.genome.innovation import NextIds
from neoljax.genome.spec import GenomeSchema
from neoljax.search.genetic import GeneticSearch


@stored_keys(is_pruning="pruning", complexity_floor="floor", stagnation_count="idle")
class PhaseState(NamedTuple):
    """The state of the cycle of growing and pruning phases.

    Attributes:
        complexity_floor: While pruning, the lowest complexity of this phase. While growing, the
            complexity at which the phase began.
        stagnation_count: Generations of pruning since `complexity_floor` last decreased.
    """

    is_pruning: Bool[Array, ""]
    complexity_floor: Float[Array, ""]
    stagnation_count: Int[Array, ""]

    @classmethod
    def init(cls, genomes: Genome) -> "PhaseState":
        """Return a growing phase that begins at the complexity of `genomes`."""
        return cls(jnp.bool(False), compute_complexity(genomes), jnp.int32(0))


def compute_complexity(genomes: Genome) -> Float[Array, ""]:
    """Return the mean number of connection genes, including disabled ones."""
    return compute_finite_mean(genomes.links.count.astype(jnp.float32))


@struct.dataclass
class Pruning:
    """The `search.pruning.*` settings, for `nj.NEAT(pruning=nj.Pruning(phased=True))`.

    Growing phases, which delete no genes, alternate with pruning phases, which use neither
    crossover nor the mutations that add genes.
    """

    phased: bool = fixed(False, "Alternate growing and pruning. The rest of this group needs it.")
    headroom: float = number(30.0, "Mean links gained before pruning may begin.", low=0)
    stall: int = number(10, "Generations without improvement before pruning may begin.", low=0)
    patience: int = number(10, "Generations without a lower complexity that end pruning.", low=1)
    delete_link: float = probability(0.3, "Probability of deleting a link, while pruning.")
    delete_node: float = probability(0.05, "Probability of bypassing a hidden node, while pruning.")

    def update_phase(
        self,
        phase: PhaseState,
        complexity: Float[Array, ""],
        fitness_stagnation_count: Int[Array, ""],
    ) -> PhaseState:
        """Return the phase in which the evaluated genomes, of this `complexity`, reproduce."""
        should_start = (
            ~phase.is_pruning
            & (complexity > phase.complexity_floor + self.headroom)
            & (fitness_stagnation_count >= self.stall)
        )
        is_new_floor = should_start | (phase.is_pruning & (complexity < phase.complexity_floor))
        stagnation_count = jnp.where(is_new_floor, 0, phase.stagnation_count + phase.is_pruning)
        should_stop = phase.is_pruning & (stagnation_count >= self.patience)
        return PhaseState(
            (phase.is_pruning | should_start) & ~should_stop,
            jnp.where(is_new_floor | should_stop, complexity, phase.complexity_floor),
            stagnation_count,
        )

    def apply_phase_rates[T: GeneticSearch](self, search: T, phase: PhaseState) -> T:
        """Return `search` with the mutation and crossover rates of `phase`."""
        is_growing = cast(bool, ~phase.is_pruning)  # traced, like the settings that it multiplies
        return search.replace(
            add_node=search.add_node * is_growing,
            add_link=search.add_link * is_growing,
            delete_node=0.0,
            delete_link=self.delete_link * phase.is_pruning,
            crossover=replace(search.crossover, rate=search.crossover.rate * is_growing),
        )

    def prune_nodes(
        self,
        keys: Key,
        schema: GenomeSchema,
        genomes: Genome,
        mask: Bool[Array, "population"],
        next_ids: NextIds,
    ) -> tuple[Genome, NextIds]:
        """Where `mask` is true, bypass a node at the rate `delete_node` and drop isolated nodes."""
        bypass_mask = mask & random.bernoulli(
            random.fold(keys, Stream.BYPASS_MASK), self.delete_node
        )
        genomes, next_ids = pruning.bypass_node(
            random.fold(keys, Stream.BYPASS_NODE), genomes, bypass_mask, schema, next_ids
        )
        return pruning.delete_isolated_nodes(genomes, mask, schema), next_ids

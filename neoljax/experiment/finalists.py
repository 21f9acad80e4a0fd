"""A fixed-size buffer of the genomes from which the champion is selected.

Training fitness is noisy and often tied, so the highest score alone does not identify the best
genome.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from neoljax.base.stored_keys import stored_keys
from neoljax.genome.copying import copy_genomes
from neoljax.genome.genes import Genome, select_rows
from neoljax.genome.slots import read_slots
from neoljax.kernels.serial import pad_rows, run_as_cpu_thread

# The slots of the best genome so far, and of an evolution strategy's distribution mean.
RECORD_SLOT, MEAN_SLOT = 0, 1
_SLOTS_PER_GENERATION, _GENERATION_COUNT = 5, 6
SLOT_COUNT = 1 + _SLOTS_PER_GENERATION * _GENERATION_COUNT


def get_first_slot[T: (int, np.ndarray, Array)](generation: T) -> T:
    """Return the slot of the first candidate of `generation`."""
    return 1 + generation % _GENERATION_COUNT * _SLOTS_PER_GENERATION


@run_as_cpu_thread
def _assign_slots(
    slot_fitness: Float[Array, "slots"],
    slot_generations: Int[Array, "slots"],
    fitness: Float[Array, "rows"],
    generation: Int[Array, ""],
    population: Array | int,
) -> tuple[Array, ...]:
    """Assign the best genomes of `generation` to slots.

    Returns:
        For each slot: whether it is replaced, the genome that replaces it, its own index, and its
        new fitness and generation.
    """
    fitness = jnp.where(jnp.isfinite(fitness), fitness, -jnp.inf)
    top_fitness, top_indices = jax.lax.top_k(fitness, min(_SLOTS_PER_GENERATION, fitness.size))
    slot = jnp.arange(SLOT_COUNT)
    rank = slot - get_first_slot(generation)
    is_replaced = (rank >= 0) & (rank < jnp.minimum(population, _SLOTS_PER_GENERATION))
    is_replaced |= (slot == RECORD_SLOT) & (top_fitness[0] > slot_fitness[RECORD_SLOT])
    return (
        is_replaced,
        read_slots(top_indices, rank),
        slot,
        jnp.where(is_replaced, read_slots(top_fitness, rank), slot_fitness),
        jnp.where(is_replaced, generation, slot_generations),
    )


@stored_keys(genomes="genomes", fitness="fitness", generation="generation")
@struct.dataclass
class Finalists:
    """The record holder, and a ring buffer of the best genomes of the latest generations.

    Genomes hold their inherited weights, not the learned ones. An empty slot has a fitness of
    minus infinity.
    """

    genomes: Genome
    fitness: Float[Array, "slots"]
    generation: Int[Array, "slots"]

    @classmethod
    def create_empty(cls, template: Genome) -> "Finalists":
        """Return empty slots for genomes with the capacity of the batch `template`."""
        zeros = jnp.zeros(SLOT_COUNT, jnp.int32)
        return cls(template[zeros], jnp.full(SLOT_COUNT, -jnp.inf, jnp.float32), zeros)

    def replace_candidates(
        self,
        genomes: Genome,
        fitness: Float[Array, "candidates"],
        generation: Int[Array, "candidates"],
    ) -> "Finalists":
        """Replace every slot but the record holder's with the candidates that a search supplies."""
        slot = jnp.arange(SLOT_COUNT)
        index = jnp.clip(slot - MEAN_SLOT, 0, fitness.size - 1)
        is_filled = (slot - MEAN_SLOT < fitness.size) & jnp.isfinite(fitness[index])
        candidates = Finalists(
            genomes[index], jnp.where(is_filled, fitness[index], -jnp.inf), generation[index]
        )
        return select_rows(slot != RECORD_SLOT, candidates, self)

    def add_generation(
        self, genomes: Genome, fitness: Float[Array, "population"], generation: Int[Array, ""]
    ) -> "Finalists":
        """Overwrite the oldest generation with the best of `genomes`, and update the record."""
        is_replaced, indices, slots, slot_fitness, slot_generations = _assign_slots(
            self.fitness, self.generation, pad_rows(fitness, jnp.nan), generation, fitness.size
        )
        genomes = copy_genomes(is_replaced, genomes, indices, self.genomes, slots)
        return Finalists(genomes, slot_fitness, slot_generations)

    def insert_first_candidate(
        self, genome: Genome, fitness: Float[Array, ""], generation: Int[Array, ""]
    ) -> "Finalists":
        """Put `genome` in its generation's first slot, whose occupant moves to the last slot."""
        first = get_first_slot(generation)
        return jax.tree.map(
            lambda x, new: x.at[first + _SLOTS_PER_GENERATION - 1].set(x[first]).at[first].set(new),
            self,
            Finalists(genome, jnp.where(jnp.isfinite(fitness), fitness, -jnp.inf), generation),
        )

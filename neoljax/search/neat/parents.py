"""Selects the parents of each offspring within its species."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.genome.slots import read_slots
from neoljax.kernels.rows import search_sorted
from neoljax.search.genetic import GeneticSearch, Parents, pair_parents, resolve_parents
from neoljax.search.neat.ranking import SpeciesRanking
from neoljax.search.neat.settings import NEATSettings


def _count_eligible_parents(
    survival: float, variant: str, ranking: SpeciesRanking
) -> Int[Array, "species"]:
    """Return how many of each species' best members may be parents."""
    # The relative margin keeps float32 rounding from moving an integral product across an integer.
    quota = survival * ranking.member_count
    if variant == "2002":
        counts = jnp.floor(quota * (1 + 2e-7)) + 1
    else:
        counts = jnp.maximum(jnp.ceil(quota * (1 - 2e-7)), 2)
    return jnp.minimum(counts.astype(jnp.int32), ranking.valid_count)


def sample_parents(
    keys: Key,
    search: GeneticSearch,
    survival: float,
    ranking: SpeciesRanking,
    species: Int[Array, "offspring"],
    connection_counts: Array,
    variant: str = "2002",
    front_counts: Int[Array, "species"] | None = None,
) -> Parents:
    """Sample each offspring's parents uniformly from the best members of its species.

    Args:
        keys: A random key for each offspring.
        search: The source of the crossover settings.
        survival: The fraction of each species that may be parents.
        ranking: The evaluated population.
        species: The species of each offspring.
        connection_counts: The number of connections in each evaluated genome.
        variant: `2002` or `neat-python`. In `2002`, the smaller of two equally fit parents is the
            primary one.
        front_counts: Each species' members of the Pareto front, all of which may be parents.
    """
    crossover = search.crossover
    eligible_counts = _count_eligible_parents(survival, variant, ranking)
    if front_counts is not None:
        eligible_counts = jnp.maximum(eligible_counts, front_counts)
    eligible_count = read_slots(eligible_counts, species)
    first, second = (
        ranking.get_member(species, random.integer(parent_keys, eligible_count))
        for parent_keys in (keys, random.fold(keys, Stream.SECONDARY_PARENT))
    )
    # A nonzero cyclic offset reaches each other species that has a valid member equally often.
    ordinals = jnp.cumsum(ranking.valid_count > 0)
    offset = 1 + random.integer(random.fold(keys, Stream.OTHER_SPECIES), ordinals[-1] - 1)
    ordinal = read_slots(ordinals, species) + offset
    ordinal = jnp.where(ordinal > ordinals[-1], ordinal - ordinals[-1], ordinal)
    other_species = search_sorted(ordinals, ordinal)
    is_interspecies = random.bernoulli(
        random.fold(keys, Stream.INTERSPECIES_CROSSOVER), crossover.interspecies
    ) & (ordinals[-1] > 1)
    second = jnp.where(is_interspecies, ranking.get_member(other_species, 0), second)

    (first_fitness, first_count), (second_fitness, second_count) = (
        read_slots((ranking.fitness, connection_counts), parent) for parent in (first, second)
    )
    is_second_better = second_fitness > first_fitness
    if variant == "2002":
        is_second_better |= (second_fitness == first_fitness) & (second_count < first_count)
    primary, secondary, crossover_mask = pair_parents(
        keys, crossover.rate, first, second, is_second_better
    )
    skips_mutation = random.bernoulli(random.fold(keys, Stream.SKIP_MUTATION), crossover.unmutated)
    return Parents(
        primary, secondary, crossover_mask, ~(crossover_mask & skips_mutation & (first != second))
    )


def select_parents(
    keys: Key,
    search: NEATSettings,
    ranking: SpeciesRanking,
    offspring_counts: Int[Array, "species"],
    connection_counts: Array,
    front_counts: Int[Array, "species"] | None = None,
) -> Parents:
    """Return the parents of a generation: for each species, its elites and then sampled pairs.

    A species has at least `front_counts` elites, which are its members of the Pareto front.
    """
    end_indices, indices = jnp.cumsum(offspring_counts), jnp.arange(keys.size)
    species = search_sorted(end_indices, indices, side="right")
    index_in_species = indices - read_slots(end_indices - offspring_counts, species)
    elite_counts = jnp.minimum(search.elitism, ranking.valid_count) * (
        ranking.member_count >= search.elite_species_size
    )
    if front_counts is not None:
        elite_counts = jnp.maximum(elite_counts, front_counts)
    is_elite = index_in_species < read_slots(elite_counts, species)
    primary, secondary, crossover_mask, mutation_mask = resolve_parents(
        sample_parents(
            keys,
            search,
            search.survival,
            ranking,
            species,
            connection_counts,
            search.selection,
            front_counts,
        ),
        keys.size,
    )
    primary = jnp.where(is_elite, ranking.get_member(species, index_in_species), primary)
    return Parents(primary, secondary, ~is_elite & crossover_mask, ~is_elite & mutation_mask)

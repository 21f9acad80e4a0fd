"""Sorts a population by species and fitness, and computes the statistics of each species."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from neoljax.base.sums import compute_group_means, reduce_groups
from neoljax.genome.slots import read_slots


class SpeciesRanking(NamedTuple):
    """A population sorted by species, and by descending fitness within each species.

    Attributes:
        fitness: Each genome's fitness in population order, with -inf for an invalid one.
        order: Genome indices. Species `s` has `member_count[s]` of them from `start_index[s]`.
        valid_count: The number of members of each species with a finite fitness.
        mean_fitness: The mean fitness of those members, which is the sum of their shared fitness.
    """

    fitness: Float[Array, "population"]
    order: Int[Array, "population"]
    start_index: Int[Array, "species"]
    member_count: Int[Array, "species"]
    valid_count: Int[Array, "species"]
    mean_fitness: Float[Array, "species"]

    def get_member(self, species: Int[Array, "..."], rank: Array | int) -> Int[Array, "..."]:
        """Return the index of the genome with `rank` in `species`, where the best has rank 0."""
        return read_slots(self.order, read_slots(self.start_index, species) + rank)

    def summarize_fitness(self, statistic: str) -> Float[Array, "species"]:
        """Return a statistic of each species' valid fitness values, or -inf if it has none."""

        def get_fitness(rank: Array | int) -> Array:
            return read_slots(self.fitness, read_slots(self.order, self.start_index + rank))

        count = self.valid_count
        value = {
            "max": lambda: get_fitness(0),
            "mean": lambda: self.mean_fitness,
            "median": lambda: get_fitness((count - 1) // 2) / 2 + get_fitness(count // 2) / 2,
            "upper-median": lambda: get_fitness((count - 1) // 2),
            "lower-median": lambda: get_fitness(count // 2),
            "min": lambda: get_fitness(count - 1),
        }[statistic]()
        return jnp.where(count > 0, value, -jnp.inf)


def rank_by_species(
    fitness: Array, species: Int[Array, "population"], max_species: int
) -> SpeciesRanking:
    """Sort a population. A tie favors the higher index, so that an offspring replaces an elite.

    Rows of padding have a fitness that is not finite, and the species `max_species`.
    """
    is_valid = jnp.isfinite(fitness)
    fitness = jnp.where(is_valid, fitness, -jnp.inf)
    *_, negated_order = lax.sort(
        (species, -fitness, -jnp.arange(fitness.size)), num_keys=3, is_stable=False
    )
    indicators = jnp.stack([species < max_species, is_valid], 1, dtype=species.dtype)
    member_count, valid_count = reduce_groups(indicators, species, max_species, "sum").T
    return SpeciesRanking(
        fitness=fitness,
        order=-negated_order,
        start_index=jnp.cumsum(member_count) - member_count,
        member_count=member_count,
        valid_count=valid_count,
        mean_fitness=compute_group_means(fitness, species, max_species),
    )


def compute_ranks(values: Array) -> Int[Array, "species"]:
    """Return each value's rank in descending order, from 0. A tie favors the lower index."""
    index, row, column = jnp.arange(values.size), values[:, None], values[None]
    return ((column > row) | ((column == row) & (index[None] < index[:, None]))).sum(1)

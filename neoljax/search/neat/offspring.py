"""Allocates offspring to species. The counts always sum to the population size."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.kernels.rows import run_as_thread
from neoljax.search.neat.ranking import SpeciesRanking, compute_ranks
from neoljax.search.neat.settings import NEATSettings

Counts = Int[Array, "species"]
SpeciesMask = Bool[Array, "species"]


def allocate_offspring(
    search: NEATSettings,
    ranking: SpeciesRanking,
    can_reproduce: SpeciesMask,
    front_counts: Counts | None = None,
) -> Counts:
    """Return the offspring count of each species, which is 0 where `can_reproduce` is false.

    `front_counts` offspring are reserved for copies of the Pareto front, and the rest are shared.
    """
    min_fitness = jnp.where(can_reproduce, ranking.summarize_fitness("min"), jnp.inf).min()
    allocate = _allocate_proportional if search.selection == "2002" else _allocate_smoothed
    population = ranking.member_count.sum()
    if front_counts is None:
        return allocate(search, ranking, can_reproduce, min_fitness, population)
    shared_count = population - front_counts.sum()
    return front_counts + allocate(search, ranking, can_reproduce, min_fitness, shared_count)


def _allocate_proportional(
    search: NEATSettings,
    ranking: SpeciesRanking,
    can_reproduce: SpeciesMask,
    min_fitness: Array,
    population: Array,
) -> Counts:
    """Allocate in proportion to mean fitness, as the 2002 paper does."""
    # The paper assumes non-negative fitness, so a negative `min_fitness` is subtracted.
    fractions = _compute_fractions(ranking, can_reproduce, jnp.minimum(min_fitness, 0.0))
    quota = fractions * jnp.maximum(population - search.min_species_size * can_reproduce.sum(), 0)
    integer_part = jnp.floor(quota)
    counts = jnp.where(can_reproduce, integer_part.astype(jnp.int32) + search.min_species_size, 0)
    counts = _distribute_remainder(counts, population, quota - integer_part, can_reproduce)
    return _remove_excess(counts, population, search.min_species_size)


def _allocate_smoothed(
    search: NEATSettings,
    ranking: SpeciesRanking,
    can_reproduce: SpeciesMask,
    min_fitness: Array,
    population: Array,
) -> Counts:
    """Move each species' size halfway to its fitness-proportional target, as neat-python does."""
    min_count = jnp.maximum(search.min_species_size, search.elitism)
    fractions = _compute_fractions(ranking, can_reproduce, min_fitness)
    difference = jnp.maximum(min_count, fractions * population) - ranking.member_count
    step = jnp.round(difference / 2)
    step = jnp.where(step == 0, jnp.sign(difference), step)
    sizes = jnp.where(can_reproduce, ranking.member_count + step.astype(jnp.int32), 0)
    scaled_sizes = jnp.round(sizes * (population / jnp.maximum(sizes.sum(), 1)))
    counts = jnp.where(can_reproduce, jnp.maximum(min_count, scaled_sizes.astype(jnp.int32)), 0)
    counts = _distribute_remainder(counts, population, -counts, can_reproduce)
    return _remove_excess(counts, population, min_count)


def _compute_fractions(
    ranking: SpeciesRanking, can_reproduce: SpeciesMask, baseline: Float[Array, ""]
) -> Float[Array, "species"]:
    """Normalize each species' mean fitness above `baseline` to sum to 1, unless all are 0."""
    # Both terms are halved, so that the difference of two finite values is finite.
    scores = ranking.mean_fitness / 2 - baseline / 2
    scores = jnp.where(can_reproduce & (scores > 0), scores, 0.0)
    # An integer sum does not depend on the order of its terms.
    quantized = jnp.round(scores / jnp.maximum(scores.max(), 1e-37) * 2**18).astype(jnp.int32)
    return quantized / jnp.maximum(quantized.sum(), 1)


def _distribute_remainder(
    counts: Counts, total: Array, priority: Array, can_reproduce: SpeciesMask
) -> Counts:
    """Increment `counts` round-robin, highest `priority` first, to a sum of at least `total`."""
    quotient, remainder = jnp.divmod(jnp.maximum(total - counts.sum(), 0), can_reproduce.sum())
    ranks = compute_ranks(jnp.where(can_reproduce, priority, -jnp.inf))
    return jnp.where(can_reproduce, counts + quotient + (ranks < remainder), 0)


@run_as_thread
def _remove_excess(counts: Counts, total: Array, min_count: Array | int) -> Counts:
    """Decrement the largest `counts` above `min_count` until the sum is at most `total`."""

    def decrement_counts(counts: Counts) -> Counts:
        can_shrink = counts > jnp.minimum(min_count, counts.max() - 1)
        return counts - (can_shrink & (compute_ranks(counts) < counts.sum() - total))

    return lax.while_loop(lambda counts: counts.sum() > total, decrement_counts, counts)

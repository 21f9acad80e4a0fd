"""A dynamic limit on genome size, which only better fitness raises."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neoljax.genome.genes import PADDING


def apply_size_limit(
    limit: Int[Array, ""],
    headroom: int,
    gene_counts: Int[Array, "population"],
    fitness: Float[Array, "population"],
    best_fitness: Float[Array, ""],
) -> tuple[Int[Array, ""], Float[Array, "population"]]:
    """Update `limit`, and exclude from selection the genomes with more genes than that.

    Args:
        limit: The previous generation's limit.
        headroom: The limit rises to this many genes above a genome that exceeds `best_fitness`.
        gene_counts: The number of node and connection genes in each genome.
        fitness: A value that is not finite marks an invalid genome.
        best_fitness: The highest fitness of all earlier generations.

    Returns:
        The new limit, and `fitness` with -inf for each excluded or invalid genome. If that would
        exclude every valid genome, the smallest ones are retained.
    """
    is_valid = jnp.isfinite(fitness)
    fitness = jnp.where(is_valid, fitness, -jnp.inf)
    max_fitness = fitness.max()
    best_count = jnp.where(fitness == max_fitness, gene_counts, PADDING).min()
    raised_limit = best_count + jnp.minimum(headroom, PADDING - best_count)
    limit = jnp.where(max_fitness > best_fitness, jnp.maximum(limit, raised_limit), limit)
    min_count = jnp.where(is_valid, gene_counts, PADDING).min()
    return limit, jnp.where(gene_counts <= jnp.maximum(limit, min_count), fitness, -jnp.inf)

"""Array capacities and id renumbering, so that neither array sizes nor ids limit a run."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree

from neoljax.genome.genes import PADDING, Capacity, Genes, Genome
from neoljax.genome.initialization import count_initial_genes
from neoljax.genome.innovation import NextIds
from neoljax.genome.mutation import MAX_GENES_ADDED
from neoljax.genome.spec import GenomeSchema

# Reserves enough for the ids of one generation of the largest population.
ID_LIMIT = PADDING - 2**26
_MIN_SPARE_CAPACITY = (12, 32)


def _iterate_capacities(schema: GenomeSchema) -> Iterator[Capacity]:
    """Yield capacities whose spare slots double each time, so that a run compiles few sizes."""
    min_spare = _MIN_SPARE_CAPACITY if schema.can_grow else MAX_GENES_ADDED
    for level in itertools.count():
        axes = zip(count_initial_genes(schema), min_spare, schema.max_capacity, strict=True)
        nodes, connections = (min(count + (spare << level), limit) for count, spare, limit in axes)
        yield nodes, connections


def choose_initial_capacity(
    schema: GenomeSchema, genome_count: int, *, is_expensive: bool = False
) -> Capacity:
    """Choose the initial capacity. Resizing recompiles, so small populations get more spare slots.

    If one resize would reach `schema.max_capacity`, the run starts there and never resizes.

    Args:
        schema: The schema of the genomes.
        genome_count: The population size.
        is_expensive: Whether recompiling would cost far more than spare slots do, as with a
            physics task or on an accelerator.
    """
    capacity_level = (
        2 if is_expensive and genome_count <= 100_000 else 1 if genome_count <= 512 else 0
    )
    capacities = itertools.islice(
        _iterate_capacities(schema), capacity_level * schema.can_grow, None
    )
    capacity, next_capacity = next(capacities), next(capacities)
    return next_capacity if schema.can_grow and next_capacity == schema.max_capacity else capacity


def choose_capacity(
    schema: GenomeSchema, gene_counts: Capacity, min_capacity: Capacity
) -> Capacity:
    """Choose a capacity of at least `min_capacity` that fits `gene_counts` after one mutation."""
    axes = zip(gene_counts, MAX_GENES_ADDED, min_capacity, schema.max_capacity, strict=True)
    node_count, connection_count = (
        min(max(count + growth, minimum), limit) for count, growth, minimum, limit in axes
    )
    return next(
        capacity
        for capacity in _iterate_capacities(schema)
        if capacity[0] >= node_count and capacity[1] >= connection_count
    )


def is_capacity_exhausted(genomes: Genome, schema: GenomeSchema) -> Bool[Array, ""]:
    """Return whether the array sizes, as opposed to `max_capacity`, could block a mutation."""
    needs_node_slots, needs_connection_slots = (
        genes.mask[..., max(genes.capacity - growth, 0)].any() & (genes.capacity < limit)
        for genes, growth, limit in zip(
            (genomes.nodes, genomes.links), MAX_GENES_ADDED, schema.max_capacity, strict=True
        )
    )
    return needs_node_slots | needs_connection_slots


def is_id_range_exhausted(next_ids: NextIds) -> Bool[Array, ""]:
    """Return whether a node id or an innovation number is close to overflowing."""
    return (next_ids.node > ID_LIMIT) | (next_ids.connection > ID_LIMIT)


def renumber_ids(*populations: Genome) -> tuple[list[Genome], NextIds]:
    """Make ids consecutive, on the host. Their order is preserved, so no result changes."""

    def compact_ids[G: Genes](groups: list[G]) -> tuple[list[G], Array]:
        used_ids = np.unique(np.concatenate([genes.id[genes.mask] for genes in groups]))
        new_ids: PyTree = [np.where(x.mask, used_ids.searchsorted(x.id), PADDING) for x in groups]
        renumbered = [
            replace(x, id=ids.astype("i4")) for x, ids in zip(groups, new_ids, strict=True)
        ]
        return renumbered, jax.device_put(np.int32(used_ids.size))

    populations = jax.device_get(populations)
    nodes, next_node = compact_ids([genomes.nodes for genomes in populations])
    connections, next_connection = compact_ids([genomes.links for genomes in populations])
    global_genes = [genomes.global_genes for genomes in populations]
    return list(map(Genome, nodes, connections, global_genes)), NextIds(next_node, next_connection)

"""Compatibility distance between a population and a few representatives.

The representatives' genes are merged into one hash table, so each gene of the population is looked
up once. Genes are added slot by slot: padding changes neither the sum nor its cost.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.fields import fixed, number
from neoljax.genome.genes import ConnectionGenes, Genes, Genome
from neoljax.genome.hashing import GeneIdentity, HashTable, build_hash_table
from neoljax.genome.slots import map_genomes, read_slots, skip_unless
from neoljax.kernels.rows import map_rows
from neoljax.kernels.serial import run_as_cpu_thread

PerRepresentative = Float[Array, "representatives"]


@struct.dataclass
class Distance:
    """The `search.distance.*` settings.

    The `2002` formula matches connections by innovation number (Stanley and Miikkulainen, 2002).
    The `neat-python` formula also compares nodes, and matches connections by their endpoints.
    """

    formula: str = fixed("2002", "The distance formula.", choices=("2002", "neat-python"))
    disjoint: float = number(1.0, "Cost of an unmatched gene.", low=0)
    excess: float = number(1.0, "`2002`: cost of an excess gene.", low=0)
    weight: float = number(1.0, "Cost of a difference between matched genes.", low=0)
    normalise_from: int = number(
        0, "`2002`: divide by the link count from this size; 0: never.", low=0
    )

    def __call__(
        self, genomes: Genome, representatives: Genome, mask: Bool[Array, "batch"] | None = None
    ) -> Float[Array, "batch representatives"]:
        """Return the distance from every genome to every representative.

        Where `mask` is false, the genome is skipped and its distances are infinite.
        """
        mask = jnp.ones(len(genomes.nodes.id), bool) if mask is None else mask
        return _compute_distances(
            self, _index_representatives(self, representatives), genomes, mask
        )


class _GeneTable(NamedTuple):
    """The node or connection genes of all representatives.

    Attributes:
        values: For each row of `hash_table`, 1 where a representative has the gene and otherwise 0,
            followed by the gene's compared attributes. The last row is for absent genes.
    """

    hash_table: HashTable
    values: Float[Array, "rows columns representatives"]
    gene_counts: PerRepresentative


class _Representatives(NamedTuple):
    """A group of representatives, with the group on the last axis of each array.

    Attributes:
        nodes: None if no node attribute is compared.
        innovations: Each connection's id, with -1 for padding.
        global_values: None if there are no global genes.
    """

    nodes: _GeneTable | None
    connections: _GeneTable
    innovations: Int[Array, "slots representatives"]
    max_innovations: Int[Array, "representatives"]
    max_connection_count: Int[Array, ""]
    global_values: Float[Array, "genes representatives"] | None


class _Overlap(NamedTuple):
    matched_count: PerRepresentative
    difference_sum: PerRepresentative  # over the matched genes
    unmatched_count: PerRepresentative
    max_count: PerRepresentative  # the larger of the two gene counts


def _get_compared_names(formula: str, genes: Genes) -> list[str]:
    if formula != "2002":
        return sorted(genes.attributes)
    if isinstance(genes, ConnectionGenes):
        return sorted(genes.attributes.keys() - {"enabled"})
    return genes.rule_attribute_names


def _get_identity(formula: str, genes: Genes, node_ids: Int[Array, "nodes"]) -> GeneIdentity:
    """Return the columns by which some `genes` of the genome with `node_ids` are matched."""
    if formula == "2002" or not isinstance(genes, ConnectionGenes):
        return [genes.id]
    return [jnp.where(x < 0, x, read_slots(node_ids, x)) for x in (genes.source, genes.target)]


def _get_innovations(connections: Genes) -> Array:
    return jnp.where(connections.mask, connections.id, -1)


def _flatten_global_genes(genome: Genome) -> Float[Array, "genes"]:
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(genome.global_genes)])


def _merge_genes(formula: str, genes: Genes, node_ids: Array) -> _GeneTable:
    identities = jax.vmap(lambda *row: _get_identity(formula, *row))(genes, node_ids)
    hash_table, rows = build_hash_table([x.ravel() for x in identities], genes.mask.ravel())
    columns = [genes.mask, *(genes.attributes[x] for x in _get_compared_names(formula, genes))]
    values = jnp.zeros((rows.size + 1, len(columns), len(genes.id)), jnp.float32)
    # Padding writes its zeros to the last row.
    values = values.at[rows.reshape(genes.id.shape), :, jnp.arange(len(genes.id))[:, None]].set(
        jnp.stack(columns, -1, dtype=jnp.float32), mode="clip", wrap_negative_indices=False
    )
    return _GeneTable(hash_table, values, genes.count.astype(jnp.float32))


@run_as_cpu_thread
def _index_representatives(distance: Distance, genomes: Genome) -> _Representatives:
    formula, nodes, connections = distance.formula, genomes.nodes, genomes.links
    innovations = _get_innovations(connections)
    return _Representatives(
        nodes=_merge_genes(formula, nodes, nodes.id)
        if _get_compared_names(formula, nodes)
        else None,
        connections=_merge_genes(formula, connections, nodes.id),
        innovations=innovations.T,
        max_innovations=innovations.max(1),
        max_connection_count=connections.count.max(),
        global_values=jax.vmap(_flatten_global_genes, out_axes=1)(genomes)
        if genomes.global_genes
        else None,
    )


def _compute_overlap(
    formula: str, table: _GeneTable, genes: Genes, count: Int[Array, ""], node_ids: Array
) -> _Overlap:
    """Match one genome's `count` genes, and sum their attribute differences in slot order."""

    def add_gene(slot: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        gene, difference_sum = read_slots(genes, slot), totals[1]
        row = table.hash_table.find_row(_get_identity(formula, gene, node_ids))
        values = read_slots(table.values, jnp.where(slot < count, row, len(table.values) - 1))
        for column, name in enumerate(_get_compared_names(formula, genes), 1):
            value = gene.attributes[name]
            difference = jnp.abs(value.astype(jnp.float32) - values[column])
            if not jnp.issubdtype(value.dtype, jnp.floating):
                difference = jnp.minimum(difference, 1.0)
            difference_sum += jnp.where(values[0] > 0, difference, 0.0)
        return totals[0] + values[0], difference_sum

    zeros = jnp.zeros_like(table.gene_counts)
    matched_count, difference_sum = lax.fori_loop(
        0, reduce_max_over_batch(count), add_gene, (zeros, zeros)
    )
    return _Overlap(
        matched_count,
        difference_sum,
        count + table.gene_counts - 2 * matched_count,
        jnp.maximum(count, table.gene_counts),
    )


def _count_excess_genes(
    representatives: _Representatives, connections: Genes, slot_count: Int[Array, ""]
) -> PerRepresentative:
    """Count the genes of each pair that are newer than all of the other genome's."""
    max_innovation = _get_innovations(connections).max()

    def add_slot(slot: Array, excess: Array) -> Array:
        excess += _get_innovations(read_slots(connections, slot)) > representatives.max_innovations
        return excess + (read_slots(representatives.innovations, slot) > max_innovation)

    zeros = jnp.zeros_like(representatives.connections.gene_counts)
    return lax.fori_loop(0, reduce_max_over_batch(slot_count), add_slot, zeros)


def _compute_graph_distance(
    distance: Distance, representatives: _Representatives, genome: Genome
) -> PerRepresentative:
    overlaps = [
        _compute_overlap(distance.formula, table, genes, genes.count, genome.nodes.id)
        for table, genes in (
            (representatives.connections, genome.links),
            (representatives.nodes, genome.nodes),
        )
        if table is not None
    ]
    if distance.formula != "2002":
        connection_term, node_term = (
            (distance.weight * x.difference_sum + distance.disjoint * x.unmatched_count)
            / jnp.maximum(x.max_count, 1)
            for x in overlaps
        )
        return node_term + connection_term
    slot_count = jnp.maximum(genome.links.count, representatives.max_connection_count)
    excess = _count_excess_genes(representatives, genome.links, slot_count)
    _, _, unmatched_count, max_count = overlaps[0]
    is_normalized = (distance.normalise_from > 0) & (max_count >= distance.normalise_from)
    structure_term = distance.excess * excess + distance.disjoint * (unmatched_count - excess)
    attribute_term = sum(x.difference_sum / jnp.maximum(x.matched_count, 1) for x in overlaps)
    return (
        structure_term / jnp.where(is_normalized, max_count, 1) + distance.weight * attribute_term
    )


@map_rows(shared=(0, 1))
def _compute_distances(
    distance: Distance, representatives: _Representatives, genomes: Genome, mask: Array
) -> Float[Array, "batch representatives"]:
    def compute_row(genome: Genome) -> PerRepresentative:
        total = _compute_graph_distance(distance, representatives, genome)
        if representatives.global_values is not None:
            values = _flatten_global_genes(genome)
            difference_sum, _ = lax.scan(
                lambda total, pair: (total + jnp.abs(pair[0] - pair[1]), None),
                jnp.zeros_like(total),
                (values, representatives.global_values),
            )
            total += distance.weight * difference_sum / values.size
        return total

    def compute_masked_row(genome: Genome, is_needed: Array) -> PerRepresentative:
        infinity = jnp.full_like(representatives.connections.gene_counts, jnp.inf)
        return skip_unless(
            is_needed, lambda x: jnp.where(is_needed, compute_row(genome), x), infinity
        )

    return map_genomes(compute_masked_row, genomes, mask)

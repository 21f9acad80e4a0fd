"""Mutations that remove hidden nodes with little change to the network's function."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from neoljax.base import random
from neoljax.base.random import Key
from neoljax.genome.genes import ConnectionGenes, Genes, Genome, gather_slots, scatter_slots
from neoljax.genome.innovation import NextIds, ProvisionalId
from neoljax.genome.mutation import GenomeMask
from neoljax.genome.numbering import assign_id_offsets
from neoljax.genome.slots import GeneList, map_genomes, read_slots, skip_unless
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.rows import map_rows
from neoljax.kernels.serial import run_as_cpu_thread


def _count_degrees(
    genomes: Genome, endpoints: Int[Array, "batch connections"]
) -> Int[Array, "batch nodes"]:
    """Count each node's occurrences in `endpoints`, excluding self-connections."""
    connections, row = genomes.links, jnp.arange(len(endpoints))[:, None]
    is_counted = connections.mask & (endpoints >= 0) & (connections.source != connections.target)
    return jnp.zeros_like(genomes.nodes.id).at[row, endpoints].add(is_counted.astype(jnp.int32))


def _reroute_connections(
    keys: Key, genomes: Genome, mask: GenomeMask, schema: GenomeSchema
) -> ConnectionGenes:
    """Return the connections after `bypass_node`, unsorted, with a provisional id for a bypass."""
    nodes, connections = genomes.nodes, genomes.links
    min_degree = jnp.minimum(
        _count_degrees(genomes, connections.source), _count_degrees(genomes, connections.target)
    )
    is_hidden = nodes.mask & (jnp.arange(nodes.capacity)[None] >= schema.output_count)
    is_candidate = is_hidden & (min_degree <= 1) & mask[:, None]
    slot = jnp.where(
        is_candidate.any(-1), random.sample_masked_index(keys, is_candidate), nodes.capacity
    )[:, None]
    is_incoming, is_outgoing = (
        connections.mask & (endpoints == slot)
        for endpoints in (connections.target, connections.source)
    )
    has_single_input = (is_incoming & ~is_outgoing).sum(-1, keepdims=True) <= 1

    def select_by_direction(single_input_value: Array, single_output_value: Array) -> Array:
        return jnp.where(has_single_input, single_input_value, single_output_value)

    # Each connection on the node's multiple side is rerouted to the neighbor on its single side.
    is_single_side, is_multiple_side = (
        select_by_direction(is_incoming & ~is_outgoing, is_outgoing & ~is_incoming),
        select_by_direction(is_outgoing, is_incoming),
    )
    single_slot = is_single_side.argmax(-1, keepdims=True)
    near_ends, far_ends = (
        select_by_direction(connections.source, connections.target),
        select_by_direction(connections.target, connections.source),
    )
    neighbor, endpoint_count = (
        gather_slots(near_ends, single_slot),
        schema.input_count + nodes.capacity,
    )
    connected_indices = jnp.where(
        connections.mask & (near_ends == neighbor), schema.input_count + far_ends, endpoint_count
    )
    is_connected = scatter_slots(
        jnp.zeros((keys.size, endpoint_count), bool),
        connected_indices,
        jnp.ones_like(is_single_side),
    )
    is_bypass = (
        is_multiple_side & ~(is_incoming & is_outgoing) & is_single_side.any(-1, keepdims=True)
    )
    is_bypass &= ~gather_slots(is_connected, schema.input_count + far_ends)
    if "modulatory" in nodes.attributes:  # a modulatory node transmitted no signal
        is_bypass &= ~gather_slots(nodes.attributes["modulatory"], slot)

    source, target = (
        select_by_direction(neighbor, far_ends),
        select_by_direction(far_ends, neighbor),
    )
    weight, enabled, weight_spec = (
        connections.attributes["weight"],
        connections.attributes["enabled"],
        schema.spec.weight,
    )
    bypass_attributes = {
        "weight": jnp.clip(
            weight * gather_slots(weight, single_slot), weight_spec.low, weight_spec.high
        ),
        "enabled": enabled & gather_slots(enabled, single_slot),
    }
    connections = replace(
        connections,
        id=jnp.where(is_bypass, np.int32(ProvisionalId.CONNECTION), connections.id),
        attributes=connections.attributes
        | {
            name: jnp.where(is_bypass, x, connections.attributes[name])
            for name, x in bypass_attributes.items()
        },
        source=jnp.where(is_bypass, source, connections.source),
        target=jnp.where(is_bypass, target, connections.target),
    )
    return connections.apply_mask(connections.mask & (is_bypass | ~(is_incoming | is_outgoing)))


@map_rows(shared=(0,))
def _create_bypasses(
    schema: GenomeSchema, keys: Key, genomes: Genome, mask: GenomeMask
) -> tuple[ConnectionGenes, list[Array]]:
    """Return the result of `_reroute_connections`, and the node ids of its endpoints."""
    connections = skip_unless(
        mask.any(),
        lambda links: _reroute_connections(keys, replace(genomes, links=links), mask, schema),
        genomes.links,
    )
    return connections, [genomes.get_node_ids(x) for x in (connections.source, connections.target)]


@map_rows()
def _set_bypass_ids(
    connections: ConnectionGenes, ids: Int[Array, "batch connections"], mask: GenomeMask
) -> ConnectionGenes:
    """Replace the provisional ids with `ids`, and sort the connections."""

    def set_ids(genes: ConnectionGenes) -> ConnectionGenes:
        is_bypass = genes.id == ProvisionalId.CONNECTION
        return replace(genes, id=jnp.where(is_bypass, ids, genes.id)).sort_by_id()

    return skip_unless(mask.any(), set_ids, connections)


_assign_offsets_in_thread = run_as_cpu_thread(assign_id_offsets)


def bypass_node(
    keys: Key, genomes: Genome, mask: GenomeMask, schema: GenomeSchema, next_ids: NextIds
) -> tuple[Genome, NextIds]:
    """Disconnect a hidden node of in-degree or out-degree at most 1, and connect its neighbors.

    A bypass has the product of the two weights. Neighbors that are already connected get none.
    """
    connections, endpoint_ids = _create_bypasses(schema, keys, genomes, mask)
    is_bypass = connections.id == ProvisionalId.CONNECTION
    offsets, id_count = _assign_offsets_in_thread(*(x.ravel() for x in (is_bypass, *endpoint_ids)))
    ids = next_ids.connection + offsets.reshape(is_bypass.shape)
    genomes = replace(genomes, links=_set_bypass_ids(connections, ids, mask))
    return genomes, NextIds(next_ids.node, next_ids.connection + id_count)


def _filter_genes[G: Genes](genes: G, mask: Bool[Array, "slots"]) -> G:
    return GeneList.from_genes(genes).filter_genes(lambda slot, _: read_slots(mask, slot)).genes


def _filter_connected_nodes(genomes: Genome, mask: GenomeMask, output_count: int) -> Genome:
    nodes, connections = genomes.nodes, genomes.links
    is_connected = (
        _count_degrees(genomes, connections.source) + _count_degrees(genomes, connections.target)
        > 0
    )
    is_output = jnp.arange(nodes.capacity)[None] < output_count
    is_retained = nodes.mask & (is_connected | is_output | ~mask[:, None])
    new_slots = jnp.cumsum(is_retained, -1, dtype=jnp.int32) - 1
    source = jnp.where(
        connections.source < 0, connections.source, gather_slots(new_slots, connections.source)
    )
    renumbered = replace(
        connections, source=source, target=gather_slots(new_slots, connections.target)
    )
    connection_mask = connections.mask & gather_slots(is_retained, connections.target)
    return Genome(
        map_genomes(_filter_genes, nodes, is_retained),
        map_genomes(_filter_genes, renumbered, connection_mask),
    )


@map_rows(static=(2,))
def _prune_graphs(graphs: Genome, mask: GenomeMask, output_count: int) -> Genome:
    return skip_unless(mask.any(), lambda x: _filter_connected_nodes(x, mask, output_count), graphs)


def delete_isolated_nodes(genomes: Genome, mask: GenomeMask, schema: GenomeSchema) -> Genome:
    """Remove every hidden node that has no connection to another node, and its self-connection."""
    graphs = _prune_graphs(replace(genomes, global_genes={}), mask, schema.output_count)
    return replace(graphs, global_genes=genomes.global_genes)

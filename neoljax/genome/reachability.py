"""Graph reachability, with the ancestors of each node as a bitset."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from neoljax.base.batching import reduce_max_over_batch
from neoljax.genome.genes import ConnectionGenes, Genome
from neoljax.genome.slots import (
    Flag,
    GeneList,
    Graph,
    Index,
    map_genomes,
    rank_slots,
    read_slots,
    write_slot,
)
from neoljax.kernels.mapping import is_tracing_thread

# Bit `a % 32` of word `a // 32` is set where the node in slot `a` belongs to the set.
NodeSets = UInt32[Array, "count words"]


def _locate_bit(node: Array) -> tuple[Array, Array]:
    """Return the index of the word that holds a node's bit, and the mask of that bit."""
    return node >> 5, np.uint32(1) << (node & 31).astype(jnp.uint32)


def _close_by_pivots(sets: NodeSets, node_count: Index) -> NodeSets:
    """Return the transitive closure by Warshall's algorithm, whose steps are array operations."""

    def add_paths_through(node: Array, sets: NodeSets) -> NodeSets:
        word_index, bit = _locate_bit(node)
        is_reached = lax.dynamic_slice_in_dim(sets, word_index, 1, axis=1) & bit != 0
        return sets | jnp.where(is_reached, lax.dynamic_slice_in_dim(sets, node, 1), 0)

    return lax.fori_loop(0, reduce_max_over_batch(node_count), add_paths_through, sets)


def _close_by_sweeps(sets: NodeSets, edges: GeneList[ConnectionGenes]) -> NodeSets:
    """Return the transitive closure by sweeps over `edges`, until one changes no set.

    A path needs one more sweep for each edge that precedes the one before it.
    """

    def merge_sets(slot: Array, state: tuple[NodeSets, Flag]) -> tuple[NodeSets, Flag]:
        (sets, is_changed), edge = state, read_slots(edges.genes, slot)
        old_set = read_slots(sets, edge.target)
        new_set = old_set | read_slots(sets, edge.source)
        is_changed |= jnp.bitwise_or.reduce(new_set ^ old_set) != 0
        return write_slot(sets, edge.target, new_set), is_changed

    return lax.while_loop(
        lambda state: state[1],
        lambda state: lax.fori_loop(0, edges.count, merge_sets, (state[0], False)),
        (sets, edges.count > 1),
    )[0]


def compute_ancestors(graph: Graph, mask: Bool[Array, "connections"]) -> NodeSets:
    """Return each node's ancestors through the connections in `mask`."""
    capacity, connections = graph.nodes.genes.capacity, graph.links.genes
    sets = jnp.zeros((capacity, -(-capacity // 32)), jnp.uint32)
    mask &= connections.source >= 0

    def add_predecessors(sets: NodeSets, edges: ConnectionGenes, mask: Array | bool) -> NodeSets:
        word_index, bit = _locate_bit(jnp.maximum(edges.source, 0))
        # No two connections share both endpoints, so adding bits is the same as or-ing them.
        return sets.at[edges.target, word_index].add(
            jnp.where(mask, bit, 0), mode="clip", wrap_negative_indices=False
        )

    if not is_tracing_thread.value:
        return _close_by_pivots(add_predecessors(sets, connections, mask), graph.nodes.count)
    edges = GeneList(replace(connections, attributes={}), graph.links.count).filter_genes(
        lambda slot, _: read_slots(mask, slot)
    )
    sets = lax.fori_loop(
        0,
        edges.count,
        lambda slot, x: add_predecessors(x, read_slots(edges.genes, slot), True),
        sets,
    )
    return _close_by_sweeps(sets, edges)


def would_close_cycle(
    graph: Graph, source: Int[Array, "count"], target: Int[Array, "count"]
) -> Bool[Array, "count"]:
    """Return whether each new connection would close a cycle, counting disabled connections."""
    word_index, bit = _locate_bit(target)
    sets = compute_ancestors(graph, graph.links.genes.mask)
    words = read_slots(sets.ravel(), source * sets.shape[1] + word_index)
    return (source == target) | ((source >= 0) & (words & bit != 0))


def compute_evaluation_order(
    genomes: Genome, output_count: int
) -> tuple[Int[Array, "batch nodes"], Bool[Array, "batch nodes"]]:
    """Topologically sort the live nodes: the outputs, and their ancestors by enabled connections.

    Returns:
        Each node's index in that order, and whether the node is live.
    """

    def sort_nodes(genome: Genome) -> tuple[Array, Array]:
        sets = compute_ancestors(Graph.from_genome(genome), genome.links.attributes["enabled"])
        capacity = genome.nodes.capacity
        slot = jnp.arange(capacity)
        word_index, bit = _locate_bit(slot)
        output_ancestors = jnp.bitwise_or.reduce(sets[:output_count])
        reaches_output = read_slots(output_ancestors, word_index) & bit != 0
        is_live = reaches_output | (slot < output_count)
        # In an acyclic graph a node has more ancestors than any of its ancestors has.
        ancestor_count = lax.population_count(sets).sum(-1).astype(jnp.int32)
        keys = jnp.where(reaches_output, ancestor_count, capacity + 2 - is_live)
        return rank_slots(keys, capacity + 3), is_live

    return map_genomes(sort_nodes, genomes)

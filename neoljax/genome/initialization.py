"""Initial genomes, in neat-python's initial connection modes and the mode `sparse`.

`sparse` splits the inputs into equal strata, and connects each node to one random input of each.
Its candidates are those of `full_direct` with a stratum in place of each input, so nothing grows
with the number of inputs.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PyTree

from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.genome.attributes import sample_attributes
from neoljax.genome.genes import Capacity, ConnectionGenes, Genes, Genome
from neoljax.genome.innovation import NextIds
from neoljax.genome.mutation import (
    GenomeMask,
    mutate_global_genes,
    mutate_values,
    reset_output_activations,
)
from neoljax.genome.serialization import deserialize_genome
from neoljax.genome.slots import GeneList, Graph, Index, create_genes, map_genomes, read_slots
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.rows import map_rows


def _count_strata(schema: GenomeSchema) -> int:
    """Count the groups of inputs that candidates start at. Only `sparse` puts several in one."""
    if schema.spec.initial_connection == "sparse":
        return schema.spec.count_sparse_inputs(schema.input_count)
    return schema.input_count


def _count_ids_per_candidate(schema: GenomeSchema) -> int:
    """Return the size of the largest stratum: a candidate has an id for each of its inputs."""
    return -(-schema.input_count // _count_strata(schema))


def _sample_source(key: Key, schema: GenomeSchema, source: Array) -> tuple[Array, Array]:
    """Replace a `source` that is a stratum with one of its inputs. Also return the offset in it."""
    size, remainder = divmod(schema.input_count, _count_strata(schema))
    stratum = -1 - source
    offset = random.integer(key, jnp.where(source < 0, size + (stratum < remainder), 1))
    first_input = stratum * size + jnp.minimum(stratum, remainder)
    return jnp.where(source < 0, -1 - first_input - offset, source), offset


def _list_connection_blocks(schema: GenomeSchema) -> list[tuple[range, range]]:
    """Return the (sources, targets) ranges that `initial_connection` connects all to all."""
    mode = schema.spec.initial_connection
    inputs, outputs = range(-1, -1 - _count_strata(schema), -1), range(schema.output_count)
    hidden = range(schema.output_count, schema.output_count + schema.spec.num_hidden)
    if mode == "unconnected" or not schema.has_graph:
        return []
    if mode.startswith("fs_neat"):
        return [(inputs, range(hidden.stop) if mode == "fs_neat_hidden" else outputs)]
    blocks = [(inputs, hidden), (hidden, outputs)]
    if mode.endswith(("_direct", "sparse")) or not hidden:
        blocks.append((inputs, outputs))
    if schema.is_recurrent and schema.spec.initial_self_links:
        blocks += [(range(node, node + 1),) * 2 for node in range(hidden.stop)]
    return blocks


def count_candidate_connections(schema: GenomeSchema) -> int:
    """Count the connections that `initial_connection` samples from."""
    return sum(len(sources) * len(targets) for sources, targets in _list_connection_blocks(schema))


def count_candidate_ids(schema: GenomeSchema) -> int:
    """Count the innovation numbers that the candidate connections reserve."""
    return count_candidate_connections(schema) * _count_ids_per_candidate(schema)


def count_initial_genes(schema: GenomeSchema) -> tuple[int, int]:
    """Count an initial genome's nodes and connections: an upper bound if settings are traced."""
    if not schema.has_graph:
        return 0, 0
    if schema.spec.ancestor:
        ancestor = json.loads(schema.spec.ancestor)
        return len(ancestor["nodes"]), len(ancestor["connections"])
    fraction = schema.spec.connection_fraction
    mode, connection_count = schema.spec.initial_connection, count_candidate_connections(schema)
    if mode.startswith("fs_neat"):
        connection_count //= schema.input_count
    elif mode.startswith("partial") and not isinstance(fraction, jax.core.Tracer):
        connection_count = round(np.float32(fraction) * np.float32(connection_count))
    return schema.output_count + schema.spec.num_hidden, connection_count


def _sample_candidate_filter(
    key: Key, schema: GenomeSchema, sources: np.ndarray
) -> Callable[[Array, Genes], Array]:
    """Return a predicate that is True for the candidate connections that one genome receives."""
    if schema.spec.initial_connection.startswith("fs_neat"):
        source = -1 - random.integer(key, schema.input_count)
        return lambda candidate, _: read_slots(sources, candidate) == source
    # The lowest priorities are selected. No two are equal, because `fold` is a bijection.
    priorities = random.fold(key, jnp.arange(sources.size))
    count = jnp.round(jnp.float32(schema.spec.connection_fraction) * sources.size).astype(jnp.int32)

    def decide_bit(step: Array, threshold: Array) -> Array:
        trial = threshold | np.uint32(2**31) >> step.astype(jnp.uint32)
        return jnp.where((priorities < trial).sum() < count, trial, threshold)

    threshold = lax.fori_loop(0, 32, decide_bit, jnp.uint32(0))
    return lambda candidate, _: (read_slots(priorities, candidate) <= threshold) & (count > 0)


def _sample_global_genes(keys: Key, schema: GenomeSchema) -> dict[str, Array]:
    genes = schema.get_gene_specs("genome")
    return {name: gene.sample_values(gene.derive_keys(keys, name)) for name, gene in genes.items()}


@map_rows(shared=(0, 1))
def _mutate_copies(schema: GenomeSchema, genome: Genome, keys: Key, mask: GenomeMask) -> Genome:
    """Copy the graph of one genome for each key, and mutate the values of the copies in `mask`."""
    graph = Graph.from_genome(jax.tree.map(jnp.asarray, genome))
    return map_genomes(
        lambda key, is_selected: mutate_values(key, graph, is_selected, schema).to_genome(),
        keys,
        mask,
    )


def _copy_ancestor(
    keys: Key, ancestor: str, schema: GenomeSchema, capacity: Capacity
) -> tuple[Genome, NextIds]:
    """Copy `ancestor`, sample its missing global genes, and mutate all copies but the first."""
    genome = deserialize_genome(json.loads(ancestor), schema, capacity)
    mask = jnp.arange(keys.size) > 0
    global_genes = _sample_global_genes(keys, schema) | {
        name: jnp.broadcast_to(x, (keys.size, *x.shape)) for name, x in genome.global_genes.items()
    }
    copies = replace(
        _mutate_copies(schema, replace(genome, global_genes={}), keys, mask),
        global_genes=mutate_global_genes(keys, global_genes, mask, schema),
    )
    max_ids = (genes.id[genes.mask].max(initial=-1) for genes in (genome.nodes, genome.links))
    return copies, NextIds(*(jnp.int32(max_id + 1) for max_id in max_ids))


def _list_candidate_connections(schema: GenomeSchema) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the candidates' sources and targets, and how many involve no hidden node.

    Those come first, because they have the same id in every genome.
    """
    pairs = [
        pair for block in _list_connection_blocks(schema) for pair in itertools.product(*block)
    ]
    sources, targets = np.array(pairs, np.int32).reshape(-1, 2).T
    involves_hidden = np.maximum(sources, targets) >= schema.output_count
    order = np.argsort(involves_hidden, kind="stable")
    return sources[order], targets[order], int((~involves_hidden).sum())


@map_rows(shared=(0,), static=(1,))
def _sample_graphs(
    schema: GenomeSchema, capacity: Capacity, keys: Key, id_blocks: Int[Array, "batch"]
) -> Genome:
    """Sample nodes and connections. `id_blocks` selects the ids of those that are hidden."""
    sources, targets, direct_count = _list_candidate_connections(schema)
    node_count, output_count = count_initial_genes(schema)[0], schema.output_count
    # An empty array cannot be indexed.
    endpoints: PyTree = [np.pad(x, (0, 1)) for x in (sources, targets)]

    def sample_graph(key: Key, id_block: Index) -> Genome:
        def compute_id(index: Array, shared_count: int, total_count: int) -> Array:
            return index + (index >= shared_count) * id_block * (total_count - shared_count)

        def sample_node(slot: Array) -> Genes:
            node_key = random.fold(key, Stream.NODE_GENES, slot)
            attributes = sample_attributes(node_key, schema.node_attributes)
            if "modulatory" in attributes:
                attributes["modulatory"] &= slot >= output_count
            node = Genes(compute_id(slot, output_count, node_count), attributes)
            return reset_output_activations(node, schema)

        def sample_connection(candidate: Array) -> ConnectionGenes:
            connection_key = random.fold(key, Stream.CONNECTION_GENES, candidate)
            innovation = compute_id(candidate, direct_count, sources.size)
            attributes = sample_attributes(connection_key, schema.connection_attributes)
            source, target = read_slots(endpoints, candidate)
            if (stride := _count_ids_per_candidate(schema)) > 1:
                source_key = random.fold(connection_key, Stream.INITIAL_CONNECTIONS)
                source, offset = _sample_source(source_key, schema, source)
                # Ids beyond the first block belong to one genome, so they need no offset.
                innovation = jnp.where(
                    innovation < sources.size,
                    innovation * stride + offset,
                    innovation + sources.size * (stride - 1),
                )
            return ConnectionGenes(innovation, attributes, source, target)

        candidates = GeneList(Genes(jnp.arange(max(sources.size, 1)), {}), jnp.int32(sources.size))
        if sources.size and schema.spec.initial_connection.startswith(("fs_neat", "partial")):
            selection_key = random.fold(key, Stream.INITIAL_CONNECTIONS)
            candidates = candidates.filter_genes(
                _sample_candidate_filter(selection_key, schema, sources)
            )
        return Genome(
            create_genes(sample_node, node_count, capacity[0]),
            create_genes(
                lambda slot: sample_connection(read_slots(candidates.genes.id, slot)),
                candidates.count,
                capacity[1],
            ),
        )

    return map_genomes(sample_graph, keys, id_blocks)


def create_initial_genomes(
    keys: Key, schema: GenomeSchema, capacity: Capacity, *, shared_ids: bool
) -> tuple[Genome, NextIds]:
    """Sample one genome per key. Return the genomes and the first unused ids.

    With `shared_ids`, the initial hidden nodes have the same ids in every genome.
    """
    if schema.spec.ancestor:
        return _copy_ancestor(keys, schema.spec.ancestor, schema, capacity)
    id_blocks = jnp.arange(keys.size) * (not shared_ids)
    with enable_kernels(enable_kernels.value and schema.has_graph):  # else it is only padding
        graphs = _sample_graphs(schema, capacity, keys, id_blocks)
    sources, _, direct_count = _list_candidate_connections(schema)
    node_count = count_initial_genes(schema)[0]
    extra_block_count = 0 if shared_ids else keys.size - 1
    next_ids = NextIds(
        jnp.int32(node_count + extra_block_count * max(node_count - schema.output_count, 0)),
        jnp.int32(count_candidate_ids(schema) + extra_block_count * (sources.size - direct_count)),
    )
    return replace(graphs, global_genes=_sample_global_genes(keys, schema)), next_ids

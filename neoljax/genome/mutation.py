"""Structural and value mutations of one genome. Each does nothing unless `is_selected` is True.

New genes receive provisional ids, which `innovation.assign_ids` replaces.
"""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Bool

from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.genome.attributes import Attribute, sample_attributes
from neoljax.genome.genes import ConnectionGenes, Genes
from neoljax.genome.innovation import Addition, ProvisionalId
from neoljax.genome.reachability import would_close_cycle
from neoljax.genome.slots import Flag, GeneList, Graph, Index, read_slots, write_slot
from neoljax.genome.spec import GenomeSchema

GenomeMask = Bool[Array, "batch"]

# The maximum numbers of node and connection genes that one mutation round adds to a genome.
MAX_GENES_ADDED = (1, 3)


def _has_capacity(
    graph: Graph, schema: GenomeSchema, *, added_nodes: int, added_connections: int
) -> Flag:
    max_nodes, max_connections = map(min, graph.to_genome().capacity, schema.max_capacity)
    return (graph.nodes.count <= max_nodes - added_nodes) & (
        graph.links.count <= max_connections - added_connections
    )


def _set_enabled(
    links: GeneList[ConnectionGenes], slot: Index, condition: Flag, *, is_enabled: bool
) -> GeneList[ConnectionGenes]:
    attributes = links.genes.attributes
    flags = write_slot(attributes["enabled"], slot, jnp.bool(is_enabled), condition)
    return replace(links, genes=replace(links.genes, attributes=attributes | {"enabled": flags}))


def add_node(
    key: Key, graph: Graph, is_selected: Flag, schema: GenomeSchema, *, split_disabled: bool
) -> tuple[Graph, Addition]:
    """Split a connection a→b into a→new, of weight 1, and new→b, with the original attributes.

    A modulatory node transmits no signal, so it leaves the original connection enabled. With
    `split_disabled`, a disabled connection can be split too.
    """
    (nodes, links), connections = graph, graph.links.genes
    is_splittable = connections.mask if split_disabled else connections.attributes["enabled"]
    if schema.spec.bias_input:
        is_splittable &= connections.source != -schema.input_count
    slot = random.sample_masked_index(random.fold(key, Stream.CONNECTION), is_splittable)
    is_selected &= read_slots(is_splittable, slot)
    is_added = is_selected & _has_capacity(graph, schema, added_nodes=1, added_connections=2)
    original = read_slots(connections, slot)
    attributes = sample_attributes(random.fold(key, Stream.NODE), schema.node_attributes)
    is_modulatory = attributes.get("modulatory", jnp.bool(False))

    node = Genes(jnp.int32(ProvisionalId.NODE), attributes | {"bias": jnp.float32(0)})
    outgoing_attributes = original.attributes | {"enabled": jnp.bool(True)}
    split_values = {"weight": 1.0} | {
        name: gene.split_value for name, gene in schema.get_gene_specs("link").items()
    }
    incoming_attributes = outgoing_attributes | {
        name: jnp.float32(x) for name, x in split_values.items() if x is not None
    }
    links = _set_enabled(links, slot, is_added & ~is_modulatory, is_enabled=False)
    for innovation, values, source, target in (
        (ProvisionalId.INCOMING, incoming_attributes, original.source, nodes.count),
        (ProvisionalId.OUTGOING, outgoing_attributes, nodes.count, original.target),
    ):
        gene = ConnectionGenes(jnp.int32(innovation), values, source, target)
        links = links.append_gene(gene, is_added)
    identity = original.id, is_modulatory.astype(jnp.int32)
    addition = Addition(is_added, is_selected & ~is_added, identity)
    return Graph(nodes.append_gene(node, is_added), links), addition


def delete_node(key: Key, graph: Graph, is_selected: Flag, schema: GenomeSchema) -> Graph:
    """Remove a random hidden node and its connections."""
    nodes, links = graph
    hidden_count = nodes.count - schema.output_count
    slot = schema.output_count + random.integer(key, hidden_count)
    slot = jnp.where(is_selected & (hidden_count > 0), slot, nodes.genes.capacity)
    links = links.filter_genes(lambda _, gene: (gene.source != slot) & (gene.target != slot))
    source, target = (x - (x > slot) for x in (links.genes.source, links.genes.target))
    links = replace(links, genes=replace(links.genes, source=source, target=target))
    return Graph(nodes.delete_gene(slot), links)


def add_connection(
    key: Key,
    graph: Graph,
    is_selected: Flag,
    schema: GenomeSchema,
    *,
    attempts: int,
    from_outputs: bool,
    reenable_disabled: bool,
    weight_scale: float,
) -> tuple[Graph, Addition]:
    """Connect the first valid pair of nodes among `attempts` random pairs.

    A valid pair is unconnected and, in a feed-forward genome, closes no cycle.
    Outputs can be sources only with `from_outputs`. With `reenable_disabled`, if no pair is valid
    and the first is already connected, that connection is enabled. `weight_scale` multiplies the
    sampled weight.
    """
    (nodes, links), connections = graph, graph.links.genes
    attempt_keys = random.fold(key, jnp.arange(attempts))
    skipped_count = 0 if from_outputs else schema.output_count
    sources = (
        random.integer(attempt_keys, schema.input_count + nodes.count - skipped_count)
        - schema.input_count
    )
    sources += skipped_count * (sources >= 0)
    targets = random.integer(random.fold(attempt_keys, Stream.CONNECTION_TARGET), nodes.count)
    slots = jnp.arange(connections.capacity)[None]
    is_duplicate = (connections.source[None] == sources[:, None]) & (
        connections.target[None] == targets[:, None]
    )
    duplicate_slots = jnp.where(is_duplicate, slots, connections.capacity).min(-1)
    is_connected = duplicate_slots < links.count
    is_valid = ~is_connected
    if not schema.is_recurrent:
        is_valid &= ~would_close_cycle(graph, sources, targets)
    has_valid_pair = is_valid.any()
    if reenable_disabled:
        should_enable = is_selected & ~has_valid_pair & is_connected[0]
        links = _set_enabled(links, duplicate_slots[0], should_enable, is_enabled=True)

    is_selected &= has_valid_pair
    is_added = is_selected & _has_capacity(graph, schema, added_nodes=0, added_connections=1)
    source, target = read_slots((sources, targets), is_valid.argmax())
    attributes = sample_attributes(
        random.fold(key, Stream.CONNECTION), schema.connection_attributes
    )
    weight = schema.spec.weight
    attributes["weight"] = jnp.clip(weight_scale * attributes["weight"], weight.low, weight.high)
    gene = ConnectionGenes(jnp.int32(ProvisionalId.CONNECTION), attributes, source, target)
    source_id, target_id = (read_slots(nodes.genes.id, x) for x in (source, target))
    identity = jnp.where(source < 0, source, source_id), target_id
    addition = Addition(is_added, is_selected & ~is_added, identity)
    return Graph(nodes, links.append_gene(gene, is_added)), addition


def delete_connection(key: Key, graph: Graph, is_selected: Flag) -> Graph:
    """Remove a random connection."""
    nodes, links = graph
    slot = jnp.where(is_selected, random.integer(key, links.count), links.genes.capacity)
    return Graph(nodes, links.delete_gene(slot))


def reset_output_activations(nodes: Genes, schema: GenomeSchema) -> Genes:
    """Set the output nodes to the first listed activation, if `genome.fixed_outputs` is on."""
    if not schema.spec.fixed_outputs or "activation" not in nodes.attributes:
        return nodes
    activations = jnp.where(nodes.id < schema.output_count, 0, nodes.attributes["activation"])
    return replace(nodes, attributes=nodes.attributes | {"activation": activations})


def mutate_values(key: Key, graph: Graph, is_selected: Flag, schema: GenomeSchema) -> Graph:
    """Mutate every attribute of every node and connection independently, at its own rates."""

    def mutate_genes[G: Genes](
        stream: Stream, genes: GeneList[G], attributes: dict[str, Attribute]
    ) -> GeneList[G]:
        stream_key = random.fold(key, stream)

        def mutate_gene(slot: Array, gene: G) -> G:
            gene_key = random.fold(stream_key, slot)
            values = {
                name: attributes[name].mutate_values(random.fold(gene_key, name), old)
                for name, old in gene.attributes.items()
            }
            return replace(gene, attributes=values)

        return genes.update_genes(mutate_gene, condition=is_selected)

    nodes = mutate_genes(Stream.NODE_GENES, graph.nodes, schema.node_attributes)
    return Graph(
        replace(nodes, genes=reset_output_activations(nodes.genes, schema)),
        mutate_genes(Stream.CONNECTION_GENES, graph.links, schema.connection_attributes),
    )


def mutate_global_genes(
    keys: Key, global_genes: dict[str, Array], mask: GenomeMask, schema: GenomeSchema
) -> dict[str, Array]:
    """Mutate the global genes of the genomes in `mask`.

    It acts on a whole batch, because one genome's values can be too many for a GPU's thread.
    """

    def mutate_gene(name: str, old: Array) -> Array:
        gene, gene_mask = schema.gene_specs[name], jnp.expand_dims(mask, range(1, old.ndim))
        return jnp.where(gene_mask, gene.mutate_values(gene.derive_keys(keys, name), old), old)

    return {name: mutate_gene(name, old) for name, old in global_genes.items()}

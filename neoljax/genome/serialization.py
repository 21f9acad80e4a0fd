"""Conversion between genome arrays and JSON-compatible dictionaries of ids and names."""

import collections
import itertools

import jax
import numpy as np
from jaxtyping import Array, PyTree

from neoljax.base.typing import JsonDict
from neoljax.genome.attributes import Attribute, BoolAttribute, ChoiceAttribute
from neoljax.genome.genes import Capacity, ConnectionGenes, Genes, Genome
from neoljax.genome.spec import GenomeSchema

# The `genome` object of a network file, as in docs/reference/file-formats.md.
GenomeDict = JsonDict


def _get_function_names(schema: GenomeSchema) -> dict[str, tuple[str, ...]]:
    return {"activation": schema.spec.activations, "aggregation": schema.spec.aggregations}


def serialize_genomes(genomes: Genome, schema: GenomeSchema) -> list[GenomeDict]:
    """Convert each genome to a dictionary. Input `i` has id `-1 - i`, and output `k` has id `k`."""
    genomes = jax.device_get(genomes)
    nodes, connections = genomes.nodes, genomes.links

    def list_gene_dicts(genes: Genes, columns: dict[str, PyTree]) -> list[list[JsonDict]]:
        rows = zip(*(column[genes.mask].tolist() for column in columns.values()), strict=True)
        gene_dicts = (dict(zip(columns, values, strict=True)) for values in rows)
        return [list(itertools.islice(gene_dicts, count)) for count in genes.count.tolist()]

    def get_node_ids(endpoints: Array) -> np.ndarray:
        return np.where(
            endpoints < 0,
            endpoints,
            np.take_along_axis(np.asarray(nodes.id), np.maximum(endpoints, 0), 1),
        )

    function_names = {
        name: np.array(options, object)[nodes.attributes.get(name, np.zeros_like(nodes.id))]
        for name, options in _get_function_names(schema).items()
    }
    endpoints = {
        "from": get_node_ids(connections.source),
        "to": get_node_ids(connections.target),
        "innovation": connections.id,
    }
    sizes = {"num_inputs": schema.input_count, "num_outputs": schema.output_count}
    genome_dicts: list[GenomeDict] = [
        sizes | {"nodes": node_dicts, "connections": connection_dicts}
        for node_dicts, connection_dicts in zip(
            list_gene_dicts(nodes, {"id": nodes.id, **nodes.attributes, **function_names}),
            list_gene_dicts(connections, endpoints | connections.attributes),
            strict=True,
        )
    ]
    for name, column in genomes.global_genes.items():
        for genome_dict, value in zip(genome_dicts, column.tolist(), strict=True):
            genome_dict.setdefault("shared", {})[name] = value
    return genome_dicts


def serialize_genome(genome: Genome, schema: GenomeSchema) -> GenomeDict:
    """Convert one genome to a dictionary."""
    return serialize_genomes(jax.device_get(genome)[None], schema)[0]


def deserialize_genome(genome_dict: GenomeDict, schema: GenomeSchema, capacity: Capacity) -> Genome:
    """Convert a valid `genome_dict` that fits `schema` and `capacity` to NumPy arrays."""
    nodes = sorted(genome_dict["nodes"], key=lambda node: node["id"])
    connections = sorted(genome_dict["connections"], key=lambda gene: gene["innovation"])
    slot_by_id = {node["id"]: slot for slot, node in enumerate(nodes)}

    def read_column(genes: list[JsonDict], name: str, attribute: Attribute) -> np.ndarray:
        values = [gene[name] for gene in genes]
        if isinstance(attribute, ChoiceAttribute):
            return np.array(list(map(_get_function_names(schema)[name].index, values)), np.int32)
        return np.array(values, bool if isinstance(attribute, BoolAttribute) else np.float32)

    def read_genes(
        genes: list[JsonDict], id_key: str, attributes: dict[str, Attribute]
    ) -> tuple[PyTree, PyTree]:
        ids = np.array([gene[id_key] for gene in genes], np.int32)
        return ids, {name: read_column(genes, name, x) for name, x in attributes.items()}

    def read_endpoints(key: str) -> PyTree:
        return np.array([slot_by_id.get(gene[key], gene[key]) for gene in connections], np.int32)

    global_genes: PyTree = {
        name: np.array(values, np.float32)
        for name, values in genome_dict.get("shared", {}).items()
        if name in schema.get_gene_specs("genome")
    }
    return Genome(
        Genes(*read_genes(nodes, "id", schema.node_attributes)),
        ConnectionGenes(
            *read_genes(connections, "innovation", schema.connection_attributes),
            *map(read_endpoints, ("from", "to")),
        ),
        global_genes,
    ).resize(capacity)


def find_live_connections(genome_dict: GenomeDict) -> list[JsonDict]:
    """Return the enabled connections that are on a path to an output."""
    incoming = collections.defaultdict(list)
    for connection in genome_dict["connections"]:
        if connection["enabled"]:
            incoming[connection["to"]].append(connection)
    connections = [
        connection
        for node in range(genome_dict["num_outputs"])
        for connection in incoming.pop(node, ())
    ]
    for connection in connections:
        connections += incoming.pop(connection["from"], ())
    return connections


def get_modulatory_node_ids(genome_dict: GenomeDict) -> set[int]:
    """Return the ids of the modulatory nodes, which gate learning and transmit no signal."""
    return {node["id"] for node in genome_dict["nodes"] if node.get("modulatory")}

"""Validation of genome dictionaries that come from files or from users."""

import graphlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.fields import FLOAT_MAX
from neoljax.base.typing import JsonDict
from neoljax.genome.capacity import ID_LIMIT
from neoljax.genome.serialization import GenomeDict
from neoljax.genome.spec import MAX_CONNECTION_GENES, MAX_NODE_GENES, GenomeSchema


def _read_field[T](entry: object, name: str, expected_type: type[T], subject: str) -> T:
    value: Any = entry.get(name) if isinstance(entry, dict) else None
    has_type = type(value) is expected_type or (expected_type is float and type(value) is int)
    limit = {int: ID_LIMIT, float: FLOAT_MAX}.get(expected_type)
    if not has_type or (limit and not abs(value) <= limit):
        type_names = {
            int: "whole number",
            float: "finite number",
            bool: "true or false",
            str: "name",
        }
        raise UsageError(
            f"{subject} needs a {type_names[expected_type]} as its {name!r}, not {value!r:.60}."
        )
    return value


def _read_gene_list(genome_dict: object, name: str, max_count: int) -> list[JsonDict]:
    genes = genome_dict.get(name) if isinstance(genome_dict, dict) else None
    if not isinstance(genes, list):
        raise UsageError(f"The genome needs a list of {name}.")
    if len(genes) > max_count:
        raise UsageError(f"The genome has {len(genes):,} {name}, past the limit of {max_count:,}.")
    return genes


def _require_unique[T](values: Iterable[T], subject: str) -> set[T]:
    unique_values: set[T] = set()
    for value in values:
        if value in unique_values:
            raise UsageError(f"The genome has two {subject} {value}. Remove one.")
        unique_values.add(value)
    return unique_values


def _validate_global_genes(
    genome_dict: GenomeDict, schema: GenomeSchema, *, allow_missing: bool
) -> None:
    global_genes = genome_dict.get("shared", {})
    if not isinstance(global_genes, dict):
        raise UsageError(
            f"The genome's `shared` must map gene names to values, not {global_genes!r:.60}."
        )
    for name, gene in schema.get_gene_specs("genome").items():
        if name in global_genes or not allow_missing:
            values = np.array(global_genes.get(name), object)
            if values.shape != gene.shape:
                raise UsageError(f"The gene {name!r} has shape {values.shape}, not {gene.shape}.")
            for value in values.flat:
                _read_field({name: value}, name, float, "The genome")


def validate_genome_dict(
    genome_dict: GenomeDict, schema: GenomeSchema, *, is_ancestor: bool = False
) -> None:
    """Raise `UsageError` unless `deserialize_genome` can convert `genome_dict` under `schema`.

    An ancestor's disabled connections may be enabled later, so with `is_ancestor` they must not
    close a cycle either. An ancestor may omit global genes, which are then sampled.
    """
    nodes, spec = _read_gene_list(genome_dict, "nodes", MAX_NODE_GENES), schema.spec
    connections = _read_gene_list(genome_dict, "connections", MAX_CONNECTION_GENES)
    for name, expected in (("inputs", schema.input_count), ("outputs", schema.output_count)):
        if (actual := _read_field(genome_dict, f"num_{name}", int, "The genome")) != expected:
            raise UsageError(f"The network has {actual} {name}, but the task needs {expected}.")
    _validate_global_genes(genome_dict, schema, allow_missing=is_ancestor)
    if not schema.has_graph:
        if nodes or connections:
            raise UsageError("The genome has nodes, which only the direct encoding reads.")
        return
    ids = _require_unique(
        (_read_field(node, "id", int, "A node") for node in nodes), "nodes with the id"
    )
    if min(ids, default=0) < 0 or not ids.issuperset(range(schema.output_count)):
        raise UsageError("The genome needs a node for each output, from id 0, and none below 0.")
    for node in nodes:
        subject = f"Node {node['id']}"
        for name in ("bias", "response", *schema.get_gene_specs("node")):
            _read_field(node, name, float, subject)
        if spec.continuous_time and _read_field(node, "time_constant", float, subject) <= 0:
            raise UsageError(
                f"{subject} needs a 'time_constant' above 0, not {node['time_constant']}."
            )
        if schema.modulatory_probability is not None:
            if _read_field(node, "modulatory", bool, subject) and node["id"] < schema.output_count:
                raise UsageError(
                    f"{subject} is an output, and only a hidden node can be modulatory."
                )
        elif node.get("modulatory"):
            raise UsageError(f"{subject} is modulatory. Use the rule `modulated`.")
        for field_name, names in (
            ("activation", spec.activations),
            ("aggregation", spec.aggregations),
        ):
            if _read_field(node, field_name, str, subject) not in names:
                raise make_unknown_name_error(
                    f"{field_name} of node {node['id']},", node[field_name], names
                )
    _require_unique(
        (_read_field(gene, "innovation", int, "A connection") for gene in connections),
        "innovations",
    )
    sorter: graphlib.TopologicalSorter = graphlib.TopologicalSorter()
    for connection in connections:
        source, target = (
            _read_field(connection, end, int, "A connection") for end in ("from", "to")
        )
        subject = f"The connection from {source} to {target}"
        if target not in ids or not (source in ids or -schema.input_count <= source < 0):
            raise UsageError(
                f"{subject} refers to a node that the genome lacks, or ends at an input."
            )
        for name in schema.connection_attributes:
            _read_field(connection, name, bool if name == "enabled" else float, subject)
        if is_ancestor or connection["enabled"]:
            sorter.add(target, source)
    _require_unique(
        ((connection["from"], connection["to"]) for connection in connections),
        "connections between the nodes",
    )
    try:
        if not schema.is_recurrent:
            sorter.prepare()
    except graphlib.CycleError as error:
        raise UsageError(
            f"The network is feed-forward, but the nodes {error.args[1]} form a cycle. "
            "Mark it as recurrent, or remove a connection."
        ) from None

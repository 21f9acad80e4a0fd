"""Converting a network of another encoding to the equivalent nodes and connections."""

import functools
from dataclasses import replace

import jax
import numpy as np

from neoljax.agents.normalization import inherit_normalization
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.base.typing import JsonDict
from neoljax.encodings import MLP, Decoder, Direct, Encoding
from neoljax.encodings.hyperneat.base import (
    CPPNEncoding,
    SubstrateTables,
    get_substrate_activations,
)
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.genome.genes import Genome
from neoljax.genome.serialization import GenomeDict
from neoljax.genome.spec import GenomeSpec
from neoljax.search import NEAT


@jax.jit
def _build_substrate_tables(decoder: Decoder, genome: Genome) -> SubstrateTables:
    encoding: CPPNEncoding = decoder.encoding  # type: ignore[assignment]
    # `row_widths` has no lane axis to remove.
    return encoding.build_substrate_tables(decoder, genome[None])._replace(
        row_widths=None  # type: ignore[arg-type]
    )


@with_single_precision
def compute_substrate_tables(network: Individual) -> SubstrateTables:
    """Return a CPPN's substrate tables as NumPy arrays, without the lane axis or `row_widths`."""
    decoder = network.cell.require_experiment().evaluation_spec.decoder
    tables = _build_substrate_tables(decoder, network.to_arrays())
    return jax.tree.map(lambda table: np.asarray(table)[..., 0], tables)


@functools.singledispatch
def _build_graph(encoding: Encoding, network: Individual) -> tuple[GenomeSpec, GenomeDict] | None:
    """Return the spec and genome of the equivalent direct encoding, or None if there is none."""
    return None


@_build_graph.register
def _build_mlp_graph(encoding: MLP, network: Individual) -> tuple[GenomeSpec, GenomeDict] | None:
    if type(encoding) is not MLP:  # a subclass may build any module
        return None
    experiment, global_genes = network.cell.require_experiment(), network.genome["shared"]
    gene_specs, output_count = experiment.rule.gene_specs, network.genome["num_outputs"]
    arrays = {name: np.array(values) for name, values in global_genes.items()}
    source_ids = list(range(-1, -1 - network.genome["num_inputs"], -1))
    nodes: list[JsonDict] = []
    connections: list[JsonDict] = []

    def get_rule_genes(scope: str, layer: str, *index: int) -> dict[str, float]:
        names = (name for name, gene in gene_specs.items() if gene.per == scope)
        return {name: float(arrays[f"{name}@{layer}/kernel"][index]) for name in names}

    for layer_index in range(encoding.layers + 1):
        layer = f"layers_{2 * layer_index}"  # the odd-numbered layers are activations
        first_id = output_count + len(nodes) if layer_index < encoding.layers else 0
        biases = global_genes[f"bias@{layer}/bias"]
        for column, bias in enumerate(biases):
            nodes.append(
                {"id": first_id + column, "bias": bias}
                | {"response": 1.0, "activation": "tanh", "aggregation": "sum"}
                | get_rule_genes("node", layer, column)
            )
            for row, source_id in enumerate(source_ids):
                weight = float(arrays[f"weight@{layer}/kernel"][row, column])
                connections.append(
                    {"from": source_id, "to": first_id + column, "innovation": len(connections)}
                    | {"weight": weight, "enabled": True}
                    | get_rule_genes("link", layer, row, column)
                )
        source_ids = list(range(first_id, first_id + len(biases)))
    spec = replace(experiment.genome, scaled_activations=False, recurrent=False)
    return spec, network.genome | {
        "nodes": sorted(nodes, key=lambda node: node["id"]),
        "connections": connections,
        "shared": {
            name: global_genes[name] for name, gene in gene_specs.items() if gene.per == "genome"
        },
    }


@_build_graph.register
def _build_substrate_graph(
    encoding: CPPNEncoding, network: Individual
) -> tuple[GenomeSpec, GenomeDict] | None:
    experiment = network.cell.require_experiment()
    if not experiment.rule.required_features <= Direct.supported_features:
        return None
    connection_tables, node_tables, _, _ = compute_substrate_tables(network)
    decoder, gene_specs = experiment.evaluation_spec.decoder, experiment.rule.gene_specs
    input_count, output_count = decoder.observations.size, decoder.actions.size
    hidden_count = len(node_tables["bias"]) - output_count
    row_ids = [*range(output_count, output_count + hidden_count), *range(output_count)]
    column_ids = [*range(-1, -1 - input_count, -1), *row_ids]
    modulation = connection_tables.get("modulation", 0 * connection_tables["weight"])
    activations = get_substrate_activations(decoder, encoding.activation)
    connections = [
        {"from": column_ids[column], "to": row_ids[row], "innovation": index, "enabled": True}
        | {
            name: float(connection_tables[name][row, column])
            for name in gene_specs.keys() & connection_tables.keys()
        }
        | {"weight": float((connection_tables["weight"] + modulation)[row, column])}
        for index, (row, column) in enumerate(
            np.argwhere((connection_tables["present"] > 0) | (modulation != 0)).tolist()
        )
    ]
    nodes: list[JsonDict] = [
        {
            "id": node_id,
            "response": 1.0,
            "aggregation": "sum",
            "activation": activations[0 if row < hidden_count else -1],
        }
        | {name: float(table[row]) for name, table in node_tables.items()}
        | (
            {"modulatory": bool(modulation[:, input_count + row].any())}
            if "modulation" in connection_tables
            else {}
        )
        for row, node_id in enumerate(row_ids)
    ]
    spec = GenomeSpec(
        decoder.schema.spec.recurrent,
        scale_inputs=decoder.schema.spec.scale_inputs,
        activations=activations,
        scaled_activations=False,
        action_mapping=decoder.schema.spec.action_mapping,
    )
    global_genes = network.genome.get("shared", {})
    return spec, {
        "num_inputs": input_count,
        "num_outputs": output_count,
        "connections": connections,
        "nodes": sorted(nodes, key=lambda node: node["id"]),
        "shared": {name: value for name, value in global_genes.items() if name in gene_specs},
    }


def to_direct_encoding(network: Individual) -> Individual:
    """Return the equivalent directly encoded network, or raise `UsageError` if there is none."""
    if (settings := network.cell.settings)["encoding"] == "direct":
        return network
    experiment = network.cell.require_experiment()
    if not (graph := _build_graph(experiment.encoding, network)):
        raise UsageError(
            f"A network with encoding={settings['encoding']!r} and rule={settings['rule']!r} has "
            "no equivalent graph of nodes and links. Export it as .json, or use `as_jax()` in "
            "Python."
        )
    spec, genome = graph[0], inherit_normalization(graph[1], network.genome)
    experiment = replace(experiment, encoding=Direct(), search=NEAT(), genome=spec)
    return replace(network, cell=Cell.from_experiment(experiment), genome=genome)

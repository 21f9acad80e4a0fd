"""Import of neat-python's JSON exports and genome objects, without importing neat-python."""

import math
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import msgspec

from neoljax.base.errors import UsageError
from neoljax.base.fields import FLOAT_MAX, validate_number
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.experiment.presets import configure
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.spec import GenomeSpec
from neoljax.genome.validation import validate_genome_dict
from neoljax.tasks import Interface


class _Function(TypedDict):
    name: str


class _Node(TypedDict, total=False):
    id: int
    type: str
    bias: float
    response: float
    time_constant: float
    activation: _Function
    aggregation: _Function


class _Topology(TypedDict):
    input_keys: list[int]
    output_keys: list[int]


_Connection = TypedDict("_Connection", {"from": int, "to": int, "weight": float, "enabled": bool})


class _Metadata(TypedDict, total=False):
    fitness: float | None
    time_step: float


class _Export(TypedDict):
    format_version: object
    network_type: str
    topology: _Topology
    nodes: list[_Node]
    connections: list[_Connection]
    metadata: NotRequired[_Metadata]


def _derive_continuous_time_settings(nodes: list[JsonDict], time_step: float) -> Settings:
    """Return the default settings in the unit of `time_step`, with bounds that include `nodes`."""
    values = {
        name: time_step * getattr(GenomeSpec.time_constant, name)
        for name in ("mean", "stdev", "low", "high", "mutate_power")
    }
    # `validate_genome_dict` reports a time constant that is not positive and finite.
    time_constants = [x for node in nodes if 0 < (x := node["time_constant"]) <= FLOAT_MAX]
    values["low"] = min([values["low"], *time_constants])
    values["high"] = max([values["high"], *time_constants])
    return {"genome.continuous_time": True, "genome.time_step": time_step} | {
        f"genome.time_constant.{name}": value for name, value in values.items()
    }


def _create_individual(
    input_keys: Sequence[int],
    output_keys: Sequence[int],
    nodes: list[JsonDict],
    connections: list[JsonDict],
    *,
    is_recurrent: bool,
    time_step: float | None,
    fitness: object,
) -> Individual:
    """Convert neat-python's node keys to node ids, and return the validated network.

    With a `time_step`, it has continuous-time nodes, and each of `nodes` needs a `time_constant`.
    """
    interface_keys = {*input_keys, *output_keys}
    if len(interface_keys) < len(input_keys) + len(output_keys):
        raise UsageError("input_keys and output_keys contain a duplicate. Make each key unique")
    used_keys = (
        *(node["id"] for node in nodes),
        *(connection[endpoint] for connection in connections for endpoint in ("from", "to")),
    )
    hidden_keys = [key for key in dict.fromkeys(used_keys) if key not in interface_keys]
    ids = {key: -1 - index for index, key in enumerate(input_keys)}
    ids |= {key: index for index, key in enumerate([*output_keys, *hidden_keys])}
    # An export omits the nodes whose value is always 0.
    activation = nodes[0]["activation"] if nodes and is_recurrent else "identity"
    zero_node: JsonDict = {
        "bias": 0.0,
        "response": 1.0,
        "activation": activation,
        "aggregation": "sum",
    }
    settings: Settings = {}
    if time_step is not None:
        zero_node["time_constant"] = validate_number("time_step", time_step, float, 1e-30)
        settings = _derive_continuous_time_settings(nodes, zero_node["time_constant"])
    omitted_keys = {*output_keys, *hidden_keys} - {node["id"] for node in nodes}
    nodes = [*nodes, *({"id": key} | zero_node for key in omitted_keys)]
    genome: JsonDict = {
        "num_inputs": len(input_keys),
        "num_outputs": len(output_keys),
        "nodes": sorted(
            (node | {"id": ids[node["id"]]} for node in nodes), key=lambda node: node["id"]
        ),
        "connections": [
            gene | {"from": ids[gene["from"]], "to": ids[gene["to"]], "innovation": index}
            for index, gene in enumerate(connections)
        ],
    }
    settings |= {
        "task": Interface(len(input_keys), len(output_keys)),
        "genome.recurrent": is_recurrent,
        "genome.initial_connection": "unconnected",
        "genome.activations": [node["activation"] for node in genome["nodes"]],
        "genome.aggregations": [node["aggregation"] for node in genome["nodes"]],
    }
    experiment = validate_experiment(configure(settings, preset="neat-python"))
    validate_genome_dict(genome, experiment.schema)
    fitness = float(fitness) if isinstance(fitness, int | float) else math.nan
    return Individual(Cell.from_experiment(experiment), genome, 0, fitness)


def from_export(document: JsonDict) -> Individual:
    """Convert the parsed output of `neat.export.export_network_json`."""
    network_type, version = document["network_type"], document["format_version"]
    if str(version).partition(".")[0] != "1":
        raise UsageError(f"format_version is {version!r}, but only 1.x is supported")
    if network_type not in ("feedforward", "recurrent", "ctrnn"):
        raise UsageError(
            f"network_type is {network_type!r}, but only feedforward, recurrent and ctrnn are "
            "supported"
        )
    document = dict(msgspec.convert(document, _Export))
    metadata, is_continuous = document.get("metadata", {}), network_type == "ctrnn"
    if is_continuous and "time_step" not in metadata:
        raise UsageError(
            "network_type is 'ctrnn', but metadata has no time_step. Add the time step that you "
            'pass to CTRNN.advance, as in export_network_json(..., metadata={"time_step": 0.01})'
        )
    nodes = [
        {
            name: node[name]
            for name in ("id", "bias", "response", *["time_constant"] * is_continuous)
        }
        | {name: node[name]["name"].lower() for name in ("activation", "aggregation")}
        for node in document["nodes"]
        if node["type"] != "input"
    ]
    return _create_individual(
        document["topology"]["input_keys"],
        document["topology"]["output_keys"],
        nodes,
        document["connections"],
        is_recurrent=network_type != "feedforward",
        time_step=metadata["time_step"] if is_continuous else None,
        fitness=metadata.get("fitness"),
    )


def from_neat(genome: Any, config: Any, *, time_step: float | None = None) -> Individual:
    """Convert a neat-python genome, including its disabled connections.

    Args:
        genome: A `neat.DefaultGenome`.
        config: The `neat.Config` that it evolved under.
        time_step: Makes the network a CTRNN, of which one step equals neat-python 2.1's
            `advance(inputs, time_step, time_step)`. The CTRNN of 2.0 updates its state on every
            other step: pass half of its time step to approximate it.

    Returns:
        The equivalent network, with the `neat-python` preset and an `Interface` task. Its fitness
        is NaN if `genome.fitness` is None.

    Raises:
        UsageError: If an argument lacks an attribute of those classes, or the genome is invalid or
            uses an unknown activation or aggregation, or is recurrent and has a time constant
            other than 1 while `time_step` is None.
    """
    try:
        section = config.genome_config
        nodes = [
            {"id": key, "bias": float(gene.bias), "response": float(gene.response)}
            | {"activation": gene.activation.lower(), "aggregation": gene.aggregation.lower()}
            | ({} if time_step is None else {"time_constant": float(gene.time_constant)})
            for key, gene in genome.nodes.items()
        ]
        connections = [
            {"from": key[0], "to": key[1]}
            | {"weight": float(gene.weight), "enabled": bool(gene.enabled)}
            for key, gene in genome.connections.items()
        ]
        keys, is_recurrent = (section.input_keys, section.output_keys), not section.feed_forward
    except AttributeError as error:
        raise UsageError(
            f"genome must be a neat.DefaultGenome, and config its neat.Config: {error}."
        ) from None
    for key, gene in genome.nodes.items() if is_recurrent and time_step is None else ():
        if (time_constant := getattr(gene, "time_constant", 1)) != 1:  # absent before 2.0
            raise UsageError(
                f"Node {key} has time_constant={time_constant:g}, but time_step is None. Pass "
                "the time step that you pass to CTRNN.advance."
            )
    return _create_individual(
        *keys,
        nodes,
        connections,
        is_recurrent=is_recurrent or time_step is not None,
        time_step=time_step,
        fitness=genome.fitness,
    )

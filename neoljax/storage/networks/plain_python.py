"""Translating networks to plain Python, to run in this process or as a NumPy-only file."""

import collections
import functools
import graphlib
import inspect
import itertools
import pprint
import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array

from neoljax.agents.network_agent import sample_initial_weight_noise
from neoljax.agents.normalization import inherit_normalization, read_normalization
from neoljax.agents.policy import derive_agent_key
from neoljax.base import conversions
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.base.spaces import Discrete
from neoljax.base.typing import JsonDict
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.genome.serialization import GenomeDict, find_live_connections, get_modulatory_node_ids
from neoljax.network.continuous_time import compute_update_fraction, integrate_node
from neoljax.network.output_ranges import create_output_map
from neoljax.rules import Structural, Synapse
from neoljax.rules.features import Feature
from neoljax.storage.networks import rewiring_runtime, runtime
from neoljax.storage.networks.graphs import to_direct_encoding
from neoljax.storage.networks.transpile import transpile_function

_HEADER = '''"""A network evolved with neoljax. It needs only NumPy.

    network = Network()
    action = network.act(observation, reward)  # reward: for the previous action
    network.reset()  # between episodes
"""
'''
_FOOTER = '''class Network({}):
    """The network, with its inherited weights."""

    def __init__(self):
        super().__init__(SPEC, ACTIVATIONS, learn, integrate)
'''


@functools.cache
@with_single_precision
def _sample_weight_noise(connection_count: int) -> list[float]:
    """Return the initial weight noise of each connection, as `Individual.start(0)` samples it."""
    return sample_initial_weight_noise(
        derive_agent_key(0), 1 + np.arange(connection_count)
    ).tolist()


def _compile_function(
    function: Callable[..., Array], parameters: Sequence[str], description: str
) -> Callable[..., float]:
    """Return the plain Python equivalent of `function`, a JAX function of scalars."""
    namespace = dict(vars(runtime))
    exec(transpile_function("function", function, parameters, description), namespace)
    return namespace["function"]


class RuntimeTranslator:
    """Converts an experiment and its genomes to the arguments of `Runtime`.

    Attributes:
        runtime_class: `Runtime`, or the subclass that the experiment's rule needs.
    """

    def __init__(self, experiment: Experiment) -> None:
        if not experiment.encoding.has_network or experiment.encoding.has_substrate:
            raise UsageError(
                "Only directly encoded networks run in plain Python, but encoding="
                f"{experiment.settings['encoding']!r}. Use the direct encoding, or score through "
                "nj.tasks.Fitness."
            )
        self._is_rewiring = Feature.REWIRING in experiment.rule.required_features
        self.runtime_class = (
            rewiring_runtime.RewiringRuntime if self._is_rewiring else runtime.Runtime
        )
        decoder, task = experiment.evaluation_spec.decoder, experiment.task
        self._rule, self._activations = decoder.rule, decoder.activations
        self._gene_specs = experiment.rule.gene_specs
        self._gene_parameters = [f"gene{index}" for index in range(len(self._gene_specs))]
        spec, actions = experiment.schema.spec, task.actions
        self._ancestor = spec.ancestor
        self._is_continuous, self._time_step = spec.continuous_time, spec.time_step
        self._common_spec: JsonDict = {
            "input_count": task.observations.size,
            "scaling": [*zip(*task.observations.get_normalization(), strict=True)]
            if spec.scale_inputs and task.observations.needs_normalization
            else None,
            "input_limits": None,
            "update_fractions": None,
            "recurrent": experiment.schema.is_recurrent,
            "preactivation_limit": spec.preactivation_limit,
            "squash_outputs": spec.squash_outputs,
            "write_back": experiment.write_back,
            "action_bounds": None
            if isinstance(actions, Discrete)
            else [*zip(actions.low, actions.high, strict=True)],
            "action_mapping": spec.action_mapping,
            "observation_space": task.codec.observations,
            "action_space": task.codec.actions,
        }
        ranges = itertools.cycle(create_output_map(spec, self._activations).ranges)
        self._output_ranges = dict(zip(self._activations.names, ranges, strict=False))

    def _decode_genes(self, values: Sequence[Array]) -> dict[str, Array]:
        pairs = zip(self._gene_specs.items(), values, strict=True)
        return {name: gene.decode_value(value) for (name, gene), value in pairs}

    @functools.cached_property
    def _weight_initializer(self) -> Callable[..., float]:
        """`Rule.newborn` as a plain Python function of the weight, the noise and each gene."""

        def init_weight(weight: Array, noise: Array, *genes: Array) -> Array:
            return self._rule.newborn(weight, noise, self._decode_genes(genes))

        parameters = ["weight", "noise", *self._gene_parameters]
        return _compile_function(init_weight, parameters, "The rule")

    @functools.cached_property
    def _compute_update_fraction(self) -> Callable[..., float]:
        """`compute_update_fraction` as a plain Python function."""
        parameters = ["time_constant", "time_step"]
        return _compile_function(compute_update_fraction, parameters, "The node update")

    @functools.cached_property
    def function_source(self) -> str:
        """The Python source that defines `ACTIVATIONS`, `learn` and `integrate`."""
        rule = self._rule
        activation_sources = [
            transpile_function(f"activation_{name}", function, ["z"], f"The activation {name!r}")
            for name, function in zip(*self._activations, strict=True)
        ]
        entries = ", ".join(f"{name!r}: activation_{name}" for name in self._activations.names)

        def update_synapse(*values: Array) -> tuple[Array, Array]:
            modulation = (
                1.0 if rule.modulatory_probability is None else rule.compute_modulation(values[5])
            )
            genes = self._decode_genes(values[6:])
            return rule.update(Synapse._make((*values[:5], genes, modulation)))

        parameters = [*Synapse._fields[:5], "modulation", *self._gene_parameters]
        rule_source = (
            transpile_function("learn", update_synapse, parameters, "The rule")
            if rule.is_plastic
            else "learn = None"
        )
        node_parameters = ["value", "target", "update_fraction"]
        node_source = (
            transpile_function("integrate", integrate_node, node_parameters, "The node update")
            if self._is_continuous
            else "integrate = None"
        )
        return "\n\n\n".join(
            [*activation_sources, rule_source, node_source, f"ACTIVATIONS = {{{entries}}}"]
        )

    def build_spec(self, genome: GenomeDict) -> JsonDict:
        """Return the `spec` of a `Runtime`: the nodes that reach an output, in evaluation order."""
        output_ids = range(genome["num_outputs"])
        nodes = {node["id"]: node for node in sorted(genome["nodes"], key=lambda node: node["id"])}
        first_node_slot = self._common_spec["input_count"] + 1
        slots = {node_id: slot for slot, node_id in enumerate(nodes, first_node_slot)}
        slots |= {-1 - index: index for index in range(genome["num_inputs"])}
        modulatory_ids = get_modulatory_node_ids(genome)
        incoming: dict[int, list[JsonDict]] = collections.defaultdict(list)
        # With rewiring, any node may later reach an output.
        for connection in (
            [gene for gene in genome["connections"] if gene["enabled"]]
            if self._is_rewiring
            else find_live_connections(genome)
        ):
            incoming[connection["to"]].append(connection)
        if self._is_rewiring:
            order = list(nodes)
        elif self._common_spec["recurrent"]:  # a node without an ordinary input stays at 0
            order = [
                node_id
                for node_id, connections in incoming.items()
                if any(gene["from"] not in modulatory_ids for gene in connections)
            ]
        else:
            source_ids = {
                node_id: [gene["from"] for gene in incoming[node_id]]
                for node_id in [*incoming, *output_ids]
            }
            sorted_ids = graphlib.TopologicalSorter(source_ids).static_order()
            order = [node_id for node_id in sorted_ids if node_id >= 0]
        global_genes, noise = genome.get("shared", {}), {}
        if self._rule.draws_weights:
            innovations = sorted(gene["innovation"] for gene in genome["connections"])
            samples = _sample_weight_noise(1 << len(innovations).bit_length())
            noise = dict(zip(innovations, samples, strict=False))

        def build_row(connection: JsonDict) -> tuple[int, float, list[float], int]:
            scopes = {"link": connection, "node": nodes[connection["to"]], "genome": global_genes}
            genes = [scopes[gene.per][name] for name, gene in self._gene_specs.items()]
            weight, innovation = connection["weight"], connection["innovation"]
            if noise:
                weight = self._weight_initializer(weight, noise[innovation], *genes)
            return slots[connection["from"]], weight, genes, innovation

        spec = self._common_spec | {
            "node_count": len(nodes),
            "output_slots": [slots[node_id] for node_id in output_ids],
            "output_ranges": [
                self._output_ranges[nodes[node_id]["activation"]] for node_id in output_ids
            ],
            "nodes": [
                {
                    **nodes[node_id],
                    "slot": slots[node_id],
                    "connections": [
                        build_row(gene)
                        for gene in incoming[node_id]
                        if gene["from"] not in modulatory_ids
                    ],
                    "modulators": [
                        (slots[gene["from"]], gene["weight"])
                        for gene in incoming[node_id]
                        if gene["from"] in modulatory_ids
                    ],
                }
                for node_id in order
            ],
        }
        if self._is_continuous:
            spec["update_fractions"] = {
                slots[node_id]: self._compute_update_fraction(
                    nodes[node_id]["time_constant"], self._time_step
                )
                for node_id in order
            }
        genome = inherit_normalization(genome, self._ancestor)
        if normalization := read_normalization(genome, self._common_spec["input_count"]):
            offsets, gains, spec["input_limits"] = (x.tolist() for x in normalization)
            spec["scaling"] = [*zip(offsets, gains, strict=True)]
        if self._is_rewiring:
            spec["rewiring"] = self._build_rewiring_spec(genome, sorted(slots.values()))
        return spec

    def _build_rewiring_spec(self, genome: GenomeDict, source_slots: list[int]) -> JsonDict:
        rule: Structural = self._rule  # type: ignore[assignment]
        prunable_innovations = [
            gene["innovation"] for gene in genome["connections"] if gene.get("prunable", 0) > 0
        ]
        return genome["shared"] | {
            "sources": source_slots,
            "genes": [genome["shared"].get(name, 0.0) for name in self._gene_specs],
            "prunable": prunable_innovations
            if rule.prune_inherited and rule.is_pruning_enabled
            else [],
            "spare_links": rule.spare_links,
        }


def to_python_source(network: Individual) -> str:
    """Return the source of a module that defines `Network` and needs only NumPy."""
    network.cell.get_unchanged_experiment()  # raises if the user's code has changed
    network = to_direct_encoding(network)
    translator = RuntimeTranslator(network.cell.require_experiment())
    # Omit each module's one-line docstring and its imports from this package.
    sources = (inspect.getsource(module).partition("\n")[2] for module in (conversions, runtime))
    runtime_source = re.sub(r"(?m)^from neoljax.*\n", "", "\n".join(sources))
    runtime_class = translator.runtime_class
    spec = pprint.pformat(translator.build_spec(network.genome), width=92, sort_dicts=False)
    return "\n\n".join(
        [
            _HEADER + runtime_source,
            *([] if runtime_class is runtime.Runtime else [inspect.getsource(runtime_class)]),
            translator.function_source,
            f"SPEC = {spec}\n",
            _FOOTER.format(runtime_class.__name__),
        ]
    )

"""The genome settings, and the schema that they resolve to for a task and a rule."""

import math
from dataclasses import replace

from flax import struct

from neoljax.base.fan_in import (
    DEFAULT_SPARSE_FAN_IN,
    MAX_DENSE_INPUT_COUNT,
    ConnectionDefault,
    FanInDefault,
)
from neoljax.base.fields import fixed, number, positive, probability, subcomponent
from neoljax.genome.attributes import (
    Attribute,
    BoolAttribute,
    ChoiceAttribute,
    FloatAttribute,
    Gene,
)
from neoljax.genome.genes import Capacity

# Ancestor sets and dense networks are quadratic in nodes; larger genomes are impractical.
MAX_NODE_GENES = 1024
MAX_CONNECTION_GENES = 65_536
# Sampling an initial genome takes 8 bytes for each connection that it could receive.
MAX_CANDIDATE_CONNECTIONS = 262_144

INITIAL_CONNECTION_MODES = (
    "full_direct",
    "full_nodirect",
    "partial_direct",
    "partial_nodirect",
    "fs_neat_hidden",
    "fs_neat_nohidden",
    "sparse",
    "unconnected",
    # neat-python's older names for the nodirect and nohidden forms
    "full",
    "partial",
    "fs_neat",
)


@struct.dataclass
class GenomeSpec:
    """The `genome.*` settings: initial topology, size limits, node functions and mutation rates.

    Each field is a setting, described in the settings reference. `weight`, `bias`, `response`,
    `enabled` and `time_constant` have settings of their own, such as `genome.weight.mutate_rate`.
    """

    recurrent: bool | None = fixed(None, "Allow cycles. By default, if the task needs memory.")
    max_nodes: int | None = fixed(None, "Maximum nodes, including inputs and outputs.", low=2)
    max_links: int | None = fixed(None, "Maximum link genes.", low=1, high=MAX_CONNECTION_GENES)
    num_inputs: int | None = fixed(None, "If set, must match the task.", low=1)
    num_outputs: int | None = fixed(None, "If set, must match the task.", low=1)
    num_hidden: int = fixed(0, "Initial hidden nodes.", low=0, high=MAX_NODE_GENES)
    initial_connection: str = fixed(
        ConnectionDefault.FULL,
        f"Initial links. Above {MAX_DENSE_INPUT_COUNT} inputs, a search that adds links defaults "
        "to `sparse`.",
        choices=INITIAL_CONNECTION_MODES,
    )
    connection_fraction: float = probability(0.5, "Fraction of links that `partial_*` keeps.")
    initial_fan_in: int | None = fixed(
        None,
        f"Selects `sparse`, with this many inputs per node; by default {DEFAULT_SPARSE_FAN_IN}.",
        low=1,
    )
    ancestor: str | None = fixed(None, "The genome to start from, as JSON; `--start` sets it.")
    bias_input: bool = fixed(False, "Add a last input that is always 1.")
    scale_inputs: bool | None = fixed(None, "Map bounds to [-1, 1]. By default, if the task asks.")
    normalize_inputs: str = fixed(
        "auto",
        "The inputs to standardize by their running mean and variance.",
        choices=("auto", "unbounded", "all", "off"),
    )
    squash_outputs: bool = fixed(False, "Pass outputs through a further tanh.")
    preactivation_limit: float | None = number(None, "Clip before the activation.", low=0)

    activations: tuple[str, ...] = fixed(("tanh",), "The activations that nodes may have.")
    scaled_activations: bool = fixed(True, "Off: textbook sigmoid, tanh, sin and gauss.")
    first_activation: str | None = fixed(
        None, "Activation of new nodes. By default, the first listed."
    )
    random_activation: bool = fixed(False, "New nodes take any of the activations.")
    activation_mutate_rate: float = probability(
        0.1, "Probability of resampling a node's activation."
    )
    aggregations: tuple[str, ...] = fixed(("sum",), "The aggregations that nodes may have.")
    first_aggregation: str | None = fixed(
        None, "Aggregation of new nodes. By default, the first listed."
    )
    random_aggregation: bool = fixed(False, "New nodes take any of the aggregations.")
    aggregation_mutate_rate: float = probability(
        0.1, "Probability of resampling a node's aggregation."
    )

    weight: FloatAttribute = subcomponent(
        FloatAttribute(stdev=FanInDefault(1.0), mutate_power=FanInDefault(0.3))
    )
    bias: FloatAttribute = subcomponent(FloatAttribute(stdev=0.5, mutate_power=0.2))
    response: FloatAttribute = subcomponent(
        FloatAttribute(mean=1.0, stdev=0.0, mutate_rate=0.0, mutate_power=0.0, replace_rate=0.0)
    )
    enabled: BoolAttribute = subcomponent(BoolAttribute())

    initial_self_links: bool = fixed(True, "If recurrent, each initial node is linked to itself.")
    fixed_outputs: bool = fixed(False, "Outputs keep the first activation listed, as a CPPN's do.")
    action_mapping: str = fixed(
        "auto",
        "How outputs become real-valued actions.",
        choices=("auto", "full", "bounded", "unit"),
    )

    continuous_time: bool | None = fixed(
        None, "Recurrent nodes with evolved time constants (CTRNN). Off by default."
    )
    time_step: float = positive(1.0, "Duration of a step, in the unit of `genome.time_constant`.")
    time_constant: Gene = subcomponent(Gene(mean=1.0, stdev=0.5, low=0.1, high=100.0, per="node"))

    def count_sparse_inputs(self, input_count: int) -> int:
        """Return how many of `input_count` inputs the mode `sparse` connects to each node."""
        return min(self.initial_fan_in or DEFAULT_SPARSE_FAN_IN, input_count)


@struct.dataclass
class GenomeSchema:
    """A `GenomeSpec` resolved for a task, a rule and an encoding: the input of genome operators.

    Attributes:
        spec: The settings.
        gene_specs: The genes that the rule and the encoding add, by name.
        observation_count: The number of inputs, excluding the bias input.
        output_count: The number of output nodes.
        is_recurrent: Whether connections may form cycles.
        modulatory_probability: The probability that a new hidden node is modulatory, or None if
            no node can be.
        has_graph: Whether genomes have nodes and connections.
        can_grow: Whether the search can add nodes and connections.
        metric_names: The metrics that the rule reports for each lifetime.
    """

    spec: GenomeSpec
    gene_specs: dict[str, Gene]
    observation_count: int = struct.field(pytree_node=False)
    output_count: int = struct.field(pytree_node=False)
    is_recurrent: bool = struct.field(pytree_node=False)
    modulatory_probability: float | None = None
    has_graph: bool = struct.field(pytree_node=False, default=True)
    can_grow: bool = struct.field(pytree_node=False, default=True)
    metric_names: tuple[str, ...] = struct.field(pytree_node=False, default=())

    def remove_graph(self, gene_specs: dict[str, Gene]) -> "GenomeSchema":
        """Return the schema of a genome that has the global genes `gene_specs` and no graph."""
        spec = replace(self.spec, recurrent=False)
        return replace(self, spec=spec, gene_specs=gene_specs, is_recurrent=False, has_graph=False)

    def get_gene_specs(self, scope: str) -> dict[str, Gene]:
        """Return the genes whose `per` is `scope`: `link`, `node` or `genome`."""
        return {name: gene for name, gene in self.gene_specs.items() if gene.per == scope}

    @property
    def global_value_count(self) -> int:
        """The total number of values in the global genes."""
        return sum(math.prod(gene.shape) for gene in self.get_gene_specs("genome").values())

    @property
    def input_count(self) -> int:
        """The number of network inputs, including the bias input."""
        return self.observation_count + self.spec.bias_input

    @property
    def max_capacity(self) -> Capacity:
        """The maximum numbers of node genes and connection genes."""
        max_nodes = self.spec.max_nodes
        if not self.has_graph:
            return 1, 1  # an array without slots cannot be indexed
        return (
            MAX_NODE_GENES if max_nodes is None else max_nodes - self.input_count,
            self.spec.max_links or MAX_CONNECTION_GENES,
        )

    @property
    def node_attributes(self) -> dict[str, Attribute]:
        """The attributes of a node gene. A function with only one option has no attribute."""
        spec = self.spec
        optional_attributes: dict[str, Attribute] = {}
        for name in ("activation", "aggregation"):
            options, initial_name = getattr(spec, f"{name}s"), getattr(spec, f"first_{name}")
            initial_index = options.index(initial_name.lower()) if initial_name else 0
            if len(options) > 1:
                optional_attributes[name] = ChoiceAttribute(
                    getattr(spec, f"{name}_mutate_rate"),
                    len(options),
                    None if getattr(spec, f"random_{name}") else initial_index,
                )
        if self.modulatory_probability is not None:
            optional_attributes["modulatory"] = BoolAttribute(self.modulatory_probability, 0.0, 0.0)
        return {
            "bias": spec.bias,
            "response": spec.response,
            **optional_attributes,
            **self.get_gene_specs("node"),
        }

    @property
    def connection_attributes(self) -> dict[str, Attribute]:
        """The attributes of a connection gene, including the rule's."""
        return {
            "weight": self.spec.weight,
            "enabled": self.spec.enabled,
            **self.get_gene_specs("link"),
        }

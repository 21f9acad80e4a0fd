"""The interface of an encoding, and `Decoder`, which binds one to a task and a rule."""

from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int

from neoljax.agents.base import Agent, GeneArrays
from neoljax.agents.normalization import detach_normalization, read_ancestor_normalization
from neoljax.base.component import Component
from neoljax.base.errors import UsageError
from neoljax.base.spaces import Box, Discrete, OutputMap
from neoljax.genome.genes import Capacity, Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.network.activations import Activations
from neoljax.rules import Rule
from neoljax.rules.features import Feature

# The two indices of each connection gene in the connection tables. The first is out of bounds
# unless the connection is plastic.
type WeightIndices = tuple[Int[Array, "lanes connections"], Int[Array, "#lanes connections"]]

_GRAPH_SETTINGS = (
    *("preactivation_limit", "num_hidden", "max_nodes", "max_links", "initial_fan_in"),
    *("initial_connection", "activations", "aggregations", "bias_input", "squash_outputs"),
)


class Encoding(Component):
    """Defines the genes of a genome, and how a genome is expressed as an agent.

    Attributes:
        has_network: Whether its agents have a `network` of nodes and connections.
        has_substrate: Whether a CPPN generates that network from node coordinates.
        reads_observations: Whether its agents compute anything from an observation.
        supports_continuous_time: Whether `genome.continuous_time` applies to its nodes.
        supported_features: The features that a rule may list in `required_features`.
    """

    has_network: ClassVar[bool] = False
    has_substrate: ClassVar[bool] = False
    reads_observations: ClassVar[bool] = True
    supports_continuous_time: ClassVar[bool] = False
    supported_features: ClassVar[frozenset[Feature]] = frozenset()

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        """Return this encoding's genome schema.

        Args:
            schema: The schema that the direct encoding would use for the same task and rule.
            rule: The learning rule.
        """
        return schema

    def count_fan_in(self, input_count: int, genome_spec: GenomeSpec) -> float:
        """Return how many evolved weights lead from `input_count` inputs to one node."""
        return 1

    def load_data(self) -> "Encoding":
        """Return the encoding that expresses genomes, with its data files loaded as arrays."""
        return self

    def pin_data_files(self) -> "Encoding":
        """Return a copy whose settings identify each data file by absolute path and digest.

        Raises:
            UsageError: If a file is missing or invalid, or differs from its recorded digest.
        """
        return self

    def check_compatibility(
        self, decoder: "Decoder", genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        """Validate this encoding against the rest of an experiment.

        Args:
            decoder: Holds the task's spaces, the rule and the result of `build_schema`.
            genome_spec: The `genome.*` settings as the user gave them.
            write_back: Whether learned weights are written to the genome.

        Raises:
            UsageError: If the combination is not supported.
        """

    def express_genomes(
        self, decoder: "Decoder", genomes: Genome, unroll_factor: int
    ) -> tuple[Agent, WeightIndices | None]:
        """Build an agent with one lane per genome.

        Args:
            decoder: Holds the task's spaces, the rule and the schema of `genomes`.
            genomes: Arrays with a leading axis of length `lanes`.
            unroll_factor: The connections that one iteration of a network's loops handles.

        Returns:
            The agent, and the indices for `gather_learned_weights`. Those are None if the encoding
            does not support write-back.
        """
        raise NotImplementedError

    def estimate_lane_size(self, decoder: "Decoder", node_capacity: int) -> int:
        """Estimate the number of values per lane, including the copies that learning makes."""
        raise NotImplementedError

    def estimate_sparse_lane_size(
        self, decoder: "Decoder", capacity: Capacity, block_size: int
    ) -> int:
        """Return `estimate_lane_size` for `decoder.is_sparse`, in blocks of `block_size` lanes."""
        return self.estimate_lane_size(decoder, capacity[0])


def create_direct_only_error(key: str, value: object, encoding_description: str) -> UsageError:
    """Return the error for a setting `key` whose `value` only the direct encoding supports."""
    return UsageError(
        f"{key} needs the direct encoding, but is {value!r} with {encoding_description}. "
        f"Remove {key}, or set encoding=direct."
    )


def reject_graph_settings(encoding_description: str, genome_spec: GenomeSpec) -> None:
    """Raise `UsageError` if a setting of node or connection genes differs from its default."""
    for name in _GRAPH_SETTINGS:
        if (value := getattr(genome_spec, name)) != getattr(GenomeSpec, name):
            raise create_direct_only_error(f"genome.{name}", value, encoding_description)


def check_fixed_topology(
    encoding_description: str, genome_spec: GenomeSpec, *, write_back: bool
) -> None:
    """Raise `UsageError` for graph settings, `write_back` and `genome.recurrent`."""
    reject_graph_settings(encoding_description, genome_spec)
    if write_back or genome_spec.recurrent:
        key = "write_back" if write_back else "genome.recurrent"
        raise create_direct_only_error(key, True, encoding_description)


def transpose_global_genes(genomes: Genome) -> GeneArrays:
    """Return the global genes of `genomes`, with the lane axis moved from first to last."""
    return {name: jnp.moveaxis(x, 0, -1) for name, x in genomes.global_genes.items()}


@struct.dataclass
class Decoder:
    """An encoding bound to a task and a rule: everything needed to express genomes.

    Attributes:
        encoding: The result of `Encoding.load_data`.
        schema: The result of `Encoding.build_schema`.
        rule: The rule that the agents apply.
        observations: The task's observation space.
        actions: The task's action space.
        activations: The activation functions that node genes index.
        geometry: The task's substrate coordinates of its inputs and of its outputs, if any.
        is_sparse: Whether evolved graphs use the sparse layout, which suits a kernel's thread.
    """

    encoding: Encoding
    schema: GenomeSchema
    rule: Rule
    observations: Box = struct.field(pytree_node=False)
    actions: Box | Discrete = struct.field(pytree_node=False)
    activations: Activations = struct.field(pytree_node=False)
    geometry: tuple[tuple[tuple[float, ...], ...], ...] | None = struct.field(
        pytree_node=False, default=None
    )
    is_sparse: bool = struct.field(pytree_node=False, default=False)

    @property
    def replay_buffer_size(self) -> int:
        """The estimated number of values in one lane's replay buffer, including its copies."""
        return 3 * self.rule.replay_capacity * (2 * self.observations.size + 4)

    def express_genomes(
        self, genomes: Genome, *, unroll_factor: int
    ) -> tuple[Agent, WeightIndices | None]:
        """Call `Encoding.express_genomes` with this decoder, and add the inputs' normalization."""
        genomes, normalization = detach_normalization(genomes)
        agent, weight_indices = self.encoding.express_genomes(self, genomes, unroll_factor)
        shape = len(genomes.nodes.id), self.observations.size
        if normalization := normalization or read_ancestor_normalization(
            self.schema.spec.ancestor, self.observations.size
        ):
            normalization = jax.tree.map(lambda x: jnp.broadcast_to(x, shape).T, normalization)
            agent = replace(agent, normalization=normalization)
        return agent, weight_indices

    def get_agent_fields(
        self, output_map: OutputMap
    ) -> tuple[Rule, Box, Box | Discrete, bool, OutputMap]:
        """Return the fields of `Agent`, in the order of its constructor."""
        scale_inputs = bool(self.schema.spec.scale_inputs)
        return self.rule, self.observations, self.actions, scale_inputs, output_map

"""The direct encoding: each gene is one node or connection of the network."""

import collections
import functools
import json
from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from neoljax.agents.base import Agent
from neoljax.agents.dispatch import get_agent_class
from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.errors import UsageError
from neoljax.base.spaces import Discrete, OutputMap
from neoljax.encodings.base import Decoder, Encoding, WeightIndices
from neoljax.genome.genes import Capacity, Genome, gather_slots
from neoljax.genome.reachability import compute_evaluation_order
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.network.activations import Activations
from neoljax.network.continuous_time import UPDATE_FRACTION, compute_update_fraction
from neoljax.network.layouts import DenseLayout, Layout
from neoljax.network.network import Network
from neoljax.network.output_ranges import create_output_map
from neoljax.network.sparse import compress_rows, count_connection_slots
from neoljax.rules import Rule
from neoljax.rules.features import Feature

# Rewiring can connect any pair of nodes, and a gradient needs loops of known length.
_DENSE_FEATURES = frozenset({Feature.REWIRING, Feature.REWARD_GRADIENT})


def _count_tables(decoder: Decoder) -> int:
    """Count a lane's connection tables, with the copies that learning makes."""
    return (
        6
        + len(decoder.schema.get_gene_specs("link"))
        + (decoder.schema.modulatory_probability is not None)
        + 6 * (Feature.REWIRING in decoder.rule.required_features)
    )


@functools.lru_cache(maxsize=8)
def _count_max_fan_in(genome_json: str) -> int:
    """Return the largest number of inputs that are connected to one node of a genome."""
    targets = (x["to"] for x in json.loads(genome_json)["connections"] if x["from"] < 0)
    return max(collections.Counter(targets).values(), default=0)


class Direct(Encoding):
    """Each gene is a node or a link. Nodes without a path to an output are not evaluated."""

    has_network: ClassVar[bool] = True
    supports_continuous_time: ClassVar[bool] = True
    supported_features: ClassVar[frozenset[Feature]] = frozenset(
        {Feature.MODULATORY_NODES, Feature.REWIRING, Feature.REWARD_GRADIENT}
    )

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        if not schema.spec.continuous_time:
            return schema
        return replace(
            schema,
            spec=replace(schema.spec, recurrent=True),
            gene_specs=schema.gene_specs | {"time_constant": schema.spec.time_constant},
            is_recurrent=True,
        )

    def count_fan_in(self, input_count: int, genome_spec: GenomeSpec) -> float:
        if genome_spec.ancestor:
            return min(_count_max_fan_in(genome_spec.ancestor), input_count)
        if genome_spec.initial_connection == "sparse":
            return genome_spec.count_sparse_inputs(input_count)
        if genome_spec.initial_connection.startswith("partial"):
            return input_count * genome_spec.connection_fraction
        return input_count * genome_spec.initial_connection.startswith("full")

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        rule = decoder.rule
        if write_back and (Feature.REWIRING in rule.required_features or rule.draws_weights):
            raise UsageError(
                f"The rule {type(rule).__name__} adds links or samples its initial weights, which "
                "cannot be inherited with write_back=true. Turn write_back off."
            )

    def estimate_lane_size(self, decoder: Decoder, node_capacity: int) -> int:
        return _count_tables(decoder) * node_capacity * (node_capacity + decoder.schema.input_count)

    def estimate_sparse_lane_size(
        self, decoder: Decoder, capacity: Capacity, block_size: int
    ) -> int:
        if decoder.rule.required_features & _DENSE_FEATURES:
            return self.estimate_lane_size(decoder, capacity[0])
        shape = capacity[0], capacity[0] + decoder.schema.input_count
        slot_count = count_connection_slots(block_size * capacity[1], shape)
        return _count_tables(decoder) * (slot_count + capacity[1] + shape[1])

    def express_genomes(
        self, decoder: Decoder, genomes: Genome, unroll_factor: int
    ) -> tuple[Agent, WeightIndices]:
        rule, spec = decoder.rule, decoder.schema.spec
        allows_rewiring = Feature.REWIRING in rule.required_features
        network, weight_indices = build_network(
            decoder.schema,
            decoder.activations,
            genomes,
            unroll_factor=unroll_factor,
            allows_rewiring=allows_rewiring,
            has_slot_table=rule.draws_weights,
            is_sparse=decoder.is_sparse and not rule.required_features & _DENSE_FEATURES,
        )
        is_discrete = isinstance(decoder.actions, Discrete)
        output_map = OutputMap() if is_discrete else create_output_map(spec, decoder.activations)
        if len(output_map.ranges) > 1:
            indices = genomes.nodes.attributes["activation"].T[: decoder.actions.size]
            genes = {f"activation of output {index}": x for index, x in enumerate(indices)}
            network = replace(network, global_genes=network.global_genes | genes)
        return get_agent_class(rule)(
            *decoder.get_agent_fields(output_map), network, spec.bias_input, spec.squash_outputs
        ), weight_indices


def build_network(
    schema: GenomeSchema,
    activations: Activations,
    genomes: Genome,
    *,
    unroll_factor: int,
    allows_rewiring: bool = False,
    has_slot_table: bool = False,
    is_sparse: bool = False,
) -> tuple[Network, WeightIndices]:
    """Scatter the node and connection genes of `genomes` into the tables of a `Network`.

    Args:
        schema: The schema of `genomes`.
        activations: The activation functions that node genes index.
        genomes: Arrays with a leading axis of length `lanes`.
        unroll_factor: The connections that one iteration of the network's loops handles.
        allows_rewiring: Keep every node and evaluate every pair of nodes.
        has_slot_table: Add the table `slot`: each connection's index in the genome, plus 1.
        is_sparse: Store only the connections that some lane has.

    Returns:
        The network, and the indices of each connection gene in its tables.
    """
    connections, input_count = genomes.links, schema.input_count
    row_capacity = genomes.nodes.capacity
    column_count = -(-(input_count + row_capacity) // unroll_factor) * unroll_factor
    if allows_rewiring:  # any node may gain a path to an output
        is_used = genomes.nodes.mask
        order = jnp.broadcast_to(jnp.arange(row_capacity), is_used.shape)
    else:
        order, is_used = compute_evaluation_order(genomes, schema.output_count)
    row_counts = is_used.sum(-1)
    if is_sparse:  # outputs come last, so lanes whose last rows are aligned share more connections
        order += (row_counts.max() - row_counts)[:, None]
    # The row index `row_capacity` is out of bounds, so a scatter drops its values.
    node_row = jnp.where(is_used, order, row_capacity)
    row = jnp.where(
        connections.attributes["enabled"], gather_slots(node_row, connections.target), row_capacity
    )
    column = jnp.where(
        connections.source < 0,
        -1 - connections.source,
        input_count + gather_slots(order, connections.source),
    )
    lane = jnp.arange(row.shape[0])[:, None]

    def scatter_values(values: Array, shape: tuple[int, ...], *indices: Array) -> Array:
        zeros = jnp.zeros((*shape, lane.size), values.dtype)
        return zeros.at[(*indices, lane)].set(values, mode="drop", wrap_negative_indices=False)

    layout: Layout
    shape = row_capacity, column_count
    if is_sparse:
        sorted_genes = compress_rows(row, column, connections.count, shape)
        layout, build_table = sorted_genes.layout, sorted_genes.build_table
        weight_indices = jnp.where(row < row_capacity, 0, 1), sorted_genes.locate_genes(row.shape)
    else:
        widths = jnp.zeros(row_capacity, jnp.int32).at[row].max(column + 1, mode="drop")
        if allows_rewiring:
            widths = jnp.full(row_capacity, input_count + row_counts.max())
        layout = DenseLayout(column_count, unroll_factor, reduce_max_over_batch(widths))
        weight_indices = row, column

        def build_table(values: Array) -> Array:
            return scatter_values(values, shape, row, column)

    node_attributes = dict(genomes.nodes.attributes)
    if schema.spec.continuous_time:
        node_attributes[UPDATE_FRACTION] = compute_update_fraction(
            node_attributes.pop("time_constant"), schema.spec.time_step
        )
    attributes = {name: x for name, x in connections.attributes.items() if name != "enabled"}
    attributes["present"] = jnp.ones(row.shape, jnp.float32)
    if has_slot_table:
        attributes["slot"] = jnp.broadcast_to(1 + jnp.arange(connections.capacity), row.shape)
    plain_row = row
    if schema.modulatory_probability is not None:
        is_modulatory = (connections.source >= 0) & gather_slots(
            node_attributes.pop("modulatory"), connections.source
        )
        modulation = jnp.where(is_modulatory, attributes["weight"], 0)
        attributes = jax.tree.map(
            lambda x: jnp.where(is_modulatory, jnp.zeros_like(x), x), attributes
        )
        attributes["modulation"] = modulation
        plain_row = jnp.where(is_modulatory, row_capacity, row)
        weight_indices = (
            jnp.where(is_modulatory, row_capacity, weight_indices[0]),
            weight_indices[1],
        )
    connection_tables = {name: build_table(x) for name, x in attributes.items()}
    if is_sparse and lane.size == 1 and schema.modulatory_probability is None:
        # A constant table, which a step does not have to load.
        connection_tables["present"] = jnp.ones_like(connection_tables["present"])
    node_tables = {
        name: scatter_values(x, (row_capacity,), node_row) for name, x in node_attributes.items()
    }
    if allows_rewiring:
        node_tables["active"] = is_used.T.astype(jnp.float32)
    elif schema.is_recurrent:
        ones = jnp.ones(row.shape, jnp.float32)
        node_tables["active"] = scatter_values(ones, (row_capacity,), plain_row)
    return Network(
        nodes=node_tables,
        connections=connection_tables,
        global_genes=genomes.global_genes,
        output_rows=order[:, : schema.output_count].T,
        row_counts=row_counts,
        max_row_count=reduce_max_over_batch(row_counts.max()),
        layout=layout,
        preactivation_limit=schema.spec.preactivation_limit,
        input_count=input_count,
        is_recurrent=schema.is_recurrent,
        activations=activations,
        aggregations=schema.spec.aggregations,
    ), weight_indices


def gather_learned_weights(
    genomes: Genome,
    weight_indices: WeightIndices | None,
    learned_weights: Float[Array, "rows columns lanes"],
) -> Float[Array, "lanes connections"]:
    """Return `learned_weights` in gene order. A connection that is not plastic keeps its weight."""
    assert weight_indices is not None, "Only the direct encoding supports write-back."
    row, column = weight_indices
    weights = learned_weights.at[row, column, jnp.arange(row.shape[0])[:, None]].get(mode="clip")
    return jnp.where(row < learned_weights.shape[0], weights, genomes.links.attributes["weight"])

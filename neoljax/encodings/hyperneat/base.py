"""The CPPN's genome schema and the substrate agent, shared by HyperNEAT and ES-HyperNEAT."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from neoljax.agents.base import Agent, GeneArrays
from neoljax.agents.dispatch import get_agent_class
from neoljax.base.errors import make_unknown_name_error
from neoljax.base.fields import fixed, positive
from neoljax.base.spaces import Discrete
from neoljax.encodings.base import Decoder, Encoding, create_direct_only_error
from neoljax.encodings.direct import build_network
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.network.activations import ACTIVATIONS, Activations
from neoljax.network.layouts import DenseLayout
from neoljax.network.network import Network
from neoljax.network.output_ranges import create_output_map
from neoljax.rules import Rule

_DEFAULT_CPPN_ACTIVATIONS = ("gauss", "sin", "tanh")


class SubstrateTables(NamedTuple):
    """A generated network. Rows are the non-input nodes, outputs last; columns are all nodes.

    Attributes:
        connections: Tables of shape `(rows, columns, lanes)`. The inputs are the first columns.
        nodes: Tables of shape `(rows, lanes)`.
        row_widths: For each row, the number of columns up to the last that can be connected.
        coordinates: The coordinates of each column's node.
    """

    connections: dict[str, Array]
    nodes: dict[str, Array]
    row_widths: np.ndarray
    coordinates: Float[Array, "columns axes #lanes"]


def build_cppn_schema(schema: GenomeSchema, input_count: int, output_count: int) -> GenomeSchema:
    """Return the schema of a feed-forward CPPN with linear outputs.

    If `genome.activations` has its default, hidden nodes sample from identity, gauss, sin and tanh.
    """
    spec = schema.spec
    is_default = spec.activations == GenomeSpec.activations
    activations = _DEFAULT_CPPN_ACTIVATIONS if is_default else spec.activations
    return replace(
        schema,
        spec=replace(
            spec,
            activations=tuple(dict.fromkeys(("identity", *activations))),
            first_activation=spec.first_activation or spec.activations[0],
            random_activation=is_default or spec.random_activation,
            fixed_outputs=True,
        ),
        gene_specs=schema.get_gene_specs("genome"),
        observation_count=input_count,
        output_count=output_count,
        is_recurrent=False,
        modulatory_probability=None,
    )


class CPPNEncoding(Encoding):
    """An encoding whose genome is a CPPN, which maps two nodes' coordinates to a weight."""

    has_network: ClassVar[bool] = True
    has_substrate: ClassVar[bool] = True

    weight_limit: float = positive(3.0, "The weight for a CPPN output of 1.")
    activation: str = fixed("tanh", "The activation of the substrate's nodes, without scaling.")

    def build_cppn(self, decoder: Decoder, genomes: Genome) -> Network:
        """Express `genomes` directly, as one CPPN per lane."""
        return build_network(
            decoder.schema,
            decoder.activations,
            genomes,
            unroll_factor=4,
            is_sparse=decoder.is_sparse,
        )[0]

    def query_weights(
        self,
        decoder: Decoder,
        genomes: Genome,
        sources: Float[np.ndarray, "pairs axes"],
        targets: Float[np.ndarray, "pairs axes"],
    ) -> Float[Array, "pairs lanes"]:
        """Return each CPPN's first output for each pair of source and target coordinates."""
        raise NotImplementedError

    def build_substrate_tables(self, decoder: Decoder, genomes: Genome) -> SubstrateTables:
        """Query each CPPN for the connections and nodes of its network."""
        raise NotImplementedError

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        if self.activation not in ACTIVATIONS:
            raise make_unknown_name_error("encoding.activation", self.activation, ACTIVATIONS)
        if write_back or genome_spec.squash_outputs:
            key = "write_back" if write_back else "genome.squash_outputs"
            raise create_direct_only_error(key, True, "a CPPN encoding")

    def bind_rule(self, decoder: Decoder, genomes: Genome) -> Rule:
        """Return the rule that the generated networks apply."""
        return decoder.rule

    def express_genomes(
        self, decoder: Decoder, genomes: Genome, unroll_factor: int
    ) -> tuple[Agent, None]:
        tables = self.build_substrate_tables(decoder, genomes)
        decoder = replace(decoder, rule=self.bind_rule(decoder, genomes))
        return build_substrate_agent(
            decoder, tables, genomes.global_genes, self.activation, unroll_factor
        ), None


def get_substrate_activations(decoder: Decoder, activation: str) -> tuple[str, ...]:
    """Return the activation of the hidden nodes, followed by that of the outputs if it differs."""
    # An output activation changes the argmax only by the ties that its saturation creates.
    has_linear_outputs = isinstance(decoder.actions, Discrete) and not decoder.rule.is_plastic
    return tuple(dict.fromkeys((activation, *["identity"] * has_linear_outputs)))


def build_substrate_agent(
    decoder: Decoder,
    tables: SubstrateTables,
    global_genes: GeneArrays,
    activation: str,
    unroll_factor: int,
) -> Agent:
    """Build the agent that runs `decoder.rule` on the networks in `tables`."""
    row_count, column_count, lane_count = tables.connections["weight"].shape
    first_output_row, padding = row_count - decoder.actions.size, -column_count % unroll_factor
    activation_names = get_substrate_activations(decoder, activation)
    nodes = tables.nodes | dict.fromkeys(("response", "active"), jnp.ones((row_count, lane_count)))
    if len(activation_names) > 1:
        is_output = lax.broadcasted_iota(int, (row_count, lane_count), 0) >= first_output_row
        nodes["activation"] = is_output.astype(int)
    network = Network(
        nodes=nodes,
        connections={
            name: jnp.pad(table, ((0, 0), (0, padding), (0, 0)))
            for name, table in tables.connections.items()
        },
        global_genes={
            name: global_genes[name]
            for name in decoder.rule.gene_specs.keys() & global_genes.keys()
        },
        output_rows=jnp.broadcast_to(
            jnp.arange(first_output_row, row_count)[:, None], (decoder.actions.size, lane_count)
        ),
        row_counts=jnp.full(lane_count, row_count),
        max_row_count=jnp.int32(row_count),
        layout=DenseLayout(
            column_count + padding, unroll_factor, jnp.asarray(tables.row_widths, jnp.int32)
        ),
        preactivation_limit=None,
        input_count=column_count - row_count,
        is_recurrent=bool(decoder.schema.spec.recurrent),
        activations=Activations.from_names(activation_names, scaled=False),
        aggregations=("sum",),
    )
    output_map = create_output_map(
        GenomeSpec(scaled_activations=False, action_mapping=decoder.schema.spec.action_mapping),
        Activations.from_names(activation_names[-1:], scaled=False),
    )
    return get_agent_class(decoder.rule)(*decoder.get_agent_fields(output_map), network)

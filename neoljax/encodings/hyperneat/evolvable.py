"""ES-HyperNEAT: the CPPN also determines the coordinates of the hidden nodes."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, subcomponent
from neoljax.encodings.base import Decoder, reject_graph_settings
from neoljax.encodings.hyperneat import dense_cppn, quadtree
from neoljax.encodings.hyperneat.assembly import CandidateGraph
from neoljax.encodings.hyperneat.base import CPPNEncoding, SubstrateTables, build_cppn_schema
from neoljax.encodings.hyperneat.substrate import make_row_coordinates
from neoljax.genome.attributes import Gene
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.network.cppn import query_cppn_at_points
from neoljax.rules import Rule
from neoljax.rules.features import Feature

_GLOBAL_GENE = Gene(
    stdev=0.5, low=-1e3, high=1e3, mutate_rate=1.0, mutate_power=0.5, replace_rate=0.0, per="genome"
)


class ESHyperNEAT(CPPNEncoding):
    """HyperNEAT in which a quadtree places hidden nodes where the CPPN's output varies."""

    supported_features: ClassVar[frozenset[Feature]] = frozenset({Feature.ACTION_VALUES})

    form: str = fixed(
        "neat", "The CPPN: evolved by NEAT, or dense with 59 parameters.", choices=("neat", "dense")
    )
    max_hidden: int = fixed(
        16, "The maximum number of hidden nodes that the `budget` gene allows.", low=1, high=84
    )
    depth: int = fixed(3, "Levels of the quadtree.", low=1, high=4)
    first_depth: int = fixed(2, "Levels that always exist.", low=1, high=4)
    division: float = number(
        0.03, "The variance among sibling cells above which they split.", low=0
    )
    variance: float = number(
        0.03, "The variance within a cell above which it is not a node.", low=0
    )
    band: float = number(0.1, "The minimum difference of a weight from its neighbours'.", low=0)
    budget: Gene = subcomponent(replace(_GLOBAL_GENE, mean=0.5, low=-10, high=10))
    values: Gene = subcomponent(replace(_GLOBAL_GENE, shape=(dense_cppn.PARAMETER_COUNT,)))

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        cppn_schema = build_cppn_schema(schema, dense_cppn.INPUT_COUNT, 1)
        learns_values = Feature.ACTION_VALUES in rule.required_features
        is_recurrent = rule.needs_recurrence if learns_values else cppn_schema.spec.recurrent
        gene_specs = cppn_schema.gene_specs | {"budget": self.budget}
        if self.form == "dense":
            cppn_schema = replace(schema, has_graph=False, is_recurrent=False)
            gene_specs["values"] = self.values
        spec = replace(cppn_schema.spec, recurrent=is_recurrent)
        return replace(cppn_schema, gene_specs=gene_specs, spec=spec)

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        super().check_compatibility(decoder, genome_spec, write_back=write_back)
        rule = decoder.rule
        if rule.draws_weights or any(gene.per != "genome" for gene in rule.gene_specs.values()):
            raise UsageError(
                f"The rule {type(rule).__name__} has genes per link or node, or samples its "
                "initial weights, but encoding=es-hyperneat generates only weights. Use the "
                "encoding hyperneat."
            )
        if self.max_hidden > (site_count := len(quadtree.get_site_coordinates(self.depth))):
            raise UsageError(
                f"encoding.max_hidden={self.max_hidden} exceeds the {site_count} sites of "
                f"encoding.depth={self.depth}. Lower encoding.max_hidden."
            )
        if self.form == "dense":
            reject_graph_settings("the dense CPPN", genome_spec)

    def estimate_lane_size(self, decoder: Decoder, node_capacity: int) -> int:
        site_count = len(quadtree.get_site_coordinates(self.depth))
        return (
            4 * site_count * (site_count + decoder.observations.size + decoder.actions.size)
            + 6 * node_capacity * (node_capacity + dense_cppn.INPUT_COUNT)
            + decoder.replay_buffer_size
        )

    def _build_query(self, decoder: Decoder, genomes: Genome) -> Callable[..., Array]:
        """Return a function from source and target coordinates to values by pair and lane."""
        cppn = self.build_cppn(decoder, genomes) if self.form == "neat" else None

        def query_pairs(sources: Array, targets: Array) -> Array:
            distance = jnp.sqrt(jnp.square(sources - targets).sum(1, keepdims=True))
            points = jnp.concatenate([sources, targets, distance], 1)
            if cppn is None:
                return dense_cppn.query_dense_cppn(genomes.global_genes["values"].T, points)
            return query_cppn_at_points(cppn, points)[:, 0]

        return query_pairs

    def query_weights(
        self, decoder: Decoder, genomes: Genome, sources: np.ndarray, targets: np.ndarray
    ) -> Array:
        return self._build_query(decoder, genomes)(sources, targets)

    def _find_anchor_connections(
        self,
        query_pairs: Callable[[Array, Array], Array],
        anchors: Float[np.ndarray, "anchors 2"],
        is_target: Bool[np.ndarray, "anchors"],
    ) -> tuple[Float[Array, "anchors sites lanes"], Bool[Array, "anchors sites lanes"]]:
        """Run the quadtree for each anchor, and return the weights and the connection mask."""
        points = quadtree.get_site_coordinates(self.depth, border=1).astype(anchors.dtype)

        def search_anchor(arguments: tuple[Array, Array]) -> tuple[Array, Array]:
            anchor, is_target = jnp.broadcast_to(arguments[0], points.shape), arguments[1]
            return quadtree.extract_connections(
                query_pairs(
                    jnp.where(is_target, points, anchor), jnp.where(is_target, anchor, points)
                ),
                self.depth,
                initial_depth=self.first_depth,
                division_threshold=self.division,
                variance_threshold=self.variance,
                band_threshold=self.band,
            )

        values, is_connected = lax.map(search_anchor, (anchors, is_target))
        return jnp.where(is_connected, self.weight_limit * values, 0.0), is_connected

    def build_substrate_tables(self, decoder: Decoder, genomes: Genome) -> SubstrateTables:
        input_count, output_count = decoder.observations.size, decoder.actions.size
        budget, is_recurrent = genomes.global_genes["budget"], bool(decoder.schema.spec.recurrent)
        anchors = np.concatenate(
            [
                make_row_coordinates(input_count, -1),
                quadtree.get_site_coordinates(self.depth),
                make_row_coordinates(output_count, 1),
            ]
        ).astype(budget.dtype)
        is_output = np.arange(len(anchors)) >= len(anchors) - output_count
        graph = CandidateGraph(
            *self._find_anchor_connections(self._build_query(decoder, genomes), anchors, is_output),
            input_count,
        )
        # DQN ignores connections between hidden nodes, but they define its spectral radius.
        graph = graph.limit_to_first_iteration(
            connects_sites=is_recurrent or Feature.ACTION_VALUES in decoder.rule.required_features
        )
        is_on_path = graph.find_sites_on_paths(
            jnp.ones_like(graph.is_connected[0]), is_recurrent=is_recurrent
        )
        site_indices = graph.find_strongest_sites(is_on_path, self.max_hidden)
        budget_fraction = jnp.abs((budget + 1) % 2 - 1)  # reflected into [0, 1]
        is_within_budget = (
            jnp.arange(self.max_hidden)[:, None]
            <= jnp.floor((self.max_hidden - 1) * budget_fraction + 0.5)[None]
        )
        graph, anchor_indices = graph.select_sites(site_indices)
        is_node = graph.find_sites_on_paths(
            jnp.take_along_axis(is_on_path, site_indices, 0) & is_within_budget,
            is_recurrent=is_recurrent,
        )
        connections = graph.build_connection_tables(is_node)
        hidden_widths = [self.max_hidden * is_recurrent, self.max_hidden]
        return SubstrateTables(
            connections=connections,
            nodes={"bias": jnp.zeros_like(connections["weight"][:, 0])},
            row_widths=input_count + np.repeat(hidden_widths, [self.max_hidden, output_count]),
            coordinates=jnp.swapaxes(jnp.asarray(anchors)[anchor_indices], 1, 2),
        )

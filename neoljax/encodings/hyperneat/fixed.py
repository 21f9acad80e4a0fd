"""HyperNEAT (Stanley, D'Ambrosio and Gauci, 2009): a CPPN sets the weights of a fixed substrate."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number
from neoljax.encodings.base import Decoder
from neoljax.encodings.hyperneat.base import CPPNEncoding, SubstrateTables, build_cppn_schema
from neoljax.encodings.hyperneat.substrate import MAX_NODES, Substrate, make_row_coordinates
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.network.cppn import query_cppn_at_points
from neoljax.rules import Iterated, Rule
from neoljax.rules.features import Feature

type Points = Sequence[Sequence[float]] | np.ndarray  # of shape (nodes, axes)

_DEFAULT_WIDTH = 8


def _queries_cppn(rule: Rule) -> bool:
    return Feature.CPPN_QUERIES in rule.required_features


class HyperNEAT(CPPNEncoding):
    """A CPPN evolved by NEAT computes each link's weight and rule from its nodes' coordinates."""

    supported_features: ClassVar[frozenset[Feature]] = frozenset(
        {Feature.MODULATORY_NODES, Feature.ACTION_VALUES, Feature.CPPN_QUERIES}
    )

    substrate: str | None = fixed(None, "Each node's coordinates, as JSON. By default, in layers.")
    layers: int | None = fixed(
        None, "Hidden layers: 1, or 0 if the task has a geometry.", low=0, high=16
    )
    width: int | None = fixed(
        None, f"Nodes in each hidden layer; {_DEFAULT_WIDTH} by default.", low=1, high=MAX_NODES
    )
    shortcuts: bool = fixed(False, "Also link inputs directly to outputs.")
    threshold: float = number(
        0.2, "A CPPN output of at most this magnitude creates no link.", low=0, high=0.999
    )
    link_output: bool = fixed(False, "Create a link where a second CPPN output is above 0 (LEO).")
    local: bool = fixed(False, "Initialize the link output to favour nodes that are close along x.")
    biases: bool = fixed(True, "A CPPN output sets each node's bias.")
    differences: bool = fixed(True, "The CPPN also receives the difference of the coordinates.")

    @classmethod
    def on(
        cls,
        inputs: Points,
        outputs: Points,
        hidden: Sequence[Points] = (),
        modulatory: Points = (),
        **settings: Any,
    ) -> "HyperNEAT":
        """Create the encoding for a substrate with the given node coordinates.

        Every node needs the same number of axes. The coordinates are validated with the experiment.

        Args:
            inputs: Coordinates of shape `(observations, axes)`.
            outputs: Coordinates of shape `(outputs, axes)`.
            hidden: For each hidden layer, coordinates of shape `(nodes, axes)`.
            modulatory: Coordinates of the modulatory nodes, for the rule `modulated`.
            **settings: Other fields of `HyperNEAT`, except `layers` and `width`.

        Returns:
            The encoding, with the coordinates in `substrate`.
        """
        groups = {"inputs": inputs, "outputs": outputs, "hidden": hidden, "modulatory": modulatory}
        return cls(substrate=json.dumps(groups, default=np.ndarray.tolist), **settings)

    def _build_substrate(self, decoder: Decoder) -> Substrate:
        if self.substrate:
            return Substrate.from_json(self.substrate)
        inputs, outputs = decoder.geometry or (
            make_row_coordinates(decoder.observations.size, -1),
            make_row_coordinates(decoder.actions.size, 1),
        )
        learns_values = Feature.ACTION_VALUES in decoder.rule.required_features
        needs_hidden_layer = not decoder.geometry or learns_values or bool(self.width)
        layer_count = int(needs_hidden_layer) if self.layers is None else self.layers
        return Substrate(
            inputs=np.array(inputs),
            modulatory=make_row_coordinates(
                int(decoder.rule.modulatory_probability is not None), 0.5
            ),
            hidden=tuple(
                make_row_coordinates(self.width or _DEFAULT_WIDTH, y)
                for y in np.linspace(-1, 1, layer_count + 2)[1:-1]
            ),
            outputs=np.array(outputs),
        )

    def _list_output_names(self, rule: Rule) -> list[str]:
        return [
            "weight",
            *["link"] * self.link_output,
            *["bias"] * self.biases,
            *(name for name, gene in rule.gene_specs.items() if gene.per != "genome"),
            *["change"] * _queries_cppn(rule),
        ]

    def _compute_features(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.concatenate([sources, targets, *[sources - targets] * self.differences], -1)

    @property
    def _axis_count(self) -> int:
        return Substrate.from_json(self.substrate).coordinates.shape[1] if self.substrate else 2

    @property
    def _feature_names(self) -> tuple[str, ...]:
        return tuple(f"feature {i}" for i in range(self._axis_count * (2 + self.differences)))

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        input_count = len(self._feature_names) + 3 * _queries_cppn(rule)  # pre, post and weight
        schema = build_cppn_schema(schema, input_count, len(self._list_output_names(rule)))
        spec = replace(schema.spec, recurrent=schema.spec.recurrent or rule.needs_recurrence)
        if self.local and self.link_output and not spec.ancestor:
            spec = replace(spec, ancestor=_create_locality_seed(schema, self._axis_count))
        return replace(schema, spec=spec)

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        super().check_compatibility(decoder, genome_spec, write_back=write_back)
        substrate, rule = self._build_substrate(decoder), decoder.rule
        input_count, output_count = len(substrate.inputs), len(substrate.outputs)
        if (input_count, output_count) != (decoder.observations.size, decoder.actions.size):
            raise UsageError(
                f"The substrate has {input_count} inputs and {output_count} outputs, but the task "
                f"needs {decoder.observations.size} and {decoder.actions.size}. Change "
                "encoding.substrate or the task's geometry."
            )
        if (node_count := len(substrate.coordinates)) > MAX_NODES:
            raise UsageError(f"The substrate has {node_count:,} nodes. Use at most {MAX_NODES:,}.")
        if self.substrate and (self.layers is not None or self.width):
            raise UsageError(
                f"encoding.substrate defines every node, so encoding.layers={self.layers} and "
                f"encoding.width={self.width} do not apply. Remove them."
            )
        if self.local and not self.link_output:
            raise UsageError(
                "encoding.local=true initializes the link output. Turn encoding.link_output on."
            )
        if (len(substrate.modulatory) > 0) == (rule.modulatory_probability is None):
            raise UsageError(
                f"encoding.substrate has {len(substrate.modulatory)} modulatory nodes with the "
                f"rule {type(rule).__name__}. Include such nodes if and only if the rule is "
                "modulated."
            )
        if Feature.ACTION_VALUES in rule.required_features and (
            len(substrate.hidden) != 1 or self.shortcuts
        ):
            raise UsageError(
                f"The rule {type(rule).__name__} needs one hidden layer and no shortcuts, but the "
                f"substrate has {len(substrate.hidden)} and encoding.shortcuts={self.shortcuts}. "
                "Change the encoding or the rule."
            )

    def estimate_lane_size(self, decoder: Decoder, node_capacity: int) -> int:
        substrate = self._build_substrate(decoder)
        node_count = len(substrate.coordinates)
        table_count = 3 + 2 * decoder.schema.output_count + 8 * _queries_cppn(decoder.rule)
        return (
            table_count * node_count * (node_count - len(substrate.inputs))
            + 6 * node_capacity * (node_capacity + decoder.schema.input_count)
            + decoder.replay_buffer_size
        )

    def _query_outputs(
        self, decoder: Decoder, genomes: Genome, features: np.ndarray
    ) -> dict[str, Array]:
        """Return each CPPN output by name, with shape `(pairs, lanes)`."""
        padding = decoder.schema.observation_count - features.shape[1]  # the iterated rule's inputs
        outputs = query_cppn_at_points(
            self.build_cppn(decoder, genomes),
            np.pad(features.astype(np.float32), ((0, 0), (0, padding))),
        )
        names = self._list_output_names(decoder.rule)
        return dict(zip(names, jnp.moveaxis(outputs, 1, 0), strict=True))

    def query_weights(
        self, decoder: Decoder, genomes: Genome, sources: np.ndarray, targets: np.ndarray
    ) -> Array:
        features = self._compute_features(sources, targets)
        return self._query_outputs(decoder, genomes, features)["weight"]

    def bind_rule(self, decoder: Decoder, genomes: Genome) -> Rule:
        if not _queries_cppn(decoder.rule):
            return decoder.rule
        return replace(
            cast(Iterated, decoder.rule),
            cppn=self.build_cppn(decoder, genomes),
            coordinate_names=self._feature_names,
        )

    def build_substrate_tables(self, decoder: Decoder, genomes: Genome) -> SubstrateTables:
        substrate, rule = self._build_substrate(decoder), decoder.rule
        is_allowed = substrate.build_connection_mask(
            is_recurrent=bool(decoder.schema.spec.recurrent), has_shortcuts=self.shortcuts
        )
        coordinates, input_count = substrate.coordinates, len(substrate.inputs)
        (row, column), row_coordinates = np.nonzero(is_allowed), coordinates[input_count:]
        # The queries are the allowed connections, and then one from the origin to each node.
        features = self._compute_features(
            np.concatenate([coordinates[column], 0 * row_coordinates]),
            np.concatenate([row_coordinates[row], row_coordinates]),
        )
        outputs = self._query_outputs(decoder, genomes, features)
        query_index = np.maximum(is_allowed.cumsum().reshape(is_allowed.shape) - 1, 0)

        def gather_table(values: Array, mask: Array) -> Array:
            return jnp.where(mask, values[query_index], 0)

        weight = outputs["weight"]
        if self.link_output:
            is_connected = outputs["link"] > 0
        else:
            is_connected = jnp.abs(weight) > self.threshold
            weight = jnp.sign(weight) * (jnp.abs(weight) - self.threshold) / (1 - self.threshold)
        is_connected = jnp.logical_and(is_allowed[..., None], is_connected[query_index])
        is_modulatory = np.zeros((1, len(coordinates), 1), bool)
        is_modulatory[:, input_count : input_count + len(substrate.modulatory)] = True
        is_present = is_connected & ~is_modulatory
        connections = {
            "weight": self.weight_limit * gather_table(weight, is_present),
            "present": is_present.astype(jnp.float32),
        }
        nodes = {"bias": self.weight_limit * outputs.get("bias", 0 * weight)[row.size :]}
        if is_modulatory.any():
            connections["modulation"] = self.weight_limit * gather_table(
                weight, is_connected & is_modulatory
            )
        if rule.draws_weights:
            connections["slot"] = jnp.where(is_present, 1 + query_index[..., None], 0)
        for name, gene in rule.gene_specs.items():
            if gene.per == "link":
                connections[name] = gather_table(
                    jnp.clip(outputs[name], gene.low, gene.high), is_present
                )
            elif gene.per == "node":
                nodes[name] = jnp.clip(outputs[name], gene.low, gene.high)[row.size :]
        if _queries_cppn(rule):
            connections |= {
                name: jnp.broadcast_to(values[query_index][..., None], is_present.shape)
                for name, values in zip(self._feature_names, features.T, strict=True)
            }
        row_widths = (is_allowed * (1 + np.arange(len(coordinates)))).max(1)
        return SubstrateTables(connections, nodes, row_widths, jnp.asarray(coordinates)[..., None])


def _create_locality_seed(schema: GenomeSchema, axis_count: int) -> str:
    """Return, as JSON, a CPPN whose link output is exp(-(x1 - x2)²) - 0.5."""
    output_ids, gauss_id = range(schema.output_count), schema.output_count
    nodes = [
        *({"id": i, "bias": -0.5 * (i == 1), "activation": "identity"} for i in output_ids),
        {"id": gauss_id, "bias": 0.0, "activation": "gauss"},
    ]
    connections = [
        *((-1 - i, target, 0.0) for i in range(schema.input_count) for target in output_ids),
        (-1, gauss_id, 5**-0.5),  # gauss(z) = exp(-5z²)
        (-1 - axis_count, gauss_id, -(5**-0.5)),
        (gauss_id, 1, 1.0),
    ]
    return json.dumps(
        {
            "num_inputs": schema.input_count,
            "num_outputs": schema.output_count,
            "nodes": [
                node | {"response": 1.0, "aggregation": schema.spec.aggregations[0]}
                for node in nodes
            ],
            "connections": [
                {"from": source, "to": target, "weight": weight, "enabled": True, "innovation": i}
                for i, (source, target, weight) in enumerate(connections)
            ],
        }
    )

"""An agent that runs a `Network` and applies a local rule to its connections."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike

from neoljax.agents.base import GraphAgent, select_by_lane
from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.network.layouts import Index, Table
from neoljax.rules import Synapse

type Tables = dict[str, Table]
# The node values, the plastic tables (empty under a static rule), and any state of a subclass.
# Checkpoint keys contain these positions.
type NetworkAgentState = tuple[Table, Tables, *tuple[Array, ...]]


def sample_initial_weight_noise(key: Key, slot: ArrayLike) -> Array:
    """Sample the uniform value that `Rule.newborn` receives for the connection in `slot`."""
    return random.uniform(random.fold(key, slot))


class NetworkAgent(GraphAgent):
    """Runs a network whose topology is constant within a lifetime.

    Attributes:
        bias_input: Whether a constant 1 is appended to the observation.
        squash_outputs: Whether tanh is applied to the outputs.
    """

    bias_input: bool = struct.field(pytree_node=False, default=False)
    squash_outputs: bool = struct.field(pytree_node=False, default=False)

    @property
    def output_activations(self) -> list[Array]:
        count = self.actions.size if len(self.output_map.ranges) > 1 else 0
        return [
            self.network.global_genes[f"activation of output {index}"] for index in range(count)
        ]

    def make_differentiable(self) -> Self:
        return replace(self, network=self.network.to_differentiable())

    def _decode_rule_genes(self, entries: Tables) -> Tables:
        specs = self.rule.gene_specs
        return {
            name: specs[name].decode_value(entries[name]) for name in specs.keys() & entries.keys()
        }

    def _create_episode_state(self, weight: Table | None) -> NetworkAgentState:
        synapses, layout = {}, self.network.layout
        if self.rule.is_plastic and weight is not None:
            # Otherwise a kernel copies the table's unused entries too.
            synapses["weight"] = layout.map_table(lambda x: x, weight)
            if self.rule.keeps_trace:
                synapses["trace"] = layout.map_table(jnp.zeros_like, weight)
        return self.network.create_initial_values(), synapses

    def init_state(self, key: Key) -> NetworkAgentState:
        network, weight = self.network, self.network.connections["weight"]

        def sample_weight(connection: Tables) -> Array:
            noise = sample_initial_weight_noise(connection["key of lane"], connection["slot"])
            sampled_weight = self.rule.newborn(
                connection["weight"], noise, self._decode_rule_genes(connection)
            )
            return jnp.where(connection["slot"] > 0, sampled_weight, 0.0)

        if self.rule.draws_weights:
            lane_values = network.global_genes | {"key of lane": key}
            weight = network.layout.map_connections(
                sample_weight, network.connections, network.nodes, lane_values
            )
        return self._create_episode_state(weight)

    def reset(self, state: NetworkAgentState) -> NetworkAgentState:
        return self._create_episode_state(self.get_learned_weights(state))

    def reset_activations(self, state: NetworkAgentState, mask: Array) -> NetworkAgentState:
        return select_by_lane(mask, self.network.create_initial_values(), state[0]), *state[1:]

    def flatten_weights(self, state: NetworkAgentState) -> np.ndarray:
        weights = state[1].get("weight", self.network.connections["weight"])
        return np.asarray(weights)[np.asarray(self.network.connections["present"]) > 0]

    def compute_outputs(
        self, state: NetworkAgentState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[NetworkAgentState, Vector]:
        network, inputs = self.network, [self.scale_observation(observation)]
        if self.bias_input:
            inputs.append((jnp.ones_like(reward),))
        constant_tables = {name: x for name, x in network.connections.items() if name != "weight"}
        global_genes = self._decode_rule_genes(network.global_genes)

        def update_row(synapses: Tables, row: Index, sources: Table, post: Array) -> Tables:
            node = {name: network.layout.read_entry(x, row) for name, x in network.nodes.items()}
            row_values = post, reward, is_alive, global_genes | self._decode_rule_genes(node)
            row_modulation = (
                self.rule.compute_modulation(network.sum_modulatory_inputs(row, sources))
                if "modulation" in constant_tables
                else 1.0
            )

            def update_synapse(previous: Tables, connection: Tables, pre: Array) -> Tables:
                (post, reward, is_alive, genes), modulation = jax.tree.map(
                    lambda x: jnp.broadcast_to(x, pre.shape) if jnp.ndim(x) else x,
                    (row_values, row_modulation),
                )
                weight, trace = previous["weight"], previous.get("trace", jnp.zeros_like(pre))
                genes |= self._decode_rule_genes(connection)
                weight, trace = self.rule.update(
                    Synapse(weight, trace, pre, post, reward, genes, modulation)
                )
                weight = jnp.where(
                    (connection["present"] > 0) & is_alive, weight, previous["weight"]
                )
                return {"weight": weight} | ({"trace": trace} if "trace" in previous else {})

            return network.layout.update_connections(
                row, update_synapse, synapses, constant_tables, sources
            )

        values, synapses, outputs = network.step(
            state[0], state[1], inputs, update_row if self.rule.is_plastic else None
        )
        if self.squash_outputs:
            outputs = jax.tree.map(jnp.tanh, outputs)
        return (values, synapses), outputs

    def get_learned_weights(self, state: NetworkAgentState) -> Table | None:
        return state[1].get("weight")

    def compute_max_weight_change(
        self, state: NetworkAgentState, initial_state: NetworkAgentState
    ) -> Array:
        if not self.rule.is_plastic:
            return jnp.zeros_like(self.network.row_counts, jnp.float32)
        return self.network.layout.compute_max_difference(
            state[1]["weight"], initial_state[1]["weight"]
        )

"""A network that adds and prunes connections within a lifetime. Every node pair has a trace."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from neoljax.agents.network_agent import NetworkAgent, NetworkAgentState, Tables
from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.rules import Structural

# The status of a node pair. It is connected if above 0, and can be pruned if at least PRUNABLE.
PADDED, DISCONNECTED, PERMANENT, PRUNABLE, GROWN = -1.0, 0.0, 1.0, 2.0, 3.0


class RewiringAgent(NetworkAgent):
    """Extends the state by a `status` table and, at position 2, the steps since rewiring."""

    rule: Structural

    def list_grown_connections(self, state: NetworkAgentState) -> list[tuple[int, int, float]]:
        status, weights = (np.asarray(state[1][name])[..., 0] for name in ("status", "weight"))
        return [(i, j, float(weights[i, j])) for i, j in np.argwhere(status == GROWN).tolist()]

    def init_state(self, key: Key) -> NetworkAgentState:
        network, state = self.network, super().init_state(key)
        row_capacity, column_count, _ = network.connections["weight"].shape
        row, column = jnp.ogrid[:row_capacity, :column_count]
        row_counts = network.row_counts[None, None]
        is_valid = (row[..., None] < row_counts) & (
            column[..., None] < network.input_count + row_counts
        )
        status = network.connections["present"] * PERMANENT
        if "prunable" in network.connections and self.rule.is_pruning_enabled:
            status = jnp.where(network.connections["prunable"] > 0, PRUNABLE, status)
        synapses = state[1] | {"status": jnp.where(is_valid, status, PADDED)}
        return state[0], synapses, jnp.zeros_like(network.row_counts, jnp.float32)

    def compute_outputs(
        self, state: NetworkAgentState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[NetworkAgentState, Vector]:
        (values, synapses), (elapsed_steps,) = state[:2], state[2:]
        network = replace(
            self.network, connections=self.network.connections | {"present": synapses["status"]}
        )
        tables = {name: synapses[name] for name in ("weight", "trace")}
        (values, tables, *_), outputs = NetworkAgent.compute_outputs(
            replace(self, network=network), (values, tables), observation, reward, is_alive
        )
        should_rewire = is_alive & (elapsed_steps + 1 >= network.global_genes["interval"])
        synapses = lax.cond(
            reduce_max_over_batch(should_rewire.any()),
            self._rewire_connections,
            lambda synapses, _: synapses,
            synapses | tables,
            should_rewire,
        )
        return (values, synapses, jnp.where(should_rewire, 0.0, elapsed_steps + 1)), outputs

    def _rewire_connections(self, synapses: Tables, should_rewire: Bool[Array, "lanes"]) -> Tables:
        """Prune weakly correlated connections, then connect the most correlated free pair."""
        genes = {name: value[None] for name, value in self.network.global_genes.items()}
        weight, trace, status = (
            synapses[name].reshape(-1, should_rewire.size) for name in ("weight", "trace", "status")
        )
        strength = jnp.abs(trace)
        is_pruned = should_rewire[None] & (status >= PRUNABLE) & (strength < genes["prune_below"])
        weight = jnp.where(is_pruned, 0.0, weight)
        status = jnp.where(is_pruned, DISCONNECTED, status)
        has_capacity = (status == GROWN).sum(0) < self.rule.spare_links
        strength = jnp.where(status == DISCONNECTED, strength, -1.0)
        is_best = jnp.arange(len(status))[:, None] == strength.argmax(0)[None]
        is_added = (should_rewire & has_capacity)[None] & is_best & (strength > genes["grow_above"])
        updated = {
            "weight": jnp.where(is_added, genes["new_weight"] * jnp.sign(trace), weight),
            "status": jnp.where(is_added, GROWN, status),
        }
        return synapses | {name: x.reshape(synapses[name].shape) for name, x in updated.items()}

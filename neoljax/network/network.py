"""The expressed network: one row for each live node, in evaluation order.

Columns are the inputs, then the nodes of the rows. A feed-forward network's connections lie in a
triangle of that matrix, and a recurrent one's anywhere. No sort or graph work remains in a step.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PyTree

from neoljax.base.spaces import Vector
from neoljax.kernels.mapping import is_tracing_thread
from neoljax.network.activations import BOUNDED_ACTIVATIONS, Activations
from neoljax.network.aggregations import AGGREGATIONS
from neoljax.network.continuous_time import UPDATE_FRACTION, integrate_node
from neoljax.network.layouts import Index, Layout, Table

_MAX_SELECTED_OUTPUTS = 4

# learn(synapses, row, sources, value) runs after each node is computed, and returns the synapses.
LearnFunction = Callable[[dict[str, Table], Index, Table, Array], dict[str, Table]]


@struct.dataclass
class Network:
    """One network per lane.

    Attributes:
        nodes: Tables by row: the node attributes, and `active`, which is 0 for a node whose value
            stays 0. Continuous-time nodes also have `UPDATE_FRACTION`.
        connections: Tables by connection: the float attributes, and `present`, 0 or 1. Connections
            from modulatory nodes are not present, and have their weights in `modulation`.
        global_genes: The global genes of each lane's genome.
        output_rows: The row of each output.
        row_counts: The number of live rows in each lane. They are the first rows, or in the sparse
            layout those that end at `max_row_count`.
        max_row_count: The maximum of `row_counts`, or None to visit every row.
        layout: The storage layout of the tables.
        preactivation_limit: The bound on the magnitude of an activation's argument, if any.
    """

    nodes: dict[str, Table]
    connections: dict[str, Table]
    global_genes: dict[str, Array]
    output_rows: Table
    row_counts: Array
    max_row_count: Array | None
    layout: Layout
    preactivation_limit: float | None
    input_count: int = struct.field(pytree_node=False)
    is_recurrent: bool = struct.field(pytree_node=False)
    activations: Activations = struct.field(pytree_node=False)
    aggregations: tuple[str, ...] = struct.field(pytree_node=False)

    @property
    def lane_fields(self) -> dict[str, PyTree]:
        """The fields that differ from lane to lane."""
        return {
            name: getattr(self, name)
            for name in ("nodes", "connections", "global_genes", "output_rows", "row_counts")
        }

    def create_initial_values(self) -> Table:
        """Return the value of every column before the first step."""
        return self.layout.create_values(self.connections["weight"])

    def get_matrix(self, name: str) -> Table:
        """Return the connection table `name` by row, column and lane."""
        return self.layout.to_dense(self.connections[name], len(self.nodes["bias"]))

    def step(
        self,
        values: Table,
        synapses: dict[str, Table],
        inputs: list[Vector],
        learn: LearnFunction | None,
    ) -> tuple[Table, dict[str, Table], Vector]:
        """Compute every node once.

        Args:
            values: Every column's value after the previous step.
            synapses: The tables that `learn` updates. A `weight` table overrides the network's.
            inputs: This step's inputs, in consecutive segments.
            learn: Called after each node is computed, or None for no learning.

        Returns:
            The new values, the new synapses and the outputs.
        """
        start = 0
        for segment in inputs:
            values, start = self.layout.write_entries(values, start, segment), start + len(segment)
        row_count = len(self.nodes["bias"]) if self.max_row_count is None else self.max_row_count
        previous_values = (
            self.layout.copy_values(values, self.input_count + row_count)
            if self.is_recurrent
            else values
        )

        # XLA cannot vectorize a gather, so there each row is compared with every output's.
        gathers_outputs = is_tracing_thread.value and len(self.output_rows) > _MAX_SELECTED_OUTPUTS

        def compute_row(row: Index, carry: PyTree) -> PyTree:
            values, synapses, outputs = carry
            sources = previous_values if self.is_recurrent else values
            value = self._compute_node(
                row, synapses.get("weight", self.connections["weight"]), sources
            )
            values = self.layout.write_entries(values, self.input_count + row, (value,))
            if learn is not None:
                synapses = learn(
                    synapses, row, previous_values if self.is_recurrent else values, value
                )
            outputs = (
                outputs
                if gathers_outputs
                else jax.tree.map(
                    lambda output_row, old: jnp.where(
                        output_row == row, jnp.broadcast_to(value, old.shape), old
                    ),
                    self.output_rows,
                    outputs,
                )
            )
            return values, synapses, outputs

        outputs = jax.tree.map(lambda x: jnp.zeros_like(x, jnp.float32), self.output_rows)
        values, synapses, outputs = self.layout.fold_rows(
            row_count, compute_row, (values, synapses, outputs)
        )
        if gathers_outputs:
            outputs = jnp.take_along_axis(
                values, self.input_count + self.output_rows, 0, mode="clip"
            )
        return values, synapses, outputs

    def _compute_node(self, row: Index, weights: Table, sources: Table) -> Array:
        layout = self.layout
        node = {name: layout.read_entry(table, row) for name, table in self.nodes.items()}
        # An absent connection has weight 0, so its term needs no mask if every source is finite.
        has_bounded_values = BOUNDED_ACTIVATIONS.issuperset(self.activations.names)

        def fold_terms[C](visit: Callable[[C, Array, Array], C], initial_carry: C) -> C:
            def visit_connection(connection: Index, carry: C) -> C:
                is_present = (
                    layout.read_connection(self.connections["present"], row, connection) > 0
                )
                term = layout.read_connection(weights, row, connection) * layout.read_source(
                    sources, connection
                )
                return visit(
                    carry,
                    is_present,
                    term if has_bounded_values else jnp.where(is_present, term, 0.0),
                )

            return layout.fold_connections(row, visit_connection, initial_carry)

        zero = jnp.zeros_like(node["bias"])
        totals = [AGGREGATIONS[name](fold_terms, zero) for name in self.aggregations]
        preactivation = node["bias"] + node["response"] * _select_option(
            node.get("aggregation"), totals
        )
        if self.preactivation_limit is not None:
            preactivation = jnp.clip(
                preactivation, -self.preactivation_limit, self.preactivation_limit
            )
        value = _select_option(
            node.get("activation"),
            [activation(preactivation) for activation in self.activations.functions],
        )
        if UPDATE_FRACTION in node:
            previous_value = layout.read_entry(sources, self.input_count + row)
            value = integrate_node(previous_value, value, node[UPDATE_FRACTION])
        return jnp.where(node["active"] > 0, value, 0.0) if self.is_recurrent else value

    def sum_modulatory_inputs(self, row: Index, sources: Table) -> Array:
        """Return the weighted sum of a node's modulatory inputs."""
        layout, weights = self.layout, self.connections["modulation"]

        def add_connection(connection: Index, total: Array) -> Array:
            return total + layout.read_connection(weights, row, connection) * layout.read_source(
                sources, connection
            )

        return layout.fold_connections(
            row, add_connection, jnp.zeros_like(self.row_counts, jnp.float32)
        )

    def to_differentiable(self) -> "Network":
        """Return this dense network with static loop bounds, which reverse-mode gradients need."""
        return replace(self, max_row_count=None, layout=self.layout.replace(row_widths=None))


def _select_option(option_index: Array | None, options: list[Array]) -> Array:
    selected = options[0]
    for index, option in enumerate(options[1:], 1):
        selected = jnp.where(option_index == index, option, selected)
    return selected

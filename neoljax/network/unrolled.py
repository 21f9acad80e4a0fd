"""Networks as nested tuples of lanes with unrolled loops, which Pallas keeps in registers."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PyTree

from neoljax.network.layouts import ConnectionUpdate, Index, Layout
from neoljax.network.network import Network


class UnrolledLayout(Layout):
    """Tables are tuples, and every index is a Python int.

    Attributes:
        row_widths: The number of columns in each row of a connection table.
    """

    row_widths: tuple[int, ...] = struct.field(pytree_node=False)

    def read_entry(self, table: PyTree, *index: Index) -> Array:
        for axis_index in index:
            table = table[axis_index]
        return table

    def write_entries(self, table: PyTree, start: Index, values: PyTree) -> PyTree:
        return (*table[:start], *values, *table[start + len(values) :])

    def create_values(self, template: PyTree) -> PyTree:
        return (jnp.zeros_like(template[0][0]),) * self.column_count

    def compute_max_difference(self, first: PyTree, second: PyTree) -> Array:
        differences = jax.tree.map(lambda a, b: jnp.abs(a - b), first, second)
        return jax.tree.reduce(jnp.maximum, differences)

    def fold_rows[C](self, count: Index, body: Callable[[Index, C], C], carry: C) -> C:
        for index in range(count):
            carry = body(index, carry)
        return carry

    def fold_windows[C](self, row: Index, body: Callable[[Index, C], C], carry: C) -> C:
        return self.fold_rows(self.row_widths[row], body, carry)

    def update_connections(
        self,
        row: Index,
        update: ConnectionUpdate,
        mutable_tables: dict[str, PyTree],
        constant_tables: dict[str, PyTree],
        sources: PyTree,
    ) -> PyTree:
        entries = [
            update(
                _read_entries(mutable_tables, row, column),
                _read_entries(constant_tables, row, column),
                sources[column],
            )
            for column in range(self.row_widths[row])
        ]
        return {
            name: self.write_entries(
                table, row, [tuple(connection[name] for connection in entries)]
            )
            for name, table in mutable_tables.items()
        }

    def map_connections(
        self,
        function: Callable[[dict[str, Array]], Array],
        connection_tables: dict[str, PyTree],
        node_tables: dict[str, PyTree],
        lane_tables: dict[str, Array],
    ) -> PyTree:
        def compute_entry(row: int, column: int) -> Array:
            node = {name: table[row] for name, table in node_tables.items()}
            return function(_read_entries(connection_tables, row, column) | node | lane_tables)

        rows = enumerate(self.row_widths)
        return tuple(
            tuple(compute_entry(row, column) for column in range(width)) for row, width in rows
        )


def _read_entries(tables: dict[str, PyTree], row: Index, column: int) -> dict[str, Array]:
    return {name: table[row][column] for name, table in tables.items()}


def unroll_network(network: Network, row_count: int) -> Network:
    """Keep the first `row_count` rows of a dense network. Larger networks are truncated."""
    rows = range(row_count)
    widths = tuple(
        network.input_count + (row_count if network.is_recurrent else row) for row in rows
    )
    fields: PyTree = {
        "nodes": {name: tuple(table[:row_count]) for name, table in network.nodes.items()},
        "connections": {
            name: tuple(tuple(table[row, : widths[row]]) for row in rows)
            for name, table in network.connections.items()
        },
        "output_rows": tuple(network.output_rows),
    }
    layout = UnrolledLayout(network.input_count + row_count, 1, widths)
    return replace(network, max_row_count=None, layout=layout, **fields)

"""The storage layouts of a network's connections, and the loops over them.

A node table holds one value per lane for each row, and a connection table one for each
connection. Formulas access connection tables only through a layout, so every executor runs the
same formulas. All layouts visit a row's connections in the order of their source columns.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Int

from neoljax.base.barrier import apply_fusion_barrier
from neoljax.base.spaces import Vector

type Table = Array
type Index = int | Array  # a scalar
# update(mutable, constant, sources) returns new entries for the mutable connection tables.
type ConnectionUpdate = Callable[[dict[str, Array], dict[str, Array], Array], dict[str, Array]]


def _read_window(table: Table, index: tuple[Index, ...], length: int) -> Array:
    trailing_shape = table.shape[len(index) :]
    sizes = (1,) * (len(index) - 1) + (length, *trailing_shape)
    return lax.dynamic_slice(
        table, index + (0,) * len(trailing_shape), sizes, allow_negative_indices=False
    )


class Layout(struct.PyTreeNode):
    """The interface for reading and updating a network's tables.

    A `connection` argument is an index along the second axis of the connection tables.

    Attributes:
        column_count: The length of the value table: the inputs, the rows, and any padding.
        unroll_factor: The number of connections in a window, which one loop iteration handles.
    """

    column_count: int = struct.field(pytree_node=False)
    unroll_factor: int = struct.field(pytree_node=False)

    def read_entry(self, table: Table, *index: Index) -> Array:
        """Read one entry, for every lane."""
        return _read_window(table, index, 1).reshape(table.shape[len(index) :])

    def write_entries(self, table: Table, start: Index, values: Vector) -> Table:
        """Write consecutive entries of a table that has one index."""
        block = jnp.stack(values) if isinstance(values, Sequence) else values
        return lax.dynamic_update_slice(table, block, (start, 0), allow_negative_indices=False)

    def create_values(self, template: Table) -> Table:
        """Return zeros for every column, with the lanes and the dtype of a connection table."""
        return jnp.zeros((self.column_count, template.shape[-1]), template.dtype)

    def map_table(self, function: Callable[[Array], Array], table: Table) -> Table:
        """Apply an elementwise `function` to a connection table."""
        return jax.tree.map(function, table)

    def compute_max_difference(self, first: Table, second: Table) -> Array:
        """Return each lane's largest absolute difference between two connection tables."""
        return jnp.abs(first - second).max((0, 1))

    def fold_rows[C](self, count: Index, body: Callable[[Index, C], C], carry: C) -> C:
        """Fold `body(row, carry)` over the first `count` rows."""
        return lax.fori_loop(0, count, body, carry)

    def locate_connection(self, row: Index, connection: Index) -> tuple[Index, Index]:
        """Return a connection's index in the connection tables: by default, row and column."""
        return row, connection

    def get_column(self, connection: Index) -> Index:
        """Return the column of a connection's source."""
        return connection

    def fold_windows[C](self, row: Index, body: Callable[[Index, C], C], carry: C) -> C:
        """Fold `body(connection, carry)` over the first connection of each window of `row`."""
        raise NotImplementedError

    def broadcast_node_table(self, table: Table) -> Array:
        """Return each connection's entry in a node table, in a shape that broadcasts."""
        raise NotImplementedError

    def to_dense(self, table: Table, row_count: int) -> Table:
        """Return a connection table by row, column and lane."""
        raise NotImplementedError

    def copy_values(self, values: Table, count: Index) -> Table:
        """Return a table whose first `count` entries are those of `values`."""
        return values

    def read_connection(self, table: Table, row: Index, connection: Index) -> Array:
        """Read a connection's entry in a connection table."""
        return self.read_entry(table, *self.locate_connection(row, connection))

    def read_source(self, values: Table, connection: Index) -> Array:
        """Read the value of a connection's source."""
        return self.read_entry(values, self.get_column(connection))

    def fold_connections[C](self, row: Index, body: Callable[[Index, C], C], carry: C) -> C:
        """Fold `body(connection, carry)` over the connections of `row`, present or absent."""

        def fold_window(start: Index, carry: C) -> C:
            if self.unroll_factor == 1:
                return body(start, carry)
            return lax.fori_loop(
                0, self.unroll_factor, lambda i, c: body(start + i, c), carry, unroll=True
            )

        return self.fold_windows(row, fold_window, carry)

    def update_connections(
        self,
        row: Index,
        update: ConnectionUpdate,
        mutable_tables: dict[str, Table],
        constant_tables: dict[str, Table],
        sources: Table,
    ) -> dict[str, Table]:
        """Apply `update` to the connections of `row`, and return the new `mutable_tables`."""

        def update_window(start: Index, tables: dict[str, Table]) -> dict[str, Table]:
            index = self.locate_connection(row, start)
            old = jax.tree.map(
                lambda x: _read_window(x, index, self.unroll_factor), (tables, constant_tables)
            )
            new = update(
                old[0],
                old[1],
                _read_window(sources, (self.get_column(start),), self.unroll_factor)[None],
            )
            # Otherwise XLA reads one table while it writes another, and copies both to be safe.
            new = apply_fusion_barrier(
                new, opaque_false=len(new) > 1 and self.get_opaque_false(row)
            )
            return jax.tree.map(
                lambda table, window: lax.dynamic_update_slice(
                    table, window, (*index, 0), allow_negative_indices=False
                ),
                tables,
                new,
            )

        return self.fold_windows(row, update_window, mutable_tables)

    def get_opaque_false(self, row: Index) -> Array | bool:
        """Return the `opaque_false` of `apply_fusion_barrier`, or False if no barrier is needed."""
        return False

    def map_connections(
        self,
        function: Callable[[dict[str, Array]], Array],
        connection_tables: dict[str, Table],
        node_tables: dict[str, Table],
        lane_tables: dict[str, Array],
    ) -> Table:
        """Build a connection table by applying `function` to each connection's entries, by name."""
        tables = (
            connection_tables
            | {name: self.broadcast_node_table(table) for name, table in node_tables.items()}
            | lane_tables
        )
        return function(
            {
                name: jnp.broadcast_to(x, connection_tables["weight"].shape)
                for name, x in tables.items()
            }
        )


class DenseLayout(Layout):
    """Connection tables are matrices by row and column. An absent connection has weight 0.

    `unroll_factor` must divide `column_count`.

    Attributes:
        row_widths: For each row, the number of columns up to the last that any lane uses. None
            visits every column.
    """

    row_widths: Int[Array, "rows"] | None

    def fold_windows[C](self, row: Index, body: Callable[[Index, C], C], carry: C) -> C:
        if self.row_widths is None:  # only a loop of known length has a gradient
            count = self.column_count // self.unroll_factor
            return lax.fori_loop(0, count, lambda i, c: body(i * self.unroll_factor, c), carry)
        width = self.read_entry(self.row_widths, row)
        return lax.while_loop(
            lambda state: state[0] < width,
            lambda state: (state[0] + self.unroll_factor, body(*state)),
            (jnp.int32(0), carry),
        )[1]

    def get_opaque_false(self, row: Index) -> Array | bool:
        return self.row_widths is not None and self.read_entry(self.row_widths, row) < 0

    def broadcast_node_table(self, table: Table) -> Array:
        return table[:, None]

    def to_dense(self, table: Table, row_count: int) -> Table:
        return table

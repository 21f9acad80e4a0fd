"""The sparse layout, in which a kernel's thread visits only the connections that exist."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree, Shaped

from neoljax.genome.slots import read_slots, write_slot
from neoljax.network.layouts import Index, Layout, Table


class SparseLayout(Layout):
    """Compressed sparse rows of the connections that any lane of a block has.

    Connection tables have shape (1, connections, lanes). A lane that lacks a connection has weight
    0 there, so all lanes read the same source, and a step needs no gather. The entries after the
    last row's are uninitialized.

    Attributes:
        row_starts: The first connection of each row, and then the end of the last row.
        rows: Each connection's row. Unused entries come last, with an out-of-range row.
        columns: Each connection's column.
    """

    row_starts: Int[Array, "boundaries"]
    rows: Int[Array, "connections"]
    columns: Int[Array, "connections"]

    def locate_connection(self, row: Index, connection: Index) -> tuple[Index, Index]:
        return 0, connection

    def get_column(self, connection: Index) -> Index:
        return self.read_entry(self.columns, connection)

    def fold_windows[C](self, row: Index, body: Callable[[Index, C], C], carry: C) -> C:
        start, stop = (self.read_entry(self.row_starts, index) for index in (row, row + 1))
        return lax.fori_loop(start, stop, body, carry)

    def map_table(self, function: Callable[[Array], Array], table: Table) -> Table:
        def map_entry(connection: Index, result: Table) -> Table:
            entry = function(self.read_entry(table, 0, connection))[None, None]
            return lax.dynamic_update_slice(
                result, entry, (0, connection, 0), allow_negative_indices=False
            )

        return lax.fori_loop(0, self.row_starts[-1], map_entry, lax.empty(table.shape, table.dtype))

    def compute_max_difference(self, first: Table, second: Table) -> Array:
        def visit_entry(connection: Index, maximum: Array) -> Array:
            a, b = (self.read_entry(table, 0, connection) for table in (first, second))
            return jnp.maximum(maximum, jnp.abs(a - b))

        return lax.fori_loop(0, self.row_starts[-1], visit_entry, jnp.zeros(first.shape[-1]))

    def broadcast_node_table(self, table: Table) -> Array:
        return jnp.take(table, self.rows, 0, mode="clip")

    def to_dense(self, table: Table, row_count: int) -> Table:
        empty = jnp.zeros((row_count, self.column_count, table.shape[-1]), table.dtype)
        return empty.at[self.rows, self.columns].set(table[0], mode="drop")

    def copy_values(self, values: Table, count: Index) -> Table:
        def copy_entry(index: Index, copy: Table) -> Table:
            return self.write_entries(copy, index, self.read_entry(values, index)[None])

        return lax.fori_loop(0, count, copy_entry, lax.empty(values.shape, values.dtype))


def count_connection_slots(gene_count: int, shape: tuple[int, int]) -> int:
    """Return the length of the tables for a block's `gene_count` slots in a matrix of `shape`."""
    return min(gene_count, shape[0] * shape[1])


class SortedGenes(NamedTuple):
    """The live connection genes of a block, in the order of its layout.

    Attributes:
        genes: Indices into the block's flattened gene arrays.
        positions: The connection of each, in `layout`.
        live_count: The number of live genes. Later entries are uninitialized.
    """

    layout: SparseLayout
    genes: Int[Array, "genes"]
    positions: Int[Array, "genes"]
    live_count: Int[Array, ""]

    def build_table(self, values: Shaped[Array, "lanes slots"]) -> Table:
        """Return the connection table of the genes' `values`."""
        lane_count, slot_count = values.shape

        def write_gene(index: Array, table: Array) -> Array:
            gene, position = read_slots((self.genes, self.positions), index)
            offset = position * lane_count + lax.div(gene, slot_count)
            return write_slot(table, offset, read_slots(values.ravel(), gene))

        table = lax.empty((1, self.layout.columns.size, lane_count), values.dtype)
        zeros = self.layout.map_table(jnp.zeros_like, table).ravel()
        return lax.fori_loop(0, self.live_count, write_gene, zeros).reshape(table.shape)

    def locate_genes(self, shape: tuple[int, ...]) -> Int[Array, "lanes slots"]:
        """Return the connection of each gene slot, or an out-of-range index if it is not live."""
        unused = jnp.full(self.genes.size, self.layout.columns.size, jnp.int32)
        return _scatter_prefix(unused, self.genes, self.positions, self.live_count).reshape(shape)


def _scatter_prefix(target: Array, indices: Array, values: Array, count: Array) -> Array:
    """Write the first `count` of `values` to `target`, at `indices`."""
    return lax.fori_loop(
        0, count, lambda i, x: write_slot(x, *read_slots((indices, values), i)), target
    )


def _list_live_genes(
    rows: Int[Array, "lanes slots"], gene_counts: Int[Array, "lanes"], row_count: int
) -> tuple[Int[Array, "genes"], Int[Array, ""]]:
    """Return the flat indices of the genes whose row is in range, and their count."""

    def append_gene(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, count = state
        return write_slot(indices, count, index), count + (
            read_slots(rows.ravel(), index) < row_count
        )

    def append_lane(lane: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        start = lane * rows.shape[1]
        return lax.fori_loop(start, start + read_slots(gene_counts, lane), append_gene, state)

    empty = lax.empty((rows.size,), jnp.int32), jnp.int32(0)
    return lax.fori_loop(0, len(rows), append_lane, empty)


def _sort_by_counting(
    order: Int[Array, "genes"], keys: Int[Array, "genes"], count: Array, key_count: int
) -> Int[Array, "genes"]:
    """Stably sort the first `count` entries of `order` by `keys[order]`, in linear time."""

    def count_key(index: Array, sizes: Array) -> Array:
        key = read_slots(keys, read_slots(order, index)) + 1
        return write_slot(sizes, key, read_slots(sizes, key) + 1)

    def insert_gene(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (ends, result), gene = state, read_slots(order, index)
        key = read_slots(keys, gene)
        end = read_slots(ends, key)
        return write_slot(ends, key, end + 1), write_slot(result, end, gene)

    starts = lax.cumsum(lax.fori_loop(0, count, count_key, jnp.zeros(key_count + 1, jnp.int32)))
    return lax.fori_loop(0, count, insert_gene, (starts, lax.empty(order.shape, jnp.int32)))[1]


def compress_rows(
    rows: Int[Array, "lanes slots"],
    columns: Int[Array, "lanes slots"],
    gene_counts: Int[Array, "lanes"],
    shape: tuple[int, int],
) -> SortedGenes:
    """Sort a block's live connections by row and then by column, and merge those that coincide.

    Args:
        rows: Each gene slot's row, or `shape[0]` if it is not live.
        columns: Each gene slot's column.
        gene_counts: How many of each lane's leading slots hold a gene.
        shape: The number of rows and of columns.
    """
    capacity = count_connection_slots(rows.size, shape)
    order, live_count = _list_live_genes(rows, gene_counts, shape[0])
    gene_rows, gene_columns = rows.ravel(), columns.ravel()
    order = _sort_by_counting(order, gene_columns, live_count, shape[1])
    order = _sort_by_counting(order, gene_rows, live_count, shape[0])

    def merge_gene(index: Array, state: PyTree) -> PyTree:
        last_row, last_column, position, positions, layout_columns, row_ends = state
        gene = read_slots(order, index)
        row, column = read_slots(gene_rows, gene), read_slots(gene_columns, gene)
        position += (row != last_row) | (column != last_column)
        return (
            *(row, column, position),
            write_slot(positions, index, position),
            write_slot(layout_columns, position, column),
            write_slot(row_ends, row + 1, position + 1),
        )

    initial_state = (
        *(jnp.int32(-1),) * 3,
        lax.empty((rows.size,), jnp.int32),
        lax.empty((capacity,), jnp.int32),
        jnp.zeros(shape[0] + 1, jnp.int32),
    )
    *_, positions, layout_columns, row_ends = lax.fori_loop(
        0, live_count, merge_gene, initial_state
    )
    unused_rows = jnp.full(capacity, shape[0], jnp.int32)
    layout_rows = _scatter_prefix(unused_rows, positions, read_slots(gene_rows, order), live_count)
    layout = SparseLayout(shape[1], 1, lax.cummax(row_ends), layout_rows, layout_columns)
    return SortedGenes(layout, order, positions, live_count)

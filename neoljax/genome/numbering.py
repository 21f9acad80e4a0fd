"""Numbers the rows of a batch, with equal numbers for equal identities."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from neoljax.genome.slots import read_slots, write_slot
from neoljax.kernels.mapping import is_tracing_thread


def _merge_sort(rows: Array, count: Array, keys: Sequence[Array]) -> Array:
    """Sort the first `count` elements of `rows`, which index `keys`, lexicographically by those."""
    size = rows.size

    def precedes_row(row: Array, other_row: Array) -> Array:
        is_before = jnp.bool(False)
        for key in reversed(keys):
            value, other_value = read_slots(key, row), read_slots(key, other_row)
            is_before = (value < other_value) | ((value == other_value) & is_before)
        return is_before

    # Each pass merges runs of `width` rows from the half at `offset` into the other half.
    def merge_runs(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        halves, offset, width = state

        def emit_row(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            start = index & -2 * width
            halves, left = state[0], lax.max(state[1], start)
            middle = start + width
            right = middle + index - left
            left_row, right_row = (read_slots(halves, offset + x) for x in (left, right))
            has_right = right < lax.min(middle + width, count)
            takes_right = has_right & ((left >= middle) | precedes_row(right_row, left_row))
            row = jnp.where(takes_right, right_row, left_row)
            return write_slot(halves, size - offset + index, row), left + ~takes_right

        halves, _ = lax.fori_loop(0, count, emit_row, (halves, jnp.int32(0)))
        return halves, size - offset, 2 * width

    initial = jnp.concatenate([rows, rows]), jnp.int32(0), jnp.int32(1)
    halves, offset, _ = lax.while_loop(lambda state: state[2] < count, merge_runs, initial)
    return lax.dynamic_slice_in_dim(halves, offset, size)


def _sort_rows(mask: Array, keys: Sequence[Array]) -> Array:
    """Return the indices of the rows in `mask`, sorted by `keys`, and then arbitrary values."""
    rows = jnp.arange(mask.size)
    if not is_tracing_thread.value:
        return lax.sort((~mask, *keys, rows), num_keys=1 + len(keys), is_stable=False)[-1]

    def append_row(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, count = state
        return write_slot(rows, count, row), count + read_slots(mask, row)

    rows, count = lax.fori_loop(0, mask.size, append_row, (rows, jnp.int32(0)))
    return _merge_sort(rows, count, keys)


def assign_id_offsets(
    mask: Bool[Array, "batch"], *identity: Int[Array, "batch"]
) -> tuple[Int[Array, "batch"], Int[Array, ""]]:
    """Number the rows in `mask` from 0, in the lexicographic order of their distinct identities.

    Returns:
        The offset of each row in `mask`, and the number of distinct offsets.
    """
    order, ranks = _sort_rows(mask, identity), jnp.arange(mask.size)
    is_used, starts_group = ranks < mask.sum(), ranks == 0
    for column in read_slots(identity, order):
        starts_group |= column != read_slots(column, ranks - 1)
    group_counts = jnp.cumsum(starts_group & is_used, dtype=jnp.int32)
    rows = jnp.where(is_used, order, mask.size)
    offsets = jnp.zeros_like(group_counts).at[rows].set(group_counts - 1, mode="drop")
    return offsets, group_counts[-1]

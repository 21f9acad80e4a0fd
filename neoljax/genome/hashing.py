"""A hash table of gene identities, with linear probing."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from neoljax.genome.slots import read_slots, skip_unless, write_slot
from neoljax.kernels.mapping import is_tracing_thread

GeneIdentity = Sequence[Int[Array, "..."]]  # equal genes are equal in every column

_MULTIPLIER = np.uint32(0x9E3779B1)  # a prime near 2^32 divided by the golden ratio


def _count_hash_bits(row_count: int) -> int:
    return (2 * row_count - 1).bit_length()


def _hash_identity(identity: GeneIdentity, row_count: int) -> Int[Array, "..."]:
    """Return the first bucket to probe for `identity`, in a table of `row_count` rows."""
    bits = jnp.uint32(0)
    for column in identity:
        bits = (bits + column.astype(jnp.uint32)) * _MULTIPLIER
    return (bits >> 32 - _count_hash_bits(row_count)).astype(jnp.int32)


class HashTable(NamedTuple):
    """Maps an identity to the first row of `identities` that equals it.

    Attributes:
        buckets: A row index in each bucket, or the row count in an empty one. There are as many
            extra buckets as rows, so that probing never wraps around.
    """

    identities: GeneIdentity
    buckets: Int[Array, "buckets"]

    def find_bucket(self, identity: GeneIdentity) -> Int[Array, ""]:
        """Return the bucket that holds one `identity`, or else the empty one that it would take."""
        row_count = self.identities[0].size

        def has_collision(bucket: Array) -> Array:
            row = read_slots(self.buckets, bucket)
            is_different = jnp.bool(False)
            for stored, column in zip(read_slots(self.identities, row), identity, strict=True):
                is_different |= stored != column
            return is_different & (row < row_count)

        return lax.while_loop(has_collision, lambda x: x + 1, _hash_identity(identity, row_count))

    def find_row(self, identity: GeneIdentity) -> Int[Array, ""]:
        """Return the first row that equals one `identity`, or the row count if none does."""
        return read_slots(self.buckets, self.find_bucket(identity))


def _insert_sequentially(table: HashTable, mask: Bool[Array, "rows"]) -> tuple[Array, Array]:
    def insert_row(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        buckets, first_rows = carry
        bucket = table._replace(buckets=buckets).find_bucket(read_slots(table.identities, row))
        first_row = jnp.minimum(row, read_slots(buckets, bucket))
        return write_slot(buckets, bucket, first_row), write_slot(first_rows, row, first_row)

    def visit_row(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return skip_unless(read_slots(mask, row), lambda x: insert_row(row, x), carry)

    return lax.fori_loop(0, mask.size, visit_row, (table.buckets, jnp.full(mask.size, mask.size)))


def _insert_in_parallel(table: HashTable, mask: Bool[Array, "rows"]) -> tuple[Array, Array]:
    """Sort the rows by hash, and give each distinct one the first free bucket from its hash on."""
    bucket_count, indices = table.buckets.size, jnp.arange(mask.size)
    hashes = jnp.where(mask, _hash_identity(table.identities, mask.size), bucket_count)
    hashes, *columns, rows = lax.sort(
        (hashes, *table.identities, indices), num_keys=len(table.identities) + 2, is_stable=False
    )
    is_first = indices == 0
    for column in columns:
        is_first |= column != jnp.roll(column, 1)
    is_first &= hashes < bucket_count
    ordinals = jnp.cumsum(is_first)
    buckets = lax.cummax(jnp.where(is_first, hashes - ordinals, -bucket_count)) + ordinals
    first_rows = read_slots(rows, lax.cummax(jnp.where(is_first, indices, 0)))
    return (
        table.buckets.at[jnp.where(is_first, buckets, bucket_count)].set(rows, mode="drop"),
        jnp.where(mask, jnp.zeros_like(rows).at[rows].set(first_rows), mask.size),
    )


def build_hash_table(
    identities: GeneIdentity, mask: Bool[Array, "rows"]
) -> tuple[HashTable, Int[Array, "rows"]]:
    """Insert the rows of `identities` where `mask` is true.

    Returns:
        The table, and the result of `find_row` for each inserted row. The others get the row count.
    """
    bucket_count = 2 ** _count_hash_bits(mask.size) + mask.size
    table = HashTable(identities, jnp.full(bucket_count, mask.size))
    insert_rows = _insert_sequentially if is_tracing_thread.value else _insert_in_parallel
    buckets, first_rows = insert_rows(table, mask)
    return HashTable(identities, buckets), first_rows

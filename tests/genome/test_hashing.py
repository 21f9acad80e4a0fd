"""The hash table of gene identities, against a dictionary."""

import jax
import numpy as np
import pytest

from neoljax.genome.hashing import build_hash_table
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.rows import run_as_thread


@jax.jit
@run_as_thread
def find_rows(identities, mask, queries):
    table, rows = build_hash_table(list(identities), mask)
    return rows, jax.vmap(table.find_row)(list(queries))


@pytest.mark.parametrize("uses_kernel", [False, True])
def test_hash_table_finds_first_equal_row_at_any_load(uses_kernel):
    rng = np.random.default_rng(0)
    for high, fraction in [(2, 0.5), (12, 0.8), (2**31 - 1, 1.0), (5, 0.0)]:
        identities, others = rng.integers(-3, high, (2, 2, 128), dtype=np.int32)
        mask, queries = rng.random(128) < fraction, np.concatenate([identities, others], 1)
        first_rows = {tuple(identities[:, row]): row for row in np.flatnonzero(mask)[::-1]}
        expected = np.array([first_rows.get(tuple(query), 128) for query in queries.T])
        with enable_kernels(uses_kernel):
            rows, found_rows = map(np.asarray, find_rows(identities, mask, queries))
        np.testing.assert_array_equal(found_rows, expected)
        np.testing.assert_array_equal(rows, np.where(mask, expected[:128], 128))

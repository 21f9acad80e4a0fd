"""The sparse layout of a block, against dense matrices built in NumPy."""

import jax
import numpy as np
import pytest

from neoljax.kernels.mapping import map_threads
from neoljax.network.sparse import compress_rows

SHAPE, SLOT_COUNT = (5, 9), 12


def compress_block(rows, columns, gene_counts, values):
    sorted_genes = compress_rows(rows, columns, gene_counts, SHAPE)
    layout, table = sorted_genes.layout, sorted_genes.build_table(values)
    positions = sorted_genes.locate_genes(rows.shape)
    return layout.to_dense(table, SHAPE[0]), layout.row_starts, positions


@pytest.mark.parametrize("lane_count", [1, 8])
def test_compress_rows_stores_the_union_of_live_connections_in_row_major_order(lane_count):
    rng, block_count = np.random.default_rng(0), 20
    # The row `SHAPE[0]` marks a gene that is not live.
    cells = rng.random((block_count, lane_count, (SHAPE[0] + 1) * SHAPE[1])).argsort()
    rows, columns = np.divmod(cells[..., :SLOT_COUNT].astype(np.int32), SHAPE[1])
    gene_counts = rng.integers(SLOT_COUNT + 1, size=(block_count, lane_count), dtype=np.int32)
    gene_counts[0] = 0
    values = rng.uniform(1, 2, rows.shape).astype(np.float32)
    is_live = (rows < SHAPE[0]) & (np.arange(SLOT_COUNT) < gene_counts[..., None])

    matrices, row_starts, positions = jax.device_get(
        map_threads(compress_block, 0)(rows, columns, gene_counts, values)
    )

    blocks, lanes, _ = is_live.nonzero()
    expected = np.zeros((block_count, *SHAPE, lane_count), np.float32)
    expected[blocks, rows[is_live], columns[is_live], lanes] = values[is_live]
    np.testing.assert_array_equal(matrices, expected)
    is_in_union = expected.any(-1)
    np.testing.assert_array_equal(np.diff(row_starts), is_in_union.sum(-1))
    ranks = is_in_union.reshape(block_count, -1).cumsum(-1).reshape(is_in_union.shape) - 1
    np.testing.assert_array_equal(
        positions[is_live], ranks[blocks, rows[is_live], columns[is_live]]
    )
    assert (positions >= row_starts[:, -1, None, None])[~is_live].all()

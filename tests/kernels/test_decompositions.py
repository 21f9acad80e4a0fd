"""Sorts of long vectors in a kernel, against XLA."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from neoljax.kernels.mapping import map_threads


def test_radix_sort_matches_xla_on_tied_negative_and_special_keys():
    def sort_row(integers, floats):
        operands = (integers > 5, integers, floats, jnp.arange(300))
        return lax.sort(operands, num_keys=3)[-1], lax.top_k(jnp.abs(floats), 5)[1]

    rng = np.random.default_rng(0)
    integers = np.stack([rng.integers(-high, high, 300, np.int32) for high in (1, 9, 2**31)])
    floats = np.float32(rng.normal(size=(3, 300)))
    floats[:, ::2] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0], (3, 150))
    chex.assert_trees_all_equal(
        jax.jit(map_threads(sort_row, 0))(integers, floats),
        jax.jit(jax.vmap(sort_row))(integers, floats),
    )

"""The spectral radius estimate against an eigenvalue solver."""

import jax
import jax.numpy as jnp
import numpy as np

from neoljax.network.structure import estimate_spectral_radius


def test_estimate_spectral_radius_matches_eigenvalue_solver():
    rng = np.random.default_rng(0)
    matrices = rng.uniform(-3, 3, (200, 16, 16)) * (
        rng.random((200, 16, 16)) < rng.random((200, 1, 1)) / 2
    )
    matrices[0] = np.triu(matrices[1] + 1, 1)  # nilpotent
    actual = jax.jit(estimate_spectral_radius)(jnp.float32(np.moveaxis(matrices, 0, -1)))
    np.testing.assert_allclose(actual, np.abs(np.linalg.eigvals(matrices)).max(1), atol=0.01)
    assert actual[0] == 0

"""Polynomial sine and cosine, against NumPy."""

import numpy as np

from neoljax.base.trigonometry import sin_cos


def test_sin_cos_matches_numpy():
    angle = np.linspace(-7, 7, 10_001, dtype=np.float32)
    np.testing.assert_allclose(sin_cos(angle), [np.sin(angle), np.cos(angle)], atol=1e-6)

"""Order-independent sums, against NumPy."""

import numpy as np
import pytest

from neoljax.base.sums import (
    compute_finite_mean,
    compute_group_means,
    compute_wide_sum,
    wide_sum_to_int64,
)


def test_wide_sum_is_exact_beyond_32_bits():
    steps = np.random.default_rng(0).integers(0, 2**31, 100_000, np.int32)
    assert wide_sum_to_int64(compute_wide_sum(steps)) == steps.sum(dtype=np.int64)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e30])
def test_group_means_are_accurate_and_independent_of_order(scale):
    rng = np.random.default_rng(1)
    values, group = np.float32(scale * rng.normal(1, 3, 5000)), rng.integers(0, 3, 5000)
    means, permutation = compute_group_means(values, group, 4), rng.permutation(5000)
    expected = [*(values[group == g].mean(dtype=float) for g in range(3)), np.nan]
    np.testing.assert_allclose(means, expected, rtol=1e-6)
    np.testing.assert_array_equal(
        compute_group_means(values[permutation], group[permutation], 4), means
    )


def test_finite_mean_skips_non_finite_values():
    assert compute_finite_mean(np.float32([np.nan, 1, np.inf, 2, -np.inf])) == 1.5

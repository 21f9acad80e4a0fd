"""The comparison that the golden tests rely on detects and names each kind of difference."""

import numpy as np
import pytest

from tests.golden.comparison import assert_results_equal

WEIGHTS = np.float32([1.0, np.nan])
EXPECTED = {"weights": WEIGHTS, "ids": np.int32([10**6]), "scores": [0.5], "settings": {"rate": 1}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": np.nextafter(WEIGHTS, 2)}, "weights: 1 of 2 elements differ"),
        ({"weights": np.float32([1.0, 0.0])}, r"weights: .* first at \(1,\)"),
        ({"weights": WEIGHTS.astype(np.float64)}, "weights: float64"),
        ({"scores": [0.5000001]}, "scores / 0: 0.5000001"),
        ({"scores": []}, "scores: length 0"),
        ({"settings": {}}, "settings: missing key 'rate'"),
        ({"settings": {"rate": 2}}, "settings / rate: 2"),
        ({"extra": 1}, "unexpected key 'extra'"),
    ],
)
def test_exact_comparison_names_difference(change, message):
    with pytest.raises(AssertionError, match=message):
        assert_results_equal(EXPECTED | change, EXPECTED)


def test_tolerance_applies_to_floats_only():
    assert_results_equal(EXPECTED | {"weights": WEIGHTS + np.float32(1e-4)}, EXPECTED, 1e-3)
    with pytest.raises(AssertionError, match="ids"):
        assert_results_equal(EXPECTED | {"ids": EXPECTED["ids"] + 1}, EXPECTED, 1e-3)

"""The shape checks that `conftest.py` enables reject what contradicts an annotation."""

import numpy as np
import pytest
from jaxtyping import Array, Float, Int

from neoljax.base.random import uniform
from tests.shape_checks import add_shape_checks


@add_shape_checks
def repeat_rows(
    values: Float[Array, "rows"], counts: Int[Array, "rows"]
) -> tuple[Float[Array, "rows"], int]:
    return np.repeat(values, counts), 0


def test_checked_function_accepts_consistent_shapes():
    assert repeat_rows(np.ones(2), np.array([2, 0]))[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("values", "counts", "label"),
    [
        (np.ones((2, 1)), [1, 1], "values"),
        (np.ones(2, int), [1, 1], "values"),
        (np.ones(2), [1, 1, 1], "counts"),
        (np.ones(2), [1, 2], "the result"),
    ],
    ids=["rank", "dtype", "axis size", "result"],
)
def test_checked_function_rejects_mismatch(values, counts, label):
    with pytest.raises(AssertionError, match=f"repeat_rows: {label} is"):
        repeat_rows(values, np.array(counts))


def test_package_function_rejects_array_of_wrong_dtype():
    with pytest.raises(AssertionError, match="uniform: key is float32"):
        uniform(np.zeros(2, np.float32))

"""Validating samples of run results."""

import numpy as np
from numpy.typing import ArrayLike

from neoljax.base.errors import UsageError


def validate_sample(values: ArrayLike) -> np.ndarray:
    """Return `values` as a nonempty 1-D float64 array without NaN, or raise `UsageError`."""
    sample = np.asarray(values, np.float64)
    if sample.ndim != 1 or not sample.size or np.isnan(sample).any():
        raise UsageError(f"A sample must be a nonempty 1-D array without NaN, not {values!r}.")
    return sample


def validate_finite_sample(values: ArrayLike) -> np.ndarray:
    """Call `validate_sample`, and also reject infinite values."""
    sample = validate_sample(values)
    if np.isinf(sample).any():
        raise UsageError(
            f"An interval needs finite values, but {np.isinf(sample).sum()} of {sample.size} are "
            "infinite. compare_samples and rank_sum accept infinite values."
        )
    return sample


def require_equal_sizes(first: np.ndarray, second: np.ndarray) -> None:
    """Raise `UsageError` unless two samples can be paired."""
    if first.size != second.size:
        raise UsageError(f"Paired samples need equal sizes, not {first.size} and {second.size}.")

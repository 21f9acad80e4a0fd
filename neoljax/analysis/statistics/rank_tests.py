"""Rank tests that are exact with ties, and Holm's correction."""

import math
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from neoljax.analysis.statistics.samples import validate_sample

_PERMUTATION_COUNT = 9999
# The largest samples whose exact null distribution is computed, in about 0.1 s.
_MAX_EXACT_PAIR_COUNT = 300
_MAX_EXACT_RANK_SUM_SIZE = 8000  # the smaller sample's size times the pooled size


class RankSum(NamedTuple):
    """A two-sided Wilcoxon rank-sum test.

    Attributes:
        p: The two-sided p-value.
        effect: Cliff's delta: P(first > second) - P(first < second).
        smallest_p: A lower bound of `p` for samples of these sizes.
    """

    p: float
    effect: float
    smallest_p: float


def _compute_two_sided_p(null_counts: np.ndarray, statistic: int) -> float:
    """Return twice the smaller tail probability of `statistic`, an index into `null_counts`."""
    tail_count = min(null_counts[: statistic + 1].sum(), null_counts[statistic:].sum())
    return min(1.0, float(2 * tail_count / null_counts.sum()))


def _compute_exact_rank_sum_p(sample_ranks: np.ndarray, pooled_ranks: np.ndarray) -> float:
    """Count the subsets of `pooled_ranks` by their sum. SciPy's exact method ignores ties."""
    doubled_ranks = np.sort(2 * pooled_ranks).astype(int)  # midranks are multiples of 1/2
    sum_count = doubled_ranks[-sample_ranks.size :].sum() + 1
    counts = np.zeros((sample_ranks.size + 1, sum_count))  # by subset size and sum
    counts[0, 0] = 1
    for rank in doubled_ranks:
        counts[1:, rank:] += counts[:-1, :-rank].copy()
    return _compute_two_sided_p(counts[-1], int(2 * sample_ranks.sum()))


def compute_cliffs_delta(first: ArrayLike, second: ArrayLike) -> float:
    """Return P(first > second) - P(first < second) over all pairs of values."""
    first, second = validate_sample(first), np.sort(validate_sample(second))
    doubled_u = sum(second.searchsorted(first, side).sum() for side in ("left", "right"))
    return float(doubled_u / (first.size * second.size) - 1)


def rank_sum(first: ArrayLike, second: ArrayLike) -> RankSum:
    """Test whether one of two independent samples tends to lie above the other.

    With ties, the p-value is exact up to about 60 values a sample, and from a seeded permutation
    test above that. Without ties, it is that of `scipy.stats.mannwhitneyu`.

    Args:
        first: A sample, of shape (size,). Infinite values are allowed.
        second: An independent sample, of any size.

    Returns:
        The two-sided p-value, Cliff's delta, and the smallest possible p-value.

    Raises:
        UsageError: If a sample is empty or contains NaN.

    Examples:
        >>> rank_sum([4, 5, 6], [1, 2, 3])
        RankSum(p=0.1, effect=1.0, smallest_p=0.1)
    """
    first, second = validate_sample(first), validate_sample(second)
    pooled_ranks = scipy.stats.rankdata(np.concatenate([first, second]))
    ranks = np.split(pooled_ranks, [first.size])
    smaller_ranks = min(ranks, key=len)
    smallest_p = min(1.0, 2 / math.comb(pooled_ranks.size, first.size))
    if np.unique(pooled_ranks).size == pooled_ranks.size:
        p = scipy.stats.mannwhitneyu(*ranks).pvalue
    elif smaller_ranks.size == 1 or (
        smaller_ranks.size * pooled_ranks.size <= _MAX_EXACT_RANK_SUM_SIZE
    ):
        p = _compute_exact_rank_sum_p(smaller_ranks, pooled_ranks)
    else:
        p = scipy.stats.permutation_test(
            ranks,
            lambda first_ranks, _, axis: first_ranks.sum(axis),
            n_resamples=_PERMUTATION_COUNT,
            batch=500,
            rng=0,
        ).pvalue
        smallest_p = max(smallest_p, 2 / (_PERMUTATION_COUNT + 1))
    return RankSum(float(p), compute_cliffs_delta(first, second), smallest_p)


def run_signed_rank_test(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the p-value of Wilcoxon's signed-rank test, and the sum of the signed ranks."""
    is_unequal = first != second  # also removes pairs of equal infinities
    differences = first[is_unequal] - second[is_unequal]
    ranks = scipy.stats.rankdata(np.abs(differences))
    signed_ranks = np.sign(differences) * ranks
    if ranks.size > _MAX_EXACT_PAIR_COUNT:
        p = float(scipy.stats.wilcoxon(signed_ranks, correction=True).pvalue)
        return p, float(signed_ranks.sum())
    # Count the sign assignments by their positive rank sum. SciPy's exact method ignores ties.
    doubled_ranks = (2 * ranks).astype(int)
    counts = np.zeros(doubled_ranks.sum() + 1)
    counts[0] = 1
    for rank in doubled_ranks:
        counts[rank:] += counts[:-rank].copy()
    p = _compute_two_sided_p(counts, doubled_ranks[differences > 0].sum())
    return p, float(signed_ranks.sum())


def holm(p_values: ArrayLike) -> np.ndarray:
    """Adjust p-values by Holm's method, which controls the family-wise error rate.

    Args:
        p_values: One family of p-values, of shape (tests,).

    Returns:
        The adjusted p-values, in the same order.

    Raises:
        UsageError: If an argument is empty, is not one-dimensional or contains NaN.
    """
    p = validate_sample(p_values)
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(p[order] * np.arange(p.size, 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]

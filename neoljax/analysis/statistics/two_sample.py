"""Tests of means and of spreads, each with the interval that agrees with it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from neoljax.analysis.statistics.intervals import (
    ALPHA,
    Interval,
    compute_t_quantile,
    create_interval,
    fit_difference_margins,
    invert_interval,
)
from neoljax.analysis.statistics.rank_tests import rank_sum, run_signed_rank_test
from neoljax.analysis.statistics.samples import (
    require_equal_sizes,
    validate_finite_sample,
    validate_sample,
)


class SampleComparison(NamedTuple):
    """A two-sided test of two samples, and the interval that agrees with it.

    Attributes:
        difference: The difference of the means. It excludes 0 if and only if `p <= 0.05`.
            It is NaN if a value is infinite.
        p: The two-sided p-value.
        smallest_p: A lower bound of `p` for samples of these sizes.
        direction: 1 if the first sample is higher, -1 if it is lower, and otherwise 0.
    """

    difference: Interval
    p: float
    smallest_p: float
    direction: int


class SpreadComparison(NamedTuple):
    """A ratio of standard deviations, whose interval excludes 1 if and only if `p <= 0.05`.

    Attributes:
        ratio: The first sample's standard deviation divided by the second's.
        p: The two-sided p-value.
    """

    ratio: Interval
    p: float


def compare_samples(
    first: ArrayLike, second: ArrayLike, *, paired: bool = False
) -> SampleComparison:
    """Test whether two samples differ in their means.

    The p-value is the larger of two: that of inverting the interval of `difference`, and that of
    Wilcoxon's signed-rank test if `paired`, or else of `rank_sum`. The rank test keeps the level
    for any distribution. Where it does not reject, the interval is extended to include 0. Samples
    with infinite values have no mean, and get the rank test alone.

    Args:
        first: A sample, of shape (size,).
        second: The sample whose mean is subtracted.
        paired: Whether values at the same index belong together, as runs with one seed do.

    Returns:
        The difference of the means with its 95% interval, and the two-sided p-value.

    Raises:
        UsageError: If a sample is empty or contains NaN, or if paired samples differ in size.

    Examples:
        >>> result = compare_samples([11, 23, 32, 44, 52], [10, 20, 30, 40, 50], paired=True)
        >>> result.p, result.difference.low
        (0.0625, 0.0)
    """
    first, second = validate_sample(first), validate_sample(second)
    if paired:
        require_equal_sizes(first, second)
    size = min(first.size, second.size)
    is_finite = np.isfinite(first).all() and np.isfinite(second).all()
    if size < 2 and is_finite:
        estimate = float(first.sum() / first.size - second.sum() / second.size)
        direction = (estimate > 0) - (estimate < 0)
        return SampleComparison(Interval(estimate, math.nan, math.nan), 1.0, 1.0, direction)
    if paired:
        p, effect = run_signed_rank_test(first, second)
        smallest_p = 2.0 ** (1 - first.size)
    else:
        p, effect, smallest_p = rank_sum(first, second)
    if not is_finite:
        undefined = Interval(math.nan, math.nan, math.nan)
        return SampleComparison(undefined, p, smallest_p, int(np.sign(effect)))
    margins = fit_difference_margins(first, second, np.mean, paired)
    estimate, low, high = create_interval(first.mean() - second.mean(), margins, size)
    direction = int(np.sign(estimate))
    p = max(p, invert_interval(estimate, margins))
    if p > ALPHA:
        low, high = min(low, 0.0), max(high, 0.0)
    return SampleComparison(Interval(estimate, low, high), p, smallest_p, direction)


def _estimate_log_stdev_error(sample: np.ndarray) -> float:
    """Return the jackknife standard error of the logarithm of the standard deviation."""
    size = sample.size
    if size < 3:
        return 0.0
    squares = np.square(sample - sample.mean())
    remaining_fractions = 1 - size / (size - 1) * squares / squares.sum()
    if remaining_fractions.min() < 1e-12:
        return math.inf  # one value causes all of the variance
    return float(np.log(remaining_fractions).std() * math.sqrt(size - 1) / 2)


def compare_spreads(first: ArrayLike, second: ArrayLike) -> SpreadComparison:
    """Estimate and test the ratio of two samples' standard deviations.

    The interval spans the F interval, which is exact for normal data, and the jackknife interval
    of the logarithm, which allows for heavy tails. It is 0 to infinity if a sample is constant, or
    constant but for one value. Two constant samples have the ratio 1.

    Args:
        first: The sample in the numerator, of shape (size,).
        second: An independent sample, in the denominator.

    Returns:
        The ratio with its 95% interval, which are NaN for a single value, and the p-value.

    Raises:
        UsageError: If a sample is empty or not finite.
    """
    samples = validate_finite_sample(first), validate_finite_sample(second)
    sizes = [sample.size for sample in samples]
    if min(sizes) < 2:
        return SpreadComparison(Interval(math.nan, math.nan, math.nan), 1.0)
    numerator, denominator = (float(x.std(ddof=1)) if np.ptp(x) > 0 else 0.0 for x in samples)
    if not (numerator and denominator):
        ratio = math.inf if numerator else 0.0 if denominator else 1.0
        return SpreadComparison(Interval(ratio, 0.0, math.inf), 1.0)
    log_ratio = math.log(numerator / denominator)
    errors = [_estimate_log_stdev_error(sample) for sample in samples]
    if math.inf in errors:
        return SpreadComparison(Interval(numerator / denominator, 0.0, math.inf), 1.0)

    def compute_margins(alpha: float) -> tuple[float, float]:
        jackknife_margin = math.hypot(
            *(x * compute_t_quantile(alpha, n - 1) for x, n in zip(errors, sizes, strict=True))
        )
        lower, upper = (
            max(jackknife_margin, -math.log(special.fdtri(m - 1, n - 1, alpha / 2)) / 2)
            for m, n in (sizes[::-1], sizes)
        )
        return lower, upper

    with np.errstate(over="ignore"):
        bounds = np.exp(create_interval(log_ratio, compute_margins, min(sizes)))
    return SpreadComparison(Interval(*bounds.tolist()), invert_interval(log_ratio, compute_margins))


def spread_ratio(first: ArrayLike, second: ArrayLike) -> Interval:
    """Estimate the ratio of standard deviations of two samples.

    Args:
        first: The sample in the numerator, of shape (n,).
        second: The sample in the denominator, of shape (m,).

    Returns:
        The `ratio` of `compare_spreads`, with its confidence interval.
    """
    return compare_spreads(first, second).ratio

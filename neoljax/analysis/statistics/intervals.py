"""Confidence intervals of a statistic, and of a difference between two samples."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # it imports `stats` and `optimize` at their first use, which takes over a second
from numpy.typing import ArrayLike
from scipy import special

from neoljax.analysis.statistics.samples import (
    require_equal_sizes,
    validate_finite_sample,
)
from neoljax.base.errors import UsageError

ALPHA = 0.05
"""The significance level of the tests. Intervals have a confidence of `1 - ALPHA`."""
_MIN_INVERTED_P = 1e-100
_MIN_SIGNIFICANT_PAIR_COUNT = 6  # the smallest n with 2 / 2**n <= ALPHA

# Maps a two-sided level alpha to the distances from an estimate to its lower and upper bound.
type _MarginFunction = Callable[[float], tuple[float, float]]


class Interval(NamedTuple):
    """An estimate and its 95% confidence interval.

    The bounds are NaN for a single value, and infinite where the sample cannot bound the estimate.

    Attributes:
        estimate: The point estimate.
        low: The lower bound.
        high: The upper bound.
    """

    estimate: float
    low: float
    high: float


def interquartile_mean(values: ArrayLike, axis: int = -1) -> np.ndarray | float:
    """Return the mean without the lowest and the highest quarter, each rounded down.

    Args:
        values: An array of any shape.
        axis: The axis that is reduced.
    """
    return scipy.stats.trim_mean(values, 0.25, axis=axis)


def _get_unbounded_margins(alpha: float) -> tuple[float, float]:
    return math.inf, math.inf


def compute_t_quantile(alpha: float, degrees_of_freedom: int) -> float:
    """Return the two-sided critical value of Student's t at level `alpha`."""
    return -float(special.stdtrit(degrees_of_freedom, alpha / 2))


def _fit_lower_margin(sample: np.ndarray) -> Callable[[float], float]:
    """Return the distance from the mean to its lower bound: the largest of three methods.

    Student's t is exact for normal data. Hall's (1992) cubic transformation of t corrects for
    skewness. The beta bound is Clopper and Pearson's on the observed range, with the shape
    matched to the sample's variance; it is exact for two-valued data.
    """
    size, value_range = sample.size, np.ptp(sample)
    scaled = (sample - sample.min()) / value_range
    mean, stdev = scaled.mean(), scaled.std(ddof=1)
    skewness = np.mean((scaled - mean) ** 3) / scaled.var() ** 1.5
    augmented = np.append(scaled, 0)  # one more observation at the minimum
    beta_mean = augmented.mean()
    concentration = (size + 2) * beta_mean * (1 - beta_mean) / augmented.var() - 1
    beta_shapes = beta_mean * concentration, (1 - beta_mean) * concentration

    def compute_margin(alpha: float) -> float:
        t_margin = compute_t_quantile(alpha, size - 1) / math.sqrt(size)
        shifted = t_margin - skewness / (6 * size)
        root = np.cbrt(1 + skewness * shifted)
        hall_margin = 3 * shifted / (root**2 + root + 1)  # 3 (root - 1) / skewness, finite at 0
        beta_margin = mean - special.betaincinv(*beta_shapes, alpha / 2)
        return float(value_range * np.fmax(stdev * max(t_margin, hall_margin), beta_margin))

    return compute_margin


def _fit_mean_margins(sample: np.ndarray) -> _MarginFunction:
    if np.ptp(sample) == 0:
        return _get_unbounded_margins  # an unobserved value can be arbitrarily far away
    lower, upper = _fit_lower_margin(sample), _fit_lower_margin(-sample)
    return lambda alpha: (lower(alpha), upper(alpha))


def _fit_median_margins(sample: np.ndarray) -> _MarginFunction:
    """Bound the median by order statistics, which holds for every distribution."""
    median = float(np.median(sample))

    def compute_margins(alpha: float) -> tuple[float, float]:
        low, high = scipy.stats.quantile_test(sample).confidence_interval(1 - alpha)
        return (math.inf, math.inf) if np.isnan(low) else (median - low, high - median)

    return compute_margins


def _fit_interquartile_mean_margins(sample: np.ndarray) -> _MarginFunction:
    """Scale the margins of the winsorised mean as Tukey and McLaughlin's trimmed t does."""
    size, trimmed_count = sample.size, sample.size // 4
    retained = np.sort(sample)[trimmed_count : size - trimmed_count]
    margins = _fit_mean_margins(np.clip(sample, retained[0], retained[-1]))

    def compute_margins(alpha: float) -> tuple[float, float]:
        scale = math.sqrt(size * (size - 1) / (retained.size * (retained.size - 1)))
        scale *= compute_t_quantile(alpha, retained.size - 1) / compute_t_quantile(alpha, size - 1)
        lower, upper = margins(alpha)
        return scale * lower, scale * upper

    return compute_margins


def fit_margins(sample: np.ndarray, statistic: Callable) -> _MarginFunction:
    """Return the margin function of `statistic`, or raise `UsageError` if it has none."""
    methods: dict[Callable, Callable[[np.ndarray], _MarginFunction]] = {
        np.mean: _fit_mean_margins,
        np.median: _fit_median_margins,
        interquartile_mean: _fit_interquartile_mean_margins,
    }
    if statistic not in methods:
        raise UsageError(
            f"statistic={getattr(statistic, '__name__', statistic)} has no interval with 95% "
            "coverage for small samples. Use np.mean, np.median or nj.stats.interquartile_mean."
        )
    return methods[statistic](sample)


def _fit_constant_margins(sample: np.ndarray, other: np.ndarray) -> _MarginFunction:
    """Bound the mean of a constant `sample` by Clopper and Pearson, on the range of both."""
    distances = max(sample[0] - other.min(), 0), max(other.max() - sample[0], 0)
    if not any(distances):
        return _get_unbounded_margins

    def compute_margins(alpha: float) -> tuple[float, float]:
        unobserved_probability = 1 - (alpha / 2) ** (1 / sample.size)
        return unobserved_probability * distances[0], unobserved_probability * distances[1]

    return compute_margins


def fit_difference_margins(
    first: np.ndarray, second: np.ndarray, statistic: Callable, paired: bool
) -> _MarginFunction:
    """Return the margin function of `statistic(first) - statistic(second)`."""
    is_mean = statistic is np.mean
    # A constant sample has no covariance with the other, so pairing adds nothing.
    if paired and is_mean and np.ptp(first) > 0 and np.ptp(second) > 0:
        differences = first - second
        if np.ptp(differences) > 0:
            return _fit_mean_margins(differences)
        if differences[0] != 0 and first.size >= _MIN_SIGNIFICANT_PAIR_COUNT:
            return lambda alpha: (0.0, 0.0)  # one sample is a shift of the other
    first_margins, second_margins = (
        _fit_constant_margins(sample, other)
        if is_mean and np.ptp(sample) == 0
        else fit_margins(sample, statistic)
        for sample, other in ((first, second), (second, first))
    )
    # Independent margins add in quadrature (Zou and Donner, 2008). Their plain sum holds for
    # any correlation.
    combine = np.add if paired and not is_mean else np.hypot

    def compute_margins(alpha: float) -> tuple[float, float]:
        lower, upper = combine(first_margins(alpha), second_margins(alpha)[::-1])
        return lower, upper

    return compute_margins


def create_interval(estimate: float, margins: _MarginFunction, size: int) -> Interval:
    """Return the 95% interval around `estimate`, with NaN bounds if `size` is 1."""
    lower, upper = margins(ALPHA) if size > 1 else (math.nan, math.nan)
    return Interval(float(estimate), float(estimate - lower), float(estimate + upper))


def invert_interval(estimate: float, margins: _MarginFunction) -> float:
    """Return the p-value: the smallest level alpha at which the interval excludes 0."""

    def compute_excess(log_alpha: float) -> float:
        return margins(math.exp(log_alpha))[0 if estimate > 0 else 1] - abs(estimate)

    if compute_excess(0) >= 0:
        return 1.0
    if compute_excess(math.log(_MIN_INVERTED_P)) <= 0:
        return _MIN_INVERTED_P
    return math.exp(scipy.optimize.brentq(compute_excess, math.log(_MIN_INVERTED_P), 0))


def interval(values: ArrayLike, statistic: Callable = np.mean) -> Interval:
    """Estimate a statistic of a sample.

    The interval of a mean is Student's t interval, widened for skewness and ties. It is unbounded
    if all values are equal. Booleans get the Clopper-Pearson interval of a proportion.

    Args:
        values: The sample, of shape (size,).
        statistic: `np.mean`, `np.median` or `interquartile_mean`.

    Returns:
        The estimate and its 95% confidence interval.

    Raises:
        UsageError: If `values` is empty or not finite, or `statistic` is another function.

    Examples:
        >>> [round(x, 2) for x in interval([True] * 10)]
        [1.0, 0.69, 1.0]
    """
    sample = validate_finite_sample(values)
    if statistic is np.mean and np.asarray(values).dtype == bool:
        bounds = scipy.stats.binomtest(int(sample.sum()), sample.size).proportion_ci(1 - ALPHA)
        return Interval(float(sample.mean()), *map(float, bounds))
    if statistic is np.mean and sample.size == 1:
        return Interval(float(sample[0]), math.nan, math.nan)
    margins = fit_margins(sample, statistic)
    return create_interval(statistic(sample), margins, sample.size)


def difference(
    first: ArrayLike, second: ArrayLike, statistic: Callable = np.mean, *, paired: bool = False
) -> Interval:
    """Estimate the first sample's statistic minus the second's. `compare_samples` tests it.

    Args:
        first: A sample, of shape (size,).
        second: The sample whose statistic is subtracted.
        statistic: As for `interval`.
        paired: Whether values at the same index belong together, as runs with one seed do.

    Returns:
        The difference and its 95% confidence interval.

    Raises:
        UsageError: As `interval` does, or if paired samples differ in size.
    """
    first, second = validate_finite_sample(first), validate_finite_sample(second)
    if paired:
        require_equal_sizes(first, second)
    margins = fit_difference_margins(first, second, statistic, paired)
    estimate = statistic(first) - statistic(second)
    return create_interval(estimate, margins, min(first.size, second.size))

"""Statistics against closed forms and SciPy."""

import math

import numpy as np
import pytest
from benchmarks.coverage import DISTRIBUTIONS, measure_rate
from scipy import stats

import neoljax as nj
from neoljax.analysis import regret
from neoljax.runner import audit

RNG = np.random.default_rng(0)
FIRST_SAMPLE, SECOND_SAMPLE = RNG.normal(1, 3, 30), RNG.normal(0, 1, 30)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 2, 3], [4, 5, 6], (2 / 20, -1, 2 / 20)),
        ([3, 5, 6], [1, 2, 4], (4 / 20, 7 / 9, 2 / 20)),
        # Of the 20 ways to choose three of 1, 1, 2, 2, 2, 2, four take only twos.
        ([2, 2, 2], [1, 1, 2], (8 / 20, 6 / 9, 2 / 20)),
        ([500] * 6, [500] * 6, (1, 0, 2 / math.comb(12, 6))),
        ([math.inf, math.inf], [1, 2], (2 / 6, 1, 2 / 6)),
        ([1], [2], (1, -1, 1)),
    ],
)
def test_rank_sum_matches_enumerated_cases(first, second, expected):
    assert nj.stats.rank_sum(first, second) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first_size", "second_size", "below_count"),
    [(8, 8, 4), (10, 10, 4), (30, 30, 4), (30, 30, 9), (20, 1, 1), (9000, 1, 1), (100, 100, 4)],
)
def test_rank_sum_at_a_ceiling_is_hypergeometric(first_size, second_size, below_count):
    second = [500] * (second_size - below_count) + list(range(below_count))
    tail = stats.hypergeom.pmf(below_count, first_size + second_size, second_size, below_count)
    tolerance = 0.1 if first_size == 100 else 1e-9  # resampled at this size
    p = nj.stats.rank_sum([500] * first_size, second).p
    assert p == pytest.approx(2 * tail, rel=tolerance)


def test_rank_tests_with_ties_match_scipy_enumeration():
    rng, method = np.random.default_rng(1), stats.PermutationMethod(np.inf)
    for _ in range(3):
        first, second = rng.integers(4, size=7) + 1.0, rng.integers(4, size=7)
        expected = stats.mannwhitneyu(first, second[:5], method=method).pvalue
        assert nj.stats.rank_sum(first, second[:5]).p == pytest.approx(expected)
        expected = stats.wilcoxon(first, second, method=method).pvalue
        # A tied pair of infinite values selects the rank test alone, and does not change it.
        result = nj.stats.compare_samples([*first, math.inf], [*second, math.inf], paired=True)
        assert result.p == pytest.approx(expected)


def test_rank_sum_without_ties_matches_scipy():
    result = nj.stats.rank_sum(FIRST_SAMPLE, SECOND_SAMPLE)
    assert result.p == pytest.approx(stats.mannwhitneyu(FIRST_SAMPLE, SECOND_SAMPLE).pvalue)
    assert result.effect == pytest.approx(np.sign(FIRST_SAMPLE[:, None] - SECOND_SAMPLE).mean())


def test_holm_and_interquartile_mean_match_closed_forms():
    assert nj.stats.holm([0.04, 0.01, 0.03, 0.6, 0.6]).tolist() == pytest.approx(
        [0.12, 0.05, 0.12, 1, 1]
    )
    assert nj.stats.interquartile_mean([100, 1, 2, 3, 4, 6, 7, -50]) == 3.75


@pytest.mark.parametrize("sample", [[1, 4], [1, 2, 3], [0, 3, 4, 5, 8]])
def test_small_symmetric_sample_gets_the_t_interval(sample):
    expected = (np.mean(sample), *stats.ttest_1samp(sample, 0).confidence_interval())
    assert nj.stats.interval(sample) == pytest.approx(expected)
    offsets = SECOND_SAMPLE[: len(sample)]
    assert nj.stats.difference(sample + offsets, offsets, paired=True) == pytest.approx(expected)


def test_two_valued_interval_contains_clopper_pearson():
    for success_count in range(21):
        sample = np.arange(20) < success_count
        low, high = stats.binomtest(success_count, 20).proportion_ci()
        assert nj.stats.interval(sample)[1:] == pytest.approx((low, high))
        actual = nj.stats.interval(500.0 * sample)
        assert actual.low <= 500 * low + 1e-6
        assert actual.high >= 500 * high - 1e-6


def test_median_interval_uses_order_statistics():
    # 2 P(Binomial(10, 1/2) <= 1) = 0.021, and 2 P(Binomial(10, 1/2) <= 2) = 0.109.
    assert nj.stats.interval(np.arange(10), np.median) == (4.5, 1, 8)
    assert nj.stats.interval(np.arange(5), np.median) == (2, -math.inf, math.inf)
    with pytest.raises(nj.UsageError, match="statistic=max"):
        nj.stats.interval(FIRST_SAMPLE, np.max)


def test_interquartile_mean_interval_has_nominal_coverage():
    samples = np.random.default_rng(0).laplace(size=(200, 8))
    intervals = [nj.stats.interval(x, nj.stats.interquartile_mean) for x in samples]
    assert np.mean([x.low <= 0 <= x.high for x in intervals]) >= 0.93


def test_spread_ratio_of_two_seeds_is_the_f_interval():
    quantile = math.sqrt(stats.f.ppf(0.975, 1, 1))
    assert nj.stats.spread_ratio([0, 6], [1, 3]) == pytest.approx((3, 3 / quantile, 3 * quantile))


@pytest.mark.filterwarnings("error")
def test_constant_samples_are_unbounded_and_invalid_samples_are_rejected():
    assert nj.stats.interval([5, 5, 5]) == (5, -math.inf, math.inf)
    assert nj.stats.spread_ratio([0.1] * 3, [7, 7, 7]) == (1, 0, math.inf)
    assert nj.stats.spread_ratio(FIRST_SAMPLE, [7, 7, 7]) == (math.inf, 0, math.inf)
    assert nj.stats.difference(FIRST_SAMPLE + 2, FIRST_SAMPLE, paired=True) == pytest.approx(
        (2, 2, 2)
    )
    assert math.isnan(nj.stats.interval([5]).low)
    for paired in (False, True):
        result = nj.stats.compare_samples([500] * 8, [500] * 8, paired=paired)
        assert (result.difference, result.p) == ((0, -math.inf, math.inf), 1)
        result = nj.stats.compare_samples([500] * 8, [100] * 8, paired=paired)
        assert result.p <= 0.05
        assert 0 < result.difference.low < 400
    for invalid in ([], [1, math.nan]):
        with pytest.raises(nj.UsageError):
            nj.stats.rank_sum(invalid, [1])
    with pytest.raises(nj.UsageError, match="1 of 2 are infinite"):
        nj.stats.interval([1, math.inf])


def assert_coverage(event, distribution, seed_count, trial_count):
    """Allow three standard errors of the simulation below 95%."""
    coverage = measure_rate(event, distribution, seed_count, trial_count)
    assert coverage >= 0.95 - 3 * math.sqrt(0.95 * 0.05 / trial_count)


@pytest.mark.parametrize("event", ["mean", "unpaired-difference", "spread-ratio"])
@pytest.mark.parametrize(
    ("distribution", "seed_count"),
    [("normal", 2), ("normal", 5), ("normal", 30), ("exponential", 20), ("ceiling", 10)],
)
def test_intervals_have_nominal_coverage(event, distribution, seed_count):
    assert_coverage(event, distribution, seed_count, 400)


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["normal", "ceiling", "binary"])
def test_mean_interval_has_nominal_coverage_at_every_seed_count(distribution):
    for seed_count in range(2, 31):
        assert_coverage("mean", distribution, seed_count, 1000)


@pytest.mark.slow
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("event", ["paired-level", "unpaired-level"])
def test_compare_samples_keeps_its_false_positive_rate(event, distribution):
    for seed_count in (2, 4, 6, 10, 30):
        assert measure_rate(event, distribution, seed_count, 1000) <= 0.065


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_p_value_agrees_with_its_interval(distribution, paired):
    rng, draw_sample = np.random.default_rng(0), DISTRIBUTIONS[distribution].draw_sample
    rejections = []
    for seed_count in range(2, 31):
        first, second = (1.0 * draw_sample(rng, seed_count) for _ in range(2))
        result = nj.stats.compare_samples(first + second.std(), second, paired=paired)
        rejections.append(result.p <= 0.05)
        assert rejections[-1] == (not result.difference.low <= 0 <= result.difference.high)
        ratio, p = nj.stats.compare_spreads(3 * first, second)
        assert (p <= 0.05) == (not ratio.low <= 1 <= ratio.high)
    assert any(rejections)


def test_regret_slope_interval_covers_at_three_seeds():
    rng, rounds = np.random.default_rng(0), [100, 1000, 10_000]
    tables = np.sqrt(rounds) * rng.normal(1, 0.1, (400, 3, 3))
    intervals = [regret.estimate_growth_exponent(rounds, table) for table in tables]
    assert np.mean([x.low <= 0.5 <= x.high for x in intervals]) >= 0.93
    expected = stats.linregress(np.log(rounds), np.log(tables[0].mean(0))).slope
    assert intervals[0].estimate == pytest.approx(expected)


def test_short_audit_uses_the_t_interval():
    returns = np.stack([FIRST_SAMPLE, SECOND_SAMPLE])
    finding = audit._create_finding("level", nj.Gene(0.0, 1.0), nj.ES(), (0, 0, 1), returns, 2)
    expected = stats.ttest_rel(FIRST_SAMPLE, SECOND_SAMPLE).confidence_interval(0.975)
    assert (finding.low, finding.high) == pytest.approx(expected)


def test_area_under_curve_and_steps_to_solve_match_closed_forms():
    fitness, steps = [1, 3, 2], [10, 30, 60]
    areas = [nj.stats.area_under_curve(fitness, steps, budget) for budget in (None, 5, 50, 200)]
    assert areas == pytest.approx([2.2, 1, 2.4, 2.1])
    assert [nj.stats.steps_to_solve(fitness, steps, threshold) for threshold in (1, 3, 4)] == [
        10,
        40,
        math.inf,
    ]

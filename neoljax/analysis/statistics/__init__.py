"""Confidence intervals (95%) and two-sided tests for samples of runs, on SciPy.

docs/results/fidelity.md gives the measured coverage and level.
"""

from neoljax.analysis.statistics.curves import area_under_curve, steps_to_solve
from neoljax.analysis.statistics.intervals import (
    ALPHA,
    Interval,
    difference,
    interquartile_mean,
    interval,
)
from neoljax.analysis.statistics.rank_tests import RankSum, compute_cliffs_delta, holm, rank_sum
from neoljax.analysis.statistics.two_sample import (
    SampleComparison,
    SpreadComparison,
    compare_samples,
    compare_spreads,
    spread_ratio,
)

__all__ = [
    "ALPHA",
    "Interval",
    "RankSum",
    "SampleComparison",
    "SpreadComparison",
    "area_under_curve",
    "compare_samples",
    "compare_spreads",
    "compute_cliffs_delta",
    "difference",
    "holm",
    "interquartile_mean",
    "interval",
    "rank_sum",
    "spread_ratio",
    "steps_to_solve",
]

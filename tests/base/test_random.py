"""The random number generator, against SciPy."""

import numpy as np
import pytest
from scipy import stats

from neoljax.base import random

KEYS = random.fold(np.uint32(7), np.arange(200_000))


@pytest.mark.parametrize(
    ("sample", "distribution"), [(random.uniform, "uniform"), (random.normal, "norm")]
)
def test_sampler_matches_its_distribution(sample, distribution):
    assert stats.kstest(np.asarray(sample(KEYS), float), distribution).pvalue > 1e-3


def test_fold_yields_independent_samples_for_adjacent_counters_and_labels():
    samples = np.asarray(random.uniform(KEYS))
    for other in (np.roll(samples, 1), random.uniform(random.fold(KEYS, "choice"))):
        counts = np.histogram2d(samples, np.asarray(other), 16)[0]
        assert stats.chi2_contingency(counts).pvalue > 1e-3


def test_sample_masked_index_is_uniform_and_independent_of_padding():
    mask = np.tile([True, False, True, True], (30_000, 1))
    indices = np.asarray(random.sample_masked_index(KEYS[:30_000], mask))
    counts = np.bincount(indices)
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]]).pvalue > 1e-3
    assert (
        random.sample_masked_index(KEYS[:30_000], np.pad(mask, ((0, 0), (0, 9)))) == indices
    ).all()

"""The running statistics against NumPy, on observations that the tests supply."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.agents.normalization import NO_LIMIT
from neoljax.agents.recording_agent import InputSums
from neoljax.experiment.normalizer import INPUT_LIMIT, Normalizer, NormalizerSpec

STEP_COUNT, LANE_COUNT = 200, 64
# Input 0 is bounded, and has no running statistics.
SPEC = NormalizerSpec(nj.tasks.Box([0] + [-np.inf] * 4, [8] + [np.inf] * 4), (1, 2, 3, 4))
MEANS, STDEVS = np.array([4, 0, 1e6, -3e-3, 50]), np.array([1, 1, 2, 1e-4, 300])
LENGTHS = np.random.default_rng(0).integers(1, STEP_COUNT, LANE_COUNT)
FITNESS = np.zeros(LANE_COUNT, np.float32)


@jax.jit
def add_generation(normalizer, observations, lengths=LENGTHS, fitness=FITNESS):
    """Add `observations` of shape (steps, lanes, inputs), as the lifetimes of a generation do."""

    def add_step(time, sums):
        normalization = jax.tree.map(lambda x: x[:, None], normalizer.normalization)
        inputs = normalization.normalize_values(observations[time].T)
        return sums.add_step(inputs[1:], time < lengths)

    zeros = np.zeros((len(SPEC.indices), LANE_COUNT), np.float32)
    initial_sums = InputSums(np.zeros(LANE_COUNT, np.int32), zeros, zeros, zeros)
    sums = jax.lax.fori_loop(0, STEP_COUNT, add_step, initial_sums)
    return normalizer.add_generation(SPEC, jax.tree.map(lambda x: x.T, sums), fitness)


@pytest.fixture(scope="module")
def initial():
    return Normalizer.init(SPEC, nj.GenomeSpec(scale_inputs=True), None)


def sample_observations(seed, means=MEANS, stdevs=STDEVS):
    shape = STEP_COUNT, LANE_COUNT, len(means)
    return np.random.default_rng(seed).normal(means, stdevs, shape).astype(np.float32)


def select_steps(observations, lengths=LENGTHS):
    return observations[np.arange(STEP_COUNT)[:, None] < lengths][:, 1:].astype(np.float64)


def assert_standardizes(normalizer, samples):
    offset, gain, limit = np.array(normalizer.normalization)[:, 1:]
    np.testing.assert_allclose(normalizer.moments.sample_count, len(samples), rtol=1e-6)
    # The mean is stored in float32, whose spacing at 1e6 is 0.06.
    tolerance = 1e-4 * samples.std(0) + np.abs(np.spacing(offset))
    np.testing.assert_array_less(np.abs(1 / gain - samples.std(0)), tolerance / 2)
    np.testing.assert_array_less(np.abs(offset - samples.mean(0)), tolerance)
    np.testing.assert_array_equal(limit, INPUT_LIMIT)


def test_statistics_of_several_generations_match_numpy(initial):
    generations = [sample_observations(x, MEANS + x * STDEVS) for x in range(3)]
    normalizer = initial
    for count, observations in enumerate(generations, 1):
        normalizer = add_generation(normalizer, observations)
        assert_standardizes(normalizer, np.vstack([*map(select_steps, generations[:count])]))
    assert np.array(normalizer.normalization)[:, 0].tolist() == [4, 0.25, NO_LIMIT]


def test_finished_lanes_and_invalid_lifetimes_do_not_contribute(initial):
    observations, is_valid = sample_observations(0), np.arange(LANE_COUNT) % 3 > 0
    observations[np.arange(STEP_COUNT)[:, None] >= LENGTHS] = np.nan
    observations[:, ~is_valid] *= 2
    fitness = np.where(is_valid, FITNESS, np.nan)
    normalizer = add_generation(initial, observations, LENGTHS, fitness)
    assert_standardizes(normalizer, select_steps(observations, LENGTHS * is_valid))


def test_generation_without_a_valid_lifetime_changes_nothing(initial):
    for normalizer in (initial, add_generation(initial, sample_observations(0))):
        updated = add_generation(normalizer, sample_observations(1), LENGTHS, FITNESS + np.nan)
        chex.assert_trees_all_equal(updated, normalizer)


def test_lane_order_changes_no_bit(initial):
    observations, order = sample_observations(0), np.random.default_rng(1).permutation(LANE_COUNT)
    chex.assert_trees_all_equal(
        add_generation(initial, observations[:, order], LENGTHS[order], FITNESS),
        add_generation(initial, observations, LENGTHS, FITNESS),
    )


def test_constant_inputs_and_rounding_noise_are_not_amplified(initial):
    observations = sample_observations(0, [4, 0, 0, 0.3, 1e9], [0, 0, 1e-12, 0, 50])
    normalizer = initial
    for _ in range(3):
        normalizer = add_generation(normalizer, observations)
        normalization = jax.tree.map(lambda x: x[None], normalizer.normalization)
        assert np.abs(normalization.normalize_values(observations[0])).max() < 1e-6
    assert normalizer.normalization.gain[1:4].tolist() == [1, 1, 1]


def test_diverging_lifetime_is_excluded_from_the_first_statistics(initial):
    observations = sample_observations(0)
    observations[LENGTHS[5] - 1, 5] = [0, 1e6, 1e12, 1e30, -1e9]
    lengths = LENGTHS * (np.arange(LANE_COUNT) != 5)
    assert_standardizes(add_generation(initial, observations), select_steps(observations, lengths))


def test_later_outliers_are_clipped_before_they_are_counted(initial):
    first, second = sample_observations(0), sample_observations(1)
    second[0] = 1e20  # in every lane
    normalizer = add_generation(initial, first)
    clipped = second.copy()
    clipped[0, :, 1:] = select_steps(first).mean(0) + INPUT_LIMIT * select_steps(first).std(0)
    samples = np.vstack([select_steps(first), select_steps(clipped)])
    assert_standardizes(add_generation(normalizer, second), samples)


def test_counts_beyond_32_bits_keep_their_weight(initial):
    normalizer = add_generation(initial, sample_observations(0))
    moments = normalizer.moments._replace(sample_count=np.full(4, 2.0**33, np.float32))
    totals = np.zeros((LANE_COUNT, 4), np.float32)
    # 2**36 steps at 9 standard deviations above the mean.
    sums = InputSums(np.full(LANE_COUNT, 2**30, np.int32), totals + 9, totals, totals)
    updated = jax.jit(Normalizer.add_generation, static_argnums=1)(
        replace(normalizer, moments=moments), SPEC, sums, FITNESS
    ).moments
    np.testing.assert_array_equal(updated.sample_count, 9 * 2.0**33)
    expected_mean = moments.mean + 8 * np.sqrt(moments.variance)
    np.testing.assert_allclose(updated.mean, expected_mean, rtol=1e-5)

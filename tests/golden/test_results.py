"""Resumed and uninterrupted runs produce the results of the reference release.

That release rounded differently, which can change which genomes are selected. So the first computed
generation is compared within a tolerance, and the stored rows, random keys and layout exactly.
"""

import re

import pytest

from tests.golden.comparison import CROSS_PLATFORM_TOLERANCE, assert_results_equal
from tests.golden.drivers import ContentCase, RunCase
from tests.golden.fixture_files import read_checkpoints, read_json
from tests.golden.selection import select_cases

# The first two share their compiled programs, and opening the third compiles its programs anyway.
FAST_CASES = ("neat-cartpole-bcm", "sweep-cartpole-bcm", "team")
# Continuous actions and smooth dynamics: a rounding difference stays small within a generation.
SMOOTH_CASES = (
    *("es-mountaincar-continuous-abcd-mlp", "es-simple-ga-heading-plain-hebb"),
    *("exponential-weights-convex-gradient", "custom-search-custom-task"),
    *("preset-neat-2002-xor", "preset-cgneat-weapons", "preset-sphere"),
    *("gymnasium-pendulum-hebb", "gymnax-pendulum", "dataset-flax", "fitness-function"),
    *("population", "team", "content"),
)
# In the other cases it can flip an action or a contact, so only population aggregates are close.
AGGREGATE_KEYS = ("history.mean", "history.env_steps", "history.hidden", "history.links")
AGGREGATE_TOLERANCE = 0.15
# The state of `search.limit_size`, which is on in new runs and which the release did not have.
ADDED_STATE_KEYS = ("state.search.size_limit", "state.search.best_fitness")
# Likewise that of `genome.normalize_inputs`, which changes nothing in the first generation.
# Nor did it record species ids, the species history or the last generation.
ADDED_KEY_PATTERN = re.compile(
    r"^state\.normalizer\.|\.shared\.normalization\.|^(state\.search\.species_ids|species|population)\."
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the audit's advice


def get_layout(checkpoint):
    """Return each array's dtype and rank, and each history column's length."""
    return {
        key: [array.dtype.name, len(array) if key.startswith("history.") else array.ndim]
        for key, array in checkpoint.items()
        if key != "facts" and key not in ADDED_STATE_KEYS and not ADDED_KEY_PATTERN.search(key)
    }


def get_history_rows(checkpoint, rows):
    return {key: array[rows] for key, array in checkpoint.items() if key.startswith("history.")}


def get_random_keys(checkpoint):
    prefixes = ("state.key", "state.worlds.")
    return {key: array for key, array in checkpoint.items() if key.startswith(prefixes)}


def assert_history_row_close(case, checkpoint, expected_checkpoint, generation):
    rows = [get_history_rows(x, [generation]) for x in (checkpoint, expected_checkpoint)]
    if case.name in SMOOTH_CASES:
        assert_results_equal(*rows, CROSS_PLATFORM_TOLERANCE)
        return
    # In a shared environment, one flipped action changes the fitness of every agent.
    is_shared = case.settings.get("task") == "shared-grid"
    keys = [key for key in AGGREGATE_KEYS if not (is_shared and key == "history.mean")]
    aggregates = ({key: float(row[key][0]) for key in keys} for row in rows)
    assert_results_equal(*aggregates, AGGREGATE_TOLERANCE)


def assert_matches_fixture(case, fixture_directory, directory, summary, first_generation):
    """Check a run in `directory` that computed the generations from `first_generation` on."""
    expected_summary = read_json(fixture_directory / "final.json")
    checkpoints = read_checkpoints(directory)
    expected_checkpoints = read_checkpoints(fixture_directory / "final")
    assert checkpoints.keys() == expected_checkpoints.keys()
    for name, expected in expected_checkpoints.items():
        checkpoint, stored_rows = checkpoints[name], slice(first_generation)
        assert_results_equal(get_layout(checkpoint), get_layout(expected))
        assert_results_equal(get_random_keys(checkpoint), get_random_keys(expected))
        assert_results_equal(*(get_history_rows(x, stored_rows) for x in (checkpoint, expected)))
        if isinstance(case, ContentCase):  # no history, and no selection on floating-point values
            assert_results_equal(summary, expected_summary, CROSS_PLATFORM_TOLERANCE)
        else:
            assert_history_row_close(case, checkpoint, expected, first_generation)


# The two modes of a case run one after the other, so that they share its compiled programs.
@pytest.mark.parametrize("mode", ["resumed", "uninterrupted"])
@pytest.mark.parametrize("case", select_cases(lambda case: case.name in FAST_CASES))
def test_run_matches_fixture(case, mode, fixture_directory):
    if mode == "resumed":
        directory, first_generation = fixture_directory / "saved", case.saved_generation
        summary = case.resume_saved(directory)
    else:
        directory, first_generation = fixture_directory / "uninterrupted", 0
        summary = case.run_experiment(directory, case.final_generation)
    assert_matches_fixture(case, fixture_directory, directory, summary, first_generation)


@pytest.mark.parametrize(
    "case",
    select_cases(
        lambda case: False, lambda case: isinstance(case, RunCase) and case.exports_network
    ),
)
def test_network_json_computes_recorded_outputs(case, fixture_directory):
    results = case.evaluate_network(fixture_directory / "network.json")
    expected = read_json(fixture_directory / "network-results.json")
    if case.name in SMOOTH_CASES:
        assert_results_equal(results, expected, CROSS_PLATFORM_TOLERANCE)
    else:
        assert_results_equal(results["outputs"], expected["outputs"], CROSS_PLATFORM_TOLERANCE)

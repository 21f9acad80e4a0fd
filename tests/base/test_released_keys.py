"""Every state class and study configuration declares the stored keys of the first release."""

import importlib

import jax
import pytest

import neoljax as nj
from neoljax.base.stored_keys import (
    get_leaves_by_key,
    get_stored_keys,
)
from neoljax.search import SEARCHES
from neoljax.storage.migrations import get_added_settings
from tests.golden.cases import CASES
from tests.golden.drivers import CHECKPOINT_NAME
from tests.golden.fixture_files import extract_fixture, read_checkpoint, read_json
from tests.golden.rtneat_cases import EXTRA_NAMES, make_rtneat_experiment

CASE_BY_SEARCH = {
    "neat": "neat-pruning-double-pole-plain-hebb",
    "rtneat": "rtneat-shared-grid-oja",
    "odneat": "odneat-aggregation",
    "cgneat": "preset-cgneat-weapons",
    "es": "preset-fly-forager",
    "map-elites": "map-elites-bipedalwalker",
    "cma-me": "preset-sphere",
    "exponential-weights": "exponential-weights-convex-gradient",
}


def find_undeclared_fields(node):
    """Return the fields of the package's classes in a pytree that have no declared key."""
    fields = set()
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if path:
            cls = type(node)
            if cls.__module__.startswith("neoljax.") and path[0].name not in get_stored_keys(cls):
                fields.add(f"{cls.__name__}.{path[0].name}")
            fields |= find_undeclared_fields(child)
    return fields


def trace_initial_state(experiment):
    """Return the state's shapes under the settings that a run of the release resumes with."""
    experiment = experiment.with_settings(get_added_settings((), experiment.settings))
    return jax.eval_shape(lambda: nj.init(experiment))


def get_released_dtypes(state):
    """Return the dtype of each array but those that the migration to format 2 adds."""
    migrated_keys = "search.species_ids.by_slot", "search.species_ids.next"
    leaves = get_leaves_by_key(state)
    return {key: leaf.dtype.name for key, leaf in leaves.items() if key not in migrated_keys}


@pytest.fixture(scope="module")
def rtneat_key_lists(tmp_path_factory):
    directory = extract_fixture("reference", tmp_path_factory.mktemp("reference"))
    return read_json(directory / "rtneat-keys.json")


@pytest.mark.parametrize("name", [*nj.tasks.TASKS, *EXTRA_NAMES])
def test_rtneat_state_declares_released_keys(name, rtneat_key_lists):
    if name == "hopper":
        pytest.importorskip("mujoco")
    state = trace_initial_state(make_rtneat_experiment(name))
    assert find_undeclared_fields(state) == set()
    if name in rtneat_key_lists:  # a task added after the reference release has no list
        assert get_released_dtypes(state) == rtneat_key_lists[name]


@pytest.mark.parametrize("search", sorted(SEARCHES.keys() - CASE_BY_SEARCH.keys()))
def test_unreleased_search_state_declares_keys(search):
    state = trace_initial_state(nj.configure({"task": "xor", "search": search}))
    assert find_undeclared_fields(state) == set()


@pytest.mark.parametrize("search", CASE_BY_SEARCH)
def test_search_state_declares_released_keys(search, tmp_path):
    case = CASES[CASE_BY_SEARCH[search]]
    state = trace_initial_state(case.make_experiment())
    assert find_undeclared_fields(state) == set()
    checkpoint = read_checkpoint(extract_fixture(case.name, tmp_path) / "saved" / CHECKPOINT_NAME)
    assert {f"state.{key}": dtype for key, dtype in get_released_dtypes(state).items()} == {
        key: array.dtype.name for key, array in checkpoint.items() if key.startswith("state.")
    }


@pytest.mark.parametrize(
    ("study", "expected_keys"),
    [
        ("neat", "seeds generations parts"),
        ("neol", "steps seeds rates populations baseline_steps"),
        ("fly", "wiring seeds controls sweep_worlds tuning"),
        ("plasticity", "seeds population generations double_generations skinner_generations sets"),
        ("self_reward", "generations grid_seeds seeds tasks"),
    ],
)
def test_study_configuration_declares_released_keys(study, expected_keys):
    configuration = importlib.import_module(f"neoljax.studies.{study}").QUICK
    assert set(get_stored_keys(type(configuration)).values()) == set(expected_keys.split())

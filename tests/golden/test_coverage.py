"""The fixtures cover the reference release's components, and the events that they are named for."""

import numpy as np
import pytest

from tests.golden.cases import CASES
from tests.golden.drivers import CHECKPOINT_NAME, RunCase
from tests.golden.fixture_files import (
    FIXTURE_DIRECTORY,
    extract_fixture,
    read_checkpoint,
    read_json,
)

RUN_CASES = [case for case in CASES.values() if isinstance(case, RunCase) and not case.grid]


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    return extract_fixture("reference", tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="module")
def registries(reference_directory):
    return read_json(reference_directory / "registries.json")


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """The final checkpoint of each single run, by case name."""
    root = tmp_path_factory.mktemp("cases")
    return {
        case.name: read_checkpoint(
            extract_fixture(case.name, root / case.name) / "final" / CHECKPOINT_NAME
        )
        for case in RUN_CASES
    }


def get_component_names(checkpoints, kind):
    return {
        name: checkpoint["facts"]["made_with"][kind] for name, checkpoint in checkpoints.items()
    }


def test_each_fixture_belongs_to_a_case():
    names = {path.name.removesuffix(".tar.xz") for path in FIXTURE_DIRECTORY.iterdir()}
    assert names == {*CASES, "reference", "study"}


@pytest.mark.parametrize("kind", ["task", "rule", "search", "encoding"])
def test_cases_cover_registry(kind, registries, checkpoints):
    assert set(registries[kind]) <= set(get_component_names(checkpoints, kind).values())


def test_cases_cover_presets(registries):
    assert {case.preset for case in RUN_CASES} == {*registries["preset"], None}


def test_cases_cover_unregistered_tasks(checkpoints):
    names = get_component_names(checkpoints, "task").values()
    prefixes = {"neoljax.tasks.dataset", "neoljax.tasks.fitness", "damaged", "gymnax", "gymnasium"}
    assert prefixes <= {name.partition(":")[0] for name in names}


def test_cases_cover_cpu_executors(checkpoints):
    executors = {checkpoint["facts"]["executor"] for checkpoint in checkpoints.values()}
    assert executors == {"cpu", "portable", "host"}


def test_network_files_cover_encodings(registries, checkpoints):
    encodings = get_component_names(checkpoints, "encoding")
    exported = {encodings[case.name] for case in RUN_CASES if case.exports_network}
    assert set(registries["encoding"]) <= exported


def test_rtneat_key_lists_cover_tasks(registries, reference_directory):
    assert set(registries["task"]) <= read_json(reference_directory / "rtneat-keys.json").keys()


def test_rtneat_key_list_matches_stored_checkpoint(reference_directory, checkpoints):
    key_lists = read_json(reference_directory / "rtneat-keys.json")
    stored_keys = {
        key.removeprefix("state."): array.dtype.name
        for key, array in checkpoints["rtneat-cartpole-shifting-abcd"].items()
        if key.startswith("state.")
    }
    assert stored_keys == key_lists["cartpole-shifting-abcd"]


def test_capacity_case_is_saved_after_a_capacity_increase(reference_directory, tmp_path):
    ((name, capacity),) = read_json(reference_directory / "initial-node-capacities.json").items()
    checkpoint = read_checkpoint(extract_fixture(name, tmp_path) / "saved" / CHECKPOINT_NAME)
    # A checkpoint has no padding, so this axis is the node count of its largest genome.
    assert checkpoint["state.search.genomes.nodes.id"].shape[-1] > capacity


def test_pruning_case_prunes_after_it_is_resumed(checkpoints):
    case = CASES["neat-pruning-double-pole-plain-hebb"]
    is_pruning = checkpoints[case.name]["history.pruning"] > 0
    assert is_pruning[case.saved_generation :].any()
    assert not is_pruning.all()


@pytest.mark.parametrize(
    "name", ["rtneat-cartpole-shifting-abcd", "rtneat-shared-grid-oja", "preset-odneat-navigation"]
)
def test_steady_state_case_replaces_individuals_after_it_is_resumed(name, checkpoints):
    assert checkpoints[name]["history.replacements"][CASES[name].saved_generation :].sum() > 0


def test_no_case_has_constant_fitness(checkpoints):
    """A constant fitness would hide a change in the task, the rule or the network."""
    constant_cases = [
        name for name, checkpoint in checkpoints.items() if np.ptp(checkpoint["history.mean"]) == 0
    ]
    assert constant_cases == []

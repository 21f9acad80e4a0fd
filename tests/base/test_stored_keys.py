"""Checkpoint keys and stored component names do not depend on identifiers."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pytest
from flax import struct

import neoljax as nj
from neoljax.base.stored_keys import (
    flatten_state,
    get_stored_fields,
    restore_state,
    stored_keys,
)
from neoljax.base.text import StorageError
from neoljax.storage.checkpoint import Checkpoint
from neoljax.tasks.shifting import Shifting
from tests.golden.drivers import CHECKPOINT_NAME
from tests.golden.fixture_files import extract_fixture


@stored_keys(best_fitness="record", stagnation_count="idle")
class Stagnation(NamedTuple):
    best_fitness: object
    stagnation_count: object


@stored_keys(stagnation="progress", tables="traits")
class BaseState(struct.PyTreeNode):
    stagnation: object
    tables: object


class UndeclaredState(BaseState):
    best_fitness: object


STATE = UndeclaredState(Stagnation(1, 2), {"stagnation": (3, None, (), [4])}, 5)


ARRAYS = {
    "progress.record": 1,
    "progress.idle": 2,
    "traits.stagnation.0": 3,
    "traits.stagnation.3.0": 4,
    "best_fitness": 5,
}


def test_flatten_state_uses_declared_keys_and_else_attribute_names():
    assert flatten_state(STATE) == ARRAYS


def test_restore_state_matches_arrays_by_key():
    template = jax.tree.map(lambda _: jax.ShapeDtypeStruct((), np.int32), STATE)
    assert restore_state(template, dict(reversed(ARRAYS.items()))) == STATE


def test_restore_state_reads_arrays_saved_before_fields_were_renamed_and_reordered():
    class Previous(NamedTuple):
        idle: object
        record: object

    arrays = flatten_state(Previous(idle=2, record=1))
    assert restore_state(Stagnation(0, 0), arrays) == Stagnation(best_fitness=1, stagnation_count=2)


def test_resume_error_names_missing_key(tmp_path):
    directory = extract_fixture("neat-cartpole-bcm", tmp_path) / "saved"
    checkpoint = Checkpoint.from_file(directory / CHECKPOINT_NAME)
    del checkpoint.state["search.progress.idle"]
    checkpoint.write_file(directory / CHECKPOINT_NAME)
    with pytest.raises(StorageError, match=r"no state array 'search\.progress\.idle'"):
        nj.resume(directory, generations=4, device="cpu")


def test_flatten_state_refuses_field_named_like_inherited_key():
    class CollidingState(BaseState):
        progress: object

    with pytest.raises(StorageError, match="'progress'"):
        flatten_state(CollidingState(1, 2, 3))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"first": "a"}, "exactly the fields"),
        ({"first": "a", "second": "b", "third": "c"}, "exactly the fields"),
        ({"first": "a", "second": "a"}, "duplicate"),
    ],
)
def test_stored_keys_refuses_invalid_declaration(keys, message):
    with pytest.raises(TypeError, match=message):
        stored_keys(**keys)(dataclasses.make_dataclass("Pair", ["first", "second"]))


def test_get_stored_fields_uses_declared_keys():
    assert get_stored_fields(Stagnation(1, 2)) == {"record": 1, "idle": 2}


@pytest.mark.parametrize(
    ("task", "expected_name"),
    [
        (nj.tasks.Dataset.of([0, 1], [1, 0]), "neoljax.tasks.dataset:Dataset"),
        (nj.tasks.Fitness(2, 1, sum), "neoljax.tasks.fitness:Fitness"),
        (nj.tasks.Interface(2, 1), "neoljax.tasks.interface:Interface"),
        (Shifting(), "neoljax.tasks.shifting:Shifting"),
    ],
)
def test_stored_name_is_independent_of_module(task, expected_name, monkeypatch):
    monkeypatch.setattr(type(task), "__module__", "neoljax.moved")
    assert nj.Experiment(task).settings["task"] == expected_name


class CustomInterface(nj.tasks.Interface):
    pass


def test_stored_name_is_not_inherited():
    assert nj.Experiment(CustomInterface(2, 1)).settings["task"] == f"{__name__}:CustomInterface"

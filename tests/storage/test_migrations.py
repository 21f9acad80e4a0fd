"""Files of an older format are migrated when read, and files of a newer format are rejected."""

import dataclasses
import json
import tomllib

import numpy as np
import pytest
import safetensors.numpy

import neoljax as nj
from neoljax.base.text import StorageError
from neoljax.storage.checkpoint import Checkpoint
from neoljax.storage.migrations import (
    CHECKPOINT_MIGRATIONS,
    MANIFEST_MIGRATIONS,
    NETWORK_MIGRATIONS,
    apply_migrations,
    get_current_format,
)
from tests.golden.fixture_files import extract_fixture


@pytest.fixture
def sweep_directory(tmp_path):
    return extract_fixture("sweep-cartpole-bcm", tmp_path) / "saved"


def register_migration(monkeypatch, migrations, migration):
    """Add the next migration to a table for one test, and return the resulting format."""
    monkeypatch.setitem(migrations, get_current_format(migrations), migration)
    return get_current_format(migrations)


def increment_best(checkpoint):
    history = checkpoint.history | {"best": checkpoint.history["best"] + 1}
    return dataclasses.replace(checkpoint, history=history)


@pytest.mark.parametrize(("file_format", "expected"), [(1, "abc"), (2, "ac"), (3, "a")])
def test_migrations_run_in_order_from_file_format(file_format, expected, tmp_path):
    migrations = {2: lambda text: text + "c", 1: lambda text: text + "b"}
    assert apply_migrations(tmp_path, "a", file_format, migrations) == expected


@pytest.mark.parametrize(
    ("file_format", "advice"),
    [(3, "Upgrade"), (0, "Restore"), (1.5, "Restore"), ("1", "Restore"), ([1], "Restore")],
)
def test_newer_or_invalid_format_is_rejected(file_format, advice, tmp_path):
    with pytest.raises(StorageError, match=rf"file\.json has format .* up to 2\. {advice}"):
        apply_migrations(tmp_path / "file.json", "a", file_format, {1: str.upper})


def test_checkpoints_of_one_directory_are_migrated_separately(sweep_directory, monkeypatch):
    expected = [run.history["best"] + 1 for run in nj.load(sweep_directory).runs]
    new_format = register_migration(monkeypatch, CHECKPOINT_MIGRATIONS, increment_best)
    first_path, second_path, *_ = sorted(sweep_directory.rglob("*.safetensors"))
    Checkpoint.from_file(first_path).write_file(first_path)

    assert safetensors.numpy.load_file(first_path)["format"] == new_format
    assert safetensors.numpy.load_file(second_path)["format"] == 1
    np.testing.assert_equal(
        [run.history["best"] for run in nj.load(sweep_directory).runs], expected
    )

    monkeypatch.undo()
    with pytest.raises(StorageError, match=f"{first_path.name} has format {new_format}.*Upgrade"):
        nj.load(sweep_directory)


def test_corrupt_checkpoint_is_not_migrated(sweep_directory, monkeypatch):
    register_migration(
        monkeypatch, CHECKPOINT_MIGRATIONS, lambda _: pytest.fail("migrated a corrupt file")
    )
    path = min(sweep_directory.rglob("*.safetensors"))
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(StorageError, match=path.name):
        Checkpoint.from_file(path)


def test_manifest_is_versioned_separately_from_checkpoints(sweep_directory, monkeypatch):
    def add_label(manifest):
        cells = [cell | {"labels": cell["labels"] | {"name": "new"}} for cell in manifest["cells"]]
        return manifest | {"cells": cells}

    new_format = register_migration(monkeypatch, MANIFEST_MIGRATIONS, add_label)
    sweep = nj.resume(sweep_directory)  # finished, so it rewrites the manifest and no checkpoint

    assert {run.settings["name"] for run in sweep.runs} == {"new"}
    assert tomllib.loads((sweep_directory / "settings.toml").read_text())["format"] == new_format
    paths = sweep_directory.rglob("*.safetensors")
    assert {safetensors.numpy.load_file(path)["format"].item() for path in paths} == {1}


def test_network_json_is_migrated_once(tmp_path, monkeypatch):
    path = extract_fixture("neat-cartpole-bcm", tmp_path) / "network.json"
    expected_generation = nj.load_network(path).generation + 10
    new_format = register_migration(
        monkeypatch,
        NETWORK_MIGRATIONS,
        lambda document: document | {"generation": document["generation"] + 10},
    )
    exported_path = nj.export(nj.load_network(path), tmp_path / "exported.json")

    assert json.loads(exported_path.read_text())["neoljax_network"] == new_format
    assert nj.load_network(exported_path).generation == expected_generation

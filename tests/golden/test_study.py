"""A study directory of the reference release is continued, and its results are reproduced."""

import pytest

from tests.golden.comparison import CROSS_PLATFORM_TOLERANCE, assert_results_equal
from tests.golden.drivers import run_study
from tests.golden.fixture_files import extract_fixture, read_checkpoints, read_directory, read_json


def read_study_files(directory):
    """Parse every file but findings.json, whose prose may change."""
    return {name: x for name, x in read_directory(directory).items() if name != "findings.json"}


def test_finished_study_reuses_its_stored_results(tmp_path):
    directory = extract_fixture("study", tmp_path) / "final"
    stored_files = read_study_files(directory)
    # A checkpoint holds timings, so one that was computed again would have other bytes.
    checkpoint_bytes = {path: path.read_bytes() for path in directory.rglob("*.safetensors")}
    assert_results_equal(run_study(directory), read_json(tmp_path / "final.json"))
    assert_results_equal(read_study_files(directory), stored_files)
    assert {x: x.read_bytes() for x in directory.rglob("*.safetensors")} == checkpoint_bytes


@pytest.mark.slow
def test_new_study_matches_fixture(tmp_path):
    expected_directory, directory = extract_fixture("study", tmp_path) / "final", tmp_path / "new"
    summary = run_study(directory)
    files, expected_files = read_study_files(directory), read_study_files(expected_directory)
    assert files.keys() == expected_files.keys()
    assert files["study.json"] == expected_files["study.json"]
    for name, expected in read_checkpoints(expected_directory).items():
        first_mean = pytest.approx(expected["history.mean"][0], rel=CROSS_PLATFORM_TOLERANCE)
        assert files[name]["history.mean"][0] == first_mean, name
    expected_tables = read_json(tmp_path / "final.json")["tables"]
    assert list(map(len, summary["tables"])) == list(map(len, expected_tables))

"""A study's directory stores its results, and continues only with the same configuration."""

import json

import pandas as pd
import pytest

import neoljax as nj
from neoljax.analysis.study_report import StudyReport
from neoljax.studies import neat
from neoljax.studies.study_directory import Study, parse_names, parse_seed_count

SPHERE = {"task": "sphere", "encoding": "vector", "search": "es", "search.audit": False}


def create_study(directory, config=neat.QUICK):
    return Study("neat", config, StudyReport("Title", "Method"), directory, {})


def test_study_reuses_stored_results_and_rejects_another_config(tmp_path):
    assert create_study(tmp_path).load_or_compute("value.json", lambda: (1, 2)) == [1, 2]
    assert create_study(tmp_path).load_or_compute("value.json", pytest.fail) == [1, 2]
    with pytest.raises(nj.UsageError, match="holds another study"):
        create_study(tmp_path, neat.StudyConfig())


def test_run_sweep_loads_a_finished_sweep(tmp_path):
    first, second = (
        create_study(tmp_path).run_sweep("part", SPHERE, [{"name": "a"}], seeds=2, generations=2)
        for _ in range(2)
    )
    assert first.table["generations"].tolist() == [2, 2]
    pd.testing.assert_frame_equal(second.table, first.table)
    assert [run.run_seconds for run in second.runs] == [run.run_seconds for run in first.runs]


def test_finalize_report_writes_tables_and_lists_skipped_parts(tmp_path):
    study = create_study(tmp_path)
    study.report.tables["<Scores>"] = pd.DataFrame([{"mean": 0.123456}])
    report = study.finalize_report(["a"], ["a", "b"])
    assert report.notes == ["Not tested: b."]
    assert json.loads((tmp_path / "findings.json").read_text()) == report.to_dict()
    page = (tmp_path / "report.html").read_text()
    assert "&lt;Scores&gt;" in page
    assert "<td>0.1235</td>" in page


def test_command_line_values_are_parsed_and_validated():
    assert parse_names("part", "b,A,b", ["a", "b"]) == ["b", "a"]
    assert (parse_seed_count(None, 30), parse_seed_count("3", 30)) == (30, 3)
    with pytest.raises(nj.UsageError, match="seeds"):
        parse_seed_count(1, 30)

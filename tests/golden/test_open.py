"""Every file of the reference release opens with the contents that the release read from it."""

import pytest

import neoljax as nj
from tests.golden.cases import CASES
from tests.golden.comparison import assert_results_equal
from tests.golden.drivers import RunCase
from tests.golden.fixture_files import read_json
from tests.golden.selection import select_cases


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_saved_case_opens(case, fixture_directory):
    summary = case.open_saved(fixture_directory / "saved")
    assert_results_equal(summary, read_json(fixture_directory / "saved.json"))


@pytest.mark.parametrize(
    "case",
    select_cases(
        lambda case: True, lambda case: isinstance(case, RunCase) and case.exports_network
    ),
)
def test_network_json_opens_and_is_exported_unchanged(case, fixture_directory):
    path = fixture_directory / "network.json"
    expected_summary = read_json(fixture_directory / "network-summary.json")
    assert_results_equal(case.open_network(path), expected_summary)
    run = nj.load(fixture_directory / "saved", parts=case.get_parts())
    exported_path = nj.export(run, fixture_directory / "exported.json")
    assert_results_equal(read_json(exported_path), read_json(path))

"""Parametrizes each test by the cases of the file that its `pytest.mark.oracle` names."""

import functools
import json
from pathlib import Path

import pytest

BUNDLED_DIRECTORY = Path(__file__).parent / "data"
FILE_NAMES = ("plasticity", "networks", "distance", "search-statistics", "archives")
# The cases of the bundled files that are not `slow`, by name prefix. Each program takes seconds to
# compile on these executors. The fused executor runs every case.
DEFAULT_CASE_PREFIXES = {
    "portable": ("bcm-two-episodes-write-back", "ff-"),
    "cpu": ("hebb-two-episodes-write-back",),
}


@functools.cache
def _read_oracle(directory, name):
    if not any((directory / f"{file_name}.json").is_file() for file_name in FILE_NAMES):
        raise pytest.UsageError(f"{directory} holds none of: {', '.join(FILE_NAMES)} (.json)")
    path = directory / f"{name}.json"
    return json.loads(path.read_bytes()) if path.is_file() else None


def _get_oracle(node):
    return _read_oracle(node.config.getoption("oracles"), node.get_closest_marker("oracle").args[0])


@pytest.fixture
def oracle(request):
    return _get_oracle(request.node) or pytest.skip("the oracle directory lacks this file")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = (_get_oracle(metafunc.definition) or {}).get("cases", [])
        metafunc.parametrize("case", cases, ids=[case["name"] for case in cases])


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(config, items):
    if config.getoption("oracles").resolve() != BUNDLED_DIRECTORY.resolve():
        return
    for item in items:
        if item.get_closest_marker("oracle") and "case" in item.fixturenames:
            parameters = item.callspec.params
            prefixes = DEFAULT_CASE_PREFIXES.get(parameters.get("executor"), "")
            if not parameters["case"]["name"].startswith(prefixes):
                item.add_marker(pytest.mark.slow)

"""Choosing the cases that a test runs by default, and those that it runs as `slow`."""

import pytest

from tests.golden.cases import CASES


def select_cases(is_fast, is_included=lambda case: True):
    """Return pytest parameters for the included cases, marked `slow` unless `is_fast(case)`."""
    return [
        pytest.param(case, id=name, marks=() if is_fast(case) else pytest.mark.slow)
        for name, case in CASES.items()
        if is_included(case)
    ]

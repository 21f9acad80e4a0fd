"""Histories and the warnings derived from them."""

import numpy as np
import pytest

from neoljax.results.run import collect_warning_messages, concatenate_histories, make_empty_history


def make_history(**columns):
    return {name: np.zeros(1, x.dtype) for name, x in make_empty_history().items()} | columns


def test_concatenate_histories_accepts_empty_history_without_extra_columns():
    rows = make_history(coverage=np.array([0.5]))
    history = concatenate_histories([make_empty_history(), rows, rows])
    assert list(history) == [*make_empty_history(), "coverage"]
    assert history["coverage"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"genome.max_nodes": 5, "genome.max_links": None}, "genome.max_nodes=5."),
        (
            {"genome.max_nodes": 5, "genome.max_links": 9},
            "genome.max_nodes=5 or genome.max_links=9",
        ),
        ({}, "the limit of"),
    ],
)
def test_collect_warning_messages_names_limit_that_blocked_mutations(settings, expected):
    assert collect_warning_messages(settings, make_history()) == []
    (message,) = collect_warning_messages(settings, make_history(blocked=np.array([3])))
    assert message.startswith(f"3 mutations were blocked by {expected}")

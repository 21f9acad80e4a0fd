"""The initial capacity, with and without limits on the genes."""

import pytest

import neoljax as nj
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.genome.spec import GenomeSchema


# With 2 inputs and 1 output, an initial genome has 1 node gene and 2 connection genes.
@pytest.mark.parametrize(
    ("limits", "can_grow", "expected"),
    [
        ({}, True, (13, 34)),
        ({"max_nodes": 18, "max_links": 32}, True, (16, 32)),
        ({"max_nodes": 52, "max_links": 32}, True, (13, 32)),
        ({"max_nodes": 5, "max_links": 8}, False, (2, 5)),
    ],
)
def test_initial_capacity_equals_limits_that_one_resize_would_reach(limits, can_grow, expected):
    schema = GenomeSchema(nj.GenomeSpec(**limits), {}, 2, 1, False, can_grow=can_grow)
    assert choose_initial_capacity(schema, 1024) == expected

"""Drawings of networks with 400 inputs, in matplotlib and in DOT."""

import itertools
import re

import pytest

import neoljax as nj
from tests.helpers import make_connection, make_genome_dict, make_node
from tests.rules.builders import make_individual


def make_network(input_count, weights):
    """Input 1 has only a disabled connection, and input 2 only one that reaches no output."""
    connections = [make_connection(-1 - index, 0, x) for index, x in weights.items()]
    connections += [make_connection(-2, 0, enabled=False), make_connection(-3, 5)]
    nodes = [make_node(0), make_node(5)]
    return make_individual(make_genome_dict(input_count, 1, nodes, connections))


@pytest.mark.parametrize(
    ("input_count", "weights", "expected_indices", "caption"),
    [
        (4, {0: 1.0}, range(4), ""),
        (400, {}, [], "Omitted: 400 of 400"),
        (400, {0: 1.0, 399: -1.0}, [0, 399], "Omitted: 398 of 400"),
        (400, {x: (-1) ** x * x / 400 for x in range(3, 400)}, range(336, 400), "Grouped: 333 of"),
    ],
    ids=["narrow", "unconnected", "sparse", "dense"],
)
def test_drawings_show_strongest_used_inputs_and_count_others(
    input_count, weights, expected_indices, caption, tmp_path
):
    network, expected = make_network(input_count, weights), {f"i{x}" for x in expected_indices}
    source = nj.export(network, tmp_path / "a.dot").read_text()
    assert set(re.findall(r'label="(i\d+)"', source)) == expected
    figure = nj.portraits.network(network)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    labels = [text for text in axes.texts if text.get_text().startswith("i")]
    assert {label.get_text() for label in labels} == expected
    assert caption in source
    assert caption in axes.get_title()
    assert bool(axes.get_title()) == bool(caption)
    boxes = [label.get_window_extent() for label in labels]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_max_inputs_sets_group_size_and_is_validated():
    network = make_network(400, {0: 0.1, 7: -3.0, 9: 0.2})
    (axes,) = nj.portraits.network(network, {-8: "ball"}, max_inputs=1).axes
    assert {text.get_text() for text in axes.texts} - {""} == {"ball", "2 more", "o0"}
    with pytest.raises(nj.UsageError, match="max_inputs must be between 1 and"):
        nj.portraits.network(network, max_inputs=0)

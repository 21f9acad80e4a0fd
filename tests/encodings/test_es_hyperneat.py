"""ES-HyperNEAT against closed forms and an independent recursive implementation."""

import jax
import numpy as np
import pytest

import neoljax as nj
from benchmarks.references import recursive_tree
from neoljax.encodings.hyperneat import quadtree
from neoljax.encodings.hyperneat.substrate import make_row_coordinates
from neoljax.genome.genes import Genome

LEVEL_2_CENTERS = (-0.75, -0.25, 0.25, 0.75)


@jax.jit
def find_connected_sites(samples):
    return quadtree.extract_connections(
        samples,
        3,
        initial_depth=2,
        division_threshold=0.03,
        variance_threshold=0.03,
        band_threshold=0.1,
    )[1]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (lambda x: 0.9 * x, [(x, y) for x in LEVEL_2_CENTERS for y in LEVEL_2_CENTERS]),
        (lambda x: 1.0 * ((x > 0) & (x < 0.5)), [(0.25, y) for y in LEVEL_2_CENTERS]),
        (lambda x: 0.7 + 0 * x, []),
        (lambda x: 1.0 * (x > 0), []),
    ],
    ids=["ramp", "band", "constant", "step"],
)
def test_extract_connections_finds_expected_sites_for_simple_pattern(pattern, expected):
    samples = pattern(quadtree.get_site_coordinates(3, border=1)[:, :1])
    is_connected = np.asarray(find_connected_sites(samples))[:, 0]
    assert list(map(tuple, quadtree.get_site_coordinates(3)[is_connected])) == expected


@pytest.mark.parametrize(
    ("rule", "lane_count"), [pytest.param("pha", 300, marks=pytest.mark.slow), ("dqn", 60)]
)
def test_substrate_tables_match_recursive_implementation(rule, lane_count):
    experiment = nj.configure({"task": "cue-tmaze", "rule": rule}, preset="self-reward")
    decoder = experiment.evaluation_spec.decoder
    genes = np.random.default_rng(0).normal(size=(lane_count, 60))
    with jax.enable_x64():
        genomes = Genome(None, None, {"values": genes[:, :59], "budget": genes[:, 59]})
        tables = jax.device_get(
            jax.jit(lambda x: decoder.encoding.build_substrate_tables(decoder, x))(genomes)
        )
    inputs, outputs = (list(map(tuple, make_row_coordinates(3, y).tolist())) for y in (-1, 1))
    hidden_counts = set()
    for lane, (*values, budget) in enumerate(genes.tolist()):
        coordinates = list(map(tuple, tables.coordinates[..., lane].tolist()))
        pairs = np.argwhere(tables.connections["present"][..., lane])
        weights = tables.connections["weight"][..., lane]
        actual = {
            (coordinates[column], coordinates[3 + row]): weights[row, column]
            for row, column in pairs
        }
        expected = recursive_tree.build_network(
            values, budget, inputs, outputs, allow_cycles=rule == "pha"
        )
        assert actual == pytest.approx(expected, abs=1e-4)
        hidden_counts.add(len({row for row, _ in pairs if row < 16}))
    assert {0, 5, 14} <= hidden_counts

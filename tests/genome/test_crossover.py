"""Crossover, on hand-computed cases."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.genome.crossover import Crossover
from neoljax.genome.slots import Graph
from tests.genome.builders import KEYS, make_genome_with_innovations, replicate_genome


def cross_parents(crossover, primary_parent, secondary_parent):
    parents = (
        replicate_genome(primary_parent, KEYS.size),
        replicate_genome(secondary_parent, KEYS.size),
    )

    def cross_genomes(key, primary, secondary):
        return crossover.cross_graphs(key, Graph.from_genome(primary), secondary, np.True_)

    return jax.jit(jax.vmap(cross_genomes))(KEYS, *parents).links.genes


def test_crossover_keeps_primary_structure_and_mixes_values():
    connections = cross_parents(
        Crossover(average=0.4),
        make_genome_with_innovations([1, 2, 4], 1.0),
        make_genome_with_innovations([1, 3, 4, 5], 3.0),
    )
    assert (connections.id[:, :3] == np.array([[1, 2, 4]])).all()
    assert (connections.count == 3).all()
    weights = np.asarray(connections.attributes["weight"])
    assert (weights[:, 1] == 1).all()
    assert [np.mean(weights[:, 2] == w) for w in (1, 2, 3)] == pytest.approx(
        [0.3, 0.4, 0.3], abs=0.02
    )


@pytest.mark.parametrize(
    ("preset", "expected_fraction"), [("neat-2002", 0.75), ("neat-python", 0.875), (None, 0)]
)
def test_crossover_inherits_disabled_flag_at_preset_rate(preset, expected_fraction):
    crossover = nj.configure({"task": "xor"}, preset=preset).search.crossover
    connections = cross_parents(
        crossover,
        make_genome_with_innovations([1], 1.0),
        make_genome_with_innovations([1], 1.0, enabled=False),
    )
    assert 1 - connections.attributes["enabled"][:, 0].mean() == pytest.approx(
        expected_fraction, abs=0.02
    )

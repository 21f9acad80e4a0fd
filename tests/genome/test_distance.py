"""Compatibility distance, on hand-computed cases."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.genome.distance import Distance
from tests.genome.builders import SCHEMA, make_genome_with_innovations
from tests.helpers import (
    stack_genomes,
)


@pytest.mark.parametrize("capacity", [9, 40])
def test_distance_matches_example_of_neat_paper(capacity):
    pair = stack_genomes(
        [
            make_genome_with_innovations([1, 2, 3, 4, 5, 8], 1.0),
            make_genome_with_innovations([*range(1, 8), 9, 10], 1.5),
        ],
        SCHEMA,
        (2, capacity),
    )
    compute_distance = jax.jit(Distance.__call__)
    np.testing.assert_allclose(
        compute_distance(Distance(weight=0.4), pair, pair), [[0, 5.2], [5.2, 0]]
    )
    assert compute_distance(Distance(excess=10.0, weight=0.0), pair, pair)[0, 1] == 10 * 2 + 3
    assert compute_distance(Distance(weight=0.0, normalise_from=9), pair, pair)[
        0, 1
    ] == pytest.approx(5 / 9)


@pytest.mark.parametrize("formula", ["2002", "neat-python"])
def test_distance_counts_difference_in_rule_gene(formula):
    schema = SCHEMA.replace(gene_specs=nj.rules.Hebb(evolve_rate=True).gene_specs)
    pair = stack_genomes(
        [
            make_genome_with_innovations([1], 1.0, gain=1.0),
            make_genome_with_innovations([1], 1.0, gain=3.0),
        ],
        schema,
    )
    assert jax.jit(Distance(formula, weight=0.5))(pair, pair)[0, 1] == 1

"""Compatibility distance against neat-python."""

import jax
import pytest

from neoljax import GenomeSpec
from neoljax.genome.distance import Distance
from neoljax.genome.spec import GenomeSchema
from neoljax.network.activations import ACTIVATIONS
from neoljax.network.aggregations import AGGREGATIONS
from tests.helpers import stack_genomes

compute_distance = jax.jit(Distance.__call__)


@pytest.mark.oracle("distance")
def test_distance_matches_neat_python_in_both_directions(case, oracle):
    genomes = [other[side] for other in oracle["cases"] for side in "ab"]
    capacity = tuple(
        max(len(genome[gene_type]) for genome in genomes) + 1
        for gene_type in ("nodes", "connections")
    )
    spec = GenomeSpec(activations=tuple(ACTIVATIONS), aggregations=tuple(AGGREGATIONS))
    schema = GenomeSchema(spec, {}, case["a"]["num_inputs"], case["a"]["num_outputs"], False)
    pair = stack_genomes([case["a"], case["b"]], schema, capacity)
    distance = Distance(
        "neat-python", disjoint=case["disjoint_coefficient"], weight=case["weight_coefficient"]
    )
    expected = case["distance"]
    assert compute_distance(distance, pair, pair).ravel().tolist() == pytest.approx(
        [0, expected, expected, 0], abs=1e-5 * (1 + expected)
    )

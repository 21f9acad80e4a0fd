"""The bounded Hebbian rules."""

import math

import numpy as np
import pytest

import neoljax as nj
from neoljax.rules import Synapse
from tests.helpers import (
    make_connection,
    make_genome_dict,
    make_node,
)
from tests.rules.builders import (
    collect_outputs,
    load_exported_network,
    make_individual,
)


@pytest.mark.parametrize(("x", "y"), [(0.8, 0.5), (0.9, 0.1)])
def test_bounded_update_matches_four_published_formulas(x, y):
    w, g = 0.4, math.tanh(4 * (1 - abs(x - y)) - 2)
    hebb = (1 - w) * x * y
    expected_changes = [
        hebb,
        w * (x - 1) * y + hebb,
        w * x * (y - 1) + hebb,
        (1 - w) * g if g > 0 else w * g,
    ]
    genes = {"sign": 0.2, "speed": 0.6, "form": np.array([0.1, 0.3, 0.6, 0.9])}
    weights = nj.rules.Bounded().update(Synapse(-w, 0.0, x, y, 0.0, genes))[0]
    np.testing.assert_allclose(weights, -(w + 0.6 * np.array(expected_changes)), rtol=1e-5)


def test_bounded_samples_initial_weights_and_matches_export():
    nodes = [make_node(n, sign=0.9 * n, speed=0.9, form=0.9 - 0.5 * n) for n in range(2)]
    genome = make_genome_dict(
        3, 2, nodes, [make_connection(a, b, 7.0) for a in (-3, -2, -1) for b in (0, 1)]
    )
    network = make_individual(genome, rule="bounded")
    policy, other = network.start(), network.start(seed=1)
    assert (np.sign(policy.weights) == [-1, 1] * 3).all()
    assert len({*policy.weights, *other.weights}) == 12
    assert np.abs(policy.weights).max() < 0.1
    np.testing.assert_allclose(
        collect_outputs(load_exported_network(network)), collect_outputs(policy), atol=1e-5
    )
    assert 0.1 < np.abs(policy.weights).max() <= 1

"""Networks, activations and aggregations against neat-python."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from neoljax.network.activations import ACTIVATIONS
from neoljax.network.aggregations import AGGREGATIONS
from tests.helpers import EXECUTORS, make_connection, make_genome_dict, make_node
from tests.oracles.replay import ReplayShape

pytestmark = pytest.mark.oracle("networks")
TOLERANCE = {"atol": 2e-5, "rtol": 2e-5}


@pytest.mark.parametrize("executor", EXECUTORS)
def test_network_outputs_match_neat_python(case, oracle, executor):
    shape = ReplayShape.from_cases(oracle["cases"], "sequences")
    settings = {"genome.recurrent": case["network"]["network_type"] == "recurrent"}
    for count, sequence in enumerate(case["sequences"], 1):
        result = shape.replay_episodes(
            executor, case["genome"], case["sequences"][:count], settings
        )
        assert_allclose(result.outputs, sequence["outputs"], **TOLERANCE)


def test_activations_match_neat_python(oracle):
    table = oracle["activation_table"]
    assert table["values"].keys() == ACTIVATIONS.keys()
    for name, expected in table["values"].items():
        assert_allclose(
            ACTIVATIONS[name](jnp.array(table["z"])), expected, **TOLERANCE, err_msg=name
        )


@pytest.mark.parametrize("executor", EXECUTORS)
def test_aggregations_match_neat_python(oracle, executor):
    table = oracle["aggregation_table"]
    assert table["values"].keys() == AGGREGATIONS.keys()
    width = max(map(len, table["inputs"]))
    shape = ReplayShape(width, 1, (1, width), 1, 1, ("identity",), tuple(AGGREGATIONS))
    for name, results in table["values"].items():
        for values, expected in zip(table["inputs"], results, strict=True):
            connections = [make_connection(-1 - i, 0, value) for i, value in enumerate(values)]
            genome = make_genome_dict(
                width, 1, [make_node(0, activation="identity", aggregation=name)], connections
            )
            result = shape.replay_episodes(executor, genome, [{"inputs": np.ones((1, width))}], {})
            assert_allclose(
                result.outputs, [[expected]], **TOLERANCE, err_msg=f"{name} of {values}"
            )

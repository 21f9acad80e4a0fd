"""The outputs and the state of a directly encoded network, against closed forms."""

import math

import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from tests.helpers import make_connection, make_genome_dict, make_node


def start_policy(nodes, connections, **settings):
    experiment = nj.configure({"task": "xor", "genome.scale_inputs": False, **settings})
    genome = make_genome_dict(2, 1, nodes, connections)
    return nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0).start()


def collect_outputs(policy, *observations, reward=0.0):
    return [(policy.act(x, reward), policy.outputs[0])[1] for x in observations]


def test_node_without_inputs_outputs_activation_of_bias():
    policy = start_policy([make_node(0, 0.2)], [])
    assert collect_outputs(policy, [1, 1]) == pytest.approx([math.tanh(0.5)])
    policy = start_policy([make_node(0, 0.1), make_node(7, 0.2)], [make_connection(7, 0, 0.5)])
    expected = math.tanh(2.5 * (0.1 + 0.5 * math.tanh(0.5)))
    assert collect_outputs(policy, [1, 1]) == pytest.approx([expected])


def test_self_loop_retains_activation_until_reset():
    connections = [make_connection(-1, 0), make_connection(0, 0, 0.5)]
    policy = start_policy([make_node(0)], connections, **{"genome.recurrent": True})
    expected = math.tanh(1.25 * math.tanh(2.5))
    assert collect_outputs(policy, [1, 0], [0, 0])[1] == pytest.approx(expected)
    policy.reset()
    assert collect_outputs(policy, [0, 0], [0, 0]) == [0, 0]


@pytest.mark.parametrize("write_back", [False, True])
def test_rule_changes_enabled_weights_without_modifying_genome(write_back):
    connections = [
        make_connection(-1, 5, 0.2, innovation=0),
        make_connection(5, 0, 0.3, innovation=1),
        make_connection(-2, 0, enabled=False),
    ]
    settings = {"rule": "hebb", "rule.rate": 0.1, "write_back": write_back}
    policy = start_policy([make_node(0), make_node(5)], connections, **settings)
    first_output, second_output = collect_outputs(policy, [1, 1], [1, 1], reward=1.0)
    assert second_output > first_output
    learned_weights, initial_weights = policy.weights, np.float32([0.2, 0.3, 1])
    assert (learned_weights != initial_weights).tolist() == [True, True, False]
    policy.reset()
    assert (policy.weights == (learned_weights if write_back else initial_weights)).all()
    assert [connection["weight"] for connection in connections] == [0.2, 0.3, 1]


def test_act_rejects_observation_of_wrong_size_or_with_nan():
    policy = start_policy([make_node(0)], [make_connection(-1, 0)])
    with pytest.raises(nj.UsageError, match="2 inputs, but was given 1"):
        policy.act([1.0])
    with pytest.raises(nj.UsageError, match="finite"):
        policy.act([1.0, math.nan])

"""`record_lifetime`, against NumPy, Gymnasium and `score`."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import neoljax as nj
from neoljax.analysis import lifetime_recording
from neoljax.cli.main import main
from neoljax.experiment.plan import Cell
from neoljax.storage.networks.graphs import to_direct_encoding
from tests.helpers import make_connection, make_genome_dict, make_node

RATE, TRACE_DECAY, STEP_COUNT = 1e-3, 0.9, 140  # more steps than one compiled chunk has
SETTINGS = {
    "task": "gymnax:Pendulum-v1",
    "task.max_steps": STEP_COUNT,
    "episodes": 2,
    "rule": "hebb",
    "rule.rate": RATE,
    "genome.scale_inputs": True,
    "genome.scaled_activations": False,
}
# Node 9 is evaluated before node 4, and node 7 does not reach the output.
WEIGHTS = {"i0->h9": 0.7, "i2->h9": -0.4, "h9->h4": 0.5, "i1->h4": -0.3, "h4->o0": 0.8}
BIASES = {"h9": 0.3, "h4": -0.2, "o0": 0.1}


def make_network(settings=SETTINGS):
    nodes = [make_node(0, 0.1), make_node(4, -0.2), make_node(7), make_node(9, 0.3)]
    endpoints = (-1, 9), (-3, 9), (9, 4), (-2, 4), (4, 0)
    connections = [make_connection(*x, y) for x, y in zip(endpoints, WEIGHTS.values(), strict=True)]
    connections += [make_connection(-1, 7), make_connection(-1, 0, 9.0, enabled=False)]
    cell = Cell.from_experiment(nj.configure(settings))
    return nj.Individual(cell, make_genome_dict(3, 1, nodes, connections), 0, 0.0)


def simulate_episode(observations, rewards, weights):
    """Return the activations and the weights before each step, and update `weights` in place."""
    traces, activation_rows, weight_rows = dict.fromkeys(weights, 0.0), [], []
    for observation, previous_reward in zip(observations, [0, *rewards[:-1]], strict=True):
        weight_rows.append(dict(weights))
        values = dict(zip(["i0", "i1", "i2"], observation / [1, 1, 8], strict=True))
        for node, bias in BIASES.items():
            sources = {label: values[label[:2]] for label in weights if label.endswith(node)}
            values[node] = np.tanh(bias + sum(weights[x] * pre for x, pre in sources.items()))
            for label, pre in sources.items():
                traces[label] = TRACE_DECAY * traces[label] + pre * values[node]
                weights[label] += RATE * previous_reward * traces[label]
        activation_rows.append(values)
    return pd.DataFrame(activation_rows), pd.DataFrame(weight_rows)


def assert_matches_numpy(recording, *, keeps_weights):
    assert recording.node_labels == ("i0", "i1", "i2", "h4", "h9", "o0")
    assert sorted(recording.weight_labels) == sorted(WEIGHTS)
    weights = dict(WEIGHTS)
    for episode in range(2):
        table, weights = recording.table.loc[episode], weights if keeps_weights else dict(WEIGHTS)
        expected = simulate_episode(table["observations"].values, table["rewards"].values, weights)
        for name, frame in zip(("activations", "weights"), expected, strict=True):
            np.testing.assert_allclose(table[name][frame.columns], frame, atol=1e-3)
        assert table["rewards"].sum() == pytest.approx(recording.episode_returns[episode], 1e-5)
    final_weights = dict(zip(recording.weight_labels, recording.final_weights, strict=True))
    assert final_weights == pytest.approx(weights, abs=1e-3)
    assert max(abs(weights[label] - WEIGHTS[label]) for label in WEIGHTS) > 0.1


@pytest.fixture(scope="module")
def recording():
    return nj.record_lifetime(make_network(), lifetime=2, seed=5)


def test_activations_and_weights_match_numpy(recording):
    assert_matches_numpy(recording, keeps_weights=False)


def test_fitness_equals_score_of_same_lifetime(recording):
    assert recording.fitness == nj.score(make_network(), lifetimes=3, seed=5)[2]
    assert recording.episode_indices.tolist() == [0] * STEP_COUNT + [1] * STEP_COUNT
    assert recording.step_indices.tolist() == 2 * list(range(STEP_COUNT))


def test_reward_is_pendulum_cost_of_same_row(recording):
    cosine, sine, speed = recording.observations.T
    cost = np.arctan2(sine, cosine) ** 2 + 0.1 * speed**2 + 0.001 * recording.actions[:, 0] ** 2
    np.testing.assert_allclose(recording.rewards, -cost, atol=1e-4)
    np.testing.assert_allclose(recording.actions[:, 0], 2 * recording.activations[:, -1], atol=1e-6)


def test_command_writes_equal_arrays_and_does_not_overwrite(recording, tmp_path):
    source = str(nj.export(make_network(), tmp_path / "a.json"))
    command = ["record", source, "--lifetime", "2", "--seed", "5"]
    assert main(command) == main([*command, "--out", str(tmp_path / "a.csv")]) == 0
    with np.load(tmp_path / "a.npz") as arrays:
        np.testing.assert_equal(dict(arrays), vars(recording))
    table = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(table["weights.h9->h4"], recording.table["weights", "h9->h4"], 1e-6)
    assert {"episode", "step", "rewards", "observations.2", "activations.h4"} < set(table)
    assert main(command) == main([*command, "--out", str(tmp_path / "a.txt")]) == 2


def test_weights_beyond_limit_raise_unless_omitted(recording, monkeypatch):
    monkeypatch.setattr(lifetime_recording, "MAX_WEIGHT_VALUES", 100)
    with pytest.raises(nj.UsageError, match="weights=False"):
        nj.record_lifetime(make_network())
    omitted = nj.record_lifetime(make_network(), lifetime=2, seed=5, weights=False)
    assert omitted.weights.shape == (2 * STEP_COUNT, 0)
    np.testing.assert_array_equal(omitted.activations, recording.activations)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lifetime": -1}, "lifetime must be between"),
        ({"seed": 0.5}, "seed must be a whole number"),
        ({"weights": "no"}, "weights must be True or False"),
        ({"task": nj.tasks.Interface(3, 1)}, "no episodes to record"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.record_lifetime(make_network(), **options)


@pytest.mark.slow
def test_gymnasium_lifetime_matches_numpy_score_and_environment():
    network = make_network(SETTINGS | {"task": "gymnasium:Pendulum-v1", "write_back": True})
    recording = nj.record_lifetime(network, lifetime=1)
    assert_matches_numpy(recording, keeps_weights=True)
    assert recording.fitness == pytest.approx(nj.score(network, lifetimes=2)[1], rel=1e-5)
    env, (cosine, sine, speed) = gymnasium.make("Pendulum-v1").unwrapped, recording.observations[0]
    env.state = np.array([np.arctan2(sine, cosine), speed])
    observation, reward, *_ = env.step(recording.actions[0])
    np.testing.assert_allclose(recording.observations[1], observation, atol=1e-5)
    assert recording.rewards[0] == pytest.approx(reward, rel=1e-5)


def sample_network(settings):
    experiment = nj.configure({"search.population": 16} | settings)
    return nj.decode_genome(experiment, nj.ask(nj.init(experiment))[3])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "lunarlander"},
        {"task": "tmaze", "rule": "modulated", "genome.num_hidden": 3},
        {"task": "gymnax:Pendulum-v1", "rule": "structural", "genome.num_hidden": 2},
        {"task": "forager", "encoding": "mushroom-body", "rule": "dopamine", "search": "es"}
        | {"episodes": 2},
    ],
    ids=lambda settings: settings["task"],
)
def test_fitness_equals_score_for_other_agents(settings):
    network = sample_network(settings)
    assert nj.record_lifetime(network, lifetime=1).fitness == nj.score(network, lifetimes=2)[1]


@pytest.mark.slow
def test_shared_environment_equals_score_match():
    network = sample_network({"task": "navigation"})
    players = [network] * network.cell.experiment.task.agents_per_env
    expected = nj.score_match(players, lifetimes=2)[1, 0]
    assert nj.record_lifetime(network, lifetime=1).fitness == expected
    assert nj.record_lifetime(players, lifetime=1).fitness == expected


@pytest.mark.slow
def test_module_activations_match_numpy():
    network = sample_network({"task": "cartpole", "encoding": "mlp", "search": "es"})
    recording, genes = nj.record_lifetime(network, lifetime=1), network.genome["shared"]
    assert recording.fitness == nj.score(network, lifetimes=2)[1]
    kernel, bias = np.array(genes["weight@layers_0/kernel"]), np.array(genes["bias@layers_0/bias"])
    table, expected = recording.table, np.tanh(recording.activations[:, :4] @ kernel + bias)
    np.testing.assert_allclose(table["activations", "layers_0[5]"], expected[:, 5], atol=1e-5)
    assert (table["weights", "layers_0/kernel[2,5]"] == np.float32(kernel[2, 5])).all()


@pytest.mark.slow
def test_substrate_labels_match_exported_graph():
    network = sample_network({"task": "gymnax:Pendulum-v1", "encoding": "hyperneat"})
    graph, recording = to_direct_encoding(network), nj.record_lifetime(network)
    actual, expected = recording.table.iloc[0], nj.record_lifetime(graph).table.iloc[0]
    assert len(expected["weights"]) > 3
    np.testing.assert_allclose(actual[expected.index], expected, atol=1e-5)

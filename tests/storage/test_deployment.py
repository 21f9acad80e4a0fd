"""A deployed network takes the environment's observations and returns members of its space."""

import json
import math
import runpy

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import neoljax as nj
from neoljax.base import conversions
from neoljax.base.spaces import Box
from neoljax.experiment.plan import Cell
from neoljax.genome.spec import GenomeSpec
from neoljax.network.activations import BUILT_IN_ACTIVATIONS, Activations
from neoljax.network.output_ranges import create_output_map
from neoljax.tasks.gymnasium_spaces import flatten_spaces, read_spaces
from tests.helpers import make_connection, make_genome_dict, make_node

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Box(-0.1, 0.1, (2, 2), np.float64),
    spaces.Box(0, 255, (2,), np.uint8),
    spaces.Box(-1, 1, ()),
    spaces.MultiBinary((2, 2)),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 10], [-2, 0]], dtype=np.int16),
]
ACTION_SPACES.append(
    spaces.Dict([("z", spaces.Tuple(ACTION_SPACES[:3])), ("a", spaces.Tuple(ACTION_SPACES[3:]))])
)
OBSERVATION_SPACES = [
    *ACTION_SPACES,
    spaces.Text(4, charset="abc"),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (3,))]),
]


class SpacesEnv(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def step(self, action):
        self.action = action
        return self.observation_space.sample(), 0.0, False, False, {}


def make_network(experiment, seed=0):
    """Return a random network without hidden nodes."""
    schema, rng = experiment.schema, np.random.default_rng(seed)
    pairs = [
        (-1 - input_index, output_id)
        for input_index in range(schema.input_count)
        for output_id in range(schema.output_count)
    ]
    connections = [make_connection(*pair, rng.normal()) for pair in pairs]
    names = experiment.genome.activations
    nodes = [
        make_node(output_id, activation=names[output_id % len(names)])
        for output_id in range(schema.output_count)
    ]
    genome = make_genome_dict(schema.input_count, schema.output_count, nodes, connections)
    return nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0)


def load_export(network, tmp_path):
    return runpy.run_path(str(nj.export(network, tmp_path / "network.py")))["Network"]()


@pytest.mark.parametrize("space", OBSERVATION_SPACES, ids=lambda space: type(space).__name__)
def test_encode_observation_matches_gymnasium_flatten(space):
    codec = read_spaces(SpacesEnv(space, spaces.Discrete(2)))[2]
    space.seed(0)
    for observation in (space.sample() for _ in range(20)):
        expected = spaces.flatten(space, observation)
        np.testing.assert_array_equal(codec.encode_observation(observation), expected)
        np.testing.assert_array_equal(codec.encode_observation(expected), expected)


@pytest.mark.parametrize("space", ACTION_SPACES, ids=lambda space: type(space).__name__)
def test_decode_action_inverts_flatten_and_stays_in_space(space):
    _, flat_space, codec = read_spaces(SpacesEnv(spaces.Discrete(2), space))
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        values = spaces.flatten(space, action)
        np.testing.assert_array_equal(spaces.flatten(space, codec.decode_action(values)), values)
    if isinstance(flat_space, Box):
        for bound in (flat_space.low, flat_space.high):
            assert space.contains(codec.decode_action(np.float32(bound)))


def test_every_deployment_api_returns_training_action(tmp_path):
    space = ACTION_SPACES[-1]
    env = SpacesEnv(space, space)
    network = make_network(nj.Experiment(env))
    task, policy = network.cell.require_experiment().task, network.as_jax()
    flat_network = make_network(nj.Experiment(nj.tasks.Interface(task.observations, task.actions)))
    restored = nj.load_network(nj.export(network, tmp_path / "network.json"))
    assert type(restored.cell.require_experiment().task) is nj.tasks.Interface
    deployments = [
        network.start().act,
        restored.start().act,
        load_export(restored, tmp_path).act,
        lambda observation: policy.step(policy.init(), observation)[1],
    ]
    space.seed(0)
    for observation in (space.sample() for _ in range(3)):
        flat_action = flat_network.start().act(spaces.flatten(space, observation))
        flatten_spaces(env, task.codec).step(flat_action)
        expected = spaces.flatten(space, env.action)
        for act in deployments:
            action = act(observation)
            assert space.contains(action)
            np.testing.assert_allclose(spaces.flatten(space, action), expected, atol=1e-5)
    action = jax.jit(policy.step)(policy.init(), observation)[1]
    np.testing.assert_allclose(spaces.flatten(space, jax.device_get(action)), expected, atol=1e-5)


def test_invalid_observation_and_unsupported_space_are_rejected(tmp_path):
    network = make_network(nj.Experiment(SpacesEnv(spaces.Discrete(4), spaces.Discrete(2))))
    with pytest.raises(nj.UsageError, match="4 is outside"):
        network.start().act(4)
    with pytest.raises(nj.UsageError, match="observation space Sequence"):
        nj.Experiment(SpacesEnv(spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2)))
    path = nj.export(network, tmp_path / "network.json")
    document = json.loads(path.read_text())
    document["spaces"]["observations"]["sizes"] = [10**12]
    path.write_text(json.dumps(document))
    with pytest.raises(nj.UsageError, match="1000000000000 values where the network has 4"):
        nj.load_network(path)


@pytest.mark.parametrize(
    "bounds",
    [
        (-5, 5),
        (2, math.inf),
        pytest.param((-math.inf, -2), marks=pytest.mark.slow),
        pytest.param((-math.inf, math.inf), marks=pytest.mark.slow),
    ],
)
def test_map_output_covers_action_bounds_for_every_activation(bounds):
    nj.register_activation("shifted", lambda z: 3 + jax.nn.sigmoid(z))
    nj.register_activation("negative", lambda z: -jax.nn.relu(z))
    magnitudes = np.geomspace(1e-5, 1e5, 50_000)
    arguments = jnp.float32(
        np.r_[-magnitudes, magnitudes, 1 - magnitudes, np.linspace(-1.1, 21, 400_000)]
    )
    targets = np.linspace(*np.clip(bounds, -20, 20), 9)
    for name in sorted({*BUILT_IN_ACTIVATIONS, "shifted", "negative"}):
        for options in ({}, {"scaled_activations": False, "squash_outputs": True}):
            spec = GenomeSpec(action_mapping="full", **options)
            activations = Activations.from_names((name,), scaled=spec.scaled_activations)
            outputs = np.asarray(activations.functions[0](arguments))
            outputs = np.tanh(outputs) if spec.squash_outputs else outputs
            (output_range,), mapping = create_output_map(spec, activations)
            actions = conversions.map_output(outputs, output_range, bounds, mapping, np)
            errors = [np.nanmin(np.abs(actions - target)) for target in targets]
            assert max(errors) < 0.3, (name, options)
            assert bounds[0] <= np.nanmin(actions) <= np.nanmax(actions) <= bounds[1]


def test_each_output_uses_range_of_its_activation(tmp_path):
    task = nj.tasks.Interface(1, Box((-5, -5, 2), (5, 5, math.inf)))
    network = make_network(nj.configure({"task": task, "genome.activations": "tanh,sigmoid,relu"}))
    for act in (network.start().act, load_export(network, tmp_path).act):
        np.testing.assert_allclose(act([0.0]), [0, 0, 2], atol=1e-6)

"""Import and export of single networks."""

import json
import random
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import jax
import jax.numpy as jnp
import neat
import numpy as np
import pytest
from neat.export import export_network_json
from PIL import Image

import neoljax as nj
from neoljax.cli.main import main
from neoljax.experiment.plan import Cell
from neoljax.network.activations import ACTIVATIONS
from neoljax.network.aggregations import AGGREGATIONS
from neoljax.storage.networks import runtime
from neoljax.storage.networks.transpile import transpile_function
from tests.helpers import make_connection, make_genome_dict, make_node

SCRIPT_WITHOUT_JAX = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "flax", "neoljax"]))
from champion import Network
network, steps = Network(), json.load(sys.stdin)
print(json.dumps([[*network.act(*step).tolist(), *network.outputs] for step in steps]))
"""


@pytest.fixture(scope="module")
def plastic_network():
    """A recurrent plastic network with all transforms, a node without inputs and an unused node."""
    settings = {
        "task": "mountaincar-continuous",
        "rule": "oja",
        "rule.rate": 0.02,
        "rule.evolve_rate": True,
    }
    genome_settings = {
        "recurrent": True,
        "bias_input": True,
        "squash_outputs": True,
        "preactivation_limit": 1,
    }
    genome_settings |= {"activations": "tanh,gauss", "aggregations": "sum,max"}
    experiment = nj.configure(
        settings | {f"genome.{key}": value for key, value in genome_settings.items()}
    )
    nodes = [
        make_node(0, 0.1),
        make_node(4, -0.2, "gauss", aggregation="max"),
        make_node(7, 0.5),
        make_node(9),
    ]
    weights = {(-1, 4): 0.7, (-2, 0): -0.4, (4, 0): 0.5, (0, 4): -0.3, (0, 0): 0.2, (-3, 0): 0.1}
    weights |= {(7, 0): 1.0, (4, 9): 1.0}
    connections = [
        make_connection(*endpoints, weight, gain=1 + weight)
        for endpoints, weight in weights.items()
    ]
    connections.append(make_connection(-1, 0, 9.0, enabled=False, gain=1.0))
    return nj.Individual(
        Cell.from_experiment(experiment), make_genome_dict(3, 1, nodes, connections), 3, 1.5
    )


@pytest.fixture(scope="module")
def trajectory(plastic_network):
    """100 (observation, reward) pairs, and the action and outputs of `start()` for each."""
    rng, policy = np.random.default_rng(0), plastic_network.start()
    steps = [(rng.uniform([-1.2, -0.07], [0.6, 0.07]).tolist(), rng.normal()) for _ in range(100)]
    initial_weights = policy.weights
    rows = [[*policy.act(*step), *policy.outputs] for step in steps]
    assert np.abs(policy.weights - initial_weights).max() > 0.1
    return steps, np.array(rows)


def test_exported_python_reproduces_100_steps_without_jax(plastic_network, trajectory, tmp_path):
    nj.export(plastic_network, tmp_path / "champion.py")
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT_WITHOUT_JAX],
        input=json.dumps(trajectory[0]).encode(),
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    np.testing.assert_allclose(json.loads(process.stdout), trajectory[1], atol=1e-4)


def test_json_round_trip_preserves_genome_settings_and_actions(
    plastic_network, trajectory, tmp_path
):
    path = nj.export(plastic_network, tmp_path / "a.json")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    loaded = nj.load_network(path)
    assert loaded.genome == plastic_network.genome
    assert loaded.cell.settings == plastic_network.cell.settings | {
        "genome.scale_inputs": True,
        "genome.action_mapping": "bounded",
    }
    policy = loaded.start()
    np.testing.assert_array_equal(
        [policy.act(*step)[0] for step in trajectory[0]], trajectory[1][:, 0]
    )


def test_load_network_reads_format_1(plastic_network, trajectory):
    loaded_policy = nj.load_network(Path(__file__).parents[1] / "format-1" / "network.json").start()
    reference = plastic_network.with_settings({"genome.action_mapping": "unit"}).start()
    actions, expected = (
        [policy.act(*step)[0] for step in trajectory[0]] for policy in (loaded_policy, reference)
    )
    np.testing.assert_allclose(actions, expected, atol=1e-6)
    assert actions[0] == pytest.approx(0.631836, abs=1e-6)  # as release 0.1.0 computes it


def test_as_flax_reproduces_actions_and_matches_finite_difference_gradient(
    plastic_network, trajectory
):
    module, variables = nj.as_flax(plastic_network)
    steps = tuple(np.array(column, np.float32) for column in zip(*trajectory[0], strict=True))

    def compute_actions(variables):
        def step(state, inputs):
            return module.apply(variables, state, *inputs, method="step")

        return jax.lax.scan(step, module.apply(variables, method="birth"), steps)[1][:, 0]

    direction = jax.tree.map(jnp.ones_like, variables)
    perturb_actions = jax.jit(
        lambda t: compute_actions(jax.tree.map(lambda x, d: x + t * d, variables, direction))
    )
    np.testing.assert_allclose(perturb_actions(0.0), trajectory[1][:, 0], atol=1e-5)
    slope = (perturb_actions(1e-3)[:9].sum() - perturb_actions(-1e-3)[:9].sum()) / 2e-3
    assert float(jax.grad(lambda t: perturb_actions(t)[:9].sum())(0.0)) == pytest.approx(
        float(slope), rel=0.02
    )


def test_transpile_function_matches_jax_including_extreme_inputs():
    jax_functions = {
        function.__name__: function
        for function in (jax.nn.softplus, jax.nn.gelu, jax.nn.relu6, jnp.round, jnp.sqrt, jnp.sign)
    }
    z = np.array([-1e3, -2.5, -0.3, 0, 0.5, 1.5, 20, np.nan], np.float32)
    functions = list((ACTIVATIONS | jax_functions).items())
    expected = jax.jit(lambda z: [function(z) for _, function in functions])(z)
    for (name, function), values in zip(functions, expected, strict=True):
        exec(transpile_function("f", function, ["z"], name), namespace := dict(vars(runtime)))
        actual = [namespace["f"](x) for x in z.tolist()]
        np.testing.assert_allclose(actual, values, rtol=1e-5, atol=1e-6, err_msg=name)
    with pytest.raises(nj.UsageError, match="`lgamma`"):
        transpile_function("f", jax.lax.lgamma, ["z"], "It")


def test_graph_export_escapes_names_and_does_not_overwrite(plastic_network, tmp_path):
    names = {-1: 'x" -> <b>$y$\\'}
    dot = nj.export(plastic_network, tmp_path / "a.dot", names=names).read_text()
    assert 'label="x\\" -> <b>$y$\\\\"' in dot
    assert dot.count('" -> "') == 7  # excludes the unused node and the disabled connection
    assert (
        ET.parse(nj.export(plastic_network, tmp_path / "a.svg", names=names))
        .getroot()
        .tag.endswith("svg")
    )
    assert Image.open(nj.export(plastic_network, tmp_path / "a.png")).format == "PNG"
    with pytest.raises(nj.UsageError, match="exists"):
        nj.export(plastic_network, tmp_path / "a.dot")
    assert (tmp_path / "a.dot").read_text() == dot


def test_replay_has_one_frame_per_step_and_shows_motion(plastic_network, tmp_path):
    experiment = plastic_network.cell.require_experiment().with_settings({"task.max_steps": 30})
    gif = Image.open(
        nj.replay(
            nj.Individual(Cell.from_experiment(experiment), plastic_network.genome, 0, 0),
            tmp_path / "a.gif",
        )
    )
    first_frame = np.array(gif.convert("RGB"))
    gif.seek(30)
    assert gif.n_frames == 31
    assert (np.array(gif.convert("RGB"))[30:340] != first_frame[30:340]).any()


@pytest.mark.parametrize(
    ("corrupt_document", "message"),
    [
        (lambda document: document.update(neoljax_network=2), "Upgrade"),
        (lambda document: document.pop("genome"), "missing required field `genome`"),
        (lambda document: document.pop("neoljax_network"), "is not a network"),
        (lambda document: document["settings"].update({"rule": "this:s"}), "runs no code"),
        (lambda document: document["settings"].update({"genome.recurrent": False}), "form a cycle"),
        (lambda document: document["genome"]["nodes"].pop(1), "lacks"),
        (
            lambda document: document["genome"]["nodes"][0].update(activation="exec"),
            "Unknown activation",
        ),
        (lambda document: document["genome"]["connections"][0].update(weight="1"), "finite number"),
        (
            lambda document: document["genome"]["connections"][0].update(weight=np.nan),
            "finite number",
        ),
    ],
)
def test_invalid_network_file_is_rejected(
    corrupt_document, message, plastic_network, tmp_path, capsys
):
    corrupt_document(
        document := json.loads(nj.export(plastic_network, tmp_path / "a.json").read_text())
    )
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert main(["export", str(tmp_path / "a.json")]) == 2
    assert message in capsys.readouterr().err


def create_neat_python_genomes(feed_forward, count):
    classes = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet
    config = neat.Config(
        *classes, neat.DefaultStagnation, Path(__file__).parents[1] / "neat-configs" / "current.ini"
    )
    section = config.genome_config
    section.feed_forward, section.node_add_prob, section.conn_delete_prob = feed_forward, 0.5, 0.4
    section.activation_options, section.activation_mutate_rate = ["tanh", "sigmoid", "hat"], 0.3
    section.aggregation_options, section.aggregation_mutate_rate = list(AGGREGATIONS), 0.3
    genomes = list(neat.Population(config).population.values())[:count]
    for genome in genomes * 15:
        genome.mutate(section)
    network_class = neat.nn.FeedForwardNetwork if feed_forward else neat.nn.RecurrentNetwork
    return config, genomes, network_class


@pytest.mark.parametrize("feed_forward", [True, False])
def test_imported_network_matches_neat_python_outputs(feed_forward, tmp_path):
    config, genomes, network_class = create_neat_python_genomes(feed_forward, 12)
    inputs = np.random.default_rng(0).normal(size=(6, 4)).tolist()
    for genome in genomes:
        reference = network_class.create(genome, config)
        export_network_json(reference, tmp_path / "a.json")
        expected = [reference.activate(row) for row in inputs]
        for network in (nj.from_neat(genome, config), nj.load_network(tmp_path / "a.json")):
            exec(nj.export(network, tmp_path / "a.py", overwrite=True).read_text(), module := {})
            exported = module["Network"]()
            np.testing.assert_allclose(
                [exported.activate(row) for row in inputs], expected, atol=1e-5
            )
    policy = network.start()
    np.testing.assert_allclose([policy.act(row) for row in inputs], expected, atol=1e-4)


def test_starting_from_initializes_population_with_mutated_copies():
    config, (genome,), network_class = create_neat_python_genomes(True, 1)
    network, row = nj.from_neat(genome, config), [random.random() for _ in range(4)]
    task = nj.tasks.Interface(nj.tasks.Box([0] * 4, [9] * 4), 1)
    original, *mutants = nj.Population(nj.starting_from(nj.Experiment(task), network)).ask()
    assert original.activate(row) == pytest.approx(
        network_class.create(genome, config).activate(row), abs=1e-5
    )
    assert {len(mutant.connections) for mutant in mutants} == {len(genome.connections)}
    assert len({tuple(mutant.weights) for mutant in mutants}) > 100
    with pytest.raises(nj.UsageError, match="has 4 inputs, but the task needs 2"):
        nj.starting_from(nj.Experiment("xor"), network)

"""Continuous-time nodes, against closed forms, SciPy's ODE solver and neat-python's CTRNN."""

import copy
import json
import math
import pickle
import random
import warnings
from pathlib import Path

import chex
import jax
import neat
import numpy as np
import pytest
from neat.export import export_network_json
from scipy.integrate import solve_ivp

import neoljax as nj
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.experiment.validation import validate_experiment
from neoljax.storage.configs.config import ConfigWarning
from neoljax.storage.configs.reader import parse_config_file
from tests.executors.populations import GRAPH_SETTINGS, create_arguments
from tests.helpers import (
    assert_same_run,
    evaluate_on,
    make_connection,
    make_genome_dict,
    make_node,
)

CONTINUOUS = {"genome.continuous_time": True}
# The experiment of docs/how-to/ctrnn.md, whose programs it shares.
EXPERIMENT = nj.configure({"task": "cartpole-no-velocity"} | CONTINUOUS)
CURRENT_INI = (Path(__file__).parents[1] / "neat-configs" / "current.ini").read_text()
TIME_CONSTANT_KEYS = {
    "init_mean": 0.05,
    "init_stdev": 0.02,
    "init_type": "uniform",
    "min_value": 0.002,
    "max_value": 0.5,
    "mutate_rate": 0.4,
    "mutate_power": 0.03,
    "replace_rate": 0.07,
}
TIME_STEP = 0.02
INPUTS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)


def create_network(nodes, connections, settings, output_count=1):
    task = nj.tasks.Interface(1, output_count)
    experiment = validate_experiment(nj.configure({"task": task} | CONTINUOUS | settings))
    genome = make_genome_dict(1, output_count, nodes, connections)
    return Individual(Cell.from_experiment(experiment), genome, 0, math.nan)


def load_python_export(network, directory):
    exec(nj.export(network, directory / "a.py", overwrite=True).read_text(), module := {})
    return module["Network"]()


def run_in_jax(network, inputs):
    policy = network.start()
    return np.array([(policy.act(row), policy.outputs)[1] for row in inputs])


def create_integrators(time_constants, time_step):
    """Return one output for each time constant, whose target is `0.5 + 2 * input`."""
    return create_network(
        [make_node(i, 0.5, "identity", time_constant=x) for i, x in enumerate(time_constants)],
        [make_connection(-1, i, 2.0) for i in range(len(time_constants))],
        {"genome.activations": "identity", "genome.time_step": time_step},
        len(time_constants),
    )


@pytest.mark.parametrize("time_step", [1e-4, 0.1, 50.0])
def test_leaky_integrator_matches_closed_form_step_response(time_step, tmp_path):
    time_constants = np.array([1e-30, 0.001, 0.04, 1.0, 300.0])
    network = create_integrators(time_constants.tolist(), time_step)
    times = time_step * np.arange(1, 31)[:, None]
    expected = 2.5 * -np.expm1(-times / time_constants[None])
    exported = load_python_export(network, tmp_path)
    np.testing.assert_allclose(run_in_jax(network, [[1.0]] * 30), expected, rtol=1e-5)
    np.testing.assert_allclose([exported.activate([1]) for _ in times], expected, rtol=1e-9)
    exported.reset()
    np.testing.assert_allclose(exported.activate([1]), expected[0], rtol=1e-9)


def test_coupled_nodes_converge_to_ode_solution_at_first_order(tmp_path):
    weights, biases = np.array([[1.8, 0.4], [-0.4, 1.8]]), np.array([-1.1, -0.7])
    time_constants = np.array([0.5, 1.5])
    nodes = [make_node(i, biases[i], "sigmoid", time_constant=time_constants[i]) for i in (0, 1)]
    connections = [make_connection(j, i, weights[i, j]) for i, j in np.ndindex(2, 2)]
    nodes, connections = json.loads(json.dumps([nodes, connections]))  # Python floats

    def compute_derivative(_, values):
        return (1 / (1 + np.exp(-5 * (biases + weights @ values))) - values) / time_constants

    def measure_error(step_count):
        settings = {"genome.activations": "sigmoid", "genome.time_step": 4 / step_count}
        exported = load_python_export(create_network(nodes, connections, settings, 2), tmp_path)
        return abs([exported.activate([0]) for _ in range(step_count)][-1] - expected).max()

    expected = solve_ivp(compute_derivative, (0, 4), [0, 0], rtol=1e-11, atol=1e-13).y[:, -1]
    coarse_error, fine_error = measure_error(200), measure_error(2000)
    assert fine_error < 1e-4
    assert coarse_error / fine_error == pytest.approx(10, rel=0.1)


def test_rule_reads_integrated_value_of_target_node(tmp_path):
    network = create_network(
        [make_node(0, 0.0, "identity", time_constant=3.0)],
        [make_connection(-1, 0, 0.5)],
        {"genome.activations": "identity", "rule": "hebb", "rule.rate": 0.1},
    )
    value, weight, trace, decay, expected = 0.0, 0.5, 0.0, math.exp(-1 / 3), []
    for source in (inputs := INPUTS[:20, 0].tolist()):
        expected.append(value := decay * value + (1 - decay) * weight * source)
        trace = 0.9 * trace + source * value
        weight += 0.1 * 0.5 * trace
    for policy in (network.start(), load_python_export(network, tmp_path)):
        actual = [policy.act([source], 0.5)[0] for source in inputs]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_flax_gradient_of_time_constant_matches_closed_form():
    time_constants = np.array([1e-30, 0.001, 0.04, 1.0, 300.0])
    module, variables = nj.as_flax(create_integrators(time_constants.tolist(), 0.1))
    compute_gradient = jax.jit(jax.grad(lambda x: module.apply(x, np.ones(1, np.float32)).sum()))
    np.testing.assert_allclose(
        compute_gradient(variables)["params"]["time_constant"],
        -2.5 * np.exp(-0.1 / time_constants) * 0.1 / time_constants**2,
        rtol=1e-4,
        atol=1e-12,
    )
    negated = {"params": variables["params"] | {"time_constant": -np.float32(time_constants)}}
    np.testing.assert_allclose(jax.jit(module.apply)(negated, np.ones(1, np.float32)), 2.5)


def write_config(directory, keys, feed_forward=False):
    lines = "".join(f"\ntime_constant_{suffix} = {value}" for suffix, value in keys.items())
    text = CURRENT_INI.replace("[DefaultGenome]", f"[DefaultGenome]{lines}")
    text = "\n".join(
        f"feed_forward = {feed_forward}" if line.startswith("feed_forward") else line
        for line in text.splitlines()
    )
    (directory / "config").write_text(text)
    return directory / "config"


def read_neat_config(path):
    classes = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet
    return neat.Config(*classes, neat.DefaultStagnation, path)


@pytest.fixture(scope="module")
def neat_population(tmp_path_factory):
    """A `neat.Config`, and genomes with hidden nodes and time constants around `TIME_STEP`."""
    config = read_neat_config(write_config(tmp_path_factory.mktemp("ctrnn"), TIME_CONSTANT_KEYS))
    section = config.genome_config
    section.node_add_prob, section.conn_delete_prob, section.weight_mutate_power = 0.4, 0.2, 0.1
    section.activation_options, section.activation_mutate_rate = ["tanh", "sigmoid"], 0.3
    section.aggregation_options, section.aggregation_mutate_rate = ["sum", "max"], 0.3
    random.seed(0)
    genomes = list(neat.Population(config).population.values())[:6]
    for genome in genomes * 12:
        genome.mutate(section)
    return config, genomes


def run_in_neat_python(genome, config, inputs):
    """Step neat-python 2.0.0's CTRNN with the two corrections of its version 2.1.

    Its forward Euler step equals the exponential one at an adjusted time constant. It integrates
    the older of its two buffers and returns the other, so each result is copied to both.
    """
    network, outputs = neat.ctrnn.CTRNN.create(genome, config), []
    for node in network.node_evals.values():
        node.time_constant = 1 / -math.expm1(-TIME_STEP / node.time_constant)
    for row in inputs:
        network.advance(row, 1.0, 1.0)
        values = dict(network.values[network.active])
        for key, value in values.items():
            network.set_node_value(key, value)
        outputs.append([values[key] for key in network.output_nodes])
    return outputs


def test_imported_ctrnn_matches_neat_python_outputs(neat_population, tmp_path):
    config, genomes = neat_population
    time_constants = [node.time_constant for x in genomes for node in x.nodes.values()]
    assert min(time_constants) < TIME_STEP / 2 < 4 * TIME_STEP < max(time_constants)
    for genome in genomes:
        expected = run_in_neat_python(genome, config, INPUTS.tolist())
        reference, path = neat.ctrnn.CTRNN.create(genome, config), tmp_path / "theirs.json"
        export_network_json(reference, path, metadata={"time_step": TIME_STEP})
        network = nj.from_neat(genome, config, time_step=TIME_STEP)
        reloaded = nj.load_network(nj.export(network, tmp_path / "a.json", overwrite=True))
        for source in (nj.load_network(path), reloaded):
            exported = load_python_export(source, tmp_path)
            actual = [exported.activate(row) for row in INPUTS]
            np.testing.assert_allclose(actual, expected, atol=1e-6)  # tanh saturates as in float32
    assert np.std(expected) > 0.05
    np.testing.assert_allclose(run_in_jax(network, INPUTS), expected, atol=1e-5)


def test_unmodified_neat_python_ctrnn_is_approximated_at_half_its_time_step(
    neat_population, tmp_path
):
    config, genomes = neat_population
    time_step, inputs = 2e-5, INPUTS[:5].repeat(1000, 0).tolist()
    reference = neat.ctrnn.CTRNN.create(genomes[-1], config)
    expected = [reference.advance(row, time_step, time_step) for row in inputs]
    network = nj.from_neat(genomes[-1], config, time_step=time_step / 2)
    exported = load_python_export(network, tmp_path)
    assert np.std(expected) > 0.05
    np.testing.assert_allclose([exported.activate(row) for row in inputs], expected, atol=2e-3)


def test_import_without_valid_time_step_or_time_constant_is_refused(neat_population, tmp_path):
    config, genome = neat_population[0], copy.deepcopy(neat_population[1][0])
    export_network_json(neat.ctrnn.CTRNN.create(genome, config), tmp_path / "a.json")
    with pytest.raises(nj.UsageError, match="metadata has no time_step"):
        nj.load_network(tmp_path / "a.json")
    with pytest.raises(nj.UsageError, match="but time_step is None"):
        nj.from_neat(genome, config)
    with pytest.raises(nj.UsageError, match="time_step must be above 0, not 0"):
        nj.from_neat(genome, config, time_step=0)
    genome.nodes[0].time_constant = -1.0
    with pytest.raises(nj.UsageError, match="Node 0 needs a 'time_constant' above 0, not -1"):
        nj.from_neat(genome, config, time_step=TIME_STEP)


@pytest.mark.parametrize("keys", [TIME_CONSTANT_KEYS, {"init_mean": 0.3}, {"init_stdev": 0.3}])
def test_config_keys_match_values_that_neat_python_reads(keys, tmp_path):
    path = write_config(tmp_path, keys)
    with pytest.warns(ConfigWarning) as records:
        spec = validate_experiment(nj.read_config(path).experiment()).genome
    gene, section = spec.time_constant, read_neat_config(path).genome_config
    assert any("Set genome.time_step" in str(record.message) for record in records)
    assert spec.continuous_time
    assert [
        *(gene.mean, gene.stdev, gene.init, gene.low, gene.high),
        *(gene.mutate_rate, gene.mutate_power, gene.replace_rate),
    ] == [getattr(section, f"time_constant_{suffix}") for suffix in TIME_CONSTANT_KEYS]


@pytest.mark.parametrize(
    ("keys", "feed_forward", "reason"),
    [
        (TIME_CONSTANT_KEYS, True, "need feed_forward = False"),
        ({"init_mean": 1.0, "mutate_rate": 0.5}, False, "every time constant stays 1"),
    ],
)
def test_config_without_ctrnn_keeps_discrete_nodes_with_note(keys, feed_forward, reason, tmp_path):
    config = parse_config_file(write_config(tmp_path, keys, feed_forward))
    assert not validate_experiment(config.experiment()).genome.continuous_time
    assert sum(reason in note for note in config.notes) == len(keys)


@pytest.mark.slow
def test_population_evolves_time_constants_that_neat_python_can_read(tmp_path):
    path = write_config(tmp_path, TIME_CONSTANT_KEYS)
    with warnings.catch_warnings(action="ignore", category=ConfigWarning):
        experiment = nj.read_config(path).experiment(settings={"genome.time_step": TIME_STEP})
    population, config = nj.Population(experiment), read_neat_config(path)
    for _ in range(12):
        population.tell([genome.nodes[0].time_constant for genome in population.ask()])
    assert population.history["best"][0] <= 0.09  # the upper end of the initial distribution
    assert 0.25 < population.best.fitness <= 0.5
    genome = max(population.ask(), key=lambda genome: genome.size())
    expected = run_in_neat_python(genome, config, INPUTS.tolist())
    actual = [genome.activate(row) for row in INPUTS[:20]]
    genome = pickle.loads(pickle.dumps(genome))
    actual += [genome.activate(row) for row in INPUTS[20:]]
    np.testing.assert_allclose(actual, expected, atol=1e-6)  # tanh saturates as in float32


@pytest.mark.slow
def test_population_of_neat_config_warns_about_time_step(tmp_path):
    config = read_neat_config(write_config(tmp_path, TIME_CONSTANT_KEYS))
    with pytest.warns(ConfigWarning, match="use genome.time_step=1") as records:
        genome = nj.Population(config).ask()[0]
    assert records[0].filename == __file__
    exported = load_python_export(nj.from_neat(genome, config, time_step=TIME_STEP), tmp_path)
    expected = run_in_neat_python(genome, config, INPUTS.tolist())
    np.testing.assert_allclose([exported.activate(row) for row in INPUTS], expected, atol=1e-6)


def test_starting_from_transfers_time_settings_in_both_directions(neat_population):
    config, genomes = neat_population
    network = nj.from_neat(genomes[0], config, time_step=TIME_STEP)
    spec = nj.starting_from(nj.Experiment(nj.tasks.Interface(4, 1)), network).genome
    assert (spec.continuous_time, spec.time_step) == (True, TIME_STEP)
    assert spec.time_constant.mutate_power == pytest.approx(0.3 * TIME_STEP)
    discrete = create_network(
        [make_node(0)], [make_connection(-1, 0)], {"genome.continuous_time": False}
    )
    settings = {"task": nj.tasks.Interface(1, 1), "genome.time_constant.mean": 4} | CONTINUOUS
    spec = validate_experiment(nj.starting_from(nj.configure(settings), discrete)).genome
    assert spec.continuous_time
    assert json.loads(spec.ancestor)["nodes"][0]["time_constant"] == 4


class RuleWithTimeConstant(nj.rules.Rule):
    time_constant: nj.Gene = nj.Gene(per="node")

    def update(self, synapse):
        return synapse.weight + synapse.genes["time_constant"], synapse.trace


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"genome.time_step": 0}, "genome.time_step must be above 0, not 0"),
        ({"genome.time_constant.low": 0}, "genome.time_constant.low must be above 0, not 0"),
        ({"genome.time_constant.high": 0.5}, "genome.time_constant.mean=1.0 must lie between"),
        ({"genome.recurrent": False}, "but genome.recurrent=false"),
        ({"rule": RuleWithTimeConstant()}, "has a gene named time_constant"),
        *(
            ({"encoding": name}, f"needs the direct encoding, but is True with encoding={name}")
            for name in sorted(nj.encodings.ENCODINGS.keys() - {"direct"})
        ),
        *(
            ({"genome.continuous_time": None, key: 2}, f"{key}=2.0 has no effect without")
            for key in ("genome.time_step", "genome.time_constant.mean")
        ),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        validate_experiment(EXPERIMENT.with_settings(settings))


def test_time_step_sweep_shares_programs_and_resumed_run_equals_its_cell(tmp_path):
    sweep = nj.sweep(EXPERIMENT, grid={"genome.time_step": [0.5, 1]}, seeds=1, generations=6)
    assert sweep.compilations == 1
    assert sweep.runs[0].history["mean"][0] != sweep.runs[1].history["mean"][0]
    nj.evolve(EXPERIMENT, generations=3, out=tmp_path)
    assert_same_run(nj.resume(tmp_path, generations=6), sweep.runs[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpu", "fused", "pallas"])
def test_executor_matches_portable_executor(name):
    settings = {"task": "cartpole", "task.max_steps": 40, "rule": "oja", "rule.rate": 0.01}
    settings["genome.num_hidden"] = 2  # the most that Pallas unrolls in the tests
    arguments = create_arguments(GRAPH_SETTINGS | CONTINUOUS | settings, 128)
    expected = evaluate_on("portable", *arguments)
    assert len(set(expected.steps)) > 10
    chex.assert_trees_all_close(evaluate_on(name, *arguments), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"rule": name} for name in ("none", "modulated", "structural")]
    + [{"search": "es"}, {"search": "rtneat"}, {"task": "gymnasium:Pendulum-v1"}],
    ids=str,
)
def test_champion_matches_its_python_export(settings, tmp_path):
    experiment = nj.configure(
        {"task": "mountaincar-continuous", "search.population": 20, "genome.num_hidden": 2}
        | {"genome.time_constant.stdev": 0.1, "task.max_steps": 30}
        | CONTINUOUS
        | settings
    )
    champion = nj.evolve(experiment, generations=3).champion
    policy, exported = champion.start(), load_python_export(champion, tmp_path)
    for row in INPUTS[:25, : experiment.task.observations.size] / 20:
        np.testing.assert_allclose(policy.act(row, 0.5), exported.act(row, 0.5), atol=1e-4)

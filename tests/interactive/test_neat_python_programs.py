"""Programs written for neat-python: minimising, medians, pickling and checkpoints."""

import copy
import multiprocessing
import pickle
import re
import threading
from pathlib import Path

import jax.numpy as jnp
import neat
import numpy as np
import pytest
from neat.math_util import stat_functions

import neoljax as nj
from neoljax.cli.main import main
from neoljax.network.activations import ACTIVATIONS
from neoljax.search.neat.ranking import rank_by_species
from neoljax.search.neat.stagnation import StagnationState, update_stagnation
from neoljax.storage.configs.reader import parse_config_file

CONFIG_TEXT = (Path(__file__).parents[2] / "docs" / "how-to" / "config-xor").read_text()
INPUTS = [0.5, -0.25]
pytestmark = pytest.mark.filterwarnings("ignore::neoljax.storage.configs.config.ConfigWarning")


@pytest.fixture
def write_config(tmp_path):
    def write_file(**overrides):
        text = CONFIG_TEXT
        for key, value in ({"pop_size": 24} | overrides).items():
            text, count = re.subn(rf"(?m)^{key}\s*=.*", f"{key} = {value}", text)
            assert count == 1
        (tmp_path / "config").write_text(text)
        return tmp_path / "config"

    return write_file


def compute_loss(genome, config):
    return 1 + abs(neat.nn.FeedForwardNetwork.create(genome, config).activate(INPUTS)[0] - 0.4)


@pytest.mark.slow
def test_min_criterion_minimises_until_threshold(write_config):
    losses = []

    def evaluate_genomes(genomes, config):
        for _, genome in genomes:
            genome.fitness = compute_loss(genome, config)
        losses.append([genome.fitness for _, genome in genomes])

    population = nj.Population(write_config(fitness_criterion="min", fitness_threshold=1.0005))
    best_genome = population.run(evaluate_genomes, 200)
    min_losses = np.min(losses, axis=1)
    assert best_genome.fitness == min_losses[-1] <= 1.0005 < min_losses[:-1].min()
    assert (np.diff(min_losses) <= 0).all()
    np.testing.assert_allclose(population.history["best"], min_losses, rtol=1e-6)
    np.testing.assert_allclose(population.history["mean"], np.mean(losses, axis=1), rtol=1e-6)
    assert nj.score(best_genome, "xor", lifetimes=1).shape == (1,)


@pytest.mark.parametrize("criterion", ["max", "min"])
@pytest.mark.parametrize("function_name", stat_functions)
def test_species_fitness_matches_neat_python(write_config, criterion, function_name):
    path = write_config(fitness_criterion=criterion, species_fitness_func=function_name)
    search, sign = parse_config_file(path).experiment().search, -1 if criterion == "min" else 1
    members = [[9.0, 0.0, 10.0, 2.0], [7.0, 3.0, 4.0]]
    ranking = rank_by_species(
        sign * jnp.array(members[0] + members[1]), jnp.array([0] * 4 + [1] * 3), 2
    )
    actual = update_stagnation(
        search, ranking, StagnationState.init((2,)), StagnationState.init()
    ).species_stagnation.best_fitness
    expected = [stat_functions[function_name](values) for values in members]
    np.testing.assert_allclose(sign * actual, expected, rtol=1e-6)


def test_min_criterion_is_rejected_where_fitness_is_maximised(write_config, capsys, tmp_path):
    path = write_config(fitness_criterion="min", fitness_threshold="-inf")
    assert "target" not in parse_config_file(path).options
    with pytest.raises(nj.UsageError, match="fitness_criterion = min"):
        nj.evolve(parse_config_file(path).experiment("xor"))
    assert main(["config", str(path)]) == 0
    (tmp_path / "config.toml").write_text(capsys.readouterr().out)
    for command, file in (("run", path), ("sweep", path), ("run", tmp_path / "config.toml")):
        assert main([command, "xor", "--config", str(file)]) == 2
        assert "fitness_criterion = min" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_stagnation": 40}, "search.max_stagnation was 20 and is 40"),
        ({"survival_threshold": 0.5}, r"\(survival_threshold\) was 0.2 and is 0.5"),
        pytest.param(
            {"fitness_criterion": "min"},
            r"\(fitness_criterion\) was None and is True",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_restore_error_names_changed_setting(write_config, tmp_path, overrides, message):
    nj.Population(write_config()).save(tmp_path / "checkpoint")
    with pytest.raises(nj.UsageError, match=message):
        nj.Population(write_config(**overrides)).restore(tmp_path / "checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run_class", "search", "key"),
    [(nj.Team, "rtneat", "maturity"), (nj.Content, "cgneat", "slots")],
)
def test_restore_error_of_team_or_content_names_changed_setting(run_class, search, key, tmp_path):
    experiment = nj.configure({"task": "weapons", "search": search, f"search.{key}": 2})
    run_class(experiment).save(tmp_path / "checkpoint")
    with pytest.raises(nj.UsageError, match=f"search.{key} was 2 and is 3"):
        run_class(experiment.with_settings({f"search.{key}": 3})).restore(tmp_path / "checkpoint")
    with pytest.raises(nj.UsageError, match=r"not saved by a population\.$"):
        nj.Population(nj.Experiment("xor")).restore(tmp_path / "checkpoint")


@pytest.fixture
def plastic_experiment(monkeypatch):
    """An experiment whose activation and rule no other process can import."""

    class LocalRule(nj.rules.Rule):
        def update(self, synapse):
            return synapse.weight + 0.25 * synapse.pre, synapse.trace

    monkeypatch.setitem(ACTIVATIONS, "doubled", lambda z: 2 * z)
    settings = {"genome.activations": "doubled", "search.population": 4}
    return nj.Experiment(nj.tasks.Interface(2, 1), LocalRule()).with_settings(settings)


def compute_expected_outputs(genome, step_count):
    weights = np.array([genome.connections[key, 0].weight for key in (-1, -2)])
    return [
        2 * (genome.nodes[0].bias + (weights + 0.25 * step * np.array(INPUTS)) @ INPUTS)
        for step in range(step_count)
    ]


def compute_third_output(genome, config):
    assert "doubled" not in ACTIVATIONS
    network = neat.nn.FeedForwardNetwork.create(genome, config)
    assert network.activate(INPUTS) == pytest.approx(genome.activate(INPUTS))
    return [genome.activate(INPUTS) for _ in range(2)][-1][0]


@pytest.mark.slow
def test_parallel_evaluator_runs_custom_functions_in_spawned_worker(
    plastic_experiment, monkeypatch
):
    monkeypatch.setattr(neat.parallel, "Pool", multiprocessing.get_context("spawn").Pool)
    population = nj.Population(plastic_experiment)
    genomes = population.ask()
    with neat.ParallelEvaluator(1, compute_third_output, timeout=120) as evaluator:
        evaluator.evaluate([(genome.key, genome) for genome in genomes], population.config)
    expected = [compute_expected_outputs(genome, 3)[-1] for genome in genomes]
    np.testing.assert_allclose([genome.fitness for genome in genomes], expected, rtol=1e-6)


@pytest.mark.parametrize("copy_genome", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_keeps_learned_weights_and_exports(plastic_experiment, copy_genome, tmp_path):
    genome = nj.Population(plastic_experiment).ask()[0]
    genome.activate(INPUTS)
    duplicate, expected = copy_genome(copy_genome(genome)), compute_expected_outputs(genome, 2)
    assert duplicate.activate(INPUTS) == genome.activate(INPUTS) == pytest.approx(expected[1:])
    duplicate.reset()
    assert duplicate.activate(INPUTS) == pytest.approx(expected[:1])
    first, second = (nj.export(x, tmp_path / f"{id(x)}.py") for x in (genome, duplicate))
    assert first.read_text() == second.read_text()


def test_genome_of_unpicklable_experiment_runs_and_rejects_export(plastic_experiment, monkeypatch):
    lock = threading.Lock()
    monkeypatch.setitem(ACTIVATIONS, "doubled", lambda z: lock and 2 * z)
    genome = pickle.loads(pickle.dumps(nj.Population(plastic_experiment).ask()[0]))
    assert genome.activate(INPUTS) == pytest.approx(compute_expected_outputs(genome, 1))
    with pytest.raises(nj.UsageError, match=r"pickled without its experiment.*lock"):
        _ = genome.individual


def test_write_back_rejects_genomes_that_ran_only_as_copies(plastic_experiment):
    population = nj.Population(plastic_experiment.replace(write_back=True))
    fitness = [copy.deepcopy(genome).activate(INPUTS)[0] for genome in population.ask()]
    with pytest.raises(nj.UsageError, match="write_back=true"):
        population.tell(fitness)

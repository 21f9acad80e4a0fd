"""Selection by `search.objectives`, and the Pareto front of a run."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

import neoljax as nj
from neoljax.cli.main import main
from neoljax.experiment.validation import validate_experiment
from neoljax.lifetime import descriptors
from neoljax.search.neat.offspring import allocate_offspring
from neoljax.search.neat.ranking import rank_by_species
from neoljax.search.objectives import FrontState, Objective, score_objectives
from tests.helpers import assert_same_run, make_genome_dict, make_node, stack_genomes

EXPERIMENT = nj.configure({"task": "xor", "search.objectives": "fitness,links"})


class Truncation(nj.Search):
    def select(self, keys, fitness):
        order, index = jnp.argsort(-fitness), jnp.arange(self.population)
        is_elite = index < 20
        parent = jnp.where(is_elite, order, order[nj.random.integer(keys, 20)])
        return nj.Parents(parent, mutates=~is_elite)


class CountingState(nj.SearchState):
    count: jax.Array


class CustomTell(Truncation):
    def init(self, key, schema, capacity):
        return CountingState(**vars(super().init(key, schema, capacity)), count=jnp.int32(0))

    def tell(self, key, schema, state, outcome):
        state, scores = self.compute_selection_scores(schema, state, outcome)
        keys = nj.random.fold(key, jnp.arange(self.population))
        state = replace(state, count=state.count + 1)
        return self.offspring(keys, schema, state, state.genomes, self.select(keys, scores))


class DeclaredCustomTell(CustomTell):
    supports_objectives = True


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pareto")
    return nj.evolve(EXPERIMENT, generations=100, out=directory), directory


def compute_costs(table: pd.DataFrame) -> np.ndarray:
    return np.c_[-table.fitness, table.links]


def assert_is_front(costs: np.ndarray) -> None:
    assert len(NonDominatedSorting().do(costs)) == 1
    assert len(np.unique(costs, axis=0)) == len(costs) > 1


def assert_weakly_dominates(costs: np.ndarray, previous: np.ndarray) -> None:
    # XOR adds its four rewards in a random order, which changes the last bits of the fitness.
    assert all((costs <= point + 1e-6).all(1).any() for point in previous)


def test_scores_follow_front_then_crowding_with_duplicates_and_invalid_last():
    # The first front is rows 0 to 4, where row 4 repeats row 1. Rows 6 and 7 are invalid.
    fitness = jnp.array([0.0, 1.0, 3.0, 10.0, 1.0, 0.5, jnp.nan, 20.0])
    values = {"fitness": fitness, "cost": jnp.array([0, 1, 3, 10, 1, 5, 0, jnp.inf])}
    objectives = [Objective.parse_text(text) for text in ("fitness", "-cost")]
    genomes = stack_genomes([make_genome_dict(2, 1, [make_node(0)], [])] * 8, EXPERIMENT.schema)

    @jax.jit
    def score_genomes(genomes, values):
        front = FrontState.init(genomes, objectives, 3)
        return score_objectives(objectives, values, genomes, values["fitness"], front)

    front, scores = score_genomes(genomes, values)
    np.testing.assert_allclose(scores, np.array([5, 1, 4, 6, 3, 2, -np.inf, -np.inf]) / 6)
    assert (front.indices.tolist(), int(front.size)) == ([3, 0, 2], 4)
    assert front.values["cost"].tolist() == [10, 0, 3]


@pytest.mark.parametrize("selection", ["2002", "neat-python"])
def test_allocation_reserves_offspring_for_the_front(selection):
    search = nj.NEAT(population=12, max_species=6, selection=selection)
    front_counts, species = jnp.array([2, 2, 1, 1, 0, 0]), jnp.arange(12) // 2

    @jax.jit
    def allocate_counts(scores):
        ranking = rank_by_species(scores, species, 6)
        return allocate_offspring(search, ranking, jnp.ones(6, bool), front_counts)

    counts = allocate_counts(jnp.arange(12.0))
    assert counts.sum() == 12
    assert (counts >= front_counts).all()


def test_front_of_xor_spans_no_links_to_a_minimal_solution(stored_run):
    run, _ = stored_run
    front, table = run.pareto_front, run.pareto_front.table
    assert_is_front(compute_costs(table))
    assert table.links.tolist() == [individual.links for individual in front]
    assert table.fitness.is_monotonic_decreasing
    assert (front[0].fitness, len(front)) == (run.best_fitness, run.history["front_size"][-1])
    # A constant output has a squared error of at least 1.
    assert (front[-1].links, front[-1].fitness) == (0, pytest.approx(3, abs=0.01))
    assert table.links[table.fitness > 3.9].min() <= 6


def test_neat_never_loses_a_point_of_the_front_and_resumes_identically(stored_run, tmp_path):
    previous = nj.evolve(EXPERIMENT, generations=10, out=tmp_path).pareto_front.table
    for generations in (11, 30, 100):
        run = nj.resume(tmp_path, generations=generations)
        assert_weakly_dominates(compute_costs(run.pareto_front.table), compute_costs(previous))
        previous = run.pareto_front.table
    assert_same_run(run, stored_run[0])
    pd.testing.assert_frame_equal(previous, stored_run[0].pareto_front.table)


def test_loaded_front_equals_the_returned_one_and_is_plotted(stored_run):
    run, directory = stored_run
    table, loaded = run.pareto_front.table, nj.load(directory)
    pd.testing.assert_frame_equal(loaded.pareto_front.table, table)
    assert pd.read_csv(directory / "pareto_front.csv").links.tolist() == table.links.tolist()
    axes = nj.plots.pareto_front(loaded).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("links (minimised)", "fitness (maximised)")
    assert set(map(tuple, axes.collections[0].get_offsets().tolist())) == set(
        zip(table.links, table.fitness, strict=True)
    )
    with pytest.raises(nj.UsageError, match="column 'link'"):
        nj.plots.pareto_front(run, x="link")
    with pytest.raises(nj.UsageError, match="has no Pareto front"):
        nj.plots.pareto_front(replace(run, kept={}))


def test_plus_separates_the_objectives_of_a_grid_cell():
    assert nj.configure({"task": "xor", "search.objectives": "fitness+links"}) == EXPERIMENT


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.objectives": "fitness,link"}, "unknown objective 'link'"),
        ({"search.objectives": "fitness,behaviour9"}, "unknown objective 'behaviour9'"),
        ({"search.objectives": "fitness,-links"}, "direction of links is built in"),
        ({"search.objectives": "radius,-radius"}, "both maximizes and minimizes radius"),
        ({"search.objectives": "links"}, r"write fitness\+links"),
        ({"search.objectives": ""}, "one or more names"),
        ({"search.objectives": "fitness", "search.front_limit": 5}, "front_limit=5 has no effect"),
        ({"task": "sphere", "encoding": "vector"}, "have no nodes or links"),
        ({"search": "es"}, "search.objectives"),
        *(
            ({"search": search}, "cannot select by search.objectives=fitness,links")
            for search in ("rtneat", "cgneat", "map-elites", "exponential-weights", CustomTell())
        ),
    ],
)
def test_invalid_objectives_are_refused_before_compiling(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        validate_experiment(
            nj.configure({"task": "xor", "search.objectives": "fitness,links"} | settings)
        )


@pytest.mark.slow
@pytest.mark.parametrize("search_class", [Truncation, DeclaredCustomTell])
def test_custom_search_selects_by_the_objectives(search_class):
    search = search_class(objectives=("fitness", "links"))
    run = nj.evolve(nj.Experiment("xor", search=search), generations=100)
    assert_is_front(compute_costs(run.pareto_front.table))
    assert run.pareto_front[-1].links == 0
    assert run.history["links"][-1] < 8 and run.best_fitness > 3.3


@pytest.mark.slow
def test_registered_descriptor_is_a_minimized_objective(tmp_path, monkeypatch):
    monkeypatch.setattr(descriptors, "_CUSTOM_DESCRIPTORS", {})
    nj.register_descriptor("offset", lambda network, behaviour: jnp.abs(behaviour[0]))
    objectives = "fitness,-offset,hidden"
    experiment = nj.configure({"task": "sphere", "task.size": 2, "search.objectives": objectives})
    run = nj.evolve(experiment, generations=20, out=tmp_path)
    table = run.pareto_front.table
    assert len(NonDominatedSorting().do(np.c_[-table.fitness, table.offset, table.hidden])) == 1
    assert 0 <= table.offset.min() < 0.01 < table.offset[0]
    assert nj.figures(run)["Pareto front"].axes[1].get_ylabel() == "hidden (minimised)"
    monkeypatch.delitem(descriptors._CUSTOM_DESCRIPTORS, "offset")
    pd.testing.assert_frame_equal(nj.load(tmp_path).pareto_front.table[table.columns], table)
    with pytest.raises(nj.UsageError, match="needs the descriptor 'offset'"):
        nj.resume(tmp_path, generations=21)


@pytest.mark.slow
def test_population_accepts_objective_values_and_a_minimized_fitness():
    search = nj.NEAT(objectives=("fitness", "-cost"), minimise=True)
    population = nj.Population(nj.Experiment(nj.tasks.Interface(1, 1), search=search))
    with pytest.raises(nj.UsageError, match="needs the descriptors cost"):
        population.tell(np.zeros(search.population))
    for _ in range(20):
        x = np.array([network.activate([1.0])[0] for network in population.ask()])
        population.tell(1e9 + (x - 0.2) ** 2, (x[:, None] - 0.6) ** 2)
    # The Pareto set of Schaffer's problem is the interval between the two minima.
    table = population.pareto_front.table
    x = 0.6 - np.sqrt(table.cost)
    assert len(table) >= 50
    assert (x.min(), x.max()) == pytest.approx((0.2, 0.6), abs=0.01)
    np.testing.assert_allclose(table.fitness - 1e9, (x - 0.2) ** 2, atol=0.005)


@pytest.mark.slow
def test_command_line_sweeps_over_objectives(stored_run, tmp_path):
    grid = "search.objectives=fitness,fitness+links"
    options = ["--seeds", "1", "--generations", "100", "--out", str(tmp_path)]
    assert main(["sweep", "xor", "--grid", grid, *options]) == 0
    single, multiple = nj.load(tmp_path).runs
    assert single.pareto_front is None
    assert_same_run(multiple, stored_run[0])
    assert multiple.history["links"][-1] < single.history["links"][-1] / 1.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"search.selection": "2002", "search.population_stagnation": 2, "search.elitism": 0},
        {"search.max_stagnation": 1, "search.species_elitism": 0, "search.size_headroom": 0},
    ],
)
def test_front_is_that_of_the_generation_and_survives_stagnation(settings):
    experiment = EXPERIMENT.with_settings(settings)
    state, previous = nj.init(experiment), np.empty((0, 2))
    evaluate = jax.jit(nj.evaluate)
    for _ in range(40):
        outcome = evaluate(experiment, state)
        links = nj.ask(state).links.attributes["enabled"].sum(1)
        costs = np.c_[-outcome.fitness, links]
        state, _ = nj.tell(experiment, state, outcome.fitness)
        expected = np.unique(costs[NonDominatedSorting().do(costs)[0]], axis=0)
        front = state.search.objective_state.front
        actual = np.c_[-front.fitness, front.values["links"]][: int(front.size)]
        np.testing.assert_array_equal(np.unique(actual, axis=0), expected)
        assert_weakly_dominates(expected, previous)
        previous = expected

"""The contract of `AbstractSearch`, for every entry of `SEARCHES`."""

import functools

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.base.stored_keys import flatten_state, restore_state
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.lifetime.spec import Outcome
from neoljax.search import SEARCHES, create_search, get_search_name
from neoljax.search.growth import find_genome_batches
from neoljax.search.steady_state.rounds import SteadyStateSearch
from tests.helpers import assert_same_run
from tests.search.compilation import jit_unoptimized

KEY, POPULATION_SIZE = np.uint32(0), 8
GENERATIONAL_SEARCHES = [name for name, search in SEARCHES.items() if not search.is_steady_state]
EXTRA_SETTINGS = {
    "ipop-cma-es": {"search.max_doublings": 1},
    "rtneat": {"search.maturity": 20},
    "odneat": {
        "task": "navigation",
        "task.robots": POPULATION_SIZE,
        "task.first_energy": 5,
        "search.maturity": 20,
    },
}
FITNESS = np.float32([3, 7, 1, 5, 8, 2, 6, 4])
IS_INVALID = np.arange(POPULATION_SIZE) % 4 == 0


def make_experiment(name):
    settings = {"task": "cartpole", "search": name, "search.population": POPULATION_SIZE}
    return nj.configure(settings | {"task.max_steps": 20} | EXTRA_SETTINGS.get(name, {}))


def make_outcome(search, fitness):
    descriptors = (np.arange(POPULATION_SIZE, dtype=np.float32),) * len(search.descriptor_names)
    return Outcome.from_fitness(fitness)._replace(descriptors=descriptors)


@functools.cache
def trace_generation(name):
    """Return the abstract initial state, the next state and the metrics of one generation."""
    experiment = make_experiment(name)
    search, state = experiment.search, jax.eval_shape(lambda: nj.init(experiment))
    if search.is_steady_state:
        next_state, stats = jax.eval_shape(lambda state: nj.step(experiment, state), state)
        return state.search, next_state.search, stats.metrics
    next_state, info = jax.eval_shape(
        search.tell, KEY, experiment.schema, state.search, make_outcome(search, FITNESS)
    )
    return state.search, next_state, info.metrics or {}


@functools.cache
def compile_tell(name):
    """Return a search, its initial state and a `tell` that fails if it is traced a second time.

    The genomes are vectors, so no structural mutation is compiled.
    """
    search = create_search(name).replace(population=POPULATION_SIZE)
    if name == "ipop-cma-es":  # each doubling compiles an update of its own
        search = search.replace(max_doublings=0)
    schema = nj.configure({"task": "sphere", "encoding": "vector"}).schema
    capacity = choose_initial_capacity(schema, POPULATION_SIZE)
    state = jax.device_get(jit_unoptimized(lambda key: search.init(key, schema, capacity))(KEY))

    chex.clear_trace_counter()  # chex counts by source code, which all searches share here

    @jit_unoptimized
    @chex.assert_max_traces(n=1)
    def call_tell(search, state, outcome):
        return search.tell(KEY, schema, state, outcome)[0]

    def tell(search, state, fitness):
        return jax.device_get(call_tell(search, state, make_outcome(search, fitness)))

    return search, state, tell


@pytest.mark.parametrize("name", SEARCHES)
class TestSearchContract:
    def test_registry_name_round_trips(self, name):
        assert get_search_name(create_search(name)) == name

    def test_generation_preserves_population_size_and_state_structure(self, name):
        state, next_state, _ = trace_generation(name)
        chex.assert_tree_shape_prefix(state.genomes, (POPULATION_SIZE,))
        chex.assert_trees_all_equal_shapes_and_dtypes(state, next_state)

    def test_metrics_are_scalars_named_by_metric_names(self, name):
        metrics = trace_generation(name)[2]
        assert sorted(metrics) == sorted(make_experiment(name).search.metric_names)
        assert all(value.shape == () for value in metrics.values())

    def test_stored_genome_count_covers_genomes_in_state(self, name):
        batch_sizes = [x.nodes.id.shape[0] for x in find_genome_batches(trace_generation(name)[0])]
        # The single template genome of a vector search is not counted.
        actual = sum(size for size in batch_sizes if size > 1) - POPULATION_SIZE
        assert actual <= make_experiment(name).search.stored_genome_count

    def test_capabilities_agree_with_methods(self, name):
        experiment, state = make_experiment(name), trace_generation(name)[0]
        search = experiment.search
        assert search.is_steady_state == isinstance(search, SteadyStateSearch)
        assert (search.get_archive(state) is not None) == (search.champion_source == "archive")
        collections = jax.eval_shape(lambda x: search.get_collections(experiment.task, x), state)
        assert bool(collections) == search.has_collections
        for collection in collections.values():
            chex.assert_tree_shape_prefix(collection, collection.fitness.shape)
        if search.champion_source != "recent":
            get_candidates = functools.partial(search.get_champion_candidates, count=3)
            candidates = jax.eval_shape(
                get_candidates, experiment.schema, state, np.float32(0), np.int32(0)
            )
            chex.assert_tree_shape_prefix(candidates, candidates.fitness.shape)
            assert 1 <= candidates.fitness.size <= 3

    @pytest.mark.slow
    def test_resumed_run_matches_uninterrupted_run(self, name, tmp_path):
        experiment = make_experiment(name)
        nj.evolve(experiment, generations=3, out=tmp_path / "run")
        actual = nj.resume(tmp_path / "run", generations=6)
        assert_same_run(actual, nj.evolve(experiment, generations=6))

    @pytest.mark.slow
    def test_topology_changes_only_if_can_add_genes(self, name):
        experiment = make_experiment(name)
        if hasattr(experiment.search, "add_node"):
            experiment = experiment.with_settings({"search.add_node": 1})
        initial_state = state = nj.init(experiment)
        for _ in range(3):
            state, _ = nj.step(experiment, nj.grow(experiment, state))
        has_grown = nj.ask(state).nodes.count.max() > nj.ask(initial_state).nodes.count.max()
        assert has_grown == experiment.search.can_add_genes


@pytest.mark.parametrize("name", GENERATIONAL_SEARCHES)
class TestGenerationalSearchContract:
    def test_invalid_fitness_is_treated_as_negative_infinity(self, name):
        search, state, tell = compile_tell(name)
        expected, *invalid, best = (
            flatten_state(tell(search, state, np.where(IS_INVALID, np.float32(value), FITNESS)))
            for value in (-np.inf, np.nan, np.inf, 100)
        )
        np.testing.assert_equal(invalid, [expected] * 2)
        assert not any(np.isnan(leaf).any() for leaf in expected.values())
        assert any(not np.array_equal(best[key], expected[key]) for key in expected)

    def test_fitness_offset_changes_no_genome_unless_declared(self, name):
        search, state, tell = compile_tell(name)
        expected, actual = (tell(search, state, FITNESS + offset).genomes for offset in (0, 64))
        if not search.depends_on_fitness_offset:
            chex.assert_trees_all_equal(actual, expected)

    def test_mean_fitness_is_arithmetic_unless_declared(self, name):
        search, state, tell = compile_tell(name)
        mean = jax.jit(search.compute_mean_fitness)(tell(search, state, FITNESS), FITNESS)
        assert (float(mean) != pytest.approx(FITNESS.mean())) == search.has_weighted_mean

    def test_restored_state_continues_identically(self, name):
        search, initial_state, tell = compile_tell(name)
        state = tell(search, initial_state, FITNESS)
        restored = restore_state(initial_state, flatten_state(state))
        chex.assert_trees_all_equal(*(tell(search, x, FITNESS[::-1]) for x in (restored, state)))

    def test_changing_numeric_settings_does_not_retrace(self, name):
        search, state, tell = compile_tell(name)
        tell(search, state, FITNESS)
        tell(jax.tree.map(lambda x: x / 2 if isinstance(x, float) else x, search), state, FITNESS)

"""odNEAT: internal populations, tabu lists, communication and replacement."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from PIL import Image
from scipy.stats import mannwhitneyu

import neoljax as nj
from neoljax.cli.main import main
from neoljax.experiment import growth
from neoljax.search.steady_state.robot_memory import EMPTY, InternalPopulation, TabuList
from tests.helpers import assert_same_run, list_genome_dicts
from tests.search.compilation import jit_unoptimized

SWARM = nj.configure({"task": "navigation"}, preset="odneat")


def test_internal_population_keeps_species_consistent_under_eviction():
    @jax.jit
    def add_genome(population, genome, is_compatible, fitness):
        robots = np.ones(8, bool)
        population, evicted = population.evict_worst(genome, robots)
        population = population.add_genome(genome, is_compatible, robots)
        return population.record_energy(population.match_genome(genome), fitness), evicted

    rng, population = np.random.default_rng(0), jax.device_get(InternalPopulation.init(6, 8))
    for genome in range(40):
        sizes = (
            population.representative_slot[:, None] == population.representative_slot[None]
        ).sum(0)
        expected_evicted = population.genome_index[
            (population.fitness / sizes).argmin(0), np.arange(8)
        ]
        samples = rng.random((6, 8)) < 0.4, np.float32(rng.random(8))
        population, evicted = jax.device_get(
            add_genome(population, np.full(8, genome, np.int32), *samples)
        )
        assert (evicted == (expected_evicted if genome >= 6 else EMPTY)).all()
        is_filled = population.genome_index != EMPTY
        assert (
            population.species_size
            == (
                population.representative_slot[:, None] == population.representative_slot[None]
            ).sum(0)
        )[is_filled].all()
        assert (
            np.take_along_axis(population.representative_slot, population.representative_slot, 0)
            == population.representative_slot
        )[is_filled].all()


@pytest.fixture(scope="module")
def initial_state():
    return jax.device_get(nj.init(SWARM).search)


def test_receive_genome_skips_duplicates_and_tabu_until_expiry(initial_state):
    search, state = replace(SWARM.search, tabu_patience=3), initial_state
    is_receiver = np.arange(5) == 0
    is_compatible = np.zeros(state.is_compatible.shape, bool)
    is_compatible[2, 4] = True  # robot 2's genome is compatible with pool genome 4
    tabu = jax.jit(TabuList.add_genome)(state.tabu, np.full(5, 4), is_receiver)
    state = replace(state, is_compatible=is_compatible, tabu=tabu)
    receive_genome = jax.jit(nj.ODNEAT.receive_genome)
    for sender, energy, expected in [(2, 5, {0}), (1, 10, {0, 1}), (1, 20, {0, 1}), (2, 5, {0, 1})]:
        state = jax.device_get(
            receive_genome(search, state, np.full(5, sender), is_receiver, np.full(5, energy, "f4"))
        )
        assert set(state.internal_population.genome_index[:, 0].tolist()) == expected | {EMPTY}
    assert state.internal_population.fitness[1, 0] == 15
    for sender in (1, 1, 1, 2):
        state = jax.device_get(
            receive_genome(search, state, np.full(5, sender), is_receiver, np.zeros(5, "f4"))
        )
    assert state.internal_population.genome_index[:4, 0].tolist() == [0, 1, 2, EMPTY]
    assert (state.internal_population.genome_index[1:, 1:] == EMPTY).all()


def test_replace_individual_replaces_first_mature_robot_without_energy(initial_state):
    search, task, episodes = SWARM.search, SWARM.task, initial_state.episodes
    env_state = episodes.state.env_state._replace(energy=np.float32([0, 50, 0, 0, 50]))
    state = initial_state.replace(
        episodes=episodes._replace(state=episodes.state._replace(env_state=env_state)),
        age=np.int32([499, 500, 500, 500, 500]),
    )
    replace_individual = jit_unoptimized(nj.ODNEAT.replace_individual)
    state, robot, _ = jax.device_get(
        replace_individual(search, np.uint32(0), SWARM.schema, task, state)
    )
    assert robot == 2
    assert state.active_index.tolist() == [0, 1, 5, 3, 4]
    assert state.tabu.genome_index[0].tolist() == [EMPTY, EMPTY, 2, EMPTY, EMPTY]
    assert state.internal_population.genome_index[:3, 2].tolist() == [2, 5, EMPTY]
    assert state.episodes.state.env_state.energy.tolist() == [0, 50, task.first_energy, 0, 50]
    chex.assert_trees_all_equal(state.genomes, state.pool[state.active_index])


def run_rounds(experiment, state, count):
    for _ in range(count):
        state, stats = nj.step(experiment, state)
        assert stats.blocked == 0
    return jax.device_get(state)


def get_stored_weights(state, robot):
    rows = state.search.internal_population.genome_index[:, robot]
    return state.search.pool.links.attributes["weight"][rows[rows != EMPTY]]


@pytest.mark.slow
@pytest.mark.parametrize("radio_range", [0, 1000])
def test_genomes_spread_only_within_radio_range(radio_range):
    experiment = SWARM.with_settings({"task.side": 500, "task.radio_range": radio_range})
    # With this threshold, few genomes are tabu.
    experiment = experiment.with_settings({"search.compatibility_threshold": 0.01})
    state = run_rounds(experiment, nj.init(experiment), 1)
    pool, weight = state.search.pool, state.search.pool.links.attributes["weight"].copy()
    weight[0] *= -1  # the initial genome of robot 0
    pool = pool.replace(
        links=pool.links.replace(attributes=pool.links.attributes | {"weight": weight})
    )
    corrupted = state.replace(search=state.search.replace(pool=pool))
    final_states = [run_rounds(experiment, initial, 8) for initial in (state, corrupted)]
    is_equal = [
        np.array_equal(*(get_stored_weights(final_state, robot) for final_state in final_states))
        for robot in range(5)
    ]
    assert is_equal == [False] + [radio_range == 0] * 4
    assert (len(get_stored_weights(final_states[0], 1)) > 10) == (radio_range > 0)


@pytest.mark.slow
def test_step_replaces_failed_mature_robots_and_keeps_compatibility_exact():
    experiment = SWARM.with_settings({"task.side": 1, "search.compatibility_threshold": 0.25})
    state = run_rounds(experiment, nj.init(experiment), 1)
    assert (state.search.age == 500).all()
    episode = state.search.episodes.state
    episode = episode._replace(
        env_state=episode.env_state._replace(energy=np.float32([0, 0, 50, 0, 50]))
    )
    changes = {
        "episodes": state.search.episodes._replace(state=episode),
        "age": np.int32([500, 0, 500, 500, 500]),
    }
    state = state.replace(search=state.search.replace(**changes))
    updated = run_rounds(experiment.with_settings({"search.maturity": 20}), state, 1).search
    assert updated.age.tolist() == [20, 20, 520, 20, 520]
    assert (updated.active_index == np.arange(5)).tolist() == [False, True, True, False, True]

    final = run_rounds(experiment, state, 60).search
    rows = np.r_[final.internal_population.genome_index, final.tabu.genome_index]
    used_rows = np.unique(rows[rows != EMPTY])
    expected = np.asarray(experiment.search.distance(final.pool[used_rows], final.genomes)).T < 0.25
    np.testing.assert_array_equal(final.is_compatible[:, used_rows], expected)
    assert 0.01 < expected.mean() < 0.9


@pytest.mark.slow
def test_cli_runs_resumes_reports_and_replays_swarm(tmp_path):
    directory = str(tmp_path / "swarm")
    flags = ["--preset", "odneat", "--set", "task.max_steps=40", "--generations", "3"]
    assert main(["run", "navigation", *flags, "--out", directory]) == 0
    assert main(["resume", directory, "--generations", "6"]) == 0
    uninterrupted = nj.evolve(SWARM.with_settings({"task.max_steps": 40}), generations=6)
    assert_same_run(nj.load(directory), uninterrupted)
    assert main(["replay", directory]) == main(["report", directory]) == 0
    assert Image.open(tmp_path / "swarm" / "replay.gif").n_frames == 41


@pytest.mark.slow
def test_resizing_within_round_changes_no_result(monkeypatch):
    monkeypatch.setattr("neoljax.genome.capacity._MIN_SPARE_CAPACITY", (3, 16))
    high_mutation_settings = {
        "search.add_node": 1,
        "search.add_link": 1,
        "task.first_energy": 5,
        "search.maturity": 20,
    }
    experiment = SWARM.with_settings(high_mutation_settings | {"search.store_size": 2})
    run = nj.evolve(experiment, generations=250)
    initial_state = nj.init(experiment)
    expected_state = run_rounds(
        experiment, growth.resize_state(experiment, initial_state, (64, 224)), 250
    )
    assert nj.ask(expected_state).nodes.count.max() > nj.ask(initial_state).nodes.capacity
    assert [x.genome for x in run.kept["population"]] == list_genome_dicts(
        nj.ask(expected_state), experiment.schema
    )


def test_evolve_rejects_task_without_robots():
    with pytest.raises(nj.UsageError, match="navigation or aggregation"):
        nj.evolve(nj.Experiment("cartpole", search="odneat"))


@pytest.mark.slow
def test_navigation_exceeds_random_replacement_after_200_000_ticks():
    runs = nj.sweep(SWARM, {"search.random_share": [0, 1]}, seeds=20, generations=400).runs
    evolved_energy, random_energy = np.reshape(
        [run.history["energy"][-80:].mean() for run in runs], (2, 20)
    )
    assert mannwhitneyu(evolved_energy, random_energy, alternative="greater").pvalue < 0.05

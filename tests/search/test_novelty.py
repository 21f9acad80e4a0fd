"""Novelty's archive policies, its settings, and whole runs on the maze."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree

import neoljax as nj
from neoljax.search.novelty import Novelty
from tests.helpers import assert_same_run

SETTINGS = {"task": "maze", "search.objectives": "novelty"}
SMALL_ARCHIVE = Novelty(("x", "y"), neighbors=3, additions=2, archive_limit=5)
GENERATION_COUNT, POPULATION = 6, 8
BEHAVIORS = np.random.default_rng(0).random((GENERATION_COUNT, POPULATION, 2), np.float32)
FITNESS = np.ones((GENERATION_COUNT, POPULATION), np.float32)
FITNESS[1, 1:] = np.nan  # fewer valid genomes than `additions`
ADDITION_COUNT = 11


@jax.jit
def score_generations(settings, key):
    """Return the final state and each generation's novelty. A genome is its own flat index."""
    genomes = np.arange(FITNESS.size, dtype=np.int32).reshape(FITNESS.shape)
    state = settings.init_archive(key, jax.numpy.asarray(genomes[0]))
    return jax.lax.scan(
        lambda state, rows: settings.score_generation(state, *rows),
        state,
        (genomes, FITNESS, BEHAVIORS),
    )


@pytest.mark.parametrize(
    ("changes", "retained"),
    [({}, slice(-5, None)), ({"replacement": "none"}, slice(5)), ({"additions": 0}, slice(0))],
)
def test_scores_and_archive_equal_a_list_searched_by_scipy(changes, retained):
    settings = dataclasses.replace(SMALL_ARCHIVE, **changes)
    state, novelty = jax.device_get(score_generations(settings, np.uint32(0)))
    points, archive = BEHAVIORS.reshape(-1, 2), []
    for generation, is_valid in enumerate(np.isfinite(FITNESS)):
        indices = generation * POPULATION + np.flatnonzero(is_valid)
        tree = cKDTree(points[[*indices, *archive]])
        expected = tree.query(points[indices], range(1, min(4, tree.n) + 1))[0]
        expected = expected.sum(1) / max(expected.shape[1] - 1, 1)
        np.testing.assert_allclose(novelty[generation][is_valid], expected, rtol=1e-5)
        assert np.isnan(novelty[generation][~is_valid]).all()
        archive = [*archive, *indices[np.argsort(-expected, stable=True)[:2]]][retained]
    entries = jax.tree.map(lambda x: x[: len(archive)], state.entries)
    assert sorted(entries.genomes) == sorted(archive)
    np.testing.assert_equal(entries.behaviors, points[entries.genomes])
    np.testing.assert_equal(entries.novelty, novelty.ravel()[entries.genomes])
    np.testing.assert_equal(entries.generation, entries.genomes // POPULATION)
    metrics = state.get_metrics()
    assert metrics["archive_size"] == len(archive)
    assert metrics["archive_discarded"] == (ADDITION_COUNT - 5 if archive else 0)
    assert metrics["mean_novelty"] == pytest.approx(expected.mean())


def test_random_admission_to_a_reservoir_is_uniform():
    settings = dataclasses.replace(SMALL_ARCHIVE, admission="random", replacement="reservoir")
    keys = np.arange(4000, dtype=np.uint32)
    genomes = jax.vmap(score_generations, (None, 0))(settings, keys)[0].entries.genomes
    frequency = np.bincount(np.ravel(genomes), minlength=FITNESS.size) / keys.size
    is_valid = np.isfinite(FITNESS)
    admission = is_valid * np.minimum(2 / is_valid.sum(1, keepdims=True), 1)
    np.testing.assert_allclose(frequency, admission.ravel() * 5 / ADDITION_COUNT, atol=0.025)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "xor"}, "descriptors=behaviour needs the task's behaviour"),
        ({"task": "gymnasium:CartPole-v1"}, "descriptors=behaviour needs the task's behaviour"),
        ({"search.novelty.descriptors": "speed"}, "unknown descriptor 'speed'"),
        ({"search.novelty.descriptors": "behaviour2"}, "no descriptor 'behaviour2'"),
        ({"search.novelty.descriptors": "fitness"}, "has fitness, which is another column"),
        ({"search.novelty.additions": 151}, "additions=151 exceeds search.population=150"),
        ({"search.novelty.archive_limit": 3}, "additions=4 exceeds search.novelty.archive_limit=3"),
        ({"search.novelty.neighbors": 0}, "search.novelty.neighbors"),
        ({"search.objectives": "-novelty"}, "direction of novelty is built in"),
        ({"search.objectives": "fitness", "search.novelty.neighbors": 5}, "=5 has no effect"),
        ({"search": "map-elites"}, "cannot select by search.objectives=novelty"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.init(nj.configure(SETTINGS | settings))


@pytest.fixture(scope="module")
def maze_run():
    return nj.evolve(nj.configure(SETTINGS), generations=200, target=1)


def test_champion_solves_the_maze(maze_run):
    assert (maze_run.stopped_by, maze_run.fresh_fitness) == ("target", 1)


def test_archived_behavior_is_the_position_that_was_scored(maze_run):
    archive = maze_run.novelty_archive
    assert archive.descriptor_names == ("behaviour0", "behaviour1")
    np.testing.assert_equal(
        archive.table["generation"].to_numpy(), np.arange(maze_run.generations).repeat(4)
    )
    distance = np.linalg.norm(archive.behaviours - nj.tasks.Maze.goal, axis=1)
    expected = np.where(distance < 5, 1, 1 - distance / np.hypot(150, 100))
    np.testing.assert_allclose(archive.table["fitness"], expected, atol=1e-6)


def test_plot_shows_each_behavior(maze_run):
    points = nj.plots.novelty_archive(maze_run).axes[0].collections[0].get_offsets()
    np.testing.assert_array_equal(points, maze_run.novelty_archive.behaviours)
    with pytest.raises(nj.UsageError, match="column"):
        nj.plots.novelty_archive(maze_run, color="speed")
    with pytest.raises(nj.UsageError, match="has no novelty archive"):
        nj.plots.novelty_archive(maze_run.champion)


def assert_same_archive(first, second):
    assert_same_run(first, second)
    np.testing.assert_equal(first.novelty_archive.arrays, second.novelty_archive.arrays)


@pytest.mark.slow
def test_resumed_and_swept_runs_equal_a_single_run(tmp_path):
    settings = {"search.objectives": "fitness,novelty", "search.novelty.archive_limit": 30}
    experiment = nj.configure(SETTINGS | settings | {"search.novelty.replacement": "reservoir"})
    expected = nj.evolve(experiment, generations=20, seed=1)
    nj.evolve(experiment, generations=9, seed=1, out=tmp_path)
    assert_same_archive(nj.resume(tmp_path, generations=20), expected)
    assert_same_archive(nj.load(tmp_path), expected)
    assert_same_archive(nj.sweep(experiment, {}, seeds=3, generations=20).runs[1], expected)
    assert expected.history["archive_discarded"][-1] == 50
    assert len(pd.read_csv(tmp_path / "novelty_archive.csv")) == 30


@pytest.mark.slow
def test_archived_genomes_keep_the_normalization_that_they_were_scored_with():
    experiment = nj.configure(SETTINGS | {"genome.normalize_inputs": "all", "task.max_steps": 20})
    archive = nj.evolve(experiment, generations=4).novelty_archive
    scores = [nj.score(individual, lifetimes=1).mean() for individual in archive]
    np.testing.assert_allclose(scores, archive.table["fitness"], atol=1e-4)


@pytest.mark.slow
def test_host_executor_measures_network_descriptors():
    settings = {"task": "gymnasium:CartPole-v1", "search.population": 12}
    experiment = nj.configure(SETTINGS | settings | {"search.novelty.descriptors": "links,hidden"})
    run = nj.evolve(experiment, generations=3)
    assert run.executor.startswith("host")
    assert run.novelty_archive.descriptor_names == ("links", "hidden")
    np.testing.assert_equal(run.novelty_archive.behaviours[:4], [[8, 0]] * 4)


@pytest.mark.slow
def test_population_archives_told_descriptors_and_float64_fitness():
    settings = {"search.objectives": "novelty", "search.novelty.descriptors": "y,x"}
    task = nj.tasks.Interface(1, 1)
    population = nj.Population(nj.configure({"task": task, "search.population": 8} | settings))
    fitness = 1e12 + np.arange(16).reshape(2, 8) / 8
    for values, descriptors in zip(fitness, BEHAVIORS, strict=False):
        population.tell(values, descriptors)
    archive = population.novelty_archive
    rows = np.searchsorted(fitness.ravel(), archive.table["fitness"])
    assert len(archive) == 8
    np.testing.assert_equal(archive.behaviours, BEHAVIORS.reshape(-1, 2)[rows])

"""Archives, MAP-Elites and CMA-ME."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import neoljax as nj
from neoljax.lifetime.spec import Outcome
from neoljax.search.quality_diversity.cma_me import ImprovementEmitter, rank_by_improvement
from neoljax.search.quality_diversity.cvt import find_nearest_centroids
from tests.helpers import assert_same_run
from tests.search.compilation import jit_unoptimized

SPHERE = nj.configure({"task": "sphere"}, preset="sphere")
KEY = np.uint32(0)


def test_add_to_archive_matches_dictionary_reference():
    search = nj.MAPElites(x=nj.Axis("a", 0, 1, 3), y=nj.Axis("b", -2, 2, 4))
    rng, expected_elites = np.random.default_rng(0), {}
    shapes = jax.eval_shape(lambda: nj.ask(nj.init(SPHERE))[:12])
    genomes = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    elites, add_to_archive = jax.jit(search.init_archive)(genomes), jax.jit(search.add_to_archive)
    for iteration in range(6):
        fitness = rng.choice([0, 1, iteration, -3, np.nan, np.inf], 12)
        a, b = rng.uniform(-0.5, 1.5, 12), rng.normal(size=12)
        labelled_genomes = genomes.replace(
            global_genes={"values": np.float32(np.tile(12 * iteration + np.arange(12), (20, 1)).T)}
        )
        outcome = Outcome.from_fitness(fitness)._replace(descriptors=(a, b))
        elites, status, improvement, *_ = jax.device_get(
            add_to_archive(elites, labelled_genomes, outcome)
        )
        cells, previous_elites = (
            4 * np.digitize(a, [1 / 3, 2 / 3]) + np.digitize(b, [-1, 0, 1]),
            dict(expected_elites),
        )
        for index, (cell, value) in enumerate(zip(cells, fitness, strict=True)):
            previous_fitness = previous_elites.get(cell, (None,))[0]
            expected = (
                0
                if not np.isfinite(value)
                else 2
                if previous_fitness is None
                else int(value > previous_fitness)
            )
            assert status[index] == expected
            assert not expected or improvement[index] == value - (previous_fitness or 0)
            if expected and value > expected_elites.get(cell, (-np.inf,))[0]:
                expected_elites[cell] = value, 12 * iteration + index
    filled_cells = np.flatnonzero(np.isfinite(elites.fitness))
    fitness, values = jax.device_get((elites.fitness, elites.genomes.global_genes["values"]))
    assert {cell: (fitness[cell], values[cell, 0]) for cell in filled_cells} == expected_elites


def test_rank_by_improvement_orders_new_then_improved_then_rejected():
    status, improvement = jnp.array([0, 1, 2, 1, 2, 0]), jnp.array([-1.0, 9, -5, 3, 2, -0.5])
    assert rank_by_improvement(status, improvement).tolist() == [5, 2, 1, 3, 0, 4]


def test_emitter_moves_to_parents_and_restarts_without_progress():
    emitter, elite = ImprovementEmitter(6, jnp.zeros(4), 0.5), jnp.arange(4.0)
    initial_state, step = jax.jit(emitter.init)(KEY), jax.jit(emitter.step_from_insertions)
    improvement = jnp.arange(6.0)
    updated = step(
        KEY, initial_state, jnp.array([2, 0, 1, 0, 0, 2]), improvement, elite
    ).evosax_state
    weights = np.log(3.5) - np.log([1, 2, 3])
    np.testing.assert_allclose(
        updated.mean,
        weights / weights.sum() @ np.asarray(initial_state.candidates)[[5, 0, 2]],
        atol=1e-6,
    )
    for status, improvements in ((0, improvement), (2, 0 * improvement)):
        restarted = step(
            KEY,
            initial_state.replace(evosax_state=updated),
            jnp.full(6, status, jnp.int32),
            improvements,
            elite,
        ).evosax_state
        assert (restarted.mean.tolist(), restarted.std, restarted.generation_counter) == (
            [0, 1, 2, 3],
            0.5,
            0,
        )
        np.testing.assert_allclose(restarted.C, np.eye(4), atol=1e-6)


def test_emitter_without_status_moves_to_the_better_half():
    emitter, improvement = ImprovementEmitter(6, jnp.zeros(4), 0.5), [-3, -1, -np.inf, -2, -9, -5]

    def step_once(key):
        state = emitter.init(key)
        updated = emitter.step_from_insertions(
            key, state, None, jnp.float32(improvement), jnp.ones(4)
        )
        return state.candidates, updated.evosax_state.mean

    candidates, mean = jax.device_get(jit_unoptimized(step_once)(KEY))
    weights = np.log(3.5) - np.log([1, 2, 3])
    np.testing.assert_allclose(mean, weights / weights.sum() @ candidates[[1, 3, 0]], atol=1e-6)


@pytest.mark.parametrize(("cell_count", "dimension"), [(1, 1), (5003, 4)])
def test_find_nearest_centroids_matches_kd_tree(cell_count, dimension):
    generator = np.random.default_rng(0)
    centroids, points = (generator.random((x, dimension), np.float32) for x in (cell_count, 130))
    points[0] = centroids[-1]  # the last centroid also pads the last block
    actual = jit_unoptimized(find_nearest_centroids)(centroids, points)
    np.testing.assert_array_equal(actual, KDTree(centroids).query(points)[1])


@pytest.mark.slow
@pytest.mark.parametrize("search", ["map-elites", "cma-mae"])
def test_cvt_archive_holds_elites_in_their_cells_and_resumes(search, tmp_path):
    for index in (0, 1):
        nj.register_descriptor(f"value{index}", lambda net, _, i=index: net(jnp.zeros(1))[i])
    descriptors = "behaviour0,behaviour1,value0:-3:3,value1:-1:4"
    settings = {"search.cvt.cells": 200, "search.cvt.descriptors": descriptors}
    settings |= {"search.cvt.low": -30, "search.cvt.high": 30, "search": search}
    experiment, directory = nj.configure({"task": "sphere"} | settings, preset="sphere"), tmp_path
    nj.evolve(experiment, generations=20, out=directory)
    run, expected = nj.resume(directory, generations=60), nj.evolve(experiment, generations=60)
    assert_same_run(run, expected)
    archive = nj.load(directory).archive
    np.testing.assert_equal(archive.arrays, expected.archive.arrays)
    table = pd.read_csv(directory / "archive.csv")
    assert list(table) == [*archive.bounds, "fitness", "generation", "cell"]
    assert len(table) == np.isfinite(archive.fitness).sum() > 20
    np.testing.assert_allclose(table[list(archive.bounds)], archive.centroids[table["cell"]])
    points = np.array([archive[cell].genome["shared"]["values"] for cell in table["cell"]])
    sums = np.where(np.abs(points) > 5.12, 5.12 / points, points).reshape(-1, 2, 10).sum(2)
    low, high = np.array([[-30, -30, -3, -1], [30, 30, 3, 4]])
    values = np.hstack([sums, points[:, :2]]).clip(low, high)
    cells = KDTree(archive.centroids / (high - low)).query(values / (high - low))[1]
    np.testing.assert_array_equal(cells, table["cell"])
    assert "archive" in nj.figures(run)
    axes = nj.maps.archive(run, ["value1", "behaviour0"]).axes[0]
    assert (axes.get_xlabel(), axes.get_xlim()) == ("value1", (-1, 4))
    assert axes.collections[0].get_array().max() == table["fitness"].max().astype("f4")
    with pytest.raises(nj.UsageError, match="value2"):
        nj.maps.archive(run, ["value2"])


@pytest.mark.parametrize(("platform", "expected_batch"), [("cpu", ""), ("cuda", "3x")])
def test_emitter_eigendecomposition_is_unbatched_only_on_cpu(platform, expected_batch):
    emitter = ImprovementEmitter(6, jnp.zeros(4), 0.5)

    def step_once(key):
        return emitter.step_from_insertions(
            key, emitter.init(key), jnp.ones(6, int), jnp.arange(6.0), jnp.ones(4)
        )

    traced = jax.jit(jax.vmap(step_once)).trace(np.arange(3, dtype="u4"))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert max(re.findall(r"syevd.*: \(tensor<(.*?)4x4xf32>\) ->", text)) == expected_batch


@pytest.mark.slow
def test_cma_me_exceeds_map_elites_coverage_with_correct_elites():
    grid = {"search": ["cma-me", "map-elites"]}
    runs = nj.sweep({"task": "sphere"}, grid, preset="sphere", seeds=5, generations=300).runs
    cma_me_coverage, map_elites_coverage = np.reshape(
        [run.history["coverage"][-1] for run in runs], (2, 5)
    ).mean(1)
    assert cma_me_coverage >= 0.53
    assert 0.4 <= map_elites_coverage <= 0.5
    assert np.mean([run.best_fitness for run in runs[:5]]) >= 99
    archive = runs[0].archive
    points = np.array([elite.genome["shared"]["values"] for elite in archive.best(200)])
    fitness = 100 * (1 - np.square(points - 2.048).mean(1) / 7.168**2)
    descriptors = np.where(np.abs(points) > 5.12, 5.12 / points, points).reshape(-1, 2, 10).sum(2)
    table = archive.table[:200]
    np.testing.assert_allclose(table["fitness"], fitness, rtol=1e-5)
    assert np.abs(descriptors - table[["behaviour0", "behaviour1"]].to_numpy()).max() <= 1.025
    assert runs[0].history["qd_score"][-1] == pytest.approx(np.nansum(archive.fitness), rel=1e-5)


@pytest.mark.slow
def test_map_elites_with_custom_descriptor_resumes_and_reports(tmp_path):
    nj.register_descriptor("output_at_zero", lambda network, _: network(jnp.zeros(4))[0])
    search = nj.MAPElites(x=nj.Axis("output_at_zero", -1, 1, 8), add_node=0.3)
    experiment, directory = nj.Experiment("cartpole", search=search), tmp_path / "run"
    nj.evolve(experiment, generations=5, out=directory)
    run, uninterrupted = nj.resume(directory, generations=15), nj.evolve(experiment, generations=15)
    assert_same_run(run, uninterrupted)
    assert run.fresh_fitness >= 475
    archive = nj.load(directory).archive
    np.testing.assert_equal(archive.fitness, uninterrupted.archive.fitness)
    assert len(pd.read_csv(directory / "archive.csv")) == np.isfinite(archive.fitness).sum() > 20
    x_index = int(np.flatnonzero(np.isfinite(archive.fitness[:, 2]))[0])
    elite = archive[x_index, 2]
    assert elite.hidden >= 2
    assert -1 + x_index / 4 <= elite.as_jax()(np.zeros(4))[0] <= -0.75 + x_index / 4
    assert {"archive", "coverage"} <= nj.figures(run).keys()


@pytest.mark.slow
def test_population_tell_fills_archive_from_descriptors():
    search = nj.MAPElites(population=20, x=nj.Axis("output", -1, 1, 5), y=nj.Axis())
    population = nj.Population(nj.Experiment(nj.tasks.Interface(1, 1), search=search))
    with pytest.raises(nj.UsageError, match="needs the descriptors output"):
        population.tell(np.ones(20))
    for _ in range(3):
        population.tell(np.ones(20), [network.activate([1]) for network in population.ask()])
    assert population.history["coverage"][-1] == np.isfinite(population.archive.fitness).mean() == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.x.name": "radius"}, "one of behaviour0, behaviour1"),
        ({"search.population": 81}, "multiple of search.emitters"),
        ({"search.y.high": -60}, "Raise its `high`"),
        ({"search.x.bins": 2**20}, "at most 1,048,576 cells"),
        ({"search.cvt.descriptors": "behaviour0"}, "Set search.cvt.cells"),
        ({"search.cvt.cells": 9, "search.cvt.descriptors": "behaviour0:1"}, "name:low:high"),
        ({"search.cvt.cells": 9, "search.cvt.descriptors": "behaviour0:a:1"}, "not 'a'"),
        ({"search.cvt.cells": 9, "search.cvt.descriptors": "behaviour0:2:1"}, "Raise its `high`"),
        ({"search.cvt.cells": 9, "search.cvt.descriptors": "behaviour2"}, "no descriptor"),
    ],
)
def test_evolve_rejects_invalid_archive_settings(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(SPHERE.with_settings(settings))

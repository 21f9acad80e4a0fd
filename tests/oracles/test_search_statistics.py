"""Whole runs under the presets, against samples from the programs that they follow."""

import jax
import numpy as np
import pytest
from scipy import stats

import neoljax as nj
from neoljax.lifetime.spec import Outcome

_init, _tell = jax.jit(nj.NEAT.init, static_argnums=3), jax.jit(nj.NEAT.tell)
pytestmark = pytest.mark.oracle("search-statistics")


@pytest.mark.slow
def test_neat_python_preset_solves_xor_no_slower(oracle):
    xor = oracle["xor"]
    max_generations = xor["generation_cap"]
    experiment = nj.configure(
        {"task": "xor", "search.population": xor["pop_size"]}, preset="neat-python"
    )
    runs = [
        nj.evolve(experiment, generations=max_generations, target=3.9, seed=seed)
        for seed in range(50)
    ]
    actual = [
        run.generations - 1 if run.stopped_by == "target" else max_generations for run in runs
    ]
    expected = [
        run["generation_solved"] if run["solved"] else max_generations for run in xor["runs"]
    ]
    assert sum(generation < max_generations for generation in actual) >= 38
    assert stats.mannwhitneyu(actual, expected, alternative="greater").pvalue > 0.001


@pytest.mark.slow
def test_neol_preset_matches_reference_connection_drift_under_random_fitness(oracle):
    drift = oracle["link_drift"]["unmodified"]
    experiment = nj.configure({"task": "xor"}, preset="neol")
    schema = experiment.schema.replace(observation_count=8, output_count=4)
    enabled_count = np.mean(
        [
            _count_enabled_after_drift(experiment.search, schema, seed, drift["generation"][1])
            for seed in range(6)
        ]
    )
    assert enabled_count == pytest.approx(drift["mean_links_enabled"][1], rel=0.4)


def _count_enabled_after_drift(search, schema, seed, generations):
    state = _init(search, np.uint32(seed), schema, (24, 72))
    scores = np.random.default_rng(seed).random((generations, search.population), np.float32)
    for generation, fitness in enumerate(scores):
        key = nj.random.fold(np.uint32(seed), generation)
        state, _ = _tell(search, key, schema, state, Outcome.from_fitness(fitness))
    return state.genomes.links.attributes["enabled"].sum(-1).mean()

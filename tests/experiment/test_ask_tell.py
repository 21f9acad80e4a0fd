"""The pure loop `init`, `ask`, `tell` and `step`, with degenerate fitness and under `jit`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from tests.helpers import list_genome_dicts

POPULATION_SIZE = 51
XOR = nj.configure({"task": "xor", "search.population": POPULATION_SIZE})


def run_generations(overrides, fitness_by_generation):
    experiment = XOR.with_settings(overrides)
    state, history = nj.init(experiment), []
    for fitness in fitness_by_generation:
        state, stats = nj.tell(experiment, state, fitness)
        history.append(stats)
        assert (nj.ask(state).nodes.count >= 1).sum() == POPULATION_SIZE
    return state, jax.tree.map(lambda *rows: np.array(rows), *history)


def test_tell_ranks_nan_last():
    state = nj.init(XOR)
    parents = list_genome_dicts(nj.ask(state), XOR.schema)
    next_state, stats = nj.tell(XOR, state, [math.nan, *range(1, POPULATION_SIZE)])
    assert (stats.best, stats.mean, stats.invalid) == (50, 25.5, 1)
    offspring = list_genome_dicts(nj.ask(next_state), XOR.schema)
    assert parents[-1] in offspring
    assert parents[0] not in offspring


def test_tell_rejects_all_nan_fitness_and_wrong_shape():
    state = nj.init(XOR)
    with pytest.raises(nj.UsageError, match="No genome has a finite fitness"):
        nj.tell(XOR, state, [math.nan] * POPULATION_SIZE)
    with pytest.raises(nj.UsageError, match=r"shape \(1,\), but there are 51"):
        nj.tell(XOR, state, [1.0])


@pytest.mark.parametrize(
    "fitness",
    [np.ones((9, POPULATION_SIZE)), -101 - np.random.default_rng(0).random((9, POPULATION_SIZE))],
    ids=["constant", "negative"],
)
def test_tell_stays_finite_at_species_limit(fitness):
    overrides = {"search.compatibility_threshold": 0.01, "search.target_species": 0}
    state, history = run_generations(overrides, fitness)
    assert all(np.isfinite(column).all() for column in jax.tree.leaves(history))
    np.testing.assert_allclose(history.mean, fitness.mean(1), rtol=1e-6)
    assert history.species[0] == 25
    assert history.crowded[0] == 26
    assert nj.ask(state).links.count.max() > 2


def test_stagnation_of_all_species_keeps_best_species_and_record_holder():
    overrides = {
        "search.max_stagnation": 2,
        "search.species_elitism": 0,
        "search.target_species": 0,
        "search.compatibility_threshold": 99,
    }
    state, history = run_generations(overrides, np.ones((7, POPULATION_SIZE)))
    assert np.flatnonzero(history.rescued).tolist() == [2, 4, 6]
    assert (state.finalists.fitness[0], state.finalists.generation[0]) == (1, 0)


@pytest.mark.slow
def test_init_and_step_support_jit_and_vmap_over_rates_and_seeds():
    def run_three_generations(rate, seed):
        experiment = XOR.replace(search=XOR.search.replace(add_node=rate))
        _, stats = jax.lax.scan(
            lambda state, _: nj.step(experiment, state), nj.init(experiment, seed), length=3
        )
        return stats.hidden[-1], stats.mean[0]

    rates, seeds = jnp.array([0.0, 0.9]), jnp.array([4, 5])
    hidden_counts, means = jax.jit(jax.vmap(run_three_generations))(rates, seeds)
    assert hidden_counts[0] == 0 < hidden_counts[1]
    assert means[1] == pytest.approx(float(nj.step(XOR, nj.init(XOR, 5))[1].mean), rel=1e-6)

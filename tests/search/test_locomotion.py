"""The preset `locomotion`, and the settings `search.step_cost` and `search.averages`."""

import numpy as np
import pandas as pd
import pytest

import neoljax as nj
from neoljax.experiment.finalists import MEAN_SLOT
from neoljax.lifetime.spec import Outcome
from tests.helpers import assert_same_run

POPULATION, AVERAGE_COUNT = 8, 3
EXPERIMENT = nj.configure(
    {"task": "mountaincar", "search.population": POPULATION, "search.averages": AVERAGE_COUNT}
    | {"genome.normalize_inputs": "off"},
    preset="locomotion",
)


def get_mean(state):
    return np.asarray(state.search.strategy_state.evosax_state.mean)


@pytest.mark.parametrize("episode_count", [1, 4])
def test_step_cost_changes_the_ranking_but_not_the_history(episode_count):
    fitness = np.arange(POPULATION, dtype=np.float32)
    episode_lengths = np.int32([1, 9, 2, 30, 3, 8, 50, 15])
    outcome = Outcome.from_fitness(fitness)._replace(steps=episode_count * episode_lengths)
    experiment = EXPERIMENT.with_settings({"search.step_cost": 0.3, "episodes": episode_count})
    initial_state = nj.init(experiment)

    state, stats = nj.tell(experiment, initial_state, outcome)

    parents = np.argsort(0.3 * episode_lengths - fitness)[: POPULATION // 2]
    weights = np.log((POPULATION + 1) / 2) - np.log(np.arange(1, POPULATION // 2 + 1))
    candidates = np.asarray(initial_state.search.strategy_state.candidates)
    expected = np.average(candidates[parents], axis=0, weights=weights)
    np.testing.assert_allclose(get_mean(state), expected, atol=1e-6)
    assert (stats.best, stats.mean) == (fitness.max(), fitness.mean())


def test_step_cost_is_rejected_without_episodes():
    experiment = nj.Experiment(nj.tasks.Interface(2, 1), search=nj.ES(step_cost=1))
    with pytest.raises(nj.UsageError, match=r"search\.step_cost=1"):
        nj.init(experiment)


def test_finalists_are_the_mean_and_its_moving_averages():
    state = nj.init(EXPERIMENT)
    means = [get_mean(state)]
    for fitness in np.random.default_rng(0).normal(size=(10, POPULATION)):
        state, _ = nj.tell(EXPERIMENT, state, fitness)
        means.append(get_mean(state))

    expected = [
        pd.DataFrame(means).ewm(alpha=0.5**index, adjust=False).mean().iloc[-1]
        for index in range(AVERAGE_COUNT + 1)
    ]
    slots = MEAN_SLOT + np.flatnonzero(np.isfinite(state.finalists.fitness[MEAN_SLOT:]))
    actual = EXPERIMENT.search.flatten_genomes(EXPERIMENT.schema, state.finalists.genomes[slots])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("cartpole", 0),
        ("bipedalwalker", 100 / 1600),
        ("hopper", 1),
        ("gymnasium:CartPole-v1", 0),
        ("gymnasium:Hopper-v5", 1),
        ("gymnasium:Humanoid-v5", 5),
        ("damaged:hopper", 1),
        pytest.param("brax:hopper", 1, marks=pytest.mark.slow),
    ],
)
def test_preset_step_cost_equals_the_documented_survival_reward(task, expected):
    assert nj.configure({"task": task}, preset="locomotion").search.step_cost == expected


@pytest.mark.slow
def test_run_with_averages_resumes_exactly(tmp_path):
    nj.evolve(EXPERIMENT, generations=5, out=tmp_path / "run")
    assert_same_run(
        nj.resume(tmp_path / "run", generations=10), nj.evolve(EXPERIMENT, generations=10)
    )


@pytest.mark.slow
def test_preset_learns_to_walk():
    experiment = nj.configure({"task": "bipedalwalker"}, preset="locomotion")
    assert nj.evolve(experiment, steps=12_000_000).fresh_fitness > 150  # standing still scores 0

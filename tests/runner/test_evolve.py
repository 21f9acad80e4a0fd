"""`evolve`: the tasks that it solves, its stop conditions, and non-finite fitness."""

import json
from dataclasses import replace
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from tests.helpers import NonFiniteXOR, assert_same_run

XOR, CARTPOLE = nj.Experiment("xor"), nj.Experiment("cartpole", rule="bcm")


def test_defaults_solve_xor_within_evaluation_count_of_neat_paper():
    runs = [nj.evolve(XOR, generations=300, target=3.9, seed=seed) for seed in range(50)]
    assert sum(run.stopped_by == "target" for run in runs) >= 48
    assert np.median([150 * run.generations for run in runs]) <= 4755


class XORWithMaxError(nj.tasks.XOR):
    """Reports the largest increment of `total_error` as its behaviour."""

    behaviour_size: ClassVar[int] = 1

    def reset(self, key, episode):
        return super().reset(key, episode), jnp.float32(0)

    def observe(self, state):
        return super().observe(state[0] if len(state) == 2 else state)

    def step(self, state, action, key):
        previous, max_error = state
        current, reward, is_done = super().step(previous, action, key)
        max_error = jnp.maximum(max_error, current.total_error - previous.total_error)
        return (current, max_error), reward, is_done

    def behaviour(self, state):
        return (state[1],)


@pytest.mark.slow
def test_neat_2002_preset_solves_xor_by_criterion_of_neat_paper():
    experiment = nj.configure({"task": XORWithMaxError()}, preset="neat-2002")

    def run_generation(carry):
        outcome = nj.evaluate(experiment, carry[0])
        return nj.tell(experiment, carry[0], outcome)[0], outcome.behaviour[0].min() < 0.5

    @jax.jit
    def count_generations(seed):
        state, _ = jax.lax.while_loop(
            lambda carry: ~carry[1] & (carry[0].generation < 300),
            run_generation,
            (nj.init(experiment, seed), False),
        )
        return state.generation

    generation_counts = np.array([count_generations(seed) for seed in range(20)])
    assert (generation_counts < 300).sum() >= 18
    assert 150 * np.median(generation_counts) <= 10_000


def test_evolve_without_add_node_does_not_solve_xor():
    assert nj.evolve(XOR.with_settings({"search.add_node": 0})).best_fitness < 3.01


@pytest.mark.slow
def test_defaults_solve_mountaincar():
    assert nj.evolve(nj.Experiment("mountaincar")).fresh_fitness >= -110


def run_gymnasium_episode(policy, env, seed):
    observation, _ = env.reset(seed=seed)
    reward, episode_return, is_done = 0, 0, False
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation, reward))
        episode_return, is_done = episode_return + reward, terminated or truncated
    return episode_return


def test_plastic_champion_solves_gymnasium_cartpole():
    run, env = nj.evolve(CARTPOLE, generations=30), gymnasium.make("CartPole-v1")
    assert run.fresh_fitness >= 475
    assert run.history["weight_change"][-1] > 0.1
    returns = [run_gymnasium_episode(run.champion.start(), env, seed) for seed in range(5)]
    assert np.mean(returns) >= 475


def test_record_holder_is_first_genome_with_best_fitness_and_not_champion():
    run = nj.evolve(CARTPOLE, generations=30, seed=2)
    generation = int(run.history["best"].argmax())
    assert run.best_fitness == run.history["best"].max()
    assert run.record_holder.generation == generation
    assert run.champion.generation > generation
    shorter_run = nj.evolve(CARTPOLE, generations=generation + 1, seed=2)
    assert run.record_holder.genome == shorter_run.record_holder.genome


def test_step_limit_stops_run_after_generation_that_reaches_it():
    history = nj.evolve(CARTPOLE, generations=12).history
    np.testing.assert_allclose(history["env_steps"], 150 * history["mean"], rtol=1e-6)
    step_count = int(history["env_steps"][:7].sum())
    for steps, generations in ((step_count, 7), (step_count + 1, 8)):
        run = nj.evolve(CARTPOLE, steps=steps)
        assert run.stopped_by == "steps"
        assert_same_run(
            replace(run, stopped_by="generations"), nj.evolve(CARTPOLE, generations=generations)
        )


@pytest.mark.parametrize(
    ("experiment", "target", "seed"),
    [
        pytest.param(CARTPOLE.with_settings({"episodes": 1}), 500, 1, id="cartpole"),
        pytest.param(
            nj.Experiment("mountaincar", episodes=1),
            -112,
            0,
            id="mountaincar",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_target_needs_validation_fitness_not_training_fitness(experiment, target, seed):
    run = nj.evolve(experiment, target=target, seed=seed)
    assert run.stopped_by == "target"
    assert run.validation_fitness >= target
    assert (run.history["best"][:-1] >= target).any()


def test_changed_numeric_settings_and_seed_reuse_compiled_programs(monkeypatch):
    nj.evolve(CARTPOLE, generations=2)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    overrides = {"rule.rate": 0, "search.add_node": 0.3, "task.gravity": 1, "search.elitism": 3}
    run = nj.evolve(CARTPOLE.with_settings(overrides), generations=2, seed=9)
    assert run.history["weight_change"].max() == 0


def test_jax_enable_x64_does_not_change_run():
    expected = nj.evolve(CARTPOLE, generations=3)
    jax.config.update("jax_enable_x64", True)
    try:
        actual = nj.evolve(CARTPOLE, generations=3)
        assert actual.champion.start().act([0, 0, 0, 0]) in (0, 1)
    finally:
        jax.config.update("jax_enable_x64", False)
    assert_same_run(actual, expected)


@pytest.mark.slow
def test_max_nodes_blocks_mutations_with_warning():
    overrides = {"genome.max_nodes": 5, "search.add_node": 1, "search.population": 2}
    with pytest.warns(RuntimeWarning, match=r"blocked by genome\.max_nodes=5"):
        run = nj.evolve(XOR.with_settings(overrides), generations=60)
    assert run.history["blocked"].sum() > 0
    assert 1 < run.history["hidden"].max() <= 2


def test_invalid_genomes_are_counted_and_never_become_champion():
    with pytest.warns(RuntimeWarning, match="NaN or infinity"):
        run = nj.evolve(nj.Experiment(NonFiniteXOR()), generations=20)
    assert run.history["invalid"][0] > run.history["invalid"][-1] > 0
    assert all(np.isfinite(column).all() for column in run.history.values())
    assert 3 < run.fresh_fitness <= 4


def test_generation_without_valid_genome_raises_with_partial_run():
    with pytest.raises(nj.UsageError, match="finite fitness in generation 0"):
        nj.evolve(nj.Experiment(NonFiniteXOR(fails_at=0)))
    with pytest.raises(nj.RunFailed, match="generation 3") as error:
        nj.evolve(nj.Experiment(NonFiniteXOR(fails_at=3)))
    run = error.value.run
    assert (run.generations, run.stopped_by) == (4, "invalid")
    assert 2 < run.best_fitness < 4
    assert json.loads(json.dumps(run.to_summary(), allow_nan=False))["history"]["best"][-1] is None


def test_species_count_converges_to_target_species():
    low_counts, high_counts = (
        nj.evolve(CARTPOLE.with_settings({"search.target_species": count})).history["species"][40:]
        for count in (3, 20)
    )
    assert np.median(low_counts) == pytest.approx(3, abs=2)
    assert np.median(high_counts) == pytest.approx(20, abs=4)

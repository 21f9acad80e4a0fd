"""How episodes end, and how lanes share an environment."""

import math
from typing import NamedTuple

import gymnax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import neoljax as nj
from neoljax.lifetime.spec import EpisodeSeeds
from tests.helpers import (
    evaluate_on,
    make_genome_dict,
    make_node,
    stack_genomes,
)


class EnvParams(NamedTuple):
    max_steps_in_episode: int = 10


class AutoResettingEnv:
    """Returns a reward of 1 per step, and ends and resets itself at step 3."""

    default_params = EnvParams()

    def __init__(self, end_flag):
        self.end_flag = end_flag

    def observation_space(self, params):
        return spaces.Box(0, 3, (1,))

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        return jnp.zeros(1), jnp.int32(0)

    def step(self, key, time, action, params):
        is_done, false = time == 2, jnp.array(False)
        flags = {"done": [is_done], "terminated": [is_done, false], "truncated": [false, is_done]}
        return jnp.zeros(1), jnp.where(is_done, 0, time + 1), 1.0, *flags[self.end_flag], {}


def evaluate_unconnected_genome(experiment, executor="portable", **node_attributes):
    """Return the fitness and the step count of a genome without connections."""
    schema, seeds = experiment.schema, EpisodeSeeds.broadcast_seeds(1, 0, 0)
    nodes = [make_node(i, **node_attributes) for i in range(schema.output_count)]
    genome = make_genome_dict(schema.input_count, schema.output_count, nodes, [])
    outcome = evaluate_on(
        executor, experiment.evaluation_spec, stack_genomes([genome], schema), seeds
    )
    return float(outcome.fitness[0]), int(outcome.steps[0])


@pytest.mark.parametrize(
    "end_flag",
    ["truncated", *(pytest.param(x, marks=pytest.mark.slow) for x in ("done", "terminated"))],
)
def test_episode_stops_when_environment_resets_itself(end_flag):
    experiment = nj.Experiment(nj.tasks.Gymnax.from_env(AutoResettingEnv(end_flag)), episodes=2)
    assert evaluate_unconnected_genome(experiment) == (3, 6)


@pytest.mark.parametrize(
    ("extend_limit", "expected"),
    [(False, (-3, 3)), pytest.param(True, (-10, 10), marks=pytest.mark.slow)],
)
def test_gymnax_time_limit_ends_episode_unless_extended(extend_limit, expected):
    env, params = gymnax.make("MountainCar-v0")
    task = nj.tasks.Gymnax.from_env(env, params.replace(max_steps_in_episode=3))
    assert task.extend_limit
    experiment = nj.Experiment(task.replace(max_steps=10, extend_limit=extend_limit))
    assert evaluate_unconnected_genome(experiment) == expected


@pytest.mark.parametrize(
    "executor",
    [
        "portable",
        pytest.param("cpu", marks=pytest.mark.slow),
        pytest.param("fused", marks=pytest.mark.slow),
    ],
)
def test_nan_action_ends_episode_with_nan_fitness(executor):
    # gymnax's CartPole does not terminate on a NaN state.
    fitness, steps = evaluate_unconnected_genome(
        nj.Experiment("gymnax:CartPole-v1"), executor, bias=math.nan
    )
    assert math.isnan(fitness)
    assert steps == 1


def test_nan_observation_gives_nan_fitness_even_if_input_is_unconnected():
    class NaNObservationXOR(nj.tasks.XOR):
        def observe(self, state):
            first, second = nj.tasks.XOR.observe(self, state)
            return first, second * math.nan

        def step(self, state, action, key):
            return state, 1 + 0 * key.astype(float), key < 0

    experiment = nj.configure({"task": NaNObservationXOR(), "genome.activations": "relu"})
    assert math.isnan(evaluate_unconnected_genome(experiment, activation="relu")[0])


@pytest.mark.slow
def test_shared_environment_gives_equal_fitness_on_portable_and_cpu_executors():
    experiment = nj.configure(
        {"task": "shared-grid", "task.agents": 8, "task.max_steps": 30, "search.population": 12}
    )
    spec, genomes = experiment.evaluation_spec, nj.ask(nj.init(experiment))
    seeds = EpisodeSeeds.broadcast_seeds(12, 0, 0)
    portable, cpu = (evaluate_on(name, spec, genomes, seeds) for name in ("portable", "cpu"))
    np.testing.assert_array_equal(portable.fitness, cpu.fitness)
    rotated = evaluate_on("cpu", spec, genomes[np.arange(8, 20) % 12], seeds)
    np.testing.assert_array_equal(rotated.fitness[:4], cpu.fitness[8:])
    assert cpu.fitness.sum() > 0
    assert (cpu.steps == 30).all()

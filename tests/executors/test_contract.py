"""The contract of every registered executor."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.executors.registry import EXECUTORS
from tests.executors.populations import GRAPH_SETTINGS, create_arguments
from tests.helpers import evaluate_on

# On a CPU, Pallas is interpreted, which is slow.
MARKS = {"pallas": pytest.mark.slow}
NAMES = [pytest.param(name, marks=MARKS.get(name, ())) for name in EXECUTORS]
LANE_COUNT, EPISODE_COUNT = 140, 3  # more lanes than a block of any executor holds


class SquaredTotal:
    """A fitness that is not the mean of the returns."""

    def compute_fitness(self, total_return, episode_count):
        return total_return * total_return + episode_count


class SquaredCartPole(SquaredTotal, nj.tasks.CartPole):
    pass


class SquaredGymnasium(SquaredTotal, nj.tasks.Gymnasium):
    pass


@functools.cache
def create_case(task_type):
    task = {
        "jax": lambda: SquaredCartPole(max_steps=25),
        "gymnasium": lambda: SquaredGymnasium.make("CartPole-v1").replace(max_steps=25),
    }[task_type]()
    settings = {"task": task, "rule": "oja", "rule.rate": 0.01, "episodes": EPISODE_COUNT}
    return create_arguments(GRAPH_SETTINGS | settings | {"write_back": True}, LANE_COUNT)


@functools.cache
def evaluate_case(name):
    arguments = create_case("gymnasium" if name == "host" else "jax")
    return arguments, evaluate_on(name, *arguments)


@pytest.mark.parametrize("name", NAMES)
def test_outcome_has_one_entry_for_each_lane(name):
    (_, genomes, _), outcome = evaluate_case(name)
    chex.assert_shape([outcome.fitness, outcome.steps, outcome.max_weight_change], (LANE_COUNT,))
    chex.assert_shape(outcome.learned_weights, genomes.links.id.shape)
    chex.assert_type([outcome.fitness, outcome.steps], [np.float32, np.int32])


@pytest.mark.parametrize("name", [x for x in NAMES if x.values[0] not in ("portable", "host")])
def test_outcome_matches_portable_executor(name):
    (_, actual), (_, expected) = evaluate_case(name), evaluate_case("portable")
    assert len(set(expected.steps)) > 10
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_task_fitness_is_applied_to_the_sum_of_returns(name):
    _, outcome = evaluate_case(name)  # CartPole's return is its step count
    np.testing.assert_array_equal(outcome.fitness, outcome.steps**2 + EPISODE_COUNT)


@pytest.mark.parametrize("name", NAMES)
def test_write_back_changes_only_enabled_connections(name):
    (_, genomes, _), outcome = evaluate_case(name)
    has_changed = outcome.learned_weights != genomes.links.attributes["weight"]
    assert has_changed.any()
    assert not (has_changed & ~genomes.links.attributes["enabled"]).any()


@pytest.mark.parametrize("name", NAMES)
def test_outcome_is_independent_of_other_lanes_and_of_padding(name):
    (spec, genomes, seeds), expected = evaluate_case(name)
    lanes = np.random.default_rng(0).permutation(LANE_COUNT)[:9]
    genomes, seeds, expected = jax.tree.map(lambda x: x[lanes], (genomes, seeds, expected))
    node_capacity, connection_capacity = genomes.capacity
    padded = genomes.resize((node_capacity + 7, connection_capacity + 11))
    actual = evaluate_on(name, spec, padded, seeds._replace(is_active=np.arange(9) != 4))
    actual = actual._replace(learned_weights=actual.learned_weights[:, :connection_capacity])
    chex.assert_trees_all_equal(*jax.tree.map(lambda x: np.delete(x, 4, 0), (actual, expected)))


@pytest.mark.parametrize("name", NAMES)
def test_changed_numeric_setting_takes_effect_without_retracing(name, monkeypatch):
    (spec, genomes, seeds), _ = evaluate_case(name)
    assert evaluate_on(name, spec, genomes, seeds).max_weight_change.any()
    rule = spec.decoder.rule.replace(rate=0.0)
    spec = dataclasses.replace(spec, decoder=spec.decoder.replace(rule=rule))
    if name != "host":  # which traces the rule to see whether it is native
        monkeypatch.setattr(type(rule), "compute_direction", lambda *_: pytest.fail("traced again"))
    assert not evaluate_on(name, spec, genomes, seeds).max_weight_change.any()

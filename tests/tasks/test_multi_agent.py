"""Matchmaking and scoring of a `MultiAgentTask`, against the payoffs of a one-step game."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.analysis.recording import record_episode
from neoljax.executors.matchmaking import evaluate_shared
from neoljax.lifetime.spec import EpisodeSeeds, LifetimeConfig, Outcome


class Bidding(nj.tasks.MultiAgentTask):
    """Each agent earns its bid minus the other's. The second seat also earns `bonus`."""

    observations = nj.tasks.Box((-1.0,), (1.0,))
    actions = nj.tasks.Box((-1.0,), (1.0,))
    step_limit = 5

    bonus: float = 0.0

    def reset(self, key, episode):
        return jnp.zeros(2)

    def observe(self, state):
        return (jnp.ones(2),)

    def step(self, state, action, key):
        (bids,) = action
        return bids, bids - bids[::-1] + self.bonus * jnp.arange(2), True


class ThreeAgents(Bidding):
    agents_per_env = 3


EXPERIMENT = nj.Experiment(Bidding(bonus=0.25)).with_settings({"search.population": 20})


@pytest.fixture(scope="module")
def run():
    return nj.evolve(EXPERIMENT, generations=10)


def replace_bias(network, bias):
    """Return `network` with the constant output tanh(2.5 * `bias`)."""
    output = min(network.genome["nodes"], key=lambda node: node["id"]) | {"bias": bias}
    return dataclasses.replace(
        network, genome=network.genome | {"nodes": [output], "connections": []}
    )


def collect_groups(task, lane_count, generation, is_active=True):
    """Return each lane's fitness when it is the sum of its environment's lane indices."""

    def sum_groups(lanes, seeds):
        totals = lanes.reshape(-1, task.agents_per_env).sum(1).repeat(task.agents_per_env)
        return Outcome.from_fitness(totals)._replace(steps=seeds.is_active.astype(jnp.int32))

    seeds = EpisodeSeeds.broadcast_seeds(lane_count, 7, generation)
    seeds = seeds._replace(is_active=seeds.is_active & is_active)
    return evaluate_shared(sum_groups, LifetimeConfig(task, 1, False), np.arange(lane_count), seeds)


def test_match_pairs_each_lane_once_and_changes_between_generations():
    lanes = np.arange(20)
    first, second = (
        np.int32(collect_groups(Bidding(matches=1), 20, generation).fitness) - lanes
        for generation in (0, 1)
    )
    for opponents in (first, second):
        assert (opponents[opponents] == lanes).all()
        assert (opponents != lanes).all()
    assert (first != second).sum() > 10


def test_opponents_are_uniform_among_active_lanes():
    lanes = np.arange(20)
    outcome = collect_groups(Bidding(matches=256), 20, 0, lanes < 10)
    expected = lanes + (45 - lanes) / 9  # the mean of the other nine
    np.testing.assert_allclose(outcome.fitness[:10], expected[:10], atol=0.7)
    assert outcome.steps.tolist() == [256] * 10 + [0] * 10


def test_every_lane_plays_when_population_is_not_a_multiple_of_agent_count():
    assert collect_groups(ThreeAgents(matches=4), 20, 0).steps.tolist() == [4] * 20


def test_self_play_finds_the_dominant_strategy(run):
    assert run.executor == "cpu"
    assert run.champion.start().act([1.0])[0] > 0.99
    np.testing.assert_allclose(run.history["mean"], 0.125, atol=1e-4)  # zero-sum, plus the bonus
    assert (run.history["env_steps"] == 20 * 8).all()


def test_score_match_keeps_seats_and_equals_closed_form(run):
    players = [replace_bias(run.champion, bias) for bias in (0.2, -0.1)]
    lead = np.tanh(0.5) - np.tanh(-0.25)
    expected = np.tile([lead, 0.25 - lead], (3, 1))
    np.testing.assert_allclose(nj.score_match(players, lifetimes=3), expected, atol=1e-5)


def test_recording_of_one_network_plays_its_copy(run):
    recording = record_episode(run.champion)
    assert recording.returns.tolist() == [0, 0]
    assert recording.weights.shape == (2, len(run.champion.genome["connections"]))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["none", "bcm"])
def test_portable_executor_matches_kernel(rule):
    experiment = EXPERIMENT.with_settings({"rule": rule, "search.population": 21})
    actual, expected = (
        nj.evolve(experiment, generations=1, executor=x) for x in ("portable", "cpu")
    )
    for column in ("best", "mean", "env_steps"):
        np.testing.assert_allclose(actual.history[column], expected.history[column], atol=1e-5)


@pytest.mark.slow
def test_resumed_run_equals_uninterrupted_run(run, tmp_path):
    nj.evolve(EXPERIMENT, generations=4, out=tmp_path / "run")
    resumed = nj.resume(tmp_path / "run", generations=10, parts=[Bidding()])
    np.testing.assert_array_equal(resumed.history["best"], run.history["best"])
    assert resumed.champion.genome == run.champion.genome


def test_score_match_rejects_wrong_count_and_different_settings(run):
    with pytest.raises(nj.UsageError, match=r"3 entries.*agents_per_env=2"):
        nj.score_match([run] * 3)
    cell = run.cell.from_experiment(EXPERIMENT.with_settings({"genome.squash_outputs": True}))
    with pytest.raises(nj.UsageError, match=r"networks\[1\] has genome.squash_outputs=True"):
        nj.score_match([run, dataclasses.replace(run.champion, cell=cell)])


class ScalarReward(Bidding):
    def step(self, state, action, key):
        return state, 1.0, True


class ScalarObservation(Bidding):
    def observe(self, state):
        return (1.0,)


class OneAgent(Bidding):
    agents_per_env = 1


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        (nj.Experiment(ScalarReward()), r"a reward of shape \(\).*for each agent"),
        (nj.Experiment(ScalarObservation()), r"an observation of shape \(\)"),
        (nj.Experiment(OneAgent()), "agents_per_env"),
        (nj.Experiment(Bidding(matches=0)), "task.matches"),
        (nj.Experiment(Bidding(), search=nj.RTNEAT(population=2)), "steady-state"),
    ],
)
def test_invalid_task_is_rejected_before_compiling(experiment, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.init(experiment)

"""The lander, the walker and the hopper, against Gymnasium's versions."""

import importlib.util

import gymnasium
import jax
import numpy as np
import pytest

import neoljax as nj
from benchmarks.references import gymnasium_parity
from neoljax.tasks import bipedalwalker, lunarlander
from tests.helpers import select_executor

requires_box2d = pytest.mark.skipif(
    importlib.util.find_spec("Box2D") is None, reason="needs the `box2d` extra"
)


@requires_box2d
@pytest.mark.parametrize(
    ("name", "rig"), [("lunarlander", lunarlander.RIG), ("bipedalwalker", bipedalwalker.RIG)]
)
def test_masses_spaces_and_step_limit_match_gymnasium(name, rig):
    env, task = gymnasium.make(gymnasium_parity.GYMNASIUM_IDS[name]), nj.tasks.create_task(name)
    env.reset(seed=0)
    bodies = [getattr(env.unwrapped, "hull", None) or env.unwrapped.lander, *env.unwrapped.legs]
    np.testing.assert_allclose(rig.mass, [body.mass for body in bodies], rtol=1e-5)
    inertia_about_origin = rig.inertia + rig.mass * abs(rig.local_centers) ** 2
    np.testing.assert_allclose(inertia_about_origin, [body.inertia for body in bodies], rtol=1e-5)
    np.testing.assert_allclose(task.observations.high, env.observation_space.high, rtol=1e-6)
    np.testing.assert_allclose(task.observations.low, env.observation_space.low, rtol=1e-6)
    assert task.step_limit == env.spec.max_episode_steps


@requires_box2d
@pytest.mark.parametrize(
    "name", ["lunarlander", pytest.param("bipedalwalker", marks=pytest.mark.slow)]
)
def test_free_flight_matches_gymnasium_for_50_steps(name):
    # A trajectory diverges if a hinge reaches its limit within rounding error of a step's end.
    errors = [gymnasium_parity.measure_flight_error(name, seed) for seed in range(10)]
    assert sum(error < 1e-3 for error in errors) >= 8


def test_continuous_throttles_have_dead_zones_of_gymnasium():
    actions = np.array([[-1, 0.2, 3], [0.5, -0.7, 2]])
    throttles = nj.tasks.LunarLanderContinuous().decode_throttles(actions)
    np.testing.assert_allclose(throttles, [[0, 0.6, 1], [0, -0.7, 1]], rtol=1e-6)


def compute_lander_returns(seed, select_action):
    """Return the returns of the JAX lander and of Gymnasium's for the same actions."""
    env_pair = gymnasium_parity.EnvPair("lunarlander", seed)
    returns, is_done = np.zeros(2), np.zeros(2, bool)
    for _ in range(1000):
        action = 0 if is_done.any() else select_action(env_pair.observations[0])
        rewards, done = env_pair.step(action)
        returns += np.where(is_done, 0, rewards)
        if (is_done := is_done | done).all():
            break
    return returns


@requires_box2d
def test_lander_returns_match_gymnasium_for_landings_and_crashes():
    policies = lambda _: 0, gymnasium_parity.create_heuristic_controller("lunarlander")
    returns = [compute_lander_returns(seed, policies[seed % 2]) for seed in range(8)]
    actual, expected = np.transpose(returns)
    assert np.median(np.abs(actual - expected)) < 5
    assert actual.max() > 200 > -50 > actual.min()


@pytest.mark.slow
@requires_box2d
def test_walker_step_from_box2d_state_matches_gymnasium():
    env_pair, errors = gymnasium_parity.EnvPair("bipedalwalker", 1), []
    select_action = gymnasium_parity.create_heuristic_controller("bipedalwalker")
    for _ in range(160):  # until a knee touches the ground
        env_pair.synchronize_state()
        rewards, done = env_pair.step(np.float32(select_action(env_pair.observations[1])))
        errors.append([*np.ptp(env_pair.observations, axis=0), np.ptp(rewards)])
        assert done[0] == done[1]
    assert np.percentile(np.max(errors, 1), 80) < 1e-3
    assert np.mean(np.array(errors)[:, [8, 13]]) < 0.02  # the ground contact flags


@pytest.mark.slow
@requires_box2d
def test_walker_first_step_reproduces_box2d_solver_error():
    errors = [gymnasium_parity.measure_first_step_error(seed) for seed in range(100)]
    assert np.sum(np.greater(errors, 0.01)) <= 5  # 13% or more with a converged solver


@requires_box2d
def test_walker_terrain_statistics_match_gymnasium():
    keys = nj.random.fold(np.uint32(0), np.arange(100))
    sample_heights = jax.jit(lambda keys: nj.tasks.BipedalWalker().reset(keys, 0).terrain_heights)
    actual = np.asarray(sample_heights(keys)).T
    env = gymnasium.make("BipedalWalker-v3").unwrapped
    expected = np.array([(env.reset(seed=seed), env.terrain_y)[1] for seed in range(100)])
    for statistic in (np.std, lambda y: np.diff(y).std(), lambda y: np.mean(np.diff(y) == 0)):
        assert statistic(actual) == pytest.approx(statistic(expected), rel=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")  # raised inside MJX
def test_hopper_on_mjx_matches_gymnasium():
    max_errors, matching_termination_count, _ = gymnasium_parity.measure_hopper_errors(5)
    assert max_errors.max() < 1e-3
    assert matching_termination_count == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")  # raised inside MJX
def test_hopper_kernel_matches_gymnasium():
    errors, _ = gymnasium_parity.measure_hopper_kernel_errors(8)
    assert errors.max() < 1e-3
    assert select_executor("auto", nj.Experiment("hopper"), "cpu") == ("cpu", None)


def test_hopper_uses_host_executor_on_a_cpu_without_kernels(monkeypatch):
    monkeypatch.setattr("neoljax.executors.host.executor.find_platform_error", lambda _: "failed")
    experiment = nj.configure({"task": "hopper", "task.max_steps": 7})
    spec = experiment.evaluation_spec
    assert select_executor("auto", experiment, "cpu") == ("host", None)
    assert select_executor("auto", experiment, "tpu") == ("portable", None)
    host_task = spec.lifetime.task.resolve_for_platform("cpu")
    assert (host_task.name, host_task.step_limit) == ("Hopper-v5", 7)
    assert host_task.observations == spec.decoder.observations
    assert host_task.actions == spec.decoder.actions

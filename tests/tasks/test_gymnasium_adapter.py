"""The Gymnasium adapter preserves an environment's time limit, modifications and isolation."""

import gymnasium
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell


def count_steps_until_truncation(task):
    env = task.create_flat_factory()()
    env.reset(seed=0)
    return next(step for step in range(1, 3000) if env.step(np.zeros(1, np.float32))[3])


def test_gymnasium_time_limit_is_read_from_wrappers_and_follows_max_steps():
    from gymnasium.envs.classic_control import PendulumEnv

    experiment = nj.Experiment(gymnasium.wrappers.TimeLimit(PendulumEnv(), 1200))
    assert count_steps_until_truncation(experiment.task) == experiment.task.max_steps == 1200
    assert (
        count_steps_until_truncation(experiment.with_settings({"task.max_steps": 1300}).task)
        == 1300
    )


def collect_observations(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample())[0] for _ in range(5)]


@pytest.mark.parametrize("name", ["Hopper-v5", "LunarLander-v3", "BipedalWalker-v3"])
def test_from_env_snapshots_modified_environment(name):
    pytest.importorskip("mujoco" if name == "Hopper-v5" else "Box2D")
    env = gymnasium.make(name)
    if name == "Hopper-v5":
        env.unwrapped.model.opt.gravity[2] = -1.6
    elif name == "LunarLander-v3":
        env.reset(seed=1)
        env.unwrapped.gravity = -1.6
    else:
        env.unwrapped.world.gravity = 0, -1.6
    task = nj.tasks.Gymnasium.from_env(env)
    identities = (
        Cell.from_experiment(nj.Experiment(x)).identity for x in (task, gymnasium.make(name))
    )
    assert len(set(identities)) == 2
    expected = collect_observations(env)
    np.testing.assert_array_equal(collect_observations(task.factory()), expected)
    assert not np.array_equal(collect_observations(gymnasium.make(name)), expected)


def test_from_env_rejects_modified_native_attribute():
    pytest.importorskip("Box2D")
    env = gymnasium.make("BipedalWalker-v3")
    env.unwrapped.fd_edge.friction = 0.0
    with pytest.raises(nj.UsageError, match="'fd_edge' was modified"):
        nj.tasks.Gymnasium.from_env(env)


def test_stateful_wrappers_and_shared_instances_are_not_reused():
    pytest.importorskip("mujoco")
    env = gymnasium.make("InvertedPendulum-v5")
    assert nj.tasks.Gymnasium.from_env(env).reuse
    assert not nj.tasks.Gymnasium.from_env(gymnasium.wrappers.NormalizeObservation(env)).reuse
    factory = nj.tasks.Gymnasium.make(lambda: env).factory
    assert factory().unwrapped is not factory().unwrapped

"""The environment of the PPO and SAC baselines, and their training."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.base.streams import Stream
from neoljax.studies import baselines
from neoljax.studies.baseline_environment import BatchedEnvironment
from neoljax.tasks import Box, Discrete, Task

requires_rejax = pytest.mark.skipif(
    not baselines.is_rejax_installed(), reason="needs the baselines extra"
)


class Counter(Task):
    """Observes its step count, and pays 1 a step. Action 1 terminates the episode."""

    observations, actions, step_limit = Box((0.0,), (3.0,)), Discrete(2), 3

    def reset(self, key, episode):
        return 0.0

    def observe(self, state):
        return (state,)

    def step(self, state, action, key):
        return state + 1, 1.0, action == 1


class KernelCounter(Counter):
    is_batched = True


KEYS = np.arange(32, dtype=np.uint32).reshape(16, 2)


@pytest.mark.parametrize("task_class", [Counter, KernelCounter])
def test_environment_resets_and_distinguishes_truncation_from_termination(task_class):
    env = BatchedEnvironment(task_class(), Stream.TRAINING)
    step, state = jax.jit(env.step), env.reset(KEYS)[1]
    for index in range(3):  # environment i < 3 terminates at step i
        actions = (np.arange(16) == index).astype(np.int32)
        observation, state, reward, is_done = step(KEYS, state, actions)
    assert observation[:, 0].tolist() == [2, 1] + [0] * 14
    assert state.final_observation[:, 0].tolist() == [2, 1] + [3] * 14
    assert is_done.tolist() == [False] * 2 + [True] * 14
    assert np.flatnonzero(state.is_terminated).tolist() == [2]
    assert reward.tolist() == [1] * 16


def test_returns_count_only_the_first_episode():
    env = BatchedEnvironment(Counter(), Stream.TEST)
    returns = env.compute_returns(lambda x: jnp.int32(x[:, 0] == jnp.arange(8)), KEYS[0], 5)
    assert returns.tolist() == [1, 2, 3, 3, 3]


@requires_rejax
def test_ppo_bootstraps_the_value_of_a_truncated_episode_only():
    from neoljax.studies.baseline_learners import PPO

    env = BatchedEnvironment(Counter(), Stream.TRAINING)
    learner = PPO.create(env=env, gamma=0.5, reward_scale=2.0)
    params = learner.critic.init(KEYS[0], jnp.ones((1, 1)))
    state = env.reset(KEYS)[1]._replace(step_count=jnp.full(16, 2))
    reward = learner.vmap_step(KEYS, state, jnp.arange(16) % 2, params)[2]
    value = learner.critic.apply(params, jnp.ones((1, 1)))[0]
    np.testing.assert_allclose(reward, [2 + 0.5 * value, 2] * 8, rtol=1e-5)


@requires_rejax
@pytest.mark.slow
@pytest.mark.parametrize("algorithm", baselines.ALGORITHMS)
def test_baseline_solves_cartpole_within_its_step_budget(algorithm):
    results = baselines.train_baseline(algorithm, nj.tasks.CartPole(), 100_000, range(1))
    assert 100_000 <= results["steps"] < 101_100
    assert min(results["fitness"]) >= 475

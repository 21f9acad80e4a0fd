"""CartPole, MountainCar and XOR, against Gymnasium and closed forms."""

import gymnasium
import jax
import numpy as np
import pytest
from scipy import stats

import neoljax as nj
from neoljax.tasks.cartpole import CartPoleState

# The Gymnasium id, and the bounds within which states are sampled.
REFERENCES = {
    "cartpole": ("CartPole-v1", [-2.5, -3, -0.23, -3], [2.5, 3, 0.23, 3]),
    "mountaincar": ("MountainCar-v0", [-1.2, -0.07], [0.6, 0.07]),
    "mountaincar-continuous": ("MountainCarContinuous-v0", [-1.2, -0.07], [0.6, 0.07]),
}
KEYS = nj.random.fold(np.uint32(0), np.arange(2000))


@pytest.mark.parametrize("name", REFERENCES)
def test_step_matches_gymnasium(name):
    task, (env_id, low, high) = nj.tasks.create_task(name), REFERENCES[name]
    env = gymnasium.make(env_id).unwrapped
    env.action_space.seed(0)
    states = np.random.default_rng(0).uniform(low, high, (2000, len(low))).astype(np.float32)
    actions = np.array([env.action_space.sample() for _ in states])
    transitions = []
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = state.astype(float)
        transitions.append(env.step(action)[:3])
    expected_observations, expected_rewards, expected_done = map(
        np.array, zip(*transitions, strict=True)
    )

    state = type(jax.eval_shape(task.reset, KEYS, 0))(*states.T)
    action = tuple(actions.T) if actions.ndim > 1 else actions
    state, reward, done = jax.jit(task.step)(state, action, KEYS)
    np.testing.assert_allclose(np.stack(task.observe(state), 1), expected_observations, atol=2e-6)
    np.testing.assert_allclose(reward, expected_rewards, atol=1e-5)
    np.testing.assert_array_equal(done, expected_done)
    assert 0 < expected_done.mean() < 1


@pytest.mark.parametrize("name", REFERENCES)
def test_reset_step_limit_and_spaces_match_gymnasium(name):
    task, env = nj.tasks.create_task(name), gymnasium.make(REFERENCES[name][0])
    assert task.step_limit == env.spec.max_episode_steps
    np.testing.assert_allclose(task.observations.high, env.observation_space.high, rtol=1e-6)
    np.testing.assert_allclose(task.observations.low, env.observation_space.low, rtol=1e-6)
    expected_samples = np.array([env.reset(seed=seed)[0] for seed in range(2000)]).T
    for actual, expected in zip(task.observe(task.reset(KEYS, 0)), expected_samples, strict=True):
        assert stats.ks_2samp(actual, expected).pvalue > 1e-3


def test_cartpole_without_velocities_observes_position_and_angle():
    task = nj.tasks.CartPoleNoVelocity()
    assert task.observe(CartPoleState(1, 2, 3, 4)) == (1, 3)
    assert nj.Experiment(task).schema.is_recurrent


@pytest.mark.parametrize(
    ("score", "expected"), [("squared", 4 - 2 * 0.25**2 - 2 * 0.75**2), ("2002", 4.0)]
)
def test_xor_presents_each_pattern_once_in_every_order(score, expected):
    task = nj.tasks.XOR(score)
    state, patterns, episode_return = task.reset(KEYS, 0), [], 0
    for _ in range(4):
        high_bit, low_bit = task.observe(state)
        patterns.append(2 * high_bit + low_bit)
        state, reward, done = task.step(state, (0.25,), KEYS)
        episode_return += reward
    assert done.all()
    assert (np.arange(4) == np.sort(patterns, 0).T).all()
    assert len(np.unique(patterns, axis=1).T) == 24
    np.testing.assert_allclose(episode_return, expected)

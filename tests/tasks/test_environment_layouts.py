"""The objects that the tasks `boxes`, `forager` and `shared-grid` place in their environments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist

import neoljax as nj

KEYS = nj.random.fold(np.uint32(0), np.arange(3000))


def test_boxes_has_ten_pixels_and_random_action_has_expected_distance():
    task = nj.tasks.Boxes()

    def run_random_action(key):
        state = task.reset(key, 0)
        return task.observe(state).sum(), task.step(state, nj.random.integer(key, 121), key)[1]

    pixel_counts, rewards = jax.jit(jax.vmap(run_random_action))(KEYS)
    assert (pixel_counts == 10).all()
    assert 15 - 75 * rewards.mean() == pytest.approx(5.3, abs=0.2)


def test_forager_reset_produces_specified_spacing_signs_and_periods():
    task = nj.configure({"task": "forager"}, preset="fly").task
    state = jax.device_get(jax.jit(task.reset)(KEYS[:300], jnp.arange(300)))
    positions = np.stack([state.source_x.T, state.source_y.T], -1)
    assert 22 < min(pdist(lane_positions).min() for lane_positions in positions) < 22.1
    assert 10 <= positions.min() < positions.max() <= 90
    assert state.reward_signs.T[:2].tolist() == [[1, 1, 1, -1, -1, -1], [1, -1, 1, -1, 1, -1]]
    assert state.inversion_period[:4].tolist() == [1000, 2000, 3000, 1000]


def test_shared_grid_rewards_each_food_item_once_and_observes_across_edges():
    task = nj.tasks.SharedGrid(side=6, food=5)

    @jax.jit
    def run_random_step(state, time):
        keys = nj.random.fold(KEYS[:80], time)
        return task.step(state, nj.random.integer(keys, 5), keys)

    state = jax.jit(task.reset)(KEYS[:80], 0)
    for time in range(10):
        next_state, reward, _ = jax.device_get(run_random_step(state, time))
        agent_cells, food_cells = (
            list(map(tuple, np.transpose(x).tolist()))
            for x in (next_state.agent_positions, state.food_positions)
        )
        for cell in set(agent_cells):
            is_in_cell = np.array([agent_cell == cell for agent_cell in agent_cells])
            assert reward[is_in_cell].sum() == food_cells.count(cell)
        state = next_state
    assert state.food_positions.shape == (2, 5)
    state = state._replace(
        agent_positions=np.array([[0, 0], [0, 2]]), food_positions=np.array([[23, 1, 5], [0, 1, 0]])
    )
    actual = jax.jit(nj.tasks.SharedGrid().observe)(state)[:, 0]
    np.testing.assert_allclose(actual, np.tanh([0.5, 1, 0.5, 0, 0, 0, 0.5, 0]), atol=1e-6)

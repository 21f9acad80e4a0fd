"""The energy, sensors and collisions of the swarm tasks."""

import jax
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist

import neoljax as nj
from neoljax.tasks.swarm import ROBOT_DIAMETER

KEYS = np.zeros(5, np.uint32)


def test_gain_matches_published_energy_formulas():
    state = jax.jit(nj.tasks.Aggregation().reset)(KEYS, 0)
    assert pdist(np.c_[state.x, state.y]).min() >= 1.5
    state = state._replace(
        message_age=state.message_age.at[1:3, 0].set(9), sensor_readings=0 * state.sensor_readings
    )
    left, right = np.float32([[0.5, 0.5, 1, -1, 1], [0.5, -0.5, 1, -1, 0.5]])
    np.testing.assert_allclose(
        jax.jit(nj.tasks.Aggregation().gain)(state, left, right),
        [6.25, -1, 1, 1, 0.75 * 0.5**0.5],
        1e-6,
    )
    state = state._replace(sensor_readings=state.sensor_readings.at[[3, 12], 3].set([0.5, 0.2]))
    gains = jax.jit(nj.tasks.Navigation().gain)(state, left, right)
    np.testing.assert_allclose(gains, [0, -(0.5**0.5), 1, -0.2, -0.25], atol=1e-6)


def test_read_sensors_returns_proximity_by_direction():
    x, y = jax.numpy.array([[0.1375, 0.1375], [1, 1.2]])  # 0.1 from the west wall, and 0.125 apart
    readings = np.asarray(
        jax.jit(nj.tasks.Navigation().read_sensors)(x, y, np.float32([0, np.pi / 2]))
    )
    np.testing.assert_allclose(readings[:8].T, 0.5 * np.eye(8)[[2, 4]], atol=1e-5)
    diagonal = 1 - (0.1375 * 2**0.5 - ROBOT_DIAMETER / 2) / 0.25
    np.testing.assert_allclose(readings[8:, 0], [0, 0, 0, diagonal, 0.6, diagonal, 0, 0], atol=1e-5)


def test_step_prevents_overlap_and_group_count_matches_scipy():
    task, rng = nj.tasks.Navigation(robots=30, side=1.2, radio_range=0.08), np.random.default_rng(0)
    state, step = jax.jit(task.reset)(np.zeros(30, np.uint32), 0), jax.jit(task.step)
    for tick in range(300):
        wheel_speeds = np.float32(rng.uniform(0, 1, (2, 30)))
        wheel_speeds[:, 0] = np.nan
        state = step(state, tuple(wheel_speeds), np.full(30, tick, np.uint32))[0]
        positions = np.c_[state.x, state.y]
        assert pdist(positions).min() >= ROBOT_DIAMETER - 1e-6
        assert np.abs(positions - 0.6).max() <= 0.6 - ROBOT_DIAMETER / 2 + 1e-6
    assert pdist(positions).min() < ROBOT_DIAMETER + 0.01
    assert (
        jax.jit(task.count_groups)(state)
        == connected_components(cdist(positions, positions) <= 0.08 + ROBOT_DIAMETER)[0]
    )

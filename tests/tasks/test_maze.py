"""The maze's geometry against closed forms."""

import math

import jax
import numpy as np
import pytest

from neoljax.tasks.maze import SENSOR_RANGE, Maze, MazeState

TASK = Maze()
observe = jax.jit(TASK.observe)
step = jax.jit(lambda state, speed, turn: TASK.step(state, (speed, turn), np.uint32(0)))


def create_state(x, y, degrees, step_count=0):
    return MazeState(*np.float32([x, y, math.radians(degrees)]), np.int32(step_count))


@pytest.mark.parametrize(
    ("pose", "expected"),
    [
        # The wall from (52, 70) to (44, 24) is at x=48 for y=47.
        ((10, 47, 90), [38, 23 * 2**0.5, 23, 10 * 2**0.5, 10, 47]),
        # The ray at -45 degrees meets the corner of the arena.
        ((140, 10, 0), [10, 10 * 2**0.5, 10, 10 * 2**0.5, 90, 140 - (78 + 100 / 46)]),
        # The ray ahead passes below the end of that wall, to the one from (78, 0) to (88, 46).
        ((40, 23, 0), [23, 23 * 2**0.5, 43, 2**0.5 * (4 - 8 / 46) / (1 - 8 / 46), 47, 40]),
    ],
)
def test_rangefinders_equal_closed_form(pose, expected):
    ranges = observe(create_state(*pose))[:6] * SENSOR_RANGE
    np.testing.assert_allclose(ranges, np.minimum(expected, SENSOR_RANGE), atol=1e-3)


@pytest.mark.parametrize(
    ("degrees", "quadrant"), [(90, 0), (46, 0), (44, 1), (0, 1), (-90, 2), (180, 3), (136, 3)]
)
def test_radar_flags_the_quadrant_of_a_goal_to_the_north(degrees, quadrant):
    np.testing.assert_equal(
        np.array(observe(create_state(18, 36, degrees))[6:]), np.eye(4)[quadrant]
    )


def test_constant_turn_follows_a_regular_polygon():
    state = create_state(20, 20, 0)
    for _ in range(20):
        state, *_ = step(state, 0.5, 1.0)
    rotation = np.exp(0.25j)
    expected = 20 + 20j + 1.25 * rotation * (rotation**20 - 1) / (rotation - 1)
    assert complex(state.x, state.y) == pytest.approx(expected, abs=1e-3)


def test_direct_route_stops_at_the_wall_and_is_rewarded_once():
    state, rewards = create_state(18, 36, 90, step_count=380), []
    for _ in range(20):
        state, reward, is_done = step(state, 1.0, 0.0)
        rewards.append(float(reward))
        assert not is_done
    assert TASK.behaviour(state) == pytest.approx((18, 66), abs=1e-3)
    assert rewards == pytest.approx([0] * 19 + [1 - 20 / math.hypot(150, 100)])


@pytest.mark.parametrize(("y", "is_blocked"), [(20.1, True), (19.9, False)])
def test_end_of_a_wall_blocks_within_the_robot_radius(y, is_blocked):
    state, *_ = step(create_state(44, y - 2.5, 90), 1.0, 0.0)
    assert state.y == pytest.approx(y - 2.5 * is_blocked, abs=1e-4)


@pytest.mark.parametrize(("x", "is_solved"), [(25.4, True), (25.6, False)])
def test_goal_ends_the_episode_with_fitness_one(x, is_solved):
    _, reward, is_done = step(create_state(x, 86, 180), 1.0, 0.0)
    assert (reward, is_done) == (float(is_solved), is_solved)

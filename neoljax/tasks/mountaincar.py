"""The mountain car, with the dynamics of Gymnasium's two versions."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, Shape

MIN_POSITION, MAX_POSITION, MAX_SPEED = -1.2, 0.6, 0.07


@stored_keys(position="position", velocity="velocity")
class MountainCarState(NamedTuple):
    position: Array
    velocity: Array


def _map_to_frame(position: Array | np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame coordinates of the road at `position`."""
    x = np.asarray(position - MIN_POSITION) * 3 / (MAX_POSITION - MIN_POSITION)
    return x, np.asarray(0.9 + 0.6 * np.sin(3 * position))


class MountainCar(MaxStepsMixin, Task[MountainCarState]):
    """Drive an underpowered car up a hill; the reward is -1 per step. Solved at -110."""

    observations = Box((MIN_POSITION, -MAX_SPEED), (MAX_POSITION, MAX_SPEED))
    actions: ClassVar[Box | Discrete] = Discrete(3)  # left, no thrust or right
    episodes = 4  # the initial position determines much of one episode's return

    max_steps: int = number(200, "Steps in an episode.", low=1)
    force: float = number(0.001, "Change of velocity at full thrust.")
    gravity: float = number(0.0025, "Change of velocity on the steepest slope.")
    goal: float = number(0.5, "The position to reach.", low=MIN_POSITION, high=MAX_POSITION)

    def reset(self, key: Key, episode: Array) -> MountainCarState:
        position = random.uniform(key, -0.6, -0.4)
        return MountainCarState(position, jnp.zeros_like(position))

    def observe(self, state: MountainCarState) -> Vector:
        return tuple(state)

    def step(
        self, state: MountainCarState, action: Array, key: Key
    ) -> StepResult[MountainCarState]:
        state, is_at_goal = self._apply_thrust(state, (action - 1).astype(jnp.float32))
        return state, jnp.full_like(state.position, -1.0), is_at_goal

    def picture(self, state: MountainCarState) -> list[Shape]:
        (x, y), (goal_x, goal_y) = _map_to_frame(state.position), _map_to_frame(self.goal)
        angle = np.arctan(1.08 * np.cos(3 * state.position))
        car_center = x - 0.06 * np.sin(angle), y + 0.06 * np.cos(angle)
        return [
            Shape.from_terrain(*_map_to_frame(np.linspace(MIN_POSITION, MAX_POSITION, 60))),
            Shape.from_rectangle(goal_x, goal_y + 0.15, 0.04, 0.3, GOAL_COLOR),
            Shape.from_rectangle(*car_center, 0.25, 0.12, ACCENT_COLOR, angle),
        ]

    def _apply_thrust(
        self, state: MountainCarState, thrust: Array
    ) -> tuple[MountainCarState, Array]:
        """Return the next state, and whether it has reached the goal."""
        acceleration = thrust * self.force - self.gravity * sin_cos(3 * state.position)[1]
        velocity = jnp.clip(state.velocity + acceleration, -MAX_SPEED, MAX_SPEED)
        position = jnp.clip(state.position + velocity, MIN_POSITION, MAX_POSITION)
        velocity = jnp.where((position <= MIN_POSITION) & (velocity < 0), 0.0, velocity)
        return MountainCarState(position, velocity), (position >= self.goal) & (velocity >= 0)


class MountainCarContinuous(MountainCar):
    """The car with a thrust in [-1, 1], at a cost; the goal reward is 100. Solved at 90."""

    actions = Box((-1.0,), (1.0,))

    max_steps: int = number(999, "Steps in an episode.", low=1)
    force: float = number(0.0015, "Change of velocity at full thrust.")
    goal: float = number(0.45, "The position to reach.", low=MIN_POSITION, high=MAX_POSITION)

    def step(
        self, state: MountainCarState, action: Vector, key: Key
    ) -> StepResult[MountainCarState]:
        state, is_at_goal = self._apply_thrust(state, jnp.clip(action[0], -1.0, 1.0))
        return state, jnp.where(is_at_goal, 100.0, 0.0) - 0.1 * action[0] * action[0], is_at_goal

"""A deceptive maze for a wheeled robot, in the manner of Lehman and Stanley's (2011) hard maze."""

import math
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, FOREGROUND_COLOR, GOAL_COLOR, Shape

WIDTH, HEIGHT = 150.0, 100.0
ROBOT_RADIUS, GOAL_RADIUS, SENSOR_RANGE = 4.0, 5.0, 50.0
# Per step. A step is shorter than the robot's diameter, so the robot cannot cross a wall.
MAX_SPEED, MAX_TURN = 2.5, 0.25

type Segment = tuple[float, float, float, float]  # the x and y of one end, and of the other

_BOUNDARY: tuple[Segment, ...] = (
    (0, 0, WIDTH, 0),
    (WIDTH, 0, WIDTH, HEIGHT),
    (WIDTH, HEIGHT, 0, HEIGHT),
    (0, HEIGHT, 0, 0),
)
_BEARINGS = np.exp(1j * np.radians([-90, -45, 0, 45, 90, 180])).astype("complex64")[:, None]
_FRAME_SCALE = 2 / HEIGHT


@stored_keys(x="x", y="y", heading="heading", step_count="step_count")
class MazeState(NamedTuple):
    x: Float[Array, ""]
    y: Float[Array, ""]
    heading: Float[Array, ""]  # in radians, counterclockwise from the x axis
    step_count: Int[Array, ""]


class Maze(MaxStepsMixin, Task[MazeState]):
    """Drive to the goal of a maze in which the direct route is a dead end.

    The robot observes six rangefinders (at -90, -45, 0, 45, 90 and 180 degrees, as fractions of
    their range) and four flags for the quadrant of the goal (ahead, left, behind and right). It
    sets its speed and its turn, and does not advance if it would touch a wall. The fitness is 1 if
    it reaches the goal, and otherwise 1 minus its final distance from it over the arena's diagonal.
    The behaviour is its final x and y. Episodes are deterministic.

    Attributes:
        walls: The inner walls of the 150 by 100 arena, each as `(x0, y0, x1, y1)`.
        start: The robot's initial x, y and heading.
        goal: The goal's x and y.
    """

    observations = Box((0.0,) * 10, (1.0,) * 10)
    actions = Box((-1.0, -1.0), (1.0, 1.0))  # the speed, and the turn to the left
    behaviour_size = 2
    needs_memory = True
    is_differentiable = False

    walls: ClassVar[tuple[Segment, ...]] = (
        (0, 70, 118, 70),
        (52, 70, 44, 24),
        (78, 0, 88, 46),
        (118, 70, 114, 26),
        (88, 100, 80, 86),
        (46, 70, 54, 84),
    )
    start: ClassVar[tuple[float, float, float]] = (18.0, 36.0, math.pi / 2)
    goal: ClassVar[tuple[float, float]] = (18.0, 86.0)

    max_steps: int = number(400, "Steps in an episode.", low=1)

    def _locate_walls(self, x: Array, y: Array) -> tuple[Array, Array, np.ndarray, np.ndarray]:
        """Return the x and y of each wall's first end relative to `(x, y)`, and of its extent."""
        x0, y0, x1, y1 = np.array(_BOUNDARY + self.walls, np.float32).T
        return jnp.subtract(x0, x), jnp.subtract(y0, y), x1 - x0, y1 - y0

    def _touches_wall(self, x: Array, y: Array) -> Array:
        offset_x, offset_y, extent_x, extent_y = self._locate_walls(x, y)
        scale = -1 / (extent_x**2 + extent_y**2)
        fraction = jnp.clip((offset_x * extent_x + offset_y * extent_y) * scale, 0, 1)
        nearest_x, nearest_y = offset_x + fraction * extent_x, offset_y + fraction * extent_y
        return (jnp.square(nearest_x) + jnp.square(nearest_y)).min() < ROBOT_RADIUS**2

    def get_max_fitness(self) -> float:
        return 1.0

    def reset(self, key: Key, episode: Array) -> MazeState:
        x, y, heading = map(jnp.float32, self.start)
        return MazeState(x, y, heading, jnp.int32(0))

    def observe(self, state: MazeState) -> Vector:
        sin, cos = sin_cos(state.heading)
        ray_x = cos * _BEARINGS.real - sin * _BEARINGS.imag
        ray_y = sin * _BEARINGS.real + cos * _BEARINGS.imag
        offset_x, offset_y, extent_x, extent_y = (
            x[None] for x in self._locate_walls(state.x, state.y)
        )
        # Cramer's rule for `distance * ray = offset + fraction * extent`. For a parallel wall,
        # `fraction` is infinite or NaN.
        scale = 1 / (ray_x * extent_y - ray_y * extent_x)
        distance = (offset_x * extent_y - offset_y * extent_x) * scale
        fraction = (offset_x * ray_y - offset_y * ray_x) * scale
        is_hit = (distance >= 0) & (jnp.abs(fraction - 0.5) <= 0.5 + 1e-5)  # closes the corners
        ranges = jnp.minimum(jnp.where(is_hit, distance, jnp.inf).min(1) / SENSOR_RANGE, 1)

        goal_x, goal_y = self.goal[0] - state.x, self.goal[1] - state.y
        ahead, left = goal_x * cos + goal_y * sin, goal_y * cos - goal_x * sin
        is_axial = jnp.abs(ahead) >= jnp.abs(left)
        quadrant = jnp.where(is_axial, jnp.where(ahead >= 0, 0, 2), jnp.where(left > 0, 1, 3))
        return jnp.concatenate([ranges, jnp.float32(quadrant == jnp.arange(4))])

    def step(self, state: MazeState, action: Vector, key: Key) -> StepResult[MazeState]:
        speed, turn = (jnp.clip(value, -1, 1) for value in action)
        heading = state.heading + MAX_TURN * turn
        heading -= 2 * math.pi * jnp.round(heading * (0.5 / math.pi))  # preserves its precision
        sin, cos = sin_cos(heading)
        x, y = state.x + MAX_SPEED * speed * cos, state.y + MAX_SPEED * speed * sin
        is_blocked = self._touches_wall(x, y)
        x, y = jnp.where(is_blocked, state.x, x), jnp.where(is_blocked, state.y, y)
        distance = jnp.sqrt(jnp.square(x - self.goal[0]) + jnp.square(y - self.goal[1]))
        is_solved, step_count = distance < GOAL_RADIUS, state.step_count + 1
        closeness = 1 - distance / math.hypot(WIDTH, HEIGHT)
        reward = jnp.where(is_solved, 1.0, jnp.where(step_count == self.max_steps, closeness, 0.0))
        return MazeState(x, y, heading, step_count), reward, is_solved

    def behaviour(self, state: MazeState) -> tuple[Array, ...]:
        return state.x, state.y

    def picture(self, state: MazeState) -> list[Shape]:
        def draw_disk(center: complex, radius: float, color: str) -> Shape:
            circle = np.exp(2j * np.pi * np.arange(16) / 16)
            return Shape.from_points(_FRAME_SCALE * (center + radius * circle), color)

        def draw_line(start: complex, end: complex) -> Shape:
            normal = 0.75j * (end - start) / abs(end - start)
            corners = np.array([start - normal, end - normal, end + normal, start + normal])
            return Shape.from_points(_FRAME_SCALE * corners, FOREGROUND_COLOR)

        position = complex(state.x, state.y)
        return [
            *(draw_line(complex(*x[:2]), complex(*x[2:])) for x in _BOUNDARY + self.walls),
            draw_disk(complex(*self.goal), GOAL_RADIUS, GOAL_COLOR),
            draw_disk(position, ROBOT_RADIUS, ACCENT_COLOR),
            draw_line(position, position + ROBOT_RADIUS * np.exp(1j * state.heading)),
        ]

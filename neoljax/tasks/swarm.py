"""Differential-drive robots in one arena, with energy and radios (Silva et al., 2015)."""

import math
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.barrier import apply_fusion_barrier
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, positive
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, ARENA_BACKGROUND, FOREGROUND_COLOR, GOAL_COLOR, Shape

MAX_ROBOTS, SENSOR_COUNT = 1024, 8
ROBOT_DIAMETER, AXLE_LENGTH, MAX_SPEED, CYCLE_SECONDS = 0.075, 0.053, 0.13, 0.1  # in m and s
_RADIUS = ROBOT_DIAMETER / 2
_NEIGHBOR_TIMEOUT = 10  # the cycles after a message for which its sender counts as a neighbor
_JITTER = 0.2  # of the initial positions, as a fraction of the grid spacing
_BEARINGS = np.exp(2j * np.pi * np.arange(SENSOR_COUNT) / SENSOR_COUNT).astype("complex64")[:, None]
_INITIAL_ENERGY_DOC, _MAX_ENERGY_DOC = "Initial energy of a controller.", "Maximum energy."

PerRobot = Float[Array, "robots"]


@stored_keys(
    x="x",
    y="y",
    heading="heading",
    energy="energy",
    sensor_readings="senses",
    is_transmitting="sending",
    message_age="silence",
)
class SwarmState(NamedTuple):
    """The state of all robots after a control cycle.

    Attributes:
        sensor_readings: The proximity, in [0, 1], of another robot in each sensor direction, and
            then that of a wall.
        is_transmitting: Whether each robot's radio is on.
        message_age: For each sender and receiver, the cycles since the last message arrived.
    """

    x: PerRobot
    y: PerRobot
    heading: PerRobot
    energy: PerRobot
    sensor_readings: Float[Array, "sensors robots"]
    is_transmitting: Bool[Array, "robots"]
    message_age: Int[Array, "robots robots"]

    @property
    def neighbor_count(self) -> Int[Array, "robots"]:
        """The number of robots from which each has received a message in the last 10 cycles."""
        return (self.message_age < _NEIGHBOR_TIMEOUT).sum(0)


def _compute_squared_distances(
    row_x: PerRobot, row_y: PerRobot, column_x: PerRobot, column_y: PerRobot
) -> Float[Array, "robots robots"]:
    """Return the pairwise squared distances, with infinity on the diagonal."""
    squared = jnp.square(row_x[:, None] - column_x[None]) + jnp.square(
        row_y[:, None] - column_y[None]
    )
    return jnp.where(jnp.eye(row_x.size, dtype=bool), jnp.inf, squared)


class Swarm(MaxStepsMixin, Task[SwarmState]):
    """The base of swarm tasks, which define `gain`. A robot's return is its mean energy.

    A robot observes its 16 proximity sensors and its energy, and sets its two wheel speeds.

    Attributes:
        observes_neighbor_count: Whether a robot also observes its share of radio neighbors.
    """

    actions = Box((-1.0, -1.0), (1.0, 1.0))
    needs_memory = True
    needs_scaling = False
    observes_neighbor_count: ClassVar[bool] = False

    robots: int = fixed(5, "Robots in each arena.", low=2, high=MAX_ROBOTS)
    side: float = number(3.0, "Side length of the square arena, in m.", low=2 * ROBOT_DIAMETER)
    sensor_range: float = positive(0.25, "Sensor range from a robot's edge, in m.")
    radio_range: float = number(0.25, "Range from edge to edge, in m; 0 disables radios.", low=0)
    noise: float = number(0.05, "Relative standard deviation of sensors and wheels.", low=0)
    max_steps: int = number(
        1000, "Cycles of 0.1 s in an episode. Under odneat an episode has no end.", low=2
    )
    first_energy: float = positive(50.0, _INITIAL_ENERGY_DOC)
    most_energy: float = positive(100.0, _MAX_ENERGY_DOC)

    def gain(self, state: SwarmState, left_speed: PerRobot, right_speed: PerRobot) -> PerRobot:
        """Return each robot's change of energy in one cycle.

        Args:
            state: The robots after they have moved, with their energy not yet updated.
            left_speed: The commanded speed of each left wheel, in [-1, 1], with shape `(robots,)`.
            right_speed: The same for each right wheel.
        """
        raise NotImplementedError

    @property
    def agents_per_env(self) -> int:
        return self.robots

    @property
    def observations(self) -> Box:
        size = 2 * SENSOR_COUNT + 1 + self.observes_neighbor_count
        return Box((0.0,) * size, (1.0,) * size)

    @property
    def _grid_size(self) -> int:
        """The side of the smallest checkerboard that has a black square for each robot."""
        return math.isqrt(2 * self.robots - 2) + 1

    @property
    def _grid_spacing(self) -> float:
        return (self.side - ROBOT_DIAMETER) / (self._grid_size - 1 + _JITTER)

    def check(self) -> None:
        if math.sqrt(2) * (1 - _JITTER) * self._grid_spacing < ROBOT_DIAMETER:
            raise UsageError(f"{self.robots} robots do not fit in task.side={self.side}. Raise it.")
        if self.first_energy > self.most_energy:
            raise UsageError(
                f"task.first_energy={self.first_energy} is more than "
                f"task.most_energy={self.most_energy}. Lower it."
            )

    def _add_noise(self, key: Key, stream: Stream, values: Array) -> Array:
        indices = np.arange(values.size, dtype=np.int32).reshape(values.shape)
        return values * (
            1 + self.noise * random.normal(random.fold(key.ravel()[0], stream, indices))
        )

    def _materialize_arrays(self, *arrays: Array) -> tuple[Array, ...]:
        return apply_fusion_barrier(arrays, opaque_false=jnp.asarray(self.side) < 0)

    def read_sensors(
        self, x: PerRobot, y: PerRobot, heading: PerRobot
    ) -> Float[Array, "sensors robots"]:
        """Return the noiseless readings. Each sensor detects the nearest robot in its sector."""
        sin, cos = (values[None] for values in sin_cos(heading))
        ray_x, ray_y = self._materialize_arrays(
            cos * _BEARINGS.real - sin * _BEARINGS.imag, sin * _BEARINGS.real + cos * _BEARINGS.imag
        )

        def detect_robot(index: Array, min_squared: Array) -> Array:
            dx, dy = (x[index] - x)[None], (y[index] - y)[None]
            squared, projection = dx * dx + dy * dy, dx * ray_x + dy * ray_y
            is_in_sector = (projection > 0) & (
                projection * projection >= squared * math.cos(math.pi / SENSOR_COUNT) ** 2
            )
            return jnp.where(is_in_sector, jnp.minimum(min_squared, squared), min_squared)

        min_squared = lax.fori_loop(0, x.size, detect_robot, jnp.full_like(ray_x, jnp.inf))
        wall_distances = (
            jnp.where(direction > 0, self.side - origin[None], origin[None]) / jnp.abs(direction)
            for origin, direction in ((x, ray_x), (y, ray_y))
        )
        clearances = jnp.concatenate(
            [jnp.sqrt(min_squared) - ROBOT_DIAMETER, jnp.minimum(*wall_distances) - _RADIUS]
        )
        return jnp.clip(1 - clearances / self.sensor_range, 0, 1)

    def reset(self, key: Key, episode: Array) -> SwarmState:
        indices, size = np.arange(key.size, dtype=np.int32), self._grid_size
        cells = np.array([(a, b) for a in range(size) for b in range(a % 2, size, 2)])
        cells = cells[np.linspace(0, len(cells) - 1, key.size).round().astype(int)]
        samples = (
            random.uniform(random.fold(key.ravel()[0], stream, indices))
            for stream in (Stream.X, Stream.Y, Stream.ROBOT_HEADING)
        )
        x, y = (
            _RADIUS + self._grid_spacing * (coordinate + _JITTER * next(samples))
            for coordinate in cells.T
        )
        heading = 2 * math.pi * next(samples)
        return SwarmState(
            x,
            y,
            heading,
            message_age=jnp.full((key.size,) * 2, _NEIGHBOR_TIMEOUT),
            energy=jnp.full_like(x, self.first_energy),
            sensor_readings=self.read_sensors(x, y, heading),
            is_transmitting=jnp.ones(key.size, bool),
        )

    def observe(self, state: SwarmState) -> Vector:
        internal = [state.energy / self.most_energy, state.neighbor_count / (self.robots - 1)]
        observation = jnp.concatenate(
            [state.sensor_readings, jnp.stack(internal[: 1 + self.observes_neighbor_count])]
        )
        return observation if state.x.size > 1 else observation[:, 0]

    def compute_radio_adjacency(self, x: PerRobot, y: PerRobot) -> Bool[Array, "robots robots"]:
        """Return whether each pair of distinct robots is within radio range."""
        threshold = jnp.where(
            self.radio_range > 0, jnp.square(self.radio_range + ROBOT_DIAMETER), -1.0
        )
        return _compute_squared_distances(x, y, x, y) <= threshold

    def _move_robots(self, state: SwarmState, distance: PerRobot) -> tuple[PerRobot, PerRobot]:
        """Return new positions. A robot slides along walls, and a colliding move is canceled."""
        sin, cos = sin_cos(state.heading)
        x, y = (
            jnp.clip(origin + distance * direction, _RADIUS, self.side - _RADIUS)
            for origin, direction in ((state.x, cos), (state.y, sin))
        )
        x, y = self._materialize_arrays(x, y)
        squared = jnp.minimum(
            _compute_squared_distances(state.x, state.y, x, y),
            _compute_squared_distances(x, y, x, y),
        )
        is_blocked = squared.min(0) < ROBOT_DIAMETER**2
        return jnp.where(is_blocked, state.x, x), jnp.where(is_blocked, state.y, y)

    def step(self, state: SwarmState, action: Vector, key: Key) -> StepResult[SwarmState]:
        # One robot's NaN must not propagate to the others.
        speeds = jnp.nan_to_num(jnp.stack(action).reshape(2, -1))
        left, right = self._add_noise(key, Stream.WHEEL_NOISE, speeds) * (MAX_SPEED * CYCLE_SECONDS)
        heading = (state.heading + (right - left) / AXLE_LENGTH) % (2 * math.pi)
        x, y = self._move_robots(state, (left + right) / 2)
        x, y, heading = self._materialize_arrays(x, y, heading)
        readings = jnp.clip(
            self._add_noise(key, Stream.SENSOR_NOISE, self.read_sensors(x, y, heading)), 0, 1
        )
        is_received = self.compute_radio_adjacency(x, y) & state.is_transmitting[:, None]
        age = jnp.where(is_received, 0, jnp.minimum(state.message_age + 1, _NEIGHBOR_TIMEOUT))
        state = state._replace(x=x, y=y, heading=heading, sensor_readings=readings, message_age=age)
        energy = jnp.clip(state.energy + self.gain(state, *speeds), 0, self.most_energy)
        reward = (energy / self.max_steps).reshape(key.shape)
        return state._replace(energy=energy), reward, jnp.zeros(key.shape, bool)

    def count_groups(self, state: SwarmState) -> Int[Array, ""]:
        """Return the number of connected components of the radio adjacency graph."""
        adjacency, indices = (
            self.compute_radio_adjacency(state.x, state.y),
            jnp.arange(state.x.size),
        )

        def propagate_labels(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            labels = carry[0]
            min_neighbor_labels = jnp.where(adjacency, labels[:, None], labels.size).min(0)
            return jnp.minimum(min_neighbor_labels, labels), labels

        labels, _ = lax.while_loop(
            lambda carry: (carry[0] != carry[1]).any(), propagate_labels, (indices, indices + 1)
        )
        return (labels == indices).sum()

    def picture(self, state: SwarmState) -> list[Shape]:
        scale, shapes = 2 / self.side, [ARENA_BACKGROUND]
        outline = np.exp(2j * np.pi * np.arange(12) / 12) * _RADIUS * scale
        marker = np.array([outline[0], outline[3] / 2, outline[9] / 2])
        for x, y, heading, energy in zip(*state[:4], strict=True):
            center = complex(0.5 + x * scale, y * scale)
            shapes += [
                Shape.from_points(center + outline, ACCENT_COLOR if energy > 0 else GOAL_COLOR),
                Shape.from_points(center + marker * np.exp(1j * heading), FOREGROUND_COLOR),
            ]
        return shapes


class Navigation(Swarm):
    """Robots gain energy by driving fast and straight, away from walls and each other."""

    def gain(self, state: SwarmState, left_speed: PerRobot, right_speed: PerRobot) -> PerRobot:
        speed = (jnp.abs(left_speed) + jnp.abs(right_speed)) / 2
        straightness = 1 - jnp.sqrt(jnp.abs(left_speed - right_speed) / 2)
        robot_clearance, wall_clearance = 1 - state.sensor_readings.reshape(
            2, SENSOR_COUNT, -1
        ).max(1)
        return 2 * speed * straightness * robot_clearance * wall_clearance - 1


class Aggregation(Swarm):
    """Robots gain energy by staying within radio range of each other, and by moving."""

    observes_neighbor_count = True

    first_energy: float = positive(1000.0, _INITIAL_ENERGY_DOC)
    most_energy: float = positive(2000.0, _MAX_ENERGY_DOC)

    def gain(self, state: SwarmState, left_speed: PerRobot, right_speed: PerRobot) -> PerRobot:
        speed, product = (jnp.abs(left_speed) + jnp.abs(right_speed)) / 2, left_speed * right_speed
        return 3 * state.neighbor_count + jnp.where(
            product < 0, -1.0, speed * jnp.sqrt(jnp.abs(product))
        )

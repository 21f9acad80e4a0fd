"""Pole balancing, with the dynamics of Gymnasium's CartPole-v1."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.fields import number, positive
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, Shape

TRACK_LIMIT, ANGLE_LIMIT = 2.4, math.radians(12)


def draw_cart(position: Array) -> tuple[Array, list[Shape]]:
    """Return the frame's x coordinate for a cart at `position`, and the track and cart polygons."""
    x = 1.5 + position * 1.3 / TRACK_LIMIT
    return x, [Shape.from_terrain([0.2, 2.8], [0.5, 0.5]), Shape.from_rectangle(x, 0.6, 0.4, 0.2)]


def draw_pole(x: Array, angle: Array, half_length: float, width: float, color: str) -> Shape:
    """Return a pole that is hinged on top of the cart at frame coordinate `x`."""
    center = x + half_length * math.sin(angle), 0.7 + half_length * math.cos(angle)
    return Shape.from_rectangle(*center, width, 2 * half_length, color, -angle)


@stored_keys(position="position", velocity="velocity", angle="angle", angular_velocity="spin")
class CartPoleState(NamedTuple):
    position: Array
    velocity: Array
    angle: Array
    angular_velocity: Array


class CartPole(MaxStepsMixin, Task[CartPoleState]):
    """Push a cart left or right to balance a pole; the reward is 1 per step. Solved at 475."""

    observations = Box(
        (-2 * TRACK_LIMIT, -math.inf, -2 * ANGLE_LIMIT, -math.inf),
        (2 * TRACK_LIMIT, math.inf, 2 * ANGLE_LIMIT, math.inf),
    )
    actions = Discrete(2)

    max_steps: int = number(500, "Steps in an episode.", low=1)
    gravity: float = number(9.8, "Downward acceleration, in m/s².")
    cart_mass: float = positive(1.0, "Mass of the cart, in kg.")
    pole_mass: float = positive(0.1, "Mass of the pole, in kg.")
    half_length: float = positive(0.5, "Half the pole's length, in m.")
    force: float = number(10.0, "Force of each push, in N.")
    time_step: float = positive(0.02, "Duration of a step, in s.")

    def reset(self, key: Key, episode: Array) -> CartPoleState:
        streams = Stream.POSITION, Stream.VELOCITY, Stream.ANGLE, Stream.ANGULAR_VELOCITY
        return CartPoleState(
            *(random.uniform(random.fold(key, stream), -0.05, 0.05) for stream in streams)
        )

    def observe(self, state: CartPoleState) -> Vector:
        return tuple(state)

    def step(self, state: CartPoleState, action: Array, key: Key) -> StepResult[CartPoleState]:
        sin, cos = sin_cos(state.angle)
        inverse_mass = 1 / (self.cart_mass + self.pole_mass)
        mass_ratio = self.pole_mass * inverse_mass
        specific_force = (
            jnp.where(action == 1, self.force, -self.force) * inverse_mass
            + mass_ratio * self.half_length * state.angular_velocity * state.angular_velocity * sin
        )
        effective_length = self.half_length * (4 / 3 - mass_ratio * cos * cos)
        angular_acceleration = (self.gravity * sin - cos * specific_force) / effective_length
        acceleration = specific_force - mass_ratio * self.half_length * angular_acceleration * cos
        derivatives = state.velocity, acceleration, state.angular_velocity, angular_acceleration
        state = CartPoleState(
            *(x + self.time_step * rate for x, rate in zip(state, derivatives, strict=True))
        )
        has_failed = (jnp.abs(state.position) > TRACK_LIMIT) | (jnp.abs(state.angle) > ANGLE_LIMIT)
        return state, jnp.ones_like(sin), has_failed

    def get_max_fitness(self) -> float:
        # Another subclass may have other rewards.
        return self.max_steps if type(self) in (CartPole, CartPoleNoVelocity) else math.inf

    def picture(self, state: CartPoleState) -> list[Shape]:
        x, shapes = draw_cart(state.position)
        return [*shapes, draw_pole(x, state.angle, 0.45, 0.05, ACCENT_COLOR)]


class CartPoleNoVelocity(CartPole):
    """CartPole that observes only position and angle, so the network must infer velocities."""

    observations = Box(CartPole.observations.low[::2], CartPole.observations.high[::2])
    needs_memory = True

    def observe(self, state: CartPoleState) -> Vector:
        return state.position, state.angle

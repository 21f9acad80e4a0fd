"""Particle weapons, as in Hastings, Guha and Stanley (2009), scored by a scripted preference."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import StepResult, Task
from neoljax.tasks.shapes import ARENA_BACKGROUND, FOREGROUND_COLOR, Shape

PARTICLE_COUNT, FRAME_COUNT = 8, 30
_SPAWN_RADIUS, _FRAME_SECONDS = 0.1, 0.05
MAX_DISPLACEMENT = _SPAWN_RADIUS + FRAME_COUNT * _FRAME_SECONDS


@stored_keys(x="x", z="z", red="red", green="green", blue="blue")
class ParticleState(NamedTuple):
    x: Array
    z: Array
    red: Array
    green: Array
    blue: Array


class Weapons(Task[ParticleState]):
    """Control the velocity and color of a shot's particles. The reward is linear in the color.

    Each episode simulates one particle.
    """

    needs_running_normalization = False
    observations = Box.create_unbounded(3)  # x, z and the distance, relative to the weapon
    actions = Box((-1.0, -1.0, 0.0, 0.0, 0.0), (1.0,) * 5)  # the velocity and the color
    step_limit = FRAME_COUNT
    episodes = PARTICLE_COUNT

    red: float = number(1.0, "Weight of the red channel in the reward.")
    green: float = number(0.0, "Weight of the green channel in the reward.")
    blue: float = number(-1.0, "Weight of the blue channel in the reward.")

    def reset(self, key: Key, episode: Array) -> ParticleState:
        particle_index = lax.rem(episode, np.int32(PARTICLE_COUNT)).astype(jnp.float32)
        sin, cos = sin_cos(particle_index * (2 * math.pi / PARTICLE_COUNT))
        return ParticleState(_SPAWN_RADIUS * cos, _SPAWN_RADIUS * sin, *[jnp.zeros_like(sin)] * 3)

    def observe(self, state: ParticleState) -> Vector:
        return state.x, state.z, jnp.sqrt(state.x * state.x + state.z * state.z)

    def step(self, state: ParticleState, action: Vector, key: Key) -> StepResult[ParticleState]:
        x, z = state.x + _FRAME_SECONDS * action[0], state.z + _FRAME_SECONDS * action[1]
        state = ParticleState(x, z, *action[2:])
        preference_score = self.red * state.red + self.green * state.green + self.blue * state.blue
        return state, preference_score / FRAME_COUNT, jnp.zeros_like(x, bool)

    def picture(self, state: ParticleState) -> list[Shape]:
        color = "#" + bytes(round(255 * float(channel)) for channel in state[2:]).hex()
        x, y = 1.5 + state.x / MAX_DISPLACEMENT, 1 + state.z / MAX_DISPLACEMENT
        return [
            ARENA_BACKGROUND._replace(colour=FOREGROUND_COLOR),
            Shape.from_rectangle(x, y, 0.06, 0.06, color),
        ]

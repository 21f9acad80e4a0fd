"""Six odor sources, three rewarding and three punishing, whose signs invert without a cue.

The sources are, in order: an odor, its two variants, a second odor, and its two variants.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, ARENA_BACKGROUND, FOREGROUND_COLOR, GOAL_COLOR, Shape

SOURCE_COUNT, COOLDOWN_STEPS = 6, 30
ARENA_SIZE, SOURCE_MARGIN, MIN_SOURCE_DISTANCE = 100.0, 10.0, 22.0
PLUME_DECAY_LENGTH, ANTENNA_OFFSET, CONSUMPTION_RADIUS = 14.0, 1.5, 3.0

PerSource = Float[Array, "sources ..."]


@stored_keys(
    source_x="source_x",
    source_y="source_y",
    reward_signs="signs",
    cooldowns="cooldowns",
    consumed="eaten",
    x="x",
    y="y",
    heading="heading",
    inversion_period="period",
    steps_until_inversion="until_inversion",
)
class ForagerState(NamedTuple):
    source_x: PerSource
    source_y: PerSource
    reward_signs: PerSource
    cooldowns: Int[Array, "sources ..."]
    consumed: PerSource  # 1 for a source that was consumed in the last step
    x: Array
    y: Array
    heading: Array
    inversion_period: Array
    steps_until_inversion: Array

    def compute_squared_distances(self, x: Array, y: Array) -> PerSource:
        """Return the squared distance from `(x, y)` to each source."""
        return jnp.square(self.source_x - x[None]) + jnp.square(self.source_y - y[None])


def _create_source_indices(lane_shape: tuple[int, ...]) -> Int[Array, "sources ..."]:
    return lax.broadcasted_iota(jnp.int32, (SOURCE_COUNT, *lane_shape), 0)


def _sample_source_positions(key: Key) -> tuple[PerSource, PerSource]:
    """Sample the sources in sequence, rejecting a position that is too close to an earlier one."""
    indices = _create_source_indices(key.shape)

    def sample_candidate(carry: tuple) -> tuple:
        iteration, accepted_count, source_x, source_y = carry
        keys = (random.fold(key, axis, iteration) for axis in (Stream.X, Stream.Y))
        x, y = (
            random.uniform(axis_key, SOURCE_MARGIN, ARENA_SIZE - SOURCE_MARGIN)[None]
            for axis_key in keys
        )
        is_too_close = (indices < accepted_count[None]) & (
            jnp.square(source_x - x) + jnp.square(source_y - y) <= MIN_SOURCE_DISTANCE**2
        )
        is_candidate = indices == accepted_count[None]
        accepted_count = jnp.minimum(accepted_count + ~is_too_close.any(0), SOURCE_COUNT)
        return (
            iteration + 1,
            accepted_count,
            jnp.where(is_candidate, x, source_x),
            jnp.where(is_candidate, y, source_y),
        )

    carry: tuple = 0, indices[0], *[jnp.zeros(indices.shape)] * 2
    return lax.while_loop(lambda carry: carry[1].min() < SOURCE_COUNT, sample_candidate, carry)[2:]


class Forager(MaxStepsMixin, Task[ForagerState]):
    """Follow odors to the rewarding sources. Consuming a source gives a reward of +1 or -1."""

    # For each source: its concentration at the left antenna, at the right one, and `consumed`.
    needs_running_normalization = False
    observations = Box.create_unbounded(3 * SOURCE_COUNT)
    actions = Box((-1.0,), (1.0,))  # positive values turn left
    episodes = 12
    is_batched = True
    has_expensive_step = True
    is_differentiable = False

    max_steps: int = number(6000, "Steps in an episode.", low=1)
    period: int = number(1000, "Minimum number of steps between inversions.", low=1, high=10**8)
    periods: int = number(
        3, "Episodes cycle through 1 to this many times `task.period`.", low=1, high=20
    )
    conflicting: str = fixed(
        "alternate",
        "The episodes in which similar odors have opposite signs.",
        choices=("alternate", "always", "never"),
    )
    agility: float = number(1.4, "The turn for an action of 1, in radians.")
    motor_noise: float = number(0.12, "Standard deviation of the noise on each turn.", low=0)

    def reset(self, key: Key, episode: Array) -> ForagerState:
        indices = _create_source_indices(key.shape)
        conflict_by_mode: dict[str, Array | bool] = {
            "alternate": episode[None] & 1 == 1,
            "always": True,
            "never": False,
        }
        is_rewarding = jnp.where(
            conflict_by_mode[self.conflicting], indices & 1 == 0, indices < SOURCE_COUNT // 2
        )
        keys = (random.fold(key, Stream.START_POSITION, axis) for axis in (Stream.X, Stream.Y))
        x, y = (ARENA_SIZE / 2 + 5 * random.normal(axis_key) for axis_key in keys)
        heading = random.uniform(random.fold(key, Stream.HEADING), 0.0, 2 * math.pi)
        period, zeros = self.period * (1 + episode % self.periods), jnp.zeros(indices.shape)
        return ForagerState(
            *_sample_source_positions(key),
            reward_signs=jnp.where(is_rewarding, 1.0, -1.0) + zeros,
            cooldowns=0 * indices,
            consumed=zeros,
            x=x,
            y=y,
            heading=heading,
            inversion_period=period,
            steps_until_inversion=period,
        )

    def observe(self, state: ForagerState) -> Vector:
        sin, cos = sin_cos(state.heading)

        def read_antenna(offset: float) -> PerSource:
            squared = state.compute_squared_distances(
                state.x - offset * sin, state.y + offset * cos
            )
            return jnp.exp(jnp.sqrt(squared) * (-1 / PLUME_DECAY_LENGTH))

        return jnp.concatenate(
            [read_antenna(ANTENNA_OFFSET), read_antenna(-ANTENNA_OFFSET), state.consumed]
        )

    def step(self, state: ForagerState, action: Vector, key: Key) -> StepResult[ForagerState]:
        heading = state.heading + self.agility * action[0] + self.motor_noise * random.normal(key)
        sin, cos = sin_cos(heading)
        unreflected_x, unreflected_y = state.x + cos, state.y + sin
        x, y = (
            jnp.where(coordinate > ARENA_SIZE, 2 * ARENA_SIZE - coordinate, jnp.abs(coordinate))
            for coordinate in (unreflected_x, unreflected_y)
        )
        heading = jnp.where(x != unreflected_x, math.pi - heading, heading)
        heading = jnp.where(y != unreflected_y, -heading, heading)
        cooldowns = jnp.maximum(state.cooldowns - 1, 0)
        is_in_range = state.compute_squared_distances(x, y) < CONSUMPTION_RADIUS**2
        is_consumed = is_in_range & (cooldowns == 0)
        should_invert = state.steps_until_inversion == 1
        next_state = state._replace(
            reward_signs=jnp.where(should_invert[None], -state.reward_signs, state.reward_signs),
            cooldowns=jnp.where(is_consumed, COOLDOWN_STEPS, cooldowns),
            consumed=is_consumed.astype(jnp.float32),
            x=x,
            y=y,
            # Wrapping to [-π, π] preserves the precision of the angle.
            heading=heading - 2 * math.pi * jnp.round(heading * (0.5 / math.pi)),
            steps_until_inversion=jnp.where(
                should_invert, state.inversion_period, state.steps_until_inversion - 1
            ),
        )
        reward = jnp.asarray(sum(next_state.consumed * state.reward_signs))
        return next_state, reward, jnp.zeros_like(should_invert)

    def picture(self, state: ForagerState) -> list[Shape]:
        scale = 2 / ARENA_SIZE
        colors = (GOAL_COLOR if sign > 0 else FOREGROUND_COLOR for sign in state.reward_signs)
        sources = zip(0.5 + scale * state.source_x, scale * state.source_y, colors, strict=True)
        return [
            ARENA_BACKGROUND,
            *(Shape.from_rectangle(x, y, 0.11, 0.11, color) for x, y, color in sources),
            Shape.from_rectangle(
                0.5 + scale * state.x, scale * state.y, 0.1, 0.04, ACCENT_COLOR, state.heading
            ),
        ]

"""Two poles on one cart, as in Stanley and Miikkulainen (2002) and Gomez et al. (2008)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.fields import number, positive, probability
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.trigonometry import sin_cos
from neoljax.tasks.base import EnvState, Exam, MaxStepsMixin, StepResult, Task
from neoljax.tasks.cartpole import TRACK_LIMIT, draw_cart, draw_pole
from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, Shape

ANGLE_LIMIT = math.radians(36)
ENDURANCE_STEPS, EXAM_START_COUNT = 100_000, 625
_GRAVITY, _MAX_FORCE, _TIME_STEP = -9.8, 10.0, 0.01
_OBSERVATION_SCALES = (4.8, 2.0, 0.52, 2.0, 0.52, 2.0)
_START_RANGES = (2.16, 1.35, 0.06283152, 0.15009752)
_DAMPING_WINDOW = 100  # the number of final steps over which the oscillation is summed


@stored_keys(
    position="position",
    velocity="velocity",
    long_angle="long_angle",
    long_angular_velocity="long_spin",
    short_angle="short_angle",
    short_angular_velocity="short_spin",
)
class DoublePoleState(NamedTuple):
    position: Array
    velocity: Array
    long_angle: Array
    long_angular_velocity: Array
    short_angle: Array
    short_angular_velocity: Array

    def apply_derivatives(
        self, derivatives: "DoublePoleState", duration: float
    ) -> "DoublePoleState":
        """Return the state after an Euler step of length `duration`."""
        return DoublePoleState._make(
            x + duration * rate for x, rate in zip(self, derivatives, strict=True)
        )


class DoublePole(MaxStepsMixin, Task[EnvState]):  # its subclass has another state type
    """Balance two poles; the reward is 1 per step survived. Solved at 100,000."""

    needs_running_normalization = False
    observations = Box.create_unbounded(6)
    actions = Box((-_MAX_FORCE,), (_MAX_FORCE,))

    max_steps: int = number(ENDURANCE_STEPS, "Steps of 0.02 s in an episode.", low=1, high=2**24)
    start_angle: float = number(math.radians(1), "Initial angle of the long pole, in radians.")
    varied_starts: bool = number(False, "Use the exam's 625 initial states, one for each episode.")
    cart_mass: float = positive(1.0, "Mass of the cart, in kg.")
    long_mass: float = positive(0.1, "Mass of the long pole, in kg.")
    short_mass: float = positive(0.01, "Mass of the short pole, in kg.")
    long_half_length: float = positive(0.5, "Half the long pole's length, in m.")
    short_half_length: float = positive(0.05, "Half the short pole's length, in m.")
    hinge_friction: float = number(2e-6, "Friction coefficient of each pole's hinge.", low=0)
    track_friction: float = number(0.0, "Friction of the cart. Gomez et al. use 5e-4.", low=0)

    def reset(self, key: Key, episode: Array) -> EnvState:
        zero, varied = jnp.zeros_like(episode, jnp.float32), []
        for index, limit in enumerate(_START_RANGES):
            digit = lax.rem(lax.div(episode, np.int32(5**index)), np.int32(5))
            varied.append(limit * jnp.clip((digit - 2).astype(jnp.float32) / 2, -0.9, 0.9))
        default = zero, zero, zero + self.start_angle, zero
        weight = jnp.where(self.varied_starts, 1.0, 0.0)  # a kernel cannot select by a scalar
        values = (weight * a + (1 - weight) * b for a, b in zip(varied, default, strict=True))
        return DoublePoleState._make([*values, zero, zero])

    def observe(self, state: EnvState) -> Vector:
        return tuple(x * (1 / scale) for x, scale in zip(state, _OBSERVATION_SCALES, strict=True))

    def _compute_derivatives(self, state: DoublePoleState, force: Array) -> DoublePoleState:
        effective_mass: Array | float = self.cart_mass
        force, pole_terms = force - self.track_friction * jnp.sign(state.velocity), []
        for angle, speed, mass, length in (
            (state.long_angle, state.long_angular_velocity, self.long_mass, self.long_half_length),
            (
                state.short_angle,
                state.short_angular_velocity,
                self.short_mass,
                self.short_half_length,
            ),
        ):
            sin, cos = sin_cos(angle)
            tangential = self.hinge_friction / (mass * length) * speed + _GRAVITY * sin
            force += mass * length * speed * speed * sin + 0.75 * mass * cos * tangential
            effective_mass += mass * (1 - 0.75 * cos * cos)
            pole_terms.append((cos, tangential, -0.75 / length))
        acceleration = force / effective_mass
        long_acceleration, short_acceleration = (
            scale * (acceleration * cos + tangential) for cos, tangential, scale in pole_terms
        )
        return DoublePoleState(
            state.velocity,
            acceleration,
            state.long_angular_velocity,
            long_acceleration,
            state.short_angular_velocity,
            short_acceleration,
        )

    def step(self, state: EnvState, action: Vector, key: Key) -> StepResult[EnvState]:
        def step_runge_kutta(_: Array, state: DoublePoleState) -> DoublePoleState:
            slopes = [self._compute_derivatives(state, action[0])]
            for fraction in (0.5, 0.5, 1.0):
                estimate = state.apply_derivatives(slopes[-1], fraction * _TIME_STEP)
                slopes.append(self._compute_derivatives(estimate, action[0]))
            slope_sum = DoublePoleState._make(
                a + 2 * (b + c) + d for a, b, c, d in zip(*slopes, strict=True)
            )
            return state.apply_derivatives(slope_sum, _TIME_STEP / 6)

        state = lax.fori_loop(0, 2, step_runge_kutta, state)
        max_angle = jnp.maximum(jnp.abs(state.long_angle), jnp.abs(state.short_angle))
        has_failed = (jnp.abs(state.position) > TRACK_LIMIT) | (max_angle > ANGLE_LIMIT)
        return state, jnp.where(has_failed, 0.0, 1.0), has_failed

    def picture(self, state: EnvState) -> list[Shape]:
        x, shapes = draw_cart(state.position)
        return [
            *shapes,
            draw_pole(x - 0.1, state.long_angle, self.long_half_length, 0.04, ACCENT_COLOR),
            draw_pole(x + 0.1, state.short_angle, self.short_half_length, 0.04, GOAL_COLOR),
        ]


@stored_keys(poles="poles", survived_steps="survived", is_done="over", oscillation_buffer="wiggles")
class DampingState(NamedTuple):
    poles: DoublePoleState
    survived_steps: Array
    is_done: Array
    oscillation_buffer: Float[Array, "window"]  # a ring buffer over the latest steps survived


class DoublePoleNoVelocity(DoublePole):
    """Two poles without velocities, under Gruau's fitness. Solved at 200 of its exam's 625."""

    observations = Box.create_unbounded(3)
    needs_memory = True

    max_steps: int = number(1000, "Steps of 0.02 s in an episode.", low=1, high=2**24)
    steadiness: float = probability(0.9, "Weight of the fitness term that penalizes oscillation.")

    @property
    def exam(self) -> Exam:
        return Exam(
            self.replace(steadiness=0.0, max_steps=1000, varied_starts=True),
            EXAM_START_COUNT,
            hurdle=self.replace(steadiness=0.0, max_steps=ENDURANCE_STEPS, varied_starts=False),
        )

    def reset(self, key: Key, episode: Array) -> DampingState:
        return DampingState(
            poles=super().reset(key, episode),
            survived_steps=jnp.int32(0),
            is_done=jnp.bool(False),
            oscillation_buffer=jnp.zeros(_DAMPING_WINDOW, jnp.float32),
        )

    def observe(self, state: DampingState) -> Vector:
        return super().observe(state.poles)[::2]

    def step(self, state: DampingState, action: Vector, key: Key) -> StepResult[DampingState]:
        poles, _, has_failed = super().step(state.poles, action, key)
        survived_steps = state.survived_steps + ~has_failed
        write_index = jnp.where(has_failed, -1, state.survived_steps % _DAMPING_WINDOW)
        buffer = jnp.where(
            np.arange(_DAMPING_WINDOW) == write_index,
            sum(map(jnp.abs, poles[:4])),
            state.oscillation_buffer,
        )
        is_final = ~state.is_done & (has_failed | (survived_steps >= self.max_steps))
        # Summing the buffer at every step would cost more than the physics.
        oscillation = lax.cond(reduce_max_over_batch(is_final), jnp.sum, lambda x: x[0], buffer)
        damping = jnp.where(
            survived_steps < _DAMPING_WINDOW, 0.0, 0.75 / jnp.maximum(oscillation, 1e-30)
        )
        survival = jnp.where(survived_steps < self.max_steps, survived_steps / self.max_steps, 1.0)
        reward = jnp.where(
            is_final, (1 - self.steadiness) * survival + self.steadiness * damping, 0.0
        )
        return (
            DampingState(poles, survived_steps, state.is_done | is_final, buffer),
            reward,
            has_failed,
        )

    def picture(self, state: DampingState) -> list[Shape]:
        return super().picture(state.poles)

"""The walker, with the observations, actions, rewards and terminations of BipedalWalker-v3."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.physics.arrays import expand_constant, sum_in_order, take_static_rows
from neoljax.tasks.physics.dynamics import TIME_STEP, RigState, step_rig
from neoljax.tasks.physics.rig import Body, Hinge, Rig, make_rectangle
from neoljax.tasks.physics.terrain import Terrain
from neoljax.tasks.shapes import ACCENT_COLOR, FOREGROUND_COLOR, GOAL_COLOR, Shape

_PIXEL = 1 / 30  # in m
_SPACING, _VERTEX_COUNT, _FLAT_VERTEX_COUNT, _BASE_HEIGHT = 14 * _PIXEL, 200, 20, 100 * _PIXEL
_FINISH_X = (_VERTEX_COUNT - 10) * _SPACING
_LIMB_LENGTH, _HIP = 34 * _PIXEL, -8j * _PIXEL
_HULL = [_PIXEL * x for x in (-30 + 9j, 6 + 9j, 34 + 1j, 34 - 8j, -30 - 8j)]
_THIGH, _SHIN = (make_rectangle(pixels * _PIXEL, _LIMB_LENGTH / 2) for pixels in (4, 3.2))


def _create_leg(thigh_index: int, reference_angle: float) -> list[Body]:
    top, bottom = 0.5j * _LIMB_LENGTH, -0.5j * _LIMB_LENGTH
    return [
        Body(_THIGH, 1.0, Hinge(0, _HIP, top, -0.8, 1.1, reference_angle)),
        Body(_SHIN, 1.0, Hinge(thigh_index, bottom, top, -1.6, -0.1, 0)),
    ]


RIG = Rig(
    [Body(_HULL, 5.0), *_create_leg(1, -0.05), *_create_leg(3, 0.05)],
    friction=math.sqrt(2.5 * 0.2),
    hinge_order=(3, 2, 0, 1),
)
_MOTOR_SPEEDS = np.array([4, 6, 4, 6])
_LIDAR_RAYS = -1j * np.exp(0.15j * np.arange(10)) * 160 * _PIXEL


@stored_keys(bodies="bodies", terrain_heights="heights", step_count="step_count")
class WalkerState(NamedTuple):
    """`step_count` includes the step of the reset. It is None without `box2d_start`."""

    bodies: RigState
    terrain_heights: Float[Array, "vertices ..."]
    step_count: Int[Array, "..."] | None


class BipedalWalker(MaxStepsMixin, Task[WalkerState]):
    """Walk over uneven terrain with four motors, using little torque. Solved at 300."""

    # Four values for the hull, five for each leg, and ten lidar readings.
    observations = Box(
        (-math.pi, -5, -5, -5) + (-math.pi, -5, -math.pi, -5, 0) * 2 + (-1,) * 10,
        (math.pi, 5, 5, 5) + (math.pi, 5, math.pi, 5, 5) * 2 + (1,) * 10,
    )
    actions = Box((-1.0,) * 4, (1.0,) * 4)
    needs_scaling = False
    is_batched = True
    has_expensive_step = True
    is_differentiable = False

    max_steps: int = number(1600, "Steps in an episode.", low=1)
    gravity: float = number(10.0, "Downward acceleration, in m/s².")
    torque: float = number(80.0, "Maximum torque of a motor, in N m.", low=0)
    box2d_start: bool = fixed(
        True, "Reproduce the error of Box2D's solver in the first step, which all episodes share."
    )

    def reset(self, key: Key, episode: Array) -> WalkerState:
        return self.create_initial_state(*self._sample_scene(key))

    def create_unstepped_state(self, key: Key, episode: Array) -> WalkerState | None:
        is_builtin = type(self).__module__ == __name__  # a subclass may override `reset` or `step`
        return self._create_scene(*self._sample_scene(key)) if is_builtin else None

    def _sample_scene(self, key: Key) -> tuple[Array, Array]:
        """Return the terrain heights and the initial force."""

        def sample_vertex(carry: tuple[Array, ...], vertex: Array) -> tuple[tuple, Array]:
            (height, slope, next_flat), vertex_key = carry, random.fold(key, Stream.TERRAIN, vertex)
            is_flat = vertex == next_flat  # Gymnasium has a flat segment every 5 to 9 vertices
            noise = jnp.where(
                vertex > _FLAT_VERTEX_COUNT, random.uniform(vertex_key, -_PIXEL, _PIXEL), 0.0
            )
            slope = jnp.where(
                is_flat, slope, 0.8 * slope + 0.01 * jnp.sign(_BASE_HEIGHT - height) + noise
            )
            height = jnp.where(is_flat, height, height + slope)
            next_flat = jnp.where(is_flat, vertex + 5 + random.integer(vertex_key, 5), next_flat)
            return (height, slope, next_flat), height

        zero = jnp.zeros(key.shape, jnp.float32)
        carry = zero + _BASE_HEIGHT, zero, jnp.full(key.shape, _FLAT_VERTEX_COUNT, jnp.int32)
        heights = lax.scan(sample_vertex, carry, jnp.arange(_VERTEX_COUNT))[1]
        return heights, random.uniform(key, -5, 5)

    def create_initial_state(
        self, terrain_heights: Float[Array, "vertices ..."], force_x: Array
    ) -> WalkerState:
        """Return the state after the first physics step, in which `force_x` acts on the hull."""
        state = self._create_scene(terrain_heights, force_x)
        return self._step_physics(state, 0 * state.bodies.x[1:])

    def _create_scene(self, terrain_heights: Array, force_x: Array) -> WalkerState:
        hull = complex(_SPACING * _FLAT_VERTEX_COUNT / 2, _BASE_HEIGHT + 2 * _LIMB_LENGTH)
        leg = [hull - _HIP - 0.5j * _LIMB_LENGTH, hull - _HIP - 1.5j * _LIMB_LENGTH]
        angles = [0, -0.05, -0.05, 0.05, 0.05]
        bodies = RigState.from_pose(RIG, [hull, *leg, *leg], angles, force_x.shape)
        bodies = bodies.apply_hull_impulse(RIG, force_x * TIME_STEP, 0 * force_x)
        step_count = jnp.zeros(force_x.shape, jnp.int32) if self.box2d_start else None
        return WalkerState(bodies, terrain_heights, step_count)

    def observe(self, state: WalkerState) -> Vector:
        bodies = state.bodies
        angles, speeds = (
            x[1:] - take_static_rows(x, RIG.parent_indices)
            for x in (bodies.angle, bodies.angular_velocity)
        )
        angles += expand_constant(np.array([0, 1, 0, 1]) - RIG.reference_angles, angles)
        speeds *= expand_constant(1 / _MOTOR_SPEEDS, speeds)
        hull = (
            bodies.angle[0],
            0.04 * bodies.angular_velocity[0],
            0.12 * bodies.vx[0],
            0.08 * bodies.vy[0],
        )
        legs = [
            (angles[hip], speeds[hip], angles[knee], speeds[knee], bodies.contact_flags[knee + 1])
            for hip, knee in ((0, 1), (2, 3))
        ]
        lidar = Terrain(state.terrain_heights, _SPACING).cast_rays(
            *bodies.compute_hull_origin(RIG), _LIDAR_RAYS
        )
        return jnp.concatenate([jnp.stack([*hull, *legs[0], *legs[1]]), lidar])

    def step(self, state: WalkerState, action: Vector, key: Key) -> StepResult[WalkerState]:
        control = jnp.clip(jnp.stack(list(action)), -1.0, 1.0)
        next_state = self._step_physics(state, control)
        x, tilt = next_state.bodies.compute_hull_origin(RIG)[0], jnp.abs(next_state.bodies.angle[0])
        reward = (
            130 * _PIXEL * (x - state.bodies.compute_hull_origin(RIG)[0])
            - 5 * (tilt - jnp.abs(state.bodies.angle[0]))
            - 0.028 * sum_in_order(jnp.abs(control))
        )
        has_failed = (next_state.bodies.contact_flags[0] > 0) | (x < 0)
        return next_state, jnp.where(has_failed, -100.0, reward), has_failed | (x > _FINISH_X)

    def _step_physics(self, state: WalkerState, control: Float[Array, "4 ..."]) -> WalkerState:
        bodies = step_rig(
            RIG,
            Terrain(state.terrain_heights, _SPACING),
            state.bodies,
            motor_speeds=expand_constant(_MOTOR_SPEEDS, control) * jnp.sign(control),
            max_torques=jnp.broadcast_to(self.torque, control.shape[1:])[None] * jnp.abs(control),
            gravity=jnp.float32(self.gravity),
            velocity_iterations=50,
            truncation_mask=jax.tree.map(lambda count: count == 1, state.step_count),
        )
        step_count = jax.tree.map(lambda count: count + 1, state.step_count)
        return state._replace(bodies=bodies, step_count=step_count)

    def picture(self, state: WalkerState) -> list[Shape]:
        left, scale = state.bodies.x[0] - 4, 0.22
        terrain_x = scale * (_SPACING * np.arange(_VERTEX_COUNT) - left)
        colors = ACCENT_COLOR, GOAL_COLOR, GOAL_COLOR, FOREGROUND_COLOR, FOREGROUND_COLOR
        outlines = zip(RIG.compute_outlines(*state.bodies[:3]), colors, strict=True)
        return [
            Shape.from_terrain(terrain_x, scale * state.terrain_heights),
            *(Shape.from_points(scale * (outline - left), color) for outline, color in outlines),
        ]

"""The lunar lander, with the observations, actions, rewards and terminations of LunarLander-v3."""

import math
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from neoljax.base import random
from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.physics.arrays import compute_rotation, expand_constant
from neoljax.tasks.physics.dynamics import TIME_STEP, RigState, step_rig
from neoljax.tasks.physics.rig import Body, Hinge, Rig, make_rectangle
from neoljax.tasks.physics.terrain import Terrain
from neoljax.tasks.shapes import ACCENT_COLOR, FOREGROUND_COLOR, GOAL_COLOR, Shape

_PIXEL = 1 / 30  # in m
_WIDTH, _HEIGHT, _VERTEX_COUNT = 600 * _PIXEL, 400 * _PIXEL, 11
_PAD_HEIGHT = _HEIGHT / 4
_HULL = [_PIXEL * x for x in (-14 + 17j, -17, -17 - 10j, 17 - 10j, 17, 14 + 17j)]
_LEG = make_rectangle(2 * _PIXEL, 8 * _PIXEL)
RIG = Rig(
    [
        Body(_HULL, 5.0),
        Body(_LEG, 1.0, Hinge(0, 0, (-20 + 18j) * _PIXEL, 0.4, 0.9, -0.05)),
        Body(_LEG, 1.0, Hinge(0, 0, (20 + 18j) * _PIXEL, -0.9, -0.4, 0.05)),
    ],
    friction=math.sqrt(0.1 * 0.2),
    hinge_order=(1, 0),
)
# Box2D puts the bodies to sleep once their speeds have stayed below these for this many steps.
_SLEEP_SPEED, _SLEEP_ANGULAR_SPEED, _STEPS_TO_SLEEP = 0.01, math.radians(2), 25


@stored_keys(bodies="bodies", terrain_heights="heights", rest_steps="still")
class LanderState(NamedTuple):
    bodies: RigState
    terrain_heights: Float[Array, "vertices ..."]
    rest_steps: Array  # consecutive steps with every body below the sleep speeds


class LunarLander(MaxStepsMixin, Task[LanderState]):
    """Land on the pad: idle, or fire the left, main or right engine. Solved at 200."""

    observations = Box(
        (-2.5, -2.5, -10, -10, -2 * math.pi, -10, 0, 0), (2.5, 2.5, 10, 10, 2 * math.pi, 10, 1, 1)
    )
    actions: ClassVar[Box | Discrete] = Discrete(4)
    episodes = 4  # the random initial force determines much of one episode's return
    needs_scaling = False
    is_batched = True
    has_expensive_step = True
    is_differentiable = False

    max_steps: int = number(1000, "Steps in an episode.", low=1)
    gravity: float = number(10.0, "Downward acceleration, in m/s².")
    main_power: float = number(13.0, "Power of the main engine.")
    side_power: float = number(0.6, "Power of each side engine.")

    def reset(self, key: Key, episode: Array) -> LanderState:
        return self.create_initial_state(*self._sample_scene(key))

    def create_unstepped_state(self, key: Key, episode: Array) -> LanderState | None:
        is_builtin = type(self).__module__ == __name__  # a subclass may override `reset` or `step`
        return self._create_scene(*self._sample_scene(key)) if is_builtin else None

    def _sample_scene(self, key: Key) -> tuple[Array, ...]:
        """Return the terrain heights, and the x and y of the initial force."""
        vertex = expand_constant(np.arange(_VERTEX_COUNT + 1), key[None]).astype(np.int32)
        samples = random.uniform(random.fold(key[None], Stream.TERRAIN, vertex), 0, _HEIGHT / 2)
        samples = jnp.where(abs(vertex - _VERTEX_COUNT // 2) <= 2, _PAD_HEIGHT, samples)
        heights = 0.33 * (jnp.roll(samples, 1, 0)[:-1] + samples[:-1] + samples[1:])
        force = [
            random.uniform(random.fold(key, axis), -1000, 1000) for axis in (Stream.X, Stream.Y)
        ]
        return heights, *force

    def create_initial_state(
        self, terrain_heights: Float[Array, "vertices ..."], force_x: Array, force_y: Array
    ) -> LanderState:
        """Return the state after the first physics step, in which the force acts on the hull."""
        return self._step_physics(self._create_scene(terrain_heights, force_x, force_y))

    def _create_scene(self, terrain_heights: Array, force_x: Array, force_y: Array) -> LanderState:
        hull = complex(_WIDTH / 2, _HEIGHT)
        origins = [hull, hull + 20 * _PIXEL, hull - 20 * _PIXEL]
        bodies = RigState.from_pose(RIG, origins, [0, -0.05, 0.05], force_x.shape)
        bodies = bodies.apply_hull_impulse(RIG, force_x * TIME_STEP, force_y * TIME_STEP)
        return LanderState(bodies, terrain_heights, jnp.zeros_like(force_x, jnp.int32))

    def observe(self, state: LanderState) -> Vector:
        bodies = state.bodies
        x, y = bodies.compute_hull_origin(RIG)
        return (
            x / (_WIDTH / 2) - 1,
            (y - _PAD_HEIGHT - 18 * _PIXEL) / (_HEIGHT / 2),
            bodies.vx[0] * (_WIDTH / 2 * TIME_STEP),
            bodies.vy[0] * (_HEIGHT / 2 * TIME_STEP),
            bodies.angle[0],
            bodies.angular_velocity[0] * (20 * TIME_STEP),
            *bodies.contact_flags[1:],
        )

    def decode_throttles(self, action: PyTree) -> tuple[Array, Array]:
        """Return the main throttle in [0, 1] and the side throttle in [-1, 1] for `action`."""
        return jnp.where(action == 2, 1.0, 0.0), jnp.where(action & 1 == 1, action - 2.0, 0.0)

    def step(self, state: LanderState, action: Vector, key: Key) -> StepResult[LanderState]:
        streams = Stream.ENGINE_DISPERSION_1, Stream.ENGINE_DISPERSION_2
        dispersion = (random.uniform(random.fold(key, stream), -1, 1) for stream in streams)
        return self.step_with_dispersion(state, action, *dispersion)

    def step_with_dispersion(
        self, state: LanderState, action: Vector, *dispersion: Array
    ) -> StepResult[LanderState]:
        """Apply `action`, with two samples from [-1, 1] as the `dispersion` of the thrust."""
        main, side = self.decode_throttles(action)
        next_state = self._step_physics(
            state._replace(bodies=self._apply_thrust(state.bodies, main, side, dispersion))
        )
        shaping = self._compute_potential(next_state) - self._compute_potential(state)
        reward = shaping - 0.3 * main - 0.03 * jnp.abs(side)
        has_failed = (next_state.bodies.contact_flags[0] > 0) | (
            jnp.abs(self.observe(next_state)[0]) >= 1
        )
        has_landed = next_state.rest_steps >= _STEPS_TO_SLEEP
        reward = jnp.where(has_landed, 100.0, jnp.where(has_failed, -100.0, reward))
        return next_state, reward, has_landed | has_failed

    def _apply_thrust(
        self, bodies: RigState, main: Array, side: Array, dispersion: tuple[Array, ...]
    ) -> RigState:
        sin, cos = compute_rotation(bodies.angle[0])
        (x, y), (a, b) = bodies.compute_hull_origin(RIG), (_PIXEL * sample for sample in dispersion)
        engines = (
            (self.main_power * main, 4 * _PIXEL + 2 * a, b, 0, 0),
            # Gymnasium offsets the side engines by 17 pixels in the x term, and 14 in the y term.
            (self.side_power * jnp.abs(side), a, 3 * b + jnp.sign(side) * 12 * _PIXEL, 17, 14),
        )
        for power, axial, lateral, mount_x, mount_y in engines:
            exhaust_x, exhaust_y = sin * axial - cos * lateral, -cos * axial - sin * lateral
            arm_x = x - bodies.x[0] + exhaust_x - mount_x * _PIXEL * sin
            arm_y = y - bodies.y[0] + exhaust_y + mount_y * _PIXEL * cos
            moment = power * (arm_y * exhaust_x - arm_x * exhaust_y)
            bodies = bodies.apply_hull_impulse(RIG, -power * exhaust_x, -power * exhaust_y, moment)
        return bodies

    def _step_physics(self, state: LanderState) -> LanderState:
        zero = 0 * state.bodies.x[1:]
        bodies = step_rig(
            RIG,
            Terrain(state.terrain_heights, _WIDTH / (_VERTEX_COUNT - 1)),
            state.bodies,
            motor_speeds=zero + expand_constant([-0.3, 0.3], zero),  # the motors act as springs
            max_torques=zero + 40,
            gravity=jnp.float32(self.gravity),
            velocity_iterations=8,
        )
        is_moving = (bodies.vx**2 + bodies.vy**2 > _SLEEP_SPEED**2) | (
            abs(bodies.angular_velocity) > _SLEEP_ANGULAR_SPEED
        )
        return state._replace(
            bodies=bodies, rest_steps=jnp.where(is_moving.any(0), 0, state.rest_steps + 1)
        )

    def _compute_potential(self, state: LanderState) -> Array:
        """Return the shaping potential, whose change is the reward."""
        x, y, vx, vy, angle, _, left_contact, right_contact = self.observe(state)
        error = jnp.sqrt(x * x + y * y) + jnp.sqrt(vx * vx + vy * vy) + jnp.abs(angle)
        return 10 * (left_contact + right_contact) - 100 * error

    def picture(self, state: LanderState) -> list[Shape]:
        scale, colors = 3 / _WIDTH, (ACCENT_COLOR, FOREGROUND_COLOR, FOREGROUND_COLOR)
        flag_y = scale * _PAD_HEIGHT + 0.1
        outlines = zip(RIG.compute_outlines(*state.bodies[:3]), colors, strict=True)
        return [
            Shape.from_terrain(np.linspace(0, 3, _VERTEX_COUNT), scale * state.terrain_heights),
            *(Shape.from_rectangle(x, flag_y, 0.02, 0.2, GOAL_COLOR) for x in (1.2, 1.8)),
            *(Shape.from_points(scale * outline, color) for outline, color in outlines),
        ]


class LunarLanderContinuous(LunarLander):
    """The lander with two throttles; each is off below half power. Solved at 200."""

    actions = Box((-1.0, -1.0), (1.0, 1.0))

    def decode_throttles(self, action: Vector) -> tuple[Array, Array]:
        main, side = (jnp.clip(value, -1.0, 1.0) for value in action)
        return jnp.where(main > 0, (main + 1) / 2, 0.0), jnp.where(jnp.abs(side) > 0.5, side, 0.0)

"""The state of a rig, and its integration over one time step."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from neoljax.base.stored_keys import stored_keys
from neoljax.tasks.physics.arrays import (
    Pose,
    compute_rotation,
    expand_constant,
    rotate_vector,
    take_static_rows,
)
from neoljax.tasks.physics.contacts import detect_hull_contact, find_contacts
from neoljax.tasks.physics.impacts import LimbState, resolve_impact
from neoljax.tasks.physics.loops import compute_where
from neoljax.tasks.physics.position_solver import solve_position_constraints
from neoljax.tasks.physics.rig import Limb, Rig
from neoljax.tasks.physics.terrain import Terrain
from neoljax.tasks.physics.truncated_solver import solve_truncated
from neoljax.tasks.physics.velocity_solver import (
    HingeConstraints,
    PerHinge,
    solve_velocity_constraints,
)

TIME_STEP = 1 / 50

PerBody = Float[Array, "bodies ..."]


@stored_keys(
    x="x",
    y="y",
    angle="angle",
    vx="vx",
    vy="vy",
    angular_velocity="spin",
    contact_flags="touching",
    contact_segments="stretches",
    impulses="impulses",
)
class RigState(NamedTuple):
    """The poses and velocities of a rig's bodies, and its contact state.

    Attributes:
        contact_flags: 1 for a hull that has hit the terrain, or a limb whose ground contact flag
            is set, and otherwise 0.
        contact_segments: The first and the last terrain segment that each limb touches.
        impulses: The constraint impulses of the last step, which warm-start the next.
    """

    x: PerBody
    y: PerBody
    angle: PerBody
    vx: PerBody
    vy: PerBody
    angular_velocity: PerBody
    contact_flags: PerBody
    contact_segments: Float[Array, "2 limbs ..."]
    impulses: Float[Array, "constraints ..."]

    @classmethod
    def from_pose(
        cls, rig: Rig, origins: list[complex], angles: list[float], lane_shape: tuple[int, ...]
    ) -> Self:
        """Return bodies at rest, with their frames at `origins` and `angles` in every lane."""
        zero = jnp.zeros((len(origins), *lane_shape), jnp.float32)
        centers = np.array(origins) + rig.local_centers * np.exp(1j * np.array(angles))
        x, y, angle = (
            zero + expand_constant(values, zero) for values in (centers.real, centers.imag, angles)
        )
        contact_segments = jnp.stack([zero[1:] + jnp.inf, zero[1:] - jnp.inf])
        impulses = jnp.zeros((rig.constraint_count, *lane_shape), jnp.float32)
        return cls(x, y, angle, zero, zero, zero, zero, contact_segments, impulses)

    def compute_hull_origin(self, rig: Rig) -> tuple[Array, Array]:
        """Return the origin of the hull's frame in world coordinates."""
        center = complex(rig.local_centers[0])
        x, y = rotate_vector((center.real, center.imag), *compute_rotation(self.angle[0]))
        return self.x[0] - x, self.y[0] - y

    def apply_hull_impulse(
        self, rig: Rig, px: Array, py: Array, moment: Array | float = 0.0
    ) -> Self:
        """Apply the impulse `(px, py)` to the hull, with `moment` about its center of mass."""
        hull_mask = np.eye(len(rig.mass))[0]
        inverse_mass, inverse_inertia = (
            expand_constant(hull_mask / x, self.x) for x in (rig.mass, rig.inertia)
        )
        px, py, moment = (jnp.broadcast_to(x, self.x.shape[1:])[None] for x in (px, py, moment))
        return self._replace(
            vx=self.vx + inverse_mass * px,
            vy=self.vy + inverse_mass * py,
            angular_velocity=self.angular_velocity + inverse_inertia * moment,
        )


def _select_limbs(pose: Pose) -> Pose:
    return tuple(coordinate[1:] for coordinate in pose)


def _update_contact_flags(flags: Array, old_segments: Array, new_segments: Array) -> Array:
    """Set a limb's flag when any contact begins, and clear it when any ends, as Gymnasium does."""
    has_begun = (new_segments[0] < old_segments[0]) | (new_segments[1] > old_segments[1])
    has_ended = (new_segments[0] > old_segments[0]) | (new_segments[1] < old_segments[1])
    return (flags | has_begun) & ~has_ended


@jax.jit(static_argnames=("rig", "velocity_iterations"))
def step_rig(
    rig: Rig,
    terrain: Terrain,
    state: RigState,
    motor_speeds: PerHinge,
    max_torques: PerHinge,
    *,
    gravity: Float[Array, "..."],
    velocity_iterations: int,
    truncation_mask: Bool[Array, "..."] | None = None,
) -> RigState:
    """Advance `state` by `TIME_STEP`.

    Args:
        motor_speeds: The target speed of each hinge's motor.
        max_torques: The torque limit of each hinge's motor.
        gravity: The downward acceleration, for all lanes or for each.
        velocity_iterations: The maximum number of iterations of the velocity solver.
        truncation_mask: The lanes that take their velocities from `solve_truncated` instead.
    """
    start_poses, start_limb_poses = state[:3], _select_limbs(state[:3])
    contact_list, start_segments = find_contacts(rig, terrain, start_limb_poses)
    hinge_angles = state.angle[1:] - take_static_rows(state.angle, rig.parent_indices)
    lower, upper = (expand_constant(x, hinge_angles) for x in (rig.lower_angles, rig.upper_angles))
    limit_signs = jnp.where(hinge_angles <= lower, 1.0, jnp.where(hinge_angles >= upper, -1.0, 0.0))
    # The episode of a crashed lane is over, so it must not prolong the solvers' loops.
    was_crashed = state.contact_flags[0] > 0
    gravity_delta = jnp.broadcast_to(gravity * TIME_STEP, was_crashed.shape)[None]
    free_velocities = state.vx, state.vy - gravity_delta, state.angular_velocity
    constraints = HingeConstraints(motor_speeds, max_torques * TIME_STEP, limit_signs)
    velocities, impulses = solve_velocity_constraints(
        rig,
        start_poses,
        free_velocities,
        state.impulses,
        constraints,
        contact_list,
        ~was_crashed,
        velocity_iterations,
    )
    if truncation_mask is not None:
        velocities = compute_where(
            truncation_mask,
            lambda: solve_truncated(rig, start_poses, free_velocities, constraints, contact_list),
            velocities,
        )
    end_poses = jax.tree.map(lambda x, rate: x + TIME_STEP * rate, start_poses, velocities)
    end_poses = solve_position_constraints(rig, end_poses, limit_signs, contact_list, ~was_crashed)

    def resolve_limb(inputs: tuple[Limb, Pose, LimbState]) -> LimbState:
        return resolve_impact(rig, inputs[0], terrain, *inputs[1:], TIME_STEP)

    limbs = LimbState(
        _select_limbs(end_poses), _select_limbs(velocities), start_segments.swapaxes(0, 1)
    )
    limbs = lax.map(resolve_limb, (rig.limbs, start_limb_poses, limbs))
    end_segments = limbs.segments.swapaxes(0, 1)
    limb_flags = _update_contact_flags(
        state.contact_flags[1:] > 0, state.contact_segments, start_segments
    )
    limb_flags = _update_contact_flags(limb_flags, start_segments, end_segments)
    hull_poses = jax.tree.map(lambda x: x[0], (start_poses, end_poses))
    is_crashed = was_crashed | detect_hull_contact(rig, terrain, *hull_poses)
    flags = jnp.concatenate([is_crashed[None], limb_flags]).astype(jnp.float32)
    end_poses, velocities = jax.tree.map(
        lambda bodies, rows: jnp.concatenate([bodies[:1], rows]), (end_poses, velocities), limbs[:2]
    )
    return RigState._make((*end_poses, *velocities, flags, end_segments, impulses))

"""Sequential correction of the position errors at hinges and contacts, as in Box2D."""

import functools
import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    select_row,
    select_tree,
    take_row,
)
from neoljax.tasks.physics.contacts import ContactList
from neoljax.tasks.physics.hinges import HingeEnd, cancel_anchor_error, tabulate_hinges
from neoljax.tasks.physics.impacts import displace_point
from neoljax.tasks.physics.loops import iterate_rows, iterate_until_converged
from neoljax.tasks.physics.manifold import LINEAR_SLOP, REST_DISTANCE
from neoljax.tasks.physics.rig import Rig

_ANGULAR_SLOP, _MAX_ANGULAR_CORRECTION = math.radians(2), math.radians(8)
_MAX_ITERATIONS = 60
# The error at an angle limit approaches the slop from above, so Box2D runs all its iterations. They
# stop here once one changes no coordinate by more than this, in m or rad.
_POSE_TOLERANCE = 1e-6

_SolverState = tuple[Pose, Array]  # the poses, and whether an error has exceeded its slop


def _solve_hinge(
    parent: HingeEnd, child: HingeEnd, limits: Vector2, limit_sign: Array, poses: Pose
) -> _SolverState:
    """Correct the poses of a hinge's bodies, and return whether its error exceeded the slop."""
    (xa, ya, angle_a), (xb, yb, angle_b) = take_row(poses, parent.body), take_row(poses, child.body)
    ia, ib = parent.inverse_inertia, child.inverse_inertia
    limit_error = limit_sign * (
        jnp.where(limit_sign > 0, limits[0], limits[1]) - (angle_b - angle_a)
    )
    correction = lax.clamp(0.0, limit_error - _ANGULAR_SLOP, _MAX_ANGULAR_CORRECTION)
    angular_impulse = limit_sign * correction * (1 / (ia + ib))
    angle_a, angle_b = angle_a - ia * angular_impulse, angle_b + ib * angular_impulse

    (rax, ray), (rbx, rby) = arms = parent.compute_arm(angle_a), child.compute_arm(angle_b)
    error_x, error_y = error = xb - xa + rbx - rax, yb - ya + rby - ray
    rows = (xa, ya, angle_a), (xb, yb, angle_b)
    return (
        cancel_anchor_error((parent, child), arms, rows, error, poses),
        (error_x * error_x + error_y * error_y > LINEAR_SLOP**2) | (limit_error > _ANGULAR_SLOP),
    )


def solve_position_constraints(
    rig: Rig,
    poses: Pose,
    limit_signs: Float[Array, "hinges ..."],
    contact_list: ContactList,
    lane_mask: Array,
) -> Pose:
    """Correct `poses` until each lane's errors are within the slop, or it no longer changes.

    Args:
        limit_signs: For each hinge, 1 at its lower limit, -1 at its upper limit, and otherwise 0.
        lane_mask: The lanes to correct.
    """

    def correct_contact(row: Array, state: _SolverState) -> _SolverState:
        """Remove a fifth of the contact's penetration."""
        (poses, has_error), is_touching = state, row < contact_list.length
        contact, limb_index = take_row((contact_list.contacts, contact_list.limb_indices), row)
        pose = contact_list.select_limb(row, poses)
        inverse_masses = tuple(select_row(x, limb_index) for x in rig.limbs[:2])
        separation, arm, normal = contact.evaluate_at_pose(pose)
        correction = lax.clamp(0.0, 0.2 * (REST_DISTANCE - separation), 0.2)
        pose = displace_point(inverse_masses, pose, arm, normal, correction)
        return (
            contact_list.replace_limb(row, poses, pose),
            has_error | is_touching & (separation < LINEAR_SLOP),
        )

    def correct_hinge(state: _SolverState, hinge: tuple) -> tuple[_SolverState, None]:
        parent, child, limits = hinge
        limit_sign = take_row(limit_signs, child.body - 1)
        poses, has_error = _solve_hinge(parent, child, limits, limit_sign, state[0])
        return (poses, state[1] | has_error), None

    def run_iteration(poses: Pose, is_running: Array) -> _SolverState:
        contact_count = jnp.where(is_running, contact_list.length, 0)
        state = iterate_rows(contact_count, correct_contact, (poses, jnp.zeros_like(is_running)))
        new_poses, has_error = lax.scan(correct_hinge, state, tabulate_hinges(rig))[0]
        changes = (abs(new - old) for new, old in zip(new_poses, poses, strict=True))
        is_moving = functools.reduce(jnp.logical_or, (x > _POSE_TOLERANCE for x in changes)).any(0)
        return select_tree(is_running, new_poses, poses), has_error & is_moving

    return iterate_until_converged(lane_mask, run_iteration, poses, _MAX_ITERATIONS)

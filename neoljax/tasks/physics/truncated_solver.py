"""Motors, hinges and contacts, solved on separate bodies for a fixed count of iterations.

This is Box2D's method. With a heavy hull on light limbs it stops short of convergence, and the
remaining error is part of Gymnasium's dynamics. It is much slower than `velocity_solver.py`, and
has neither angle limits nor a warm start, so it suits only an episode's first step.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    clip_value,
    compute_cross_product,
    compute_dot_product,
    select_row,
    set_row,
    take_row,
)
from neoljax.tasks.physics.contacts import ContactList
from neoljax.tasks.physics.hinges import HingeEnd, cancel_anchor_error, tabulate_hinges
from neoljax.tasks.physics.impacts import displace_point
from neoljax.tasks.physics.loops import iterate_rows
from neoljax.tasks.physics.rig import Rig
from neoljax.tasks.physics.velocity_solver import HingeConstraints, PerHinge

_ITERATION_COUNT = 180  # as Gymnasium calls Box2D


def _solve_hinge(
    ends: tuple[HingeEnd, HingeEnd],
    angles: Array,
    constraints: HingeConstraints,
    velocities: Pose,
    motor_impulses: PerHinge,
) -> tuple[Pose, PerHinge]:
    parent, child = ends
    (vxa, vya, spin_a), (vxb, vyb, spin_b) = (take_row(velocities, end.body) for end in ends)
    (speed, limit, _), old = take_row((constraints, motor_impulses), child.body - 1)
    mass = 1 / (parent.inverse_inertia + child.inverse_inertia)
    new = clip_value(old - mass * (spin_b - spin_a - speed), -limit, limit)
    spin_a -= parent.inverse_inertia * (new - old)
    spin_b += child.inverse_inertia * (new - old)
    arm_a, arm_b = (end.compute_arm(take_row(angles, end.body)) for end in ends)
    error = (
        vxb - spin_b * arm_b[1] - vxa + spin_a * arm_a[1],
        vyb + spin_b * arm_b[0] - vya - spin_a * arm_a[0],
    )
    rows = (vxa, vya, spin_a), (vxb, vyb, spin_b)
    return (
        cancel_anchor_error(ends, (arm_a, arm_b), rows, error, velocities),
        set_row(motor_impulses, child.body - 1, new),
    )


def _solve_contact(
    rig: Rig, poses: Pose, contact_list: ContactList, row: Array, state: tuple[Pose, Vector2]
) -> tuple[Pose, Vector2]:
    """Solve the friction of a contact, and then its normal."""
    velocities, impulses = state
    limb_index, (push, friction) = take_row((contact_list.limb_indices, impulses), row)
    arm, (nx, ny) = contact_list.locate_impulse(row, poses)
    inverse_masses = tuple(select_row(x, limb_index) for x in rig.limbs[:2])

    def solve_direction(
        velocity: Pose, direction: Vector2, old: Array, *bounds: Array
    ) -> tuple[Pose, Array]:
        lever = compute_cross_product(arm, direction)
        response = inverse_masses[0] + inverse_masses[1] * lever * lever
        speed = compute_dot_product(velocity, direction) + velocity[2] * lever
        new = clip_value(old - speed / response, *bounds)
        return displace_point(inverse_masses, velocity, arm, direction, (new - old) * response), new

    velocity, bound = contact_list.select_limb(row, velocities), rig.friction * push
    velocity, friction = solve_direction(velocity, (ny, -nx), friction, -bound, bound)
    velocity, push = solve_direction(velocity, (nx, ny), push, jnp.zeros_like(push))
    new_impulses: Vector2 = push, friction
    return contact_list.replace_limb(row, velocities, velocity), set_row(
        impulses, row, new_impulses
    )


def solve_truncated(
    rig: Rig,
    poses: Pose,
    velocities: Pose,
    constraints: HingeConstraints,
    contact_list: ContactList,
) -> Pose:
    """Return the bodies' velocities after Box2D's iterations, started from zero impulses."""

    def run_iteration(_: Array, state: tuple) -> tuple:
        velocities, motor_impulses = lax.scan(
            lambda carry, hinge: (_solve_hinge(hinge[:2], poses[2], constraints, *carry), None),
            state[:2],
            tabulate_hinges(rig),
        )[0]
        velocities, contact_impulses = iterate_rows(
            contact_list.length,
            lambda row, carry: _solve_contact(rig, poses, contact_list, row, carry),
            (velocities, state[2]),
        )
        return velocities, motor_impulses, contact_impulses

    zeros = jnp.zeros_like(contact_list.slots, jnp.float32)
    state = velocities, jnp.zeros_like(constraints.max_impulse), (zeros, zeros)
    return lax.fori_loop(0, _ITERATION_COUNT, run_iteration, state)[0]

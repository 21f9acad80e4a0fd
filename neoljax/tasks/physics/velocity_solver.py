"""Motors, limits and contacts, solved by projected Gauss-Seidel in generalized coordinates.

The hinge constraints then hold exactly, so a few iterations replace Box2D's 180.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    allocate_rows,
    clip_value,
    encode_one_hot,
    gather_rows,
    select_tree,
    set_row,
    take_row,
)
from neoljax.tasks.physics.contacts import ContactList
from neoljax.tasks.physics.loops import iterate_rows, iterate_until_converged
from neoljax.tasks.physics.mass_matrix import GeneralizedVector, MassMatrix
from neoljax.tasks.physics.rig import Rig

PerHinge = Float[Array, "hinges ..."]
Impulses = Float[Array, "constraints ..."]  # of the hinges, then each slot's normal and tangent

# A lane has converged when no constraint corrects its speed by more, in m/s or rad/s.
_SPEED_TOLERANCE = 1e-5


class HingeConstraints(NamedTuple):
    """The conditions on the speed of each hinge.

    Attributes:
        target_speed: The speed that its motor drives toward.
        max_impulse: The limit of that motor's impulse.
        limit_sign: 1 if the speed must not be negative, -1 if it must not be positive, or else 0.
    """

    target_speed: PerHinge
    max_impulse: PerHinge
    limit_sign: PerHinge


class _HingeRow(NamedTuple):
    """A hinge's constants within a step. The offsets are relative to the impulse that stops it."""

    response: Float[Array, "bodies ..."]
    mass: Array
    motor_offset: Array
    max_impulse: Array
    limit_offsets: Vector2


class _ContactRow(NamedTuple):
    """A contact's constants within a step, for one direction. `mass` is 0 in an unused row."""

    jacobian: GeneralizedVector
    response: GeneralizedVector
    mass: Array


def _prepare_hinges(
    rig: Rig, mass_matrix: MassMatrix, constraints: HingeConstraints
) -> list[_HingeRow]:
    columns, rows = lax.unstack(mass_matrix.inverse_inertia), []
    for hinge, (speed, max_impulse, sign) in enumerate(zip(*constraints, strict=True)):
        parent = int(rig.parent_indices[hinge])
        response = columns[hinge + 1] - columns[parent]
        components = lax.unstack(response)
        mass = 1 / (components[hinge + 1] - components[parent])
        offsets = jnp.where(sign > 0, 0.0, -jnp.inf), jnp.where(sign < 0, 0.0, jnp.inf)
        rows.append(_HingeRow(response, mass, mass * speed, max_impulse, offsets))
    return rows


def _prepare_contact(
    mass_matrix: MassMatrix, poses: Pose, contact_list: ContactList, row: Array
) -> list[_ContactRow]:
    """Return the rows of a contact's normal and of its tangent."""
    arm, (nx, ny) = contact_list.locate_impulse(row, poses)
    x, y = mass_matrix.compute_levers(take_row(contact_list.limb_indices, row), arm)
    rows = []
    for dx, dy in ((nx, ny), (ny, -nx)):
        jacobian = GeneralizedVector(dx, dy, x * dy[None] - y * dx[None])
        response = mass_matrix.apply_inverse(jacobian)
        mass = jnp.where(row < contact_list.length, 1 / jacobian.compute_dot_product(response), 0.0)
        rows.append(_ContactRow(jacobian, response, mass))
    return rows


def solve_velocity_constraints(
    rig: Rig,
    poses: Pose,
    velocities: Pose,
    impulses: Impulses,
    constraints: HingeConstraints,
    contact_list: ContactList,
    lane_mask: Array,
    max_iterations: int,
) -> tuple[Pose, Impulses]:
    """Return the constrained velocities and their impulses, warm-started from `impulses`.

    Args:
        lane_mask: The lanes in which to iterate.
    """
    mass_matrix, hinge_count = MassMatrix(rig, poses[2]), len(rig.parent_indices)
    velocity = mass_matrix.project_velocities(velocities)
    hinge_rows = _prepare_hinges(rig, mass_matrix, constraints)
    hinge_impulses = lax.unstack(impulses[:hinge_count])
    for hinge_row, impulse in zip(hinge_rows, hinge_impulses, strict=True):
        velocity = velocity._replace(angular=velocity.angular + hinge_row.response * impulse[None])

    def start_contact(row: Array, carry: tuple) -> tuple:
        velocity, tables = carry
        normal, tangent = _prepare_contact(mass_matrix, poses, contact_list, row)
        first_index = hinge_count + 2 * take_row(contact_list.slots, row)
        warm_start = [
            jnp.where(row < contact_list.length, gather_rows(impulses, first_index + offset), 0.0)
            for offset in (0, 1)
        ]
        velocity = velocity.add_scaled(normal.response, warm_start[0])
        velocity = velocity.add_scaled(tangent.response, warm_start[1])
        coupling = tangent.jacobian.compute_dot_product(normal.response)
        return velocity, set_row(tables, row, ((normal, tangent, coupling), warm_start))

    scalar = velocity.x
    contact_row = _ContactRow(velocity, velocity, scalar)
    tables = allocate_rows(4 * hinge_count, ((contact_row, contact_row, scalar), [scalar, scalar]))
    velocity, (contact_rows, contact_impulses) = iterate_rows(
        contact_list.length, start_contact, (velocity, tables)
    )

    def run_iteration(state: tuple, is_running: Array) -> tuple[tuple, Array]:
        old_velocity, old_hinge_impulses, contact_impulses = state
        angular, hinge_impulses, has_error = old_velocity.angular, [], jnp.zeros_like(is_running)
        for hinge, (row, old) in enumerate(zip(hinge_rows, old_hinge_impulses, strict=True)):
            speeds = lax.unstack(angular)
            stopping = old - row.mass * (speeds[hinge + 1] - speeds[rig.parent_indices[hinge]])
            impulse = clip_value(stopping + row.motor_offset, -row.max_impulse, row.max_impulse)
            impulse = clip_value(impulse, *(stopping + offset for offset in row.limit_offsets))
            angular += row.response * (impulse - old)[None]
            has_error |= abs(impulse - old) > _SPEED_TOLERANCE * row.mass
            hinge_impulses.append(impulse)

        def solve_contact(row: Array, carry: tuple) -> tuple:
            velocity, impulses, has_error = carry
            (normal, tangent, coupling), old = take_row((contact_rows, impulses), row)
            # Both speeds are taken before the normal impulse, so a CPU computes them in parallel.
            speeds = [x.jacobian.compute_dot_product(velocity) for x in (normal, tangent)]
            push = clip_value(old[0] - normal.mass * speeds[0], jnp.zeros_like(coupling))
            bound, sliding_speed = rig.friction * push, speeds[1] + coupling * (push - old[0])
            friction = clip_value(old[1] - tangent.mass * sliding_speed, -bound, bound)
            for direction, delta in ((normal, push - old[0]), (tangent, friction - old[1])):
                velocity = velocity.add_scaled(direction.response, delta)
                has_error |= abs(delta) > _SPEED_TOLERANCE * direction.mass
            new = select_tree(is_running, [push, friction], old)
            return velocity, set_row(impulses, row, new), has_error

        velocity, contact_impulses, has_error = iterate_rows(
            jnp.where(is_running, contact_list.length, 0),
            solve_contact,
            (old_velocity._replace(angular=angular), contact_impulses, has_error),
        )
        new_state = velocity, tuple(hinge_impulses)
        return (*select_tree(is_running, new_state, state[:2]), contact_impulses), has_error

    velocity, hinge_impulses, contact_impulses = iterate_until_converged(
        lane_mask,
        run_iteration,
        (velocity, tuple(hinge_impulses), contact_impulses),
        max_iterations,
    )

    def store_contact(row: Array, slot_impulses: list[Array]) -> list[Array]:
        slot, new = take_row((contact_list.slots, contact_impulses), row)
        return select_tree(encode_one_hot(slot, 4 * hinge_count), new, slot_impulses)

    zeros = jax.tree.map(jnp.zeros_like, contact_impulses)
    slot_impulses = jnp.stack(iterate_rows(contact_list.length, store_contact, zeros), 1)
    impulses = jnp.concatenate(
        [jnp.stack(hinge_impulses), slot_impulses.reshape(-1, *scalar.shape)]
    )
    return mass_matrix.compute_body_velocities(velocity), impulses

"""The list of a rig's touching contacts. The solvers' loops end at its length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    allocate_rows,
    compute_rotation,
    encode_one_hot,
    expand_constant,
    gather_rows,
    rotate_vector,
    select_row,
    select_tree,
    set_row,
    sum_in_order,
    take_row,
)
from neoljax.tasks.physics.loops import compute_where, iterate_rows
from neoljax.tasks.physics.manifold import (
    CONTACT_DISTANCE,
    LINEAR_SLOP,
    NEAR_DISTANCE,
    Contact,
    compute_manifold,
)
from neoljax.tasks.physics.rig import Limb, Rig
from neoljax.tasks.physics.terrain import Terrain


class ContactList(NamedTuple):
    """The touching contacts of each lane, in the first `length` rows of each table.

    A lane's further rows are finite up to the largest `length` of any lane, and then undefined.

    Attributes:
        slots: The contact's index in its limb's manifold, times the number of limbs, plus
            `limb_indices`. It identifies the contact from one step to the next.
    """

    length: Int[Array, "..."]
    contacts: Contact
    limb_indices: Int[Array, "contacts ..."]
    slots: Int[Array, "contacts ..."]

    def select_limb(self, row: Array, bodies: Pose) -> Pose:
        """Return the pose, or the velocity, of the limb that has the contact `row`."""
        return tuple(select_row(x[1:], take_row(self.limb_indices, row)) for x in bodies)

    def replace_limb(self, row: Array, bodies: Pose, limb: Pose) -> Pose:
        """Invert `select_limb`, in the lanes that have a contact `row`."""
        body_index = jnp.where(row < self.length, take_row(self.limb_indices, row) + 1, -1)
        return select_tree(encode_one_hot(body_index, len(bodies[0])), limb, bodies)

    def locate_impulse(self, row: Array, poses: Pose) -> tuple[Vector2, Vector2]:
        """Return the lever arm, to midway between the two shapes, and the normal of `row`."""
        contact = take_row(self.contacts, row)
        separation, arm, (nx, ny) = contact.evaluate_at_pose(self.select_limb(row, poses))
        offset = jnp.where(contact.is_ground_point, separation, -separation) / 2
        return (arm[0] + offset * nx, arm[1] + offset * ny), (nx, ny)


def find_contacts(
    rig: Rig, terrain: Terrain, limb_poses: Pose
) -> tuple[ContactList, Float[Array, "2 limbs ..."]]:
    """Return the touching contacts in the order of their slots, and each limb's `segments`."""
    limb_count, *lane_shape = limb_poses[0].shape
    zeros = jnp.zeros((4, *lane_shape), jnp.float32)
    no_contacts = Contact(zeros > 0, (zeros, zeros), (zeros, zeros), zeros)
    no_segments = zeros[:2] + expand_constant([np.inf, -np.inf], zeros)
    slot_bits = np.int32(1 << limb_count * np.arange(4)).reshape(-1, *[1] * len(lane_shape))
    no_bits = jnp.zeros(lane_shape, jnp.int32)  # one bit for each slot, so at most 8 limbs

    def collide_limb(bits: Array, inputs: tuple[Array, Limb, Pose]) -> tuple[Array, PyTree]:
        index, limb, pose = inputs

        def compute_contacts() -> tuple[Array, Contact, Array]:
            contacts, is_touching, segments = compute_manifold(limb, terrain, pose)
            return sum_in_order(jnp.where(is_touching, slot_bits, 0)), contacts, segments

        ceiling = terrain.compute_max_height(pose[0], float(rig.limbs.radius.max()))
        limb_bits, *results = compute_where(
            pose[1] - limb.radius < ceiling + NEAR_DISTANCE,
            compute_contacts,
            (no_bits, no_contacts, no_segments),
        )
        return bits | limb_bits << index, tuple(results)

    inputs = jnp.arange(limb_count, dtype=jnp.int32), rig.limbs, limb_poses
    bits, (contacts, segments) = lax.scan(collide_limb, no_bits, inputs)
    contacts = jax.tree.map(lambda x: x.reshape(-1, *lane_shape), contacts)

    def append_contact(row: Array, carry: tuple[Array, tuple]) -> tuple[Array, tuple]:
        bits, tables = carry
        slot = lax.population_count((bits - 1) & ~bits)  # the lowest set bit, or 32
        limb_index = lax.rem(slot, np.int32(limb_count))
        index = 4 * limb_index + lax.div(slot, np.int32(limb_count))
        contact = jax.tree.map(lambda x: gather_rows(x, index), contacts)
        return bits & (bits - 1), set_row(tables, row, (contact, limb_index, slot))

    length = lax.population_count(bits)
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(lane_shape, x.dtype), (contacts, bits, bits))
    tables = iterate_rows(length, append_contact, (bits, allocate_rows(4 * limb_count, row)))[1]
    return ContactList(length, *tables), jnp.swapaxes(segments, 0, 1)


def detect_hull_contact(
    rig: Rig, terrain: Terrain, start_pose: Pose, end_pose: Pose
) -> Bool[Array, "..."]:
    """Return whether the hull touches the terrain at the start of a step, or hits it by the end."""
    points = rig.hull_probe_points
    local_points = np.float32(points.real), np.float32(points.imag)
    half_width, half_height = (float(abs(x).max()) for x in local_points)

    def test_pose(has_contact: Array, inputs: tuple[Pose, Array]) -> tuple[Array, None]:
        (x, y, angle), min_clearance = inputs
        sin, cos = compute_rotation(angle)

        def test_point(has_contact: Array, point: tuple[Array, Array]) -> tuple[Array, None]:
            arm_x, arm_y = rotate_vector(point, sin, cos)
            clearance = terrain.compute_clearance(x + arm_x, y + arm_y)[0]
            return has_contact | (clearance <= min_clearance), None

        bottom = y - abs(sin) * half_width - abs(cos) * half_height
        is_near = bottom < terrain.compute_max_height(x, float(abs(points).max())) + NEAR_DISTANCE
        return compute_where(
            is_near, lambda: lax.scan(test_point, has_contact, local_points)[0], has_contact
        ), None

    poses = jax.tree.map(lambda *leaves: jnp.stack(leaves), start_pose, end_pose)
    inputs = poses, jnp.array([CONTACT_DISTANCE, LINEAR_SLOP], jnp.float32)
    return lax.scan(test_pose, jnp.zeros(start_pose[0].shape, bool), inputs)[0]

"""The contacts of one limb with the terrain: Box2D's manifold of a box and an unchained edge."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    compute_cross_product,
    compute_dot_product,
    compute_rotation,
    expand_constant,
    rotate_vector,
    select_tree,
)
from neoljax.tasks.physics.rig import Limb
from neoljax.tasks.physics.terrain import Terrain

LINEAR_SLOP = 0.005  # the penetration that Box2D tolerates, in m
CONTACT_DISTANCE = 4 * LINEAR_SLOP  # the separation up to which shapes are in contact
REST_DISTANCE = CONTACT_DISTANCE - LINEAR_SLOP
NEAR_DISTANCE = 4 * CONTACT_DISTANCE  # the margin of the test that skips bodies in the air


class Contact(NamedTuple):
    """A point of a limb against a plane of the terrain, or the reverse.

    Attributes:
        is_ground_point: If true, `point` is in the world frame and the plane is in the limb's
            frame. If false, the frames are exchanged.
        point: The contact point.
        normal: The plane's normal, directed from the terrain to the limb.
        plane_offset: The plane's distance from the origin of its frame.
    """

    is_ground_point: Bool[Array, "..."]
    point: Vector2
    normal: Vector2
    plane_offset: Float[Array, "..."]

    @jax.jit
    def evaluate_at_pose(self, limb_pose: Pose) -> tuple[Array, Vector2, Vector2]:
        """Return the separation, and the lever arm and the normal in the world frame."""
        rotated = rotate_vector(
            select_tree(self.is_ground_point, self.normal, self.point),
            *compute_rotation(limb_pose[2]),
        )
        offset: Vector2 = self.point[0] - limb_pose[0], self.point[1] - limb_pose[1]
        arm, normal = select_tree(self.is_ground_point, (offset, rotated), (rotated, self.normal))
        arm_projection = compute_dot_product(normal, arm)
        projection = jnp.where(
            self.is_ground_point,
            -arm_projection,
            compute_dot_product(normal, limb_pose[:2]) + arm_projection,
        )
        return projection - self.plane_offset, arm, normal


class Manifold(NamedTuple):
    """The contacts of a limb with two terrain segments, two for each, the right-hand one's first.

    Attributes:
        segments: The first and the last segment that it touches: inf and -inf if there is none.
    """

    contacts: Contact
    is_touching: Bool[Array, "4 ..."]
    segments: Float[Array, "2 ..."]


@jax.jit
def find_lowest_corners(limb: Limb, terrain: Terrain, pose: Pose) -> tuple[Contact, Array]:
    """Return a contact for the lower end of each diagonal of `limb`, and its world x."""
    sin, cos = compute_rotation(pose[2])

    def find_lower_end(_: None, corner_x: Array) -> tuple[None, tuple[Contact, Array]]:
        signs = expand_constant([1, -1], sin[None]) + jnp.zeros((2, *sin.shape), jnp.float32)
        arm = rotate_vector((corner_x, -limb.half_height), sin, cos)
        x, y = (pose[axis][None] + signs * arm[axis][None] for axis in (0, 1))
        distance, normal_x, normal_y = terrain.compute_clearance(x, y)
        ends = Contact(
            is_ground_point=jnp.zeros(x.shape, bool),
            point=(signs * corner_x, signs * -limb.half_height),
            normal=(normal_x, normal_y),
            plane_offset=normal_x * x + normal_y * y - distance,
        )
        is_first_lower = lax.le(*lax.unstack(distance))
        return None, jax.tree.map(lambda x: lax.select(is_first_lower, *lax.unstack(x)), (ends, x))

    return lax.scan(find_lower_end, None, jnp.stack([-limb.half_width, limb.half_width]))[1]


def _clip_segment(
    start: Vector2, end: Vector2, direction: Vector2, low: Array, high: Array
) -> tuple[list[Vector2], Array]:
    """Clip a segment to `[low, high]` along `direction`; return its ends and if it is nonempty."""
    ends = compute_dot_product(start, direction), compute_dot_product(end, direction)
    length = jnp.where(ends[1] == ends[0], 1.0, ends[1] - ends[0])
    fractions = ((lax.clamp(low, x, high) - ends[0]) / length for x in ends)
    points = [tuple(a + t * (b - a) for a, b in zip(start, end, strict=True)) for t in fractions]
    return points, (jnp.maximum(*ends) >= low) & (jnp.minimum(*ends) <= high)


def _collide_box_with_edge(
    a: Vector2, b: Vector2, half_width: Array, half_height: Array
) -> list[tuple[Contact, Array]]:
    """Collide a box centered on the origin with the edge from `a` to `b`, in the box's frame.

    Returns:
        Two contacts, each with whether it is touching.
    """
    edge = b[0] - a[0], b[1] - a[1]
    inverse_length = lax.rsqrt(compute_dot_product(edge, edge))
    tangent = edge[0] * inverse_length, edge[1] * inverse_length
    sign = jnp.where(compute_cross_product(tangent, a) <= 0, 1.0, -1.0)
    edge_normal = -sign * tangent[1], sign * tangent[0]

    # The reference plane is the edge, unless a face of the box has a clearly larger separation.
    edge_offset = compute_dot_product(edge_normal, a)
    edge_separation = (
        -edge_offset - abs(edge_normal[0]) * half_width - abs(edge_normal[1]) * half_height
    )
    edge_min, edge_max = jax.tree.map(jnp.minimum, a, b), jax.tree.map(jnp.maximum, a, b)
    separation_x = jnp.maximum(edge_min[0], -edge_max[0]) - half_width
    separation_y = jnp.maximum(edge_min[1], -edge_max[1]) - half_height
    face_separation = jnp.maximum(separation_x, separation_y)
    is_x_face = separation_x > separation_y
    is_ground_point = face_separation > 0.98 * edge_separation + 0.001
    inward = jax.tree.map(lambda low, high: jnp.where(low > -high, -1.0, 1.0), edge_min, edge_max)
    face_normal = jnp.where(is_x_face, inward[0], 0.0), jnp.where(is_x_face, 0.0, inward[1])
    face_extent = jnp.where(is_x_face, half_height, half_width)
    face_offset = jnp.where(is_x_face, half_width, half_height)

    # The contact points are the ends of the incident side, clipped to the reference side.
    corner = (
        jnp.where(edge_normal[0] > 0, -half_width, half_width),
        jnp.where(edge_normal[1] > 0, -half_height, half_height),
    )
    adjacent_corner = select_tree(
        abs(edge_normal[0]) > abs(edge_normal[1]), (corner[0], -corner[1]), (-corner[0], corner[1])
    )
    edge_on_face = a, b, face_normal[::-1], -face_extent, face_extent
    face_on_edge = (
        corner,
        adjacent_corner,
        tangent,
        compute_dot_product(tangent, a),
        compute_dot_product(tangent, b),
    )
    points, has_overlap = _clip_segment(*select_tree(is_ground_point, edge_on_face, face_on_edge))
    normal, plane_offset = select_tree(
        is_ground_point, (face_normal, face_offset), (edge_normal, edge_offset)
    )
    is_near = has_overlap & (jnp.maximum(edge_separation, face_separation) <= CONTACT_DISTANCE)
    side = jnp.where(is_ground_point, -1.0, 1.0)
    return [
        (
            Contact(is_ground_point, point, normal, plane_offset),
            is_near
            & (side * compute_dot_product(normal, point) - plane_offset <= CONTACT_DISTANCE),
        )
        for point in points
    ]


@jax.jit
def compute_manifold(limb: Limb, terrain: Terrain, pose: Pose) -> Manifold:
    """Collide `limb` with the segments below its lowest corners, or the nearest two if equal."""
    coordinates = lax.unstack(find_lowest_corners(limb, terrain, pose)[1] * (1 / terrain.spacing))
    left, right = jnp.floor(jnp.minimum(*coordinates)), jnp.floor(jnp.maximum(*coordinates))
    vertex = jnp.round((coordinates[0] + coordinates[1]) / 2)
    left, right = select_tree(left == right, (vertex - 1, vertex), (left, right))
    (x, y, _), (sin, cos) = pose, compute_rotation(pose[2])

    def transform_contact(local: Contact) -> Contact:
        arm, normal = rotate_vector(local.point, sin, cos), rotate_vector(local.normal, sin, cos)
        plane_offset = local.plane_offset + compute_dot_product(normal, (x, y))
        return Contact(
            local.is_ground_point,
            *select_tree(
                local.is_ground_point,
                ((x + arm[0], y + arm[1]), local.normal, local.plane_offset),
                (local.point, normal, plane_offset),
            ),
        )

    def collide_segment(bounds: Vector2, segment: Array) -> tuple[Vector2, tuple[Contact, Array]]:
        vertices = map(terrain.get_vertex, (segment, segment + 1))
        a, b = (rotate_vector((px - x, py - y), -sin, cos) for px, py in vertices)
        local = _collide_box_with_edge(a, b, limb.half_width, limb.half_height)
        new_bounds = segment, jnp.maximum(bounds[1], segment)
        pairs = [(transform_contact(contact), is_touching) for contact, is_touching in local]
        return (
            select_tree(local[0][1] | local[1][1], new_bounds, bounds),
            jax.tree.map(lambda *leaves: jnp.stack(leaves), *pairs),
        )

    bounds: Vector2 = lax.full_like(x, jnp.inf), lax.full_like(x, -jnp.inf)
    bounds, pairs = lax.scan(collide_segment, bounds, jnp.stack([right, left]))
    contacts, is_touching = jax.tree.map(lambda leaf: leaf.reshape(4, *x.shape), pairs)
    return Manifold(contacts, is_touching, jnp.stack(bounds))

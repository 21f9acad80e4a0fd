"""Continuous collision of one limb with the terrain, ignoring its hinges."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    compute_cross_product,
    compute_dot_product,
    select_tree,
)
from neoljax.tasks.physics.loops import compute_where
from neoljax.tasks.physics.manifold import (
    LINEAR_SLOP,
    NEAR_DISTANCE,
    REST_DISTANCE,
    Contact,
    compute_manifold,
    find_lowest_corners,
)
from neoljax.tasks.physics.rig import Limb, Rig
from neoljax.tasks.physics.terrain import Terrain


class LimbState(NamedTuple):
    """A limb at the end of a step. `segments` are those of its latest `Manifold`."""

    pose: Pose
    velocity: Pose
    segments: Float[Array, "..."]


@jax.jit
def displace_point(
    inverse_masses: Vector2, pose: Pose, arm: Vector2, direction: Vector2, amount: Array
) -> Pose:
    """Move the point at `arm` by `amount` along `direction`. `pose` may also be a velocity.

    Args:
        inverse_masses: The inverse mass and the inverse inertia of the body.
    """
    lever = compute_cross_product(arm, direction)
    translation, rotation = inverse_masses[0], inverse_masses[1] * lever
    impulse = amount / (translation + rotation * lever)
    x, y = (pose[axis] + translation * impulse * direction[axis] for axis in (0, 1))
    return x, y, pose[2] + rotation * impulse


def _apply_contact_impulse(
    limb: Limb, friction: float, velocity: Pose, arm: Vector2, normal: Vector2
) -> Pose:
    """Cancel a point's velocity into the terrain, and its sliding up to the friction limit."""
    tangent = normal[1], -normal[0]
    normal_lever, tangent_lever = (compute_cross_product(arm, x) for x in (normal, tangent))
    normal_speed = compute_dot_product(velocity[:2], normal) + velocity[2] * normal_lever
    tangent_speed = compute_dot_product(velocity[:2], tangent) + velocity[2] * tangent_lever
    # The entries of the inverse effective mass matrix, for the normal (n) and the tangent (t).
    k_nn = limb.inverse_mass + limb.inverse_inertia * normal_lever * normal_lever
    k_nt = limb.inverse_inertia * normal_lever * tangent_lever
    k_tt = limb.inverse_mass + limb.inverse_inertia * tangent_lever * tangent_lever

    def update_impulses(_: Array, impulses: Vector2) -> Vector2:
        normal_impulse = jnp.maximum(-(normal_speed + k_nt * impulses[1]) / k_nn, 0.0)
        max_friction = friction * normal_impulse
        tangent_impulse = -(tangent_speed + k_nt * normal_impulse) / k_tt
        return normal_impulse, lax.clamp(-max_friction, tangent_impulse, max_friction)

    impulses = lax.fori_loop(0, 6, update_impulses, (jnp.zeros_like(k_nn),) * 2)
    velocity = displace_point(limb[:2], velocity, arm, normal, impulses[0] * k_nn)
    return displace_point(limb[:2], velocity, arm, tangent, impulses[1] * k_tt)


def resolve_impact(
    rig: Rig, limb: Limb, terrain: Terrain, start_pose: Pose, end: LimbState, duration: float
) -> LimbState:
    """Return `end`, corrected if `limb` hits the terrain on its way there from `start_pose`."""

    def interpolate_pose(fraction: Array) -> Pose:
        return jax.tree.map(lambda a, b: a + fraction * (b - a), start_pose, end.pose)

    def stop_at_corner(corners: Contact, is_hit: Array, is_overlapping: Array) -> LimbState:
        def find_fraction(corner: Contact) -> Array:
            def bisect_interval(_: Array, bounds: Vector2) -> Vector2:
                middle = (bounds[0] + bounds[1]) / 2
                is_separated = corner.evaluate_at_pose(interpolate_pose(middle))[0] > LINEAR_SLOP
                return select_tree(is_separated, (middle, bounds[1]), (bounds[0], middle))

            zero = jnp.zeros_like(corner.plane_offset)
            return lax.fori_loop(0, 8, bisect_interval, (zero, zero + 1))[0]

        roots = lax.map(find_fraction, corners)
        fractions = jnp.where(is_overlapping, 0.0, jnp.where(is_hit, roots, 1.0))
        is_first = lax.le(*lax.unstack(fractions))
        fraction, corner = jax.tree.map(
            lambda x: lax.select(is_first, *lax.unstack(x)), (fractions, corners)
        )
        impact_pose = interpolate_pose(fraction)
        separation, arm, normal = corner.evaluate_at_pose(impact_pose)
        pose = displace_point(limb[:2], impact_pose, arm, normal, REST_DISTANCE - separation)
        velocity = _apply_contact_impulse(limb, rig.friction, end.velocity, arm, normal)
        remaining_time = (1 - fraction) * duration
        pose = jax.tree.map(lambda x, rate: x + remaining_time * rate, pose, velocity)
        return LimbState(pose, velocity, compute_manifold(limb, terrain, impact_pose).segments)

    def test_corners() -> LimbState:
        corners = find_lowest_corners(limb, terrain, end.pose)[0]
        start_separation, end_separation = lax.map(
            lambda x: tuple(x.evaluate_at_pose(pose)[0] for pose in (start_pose, end.pose)), corners
        )
        # The margins are Box2D's. The position solver handles limbs that already penetrate.
        is_overlapping = start_separation < 1.25 * LINEAR_SLOP
        is_hit = end_separation < 0.75 * LINEAR_SLOP
        has_impact = (is_overlapping | is_hit).any(0) & (start_separation > 0).all(0)
        return compute_where(
            has_impact, lambda: stop_at_corner(corners, is_hit, is_overlapping), end
        )

    ceiling = terrain.compute_max_height(end.pose[0], float(rig.limbs.radius.max()))
    is_near = jnp.minimum(start_pose[1], end.pose[1]) - limb.radius < ceiling + NEAR_DISTANCE
    return compute_where(is_near, test_corners, end)

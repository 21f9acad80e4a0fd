"""The constraint that keeps the two anchors of a hinge together, for positions or velocities."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from neoljax.tasks.physics.arrays import Pose, Vector2, compute_rotation, rotate_vector, set_row
from neoljax.tasks.physics.rig import Rig


class HingeEnd(NamedTuple):
    """The constants of one of a hinge's two bodies."""

    body: Array
    inverse_mass: Array
    inverse_inertia: Array
    anchor: Vector2

    def compute_arm(self, angle: Array) -> Vector2:
        """Return the anchor relative to the center of mass, in the world frame."""
        return rotate_vector(self.anchor, *compute_rotation(angle))


def _tabulate_ends(rig: Rig, bodies: np.ndarray, anchors: np.ndarray) -> HingeEnd:
    mass, inertia, x, y = np.array(
        [1 / rig.mass[bodies], 1 / rig.inertia[bodies], anchors.real, anchors.imag], np.float32
    )
    return HingeEnd(bodies.astype(np.int32), mass, inertia, (x, y))  # type: ignore[arg-type]


def tabulate_hinges(rig: Rig) -> tuple[HingeEnd, HingeEnd, Vector2]:
    """Return the parent, the child and the angle limits of each hinge, in `rig.hinge_order`."""
    hinges = (
        _tabulate_ends(rig, rig.parent_indices, rig.parent_anchors),
        _tabulate_ends(rig, np.arange(1, len(rig.mass)), rig.child_anchors),
        (np.float32(rig.lower_angles), np.float32(rig.upper_angles)),
    )
    return jax.tree.map(lambda x: x[list(rig.hinge_order)], hinges)


def cancel_anchor_error(
    ends: tuple[HingeEnd, HingeEnd],
    arms: tuple[Vector2, Vector2],
    rows: tuple[Pose, Pose],
    error: Vector2,
    bodies: Pose,
) -> Pose:
    """Apply the impulse that cancels `error`, the child's anchor relative to the parent's.

    Args:
        ends: The parent and the child, in the order of `arms` and `rows` too.
        rows: The poses, or the velocities, of the two bodies.
        bodies: Those of all bodies, in which the corrected `rows` are stored.
    """
    # Box2D's notation: a is the parent, b the child, m and i the inverse mass and inertia,
    # r a lever arm, k the inverse effective mass matrix, and p the impulse.
    ((a, ma, ia, _), (b, mb, ib, _)), ((rax, ray), (rbx, rby)) = ends, arms
    ((xa, ya, angle_a), (xb, yb, angle_b)), (error_x, error_y) = rows, error
    kxx, kyy = ma + mb + ia * ray * ray + ib * rby * rby, ma + mb + ia * rax * rax + ib * rbx * rbx
    kxy = -ia * rax * ray - ib * rbx * rby
    scale = 1 / (kxx * kyy - kxy * kxy)
    px, py = scale * (kxy * error_y - kyy * error_x), scale * (kxy * error_x - kxx * error_y)
    parent_row: Pose = xa - ma * px, ya - ma * py, angle_a - ia * (rax * py - ray * px)
    child_row: Pose = xb + mb * px, yb + mb * py, angle_b + ib * (rbx * py - rby * px)
    return set_row(set_row(bodies, a, parent_row), b, child_row)

"""The static description of a tree of bodies. Constant points and vectors are complex numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array


class Hinge(NamedTuple):
    """A revolute joint between a body and its parent.

    Attributes:
        parent: The index of the parent body.
        parent_anchor: The joint's position in the parent's frame.
        child_anchor: The joint's position in the child's frame.
        lower_angle: The lower limit of the joint angle, relative to `reference_angle`.
        upper_angle: The upper limit, likewise.
        reference_angle: The child's angle minus the parent's at a joint angle of 0.
    """

    parent: int
    parent_anchor: complex
    child_anchor: complex
    lower_angle: float
    upper_angle: float
    reference_angle: float


class Body(NamedTuple):
    """A convex polygon.

    The first body of a rig is the hull, whose ground contacts are detected but not resolved. The
    others are limbs: rectangles centered on their origins, each with a hinge.
    """

    corners: Sequence[complex]
    density: float
    hinge: Hinge | None = None


class Limb(NamedTuple):
    """The constants of a limb, or of all limbs along the first axis."""

    inverse_mass: Array
    inverse_inertia: Array
    half_width: Array
    half_height: Array
    radius: Array  # the distance from its center to a corner


def make_rectangle(half_width: float, half_height: float) -> list[complex]:
    """Return the corners of a centered rectangle, counterclockwise from the lower left."""
    return [
        complex(x * half_width, y * half_height) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    ]


def _compute_mass_properties(body: Body) -> tuple[float, complex, float]:
    """Return the mass, center of mass and inertia, summed over a triangle fan about the origin."""
    a = np.array(body.corners)
    b = np.roll(a, -1)
    areas = (a.conj() * b).imag / 2
    mass, center = body.density * abs(areas.sum()), (areas * (a + b) / 3).sum() / areas.sum()
    second_moment = (areas * (abs(a) ** 2 + abs(b) ** 2 + (a.conj() * b).real) / 6).sum()
    return mass, center, mass * (second_moment / areas.sum() - abs(center) ** 2)


class Rig:
    """A tree of bodies, in which hinge `j` attaches body `j + 1`. Positions are centers of mass.

    While the hinge constraints hold, the velocity of any point is that of the rig's center of mass
    plus, for each body, its angular velocity times a lever arm that is fixed in that body's frame.

    Args:
        bodies: The hull, and then the limbs, each after its parent.
        friction: The friction coefficient between a limb and the ground.
        hinge_order: The order of the hinges in the position solver. It affects the third decimal.
    """

    def __init__(self, bodies: Sequence[Body], friction: float, hinge_order: Sequence[int]) -> None:
        self.bodies, self.friction, self.hinge_order = bodies, friction, hinge_order
        self.mass, self.local_centers, self.inertia = map(
            np.array, zip(*map(_compute_mass_properties, bodies), strict=True)
        )
        hinges = [body.hinge for body in bodies if body.hinge]
        self.parent_indices, parent_anchors, child_anchors, lower, upper, self.reference_angles = (
            map(np.array, zip(*hinges, strict=True))
        )
        self.lower_angles = lower + self.reference_angles
        self.upper_angles = upper + self.reference_angles
        self.parent_anchors = parent_anchors - self.local_centers[self.parent_indices]
        self.child_anchors = child_anchors - self.local_centers[1:]

        identity = np.eye(len(bodies))
        levers = np.zeros_like(identity, complex)
        for hinge, parent in enumerate(self.parent_indices):
            levers[hinge + 1] = levers[parent] + (
                identity[parent] * self.parent_anchors[hinge]
                - identity[hinge + 1] * self.child_anchors[hinge]
            )
        self.levers = levers - self.mass @ levers / self.mass.sum()
        # For the rotations r, the inertia matrix is Re(conj(r[i]) * couplings[i, j] * r[j]).
        self.couplings = self.levers.conj().T * self.mass @ self.levers + np.diag(self.inertia)

        corners = np.array([body.corners[2] for body in bodies[1:]])
        limbs = 1 / self.mass[1:], 1 / self.inertia[1:], corners.real, corners.imag, abs(corners)
        self.limbs = Limb._make(np.array(limbs, np.float32))
        hull = np.array(bodies[0].corners) - self.local_centers[0]
        self.hull_probe_points = np.concatenate([hull, (hull + np.roll(hull, 1)) / 2])
        # A limb has one hinge, and four contacts with a normal and a tangent each.
        self.constraint_count = 9 * len(hinges)

    def compute_outlines(self, x: Array, y: Array, angle: Array) -> list[np.ndarray]:
        """Return each body's corners in world coordinates, for rendering."""
        frames = zip(self.bodies, self.local_centers, x + 1j * y, np.exp(1j * angle), strict=True)
        return [
            position + rotation * (np.array(body.corners) - center)
            for body, center, position, rotation in frames
        ]

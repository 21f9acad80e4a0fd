"""Generalized coordinates, in which the hinge constraints hold exactly."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from neoljax.tasks.physics.arrays import (
    Pose,
    Vector2,
    compute_rotation,
    encode_one_hot,
    expand_constant,
    rotate_constants,
    rotate_vector,
    select_row,
    sum_in_order,
)
from neoljax.tasks.physics.rig import Rig


class GeneralizedVector(NamedTuple):
    """The velocity of the center of mass and each body's angular velocity, or such an impulse."""

    x: Float[Array, "..."]
    y: Float[Array, "..."]
    angular: Float[Array, "bodies ..."]

    def compute_dot_product(self, other: "GeneralizedVector") -> Array:
        """Return the speed of the constraint with this Jacobian at the velocity `other`."""
        return self.x * other.x + self.y * other.y + sum_in_order(self.angular * other.angular)

    def add_scaled(self, other: "GeneralizedVector", scale: Array) -> "GeneralizedVector":
        """Return `self + scale * other`."""
        return GeneralizedVector(
            self.x + other.x * scale,
            self.y + other.y * scale,
            self.angular + other.angular * scale[None],
        )


def _compute_inverse_inertia(rig: Rig, rotations: list[Vector2]) -> Float[Array, "n n ..."]:
    """Invert the symmetric inertia matrix by the sweep operator, which needs no pivoting here."""
    size, matrix = len(rotations), {}
    for i, (sin_i, cos_i) in enumerate(rotations):
        matrix[i, i] = lax.full_like(sin_i, rig.couplings[i, i].real)
        for j, (sin_j, cos_j) in enumerate(rotations[:i]):
            cos, sin = rotate_vector((cos_j, sin_j), -sin_i, cos_i)
            coupling = complex(rig.couplings[i, j])
            matrix[i, j] = coupling.real * cos - coupling.imag * sin
    for pivot in range(size):
        column = [matrix[max(i, pivot), min(i, pivot)] for i in range(size)]
        reciprocal = 1 / column[pivot]
        scaled = [-reciprocal if i == pivot else x * reciprocal for i, x in enumerate(column)]
        matrix = {
            (i, j): scaled[i + j - pivot] if pivot in (i, j) else x - column[i] * scaled[j]
            for (i, j), x in matrix.items()
        }
    entries = [matrix[max(i, j), min(i, j)] for i, j in np.ndindex(size, size)]
    return -jnp.stack(entries).reshape(size, size, *entries[0].shape)


class MassMatrix:
    """The mass matrix of a rig whose bodies have `angles`."""

    def __init__(self, rig: Rig, angles: Float[Array, "bodies ..."]) -> None:
        sin, cos = compute_rotation(angles)
        self._rig, self._levers = rig, rotate_constants(rig.levers, sin, cos)
        rotations: list[Vector2] = list(zip(lax.unstack(sin), lax.unstack(cos), strict=True))
        self.inverse_inertia = _compute_inverse_inertia(rig, rotations)

    def apply_inverse(self, impulse: GeneralizedVector) -> GeneralizedVector:
        """Return the change of velocity that `impulse` causes."""
        inverse_mass = float(1 / self._rig.mass.sum())
        angular = sum_in_order(self.inverse_inertia * impulse.angular[:, None])
        return GeneralizedVector(impulse.x * inverse_mass, impulse.y * inverse_mass, angular)

    def compute_levers(self, limb_index: Array, arm: Vector2) -> Vector2:
        """Return the lever arm, for each body's rotation, of the point at `arm` on a limb."""
        is_limb = encode_one_hot(limb_index + 1, len(self._rig.mass))
        return tuple(
            select_row(levers[1:], limb_index) + jnp.where(is_limb, offset, 0.0)
            for levers, offset in zip(self._levers, arm, strict=True)
        )

    def project_velocities(self, velocities: Pose) -> GeneralizedVector:
        """Return the velocity with the bodies' momentum that satisfies the hinge constraints."""
        (x, y), (vx, vy, angular_velocity) = self._levers, velocities
        mass, inertia = (expand_constant(v, vx) for v in (self._rig.mass, self._rig.inertia))
        px, py = mass * vx, mass * vy
        angular = inertia * angular_velocity + sum_in_order(x * py[:, None] - y * px[:, None])
        return self.apply_inverse(GeneralizedVector(sum_in_order(px), sum_in_order(py), angular))

    def compute_body_velocities(self, velocity: GeneralizedVector) -> Pose:
        """Return the x, y and angular velocity of each body."""
        x, y = self._levers
        return (
            velocity.x[None] - sum_in_order(y * velocity.angular[None], 1),
            velocity.y[None] + sum_in_order(x * velocity.angular[None], 1),
            velocity.angular,
        )

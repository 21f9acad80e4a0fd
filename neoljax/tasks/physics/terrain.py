"""A piecewise linear height field with evenly spaced vertices."""

import math

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float

from neoljax.tasks.physics.arrays import clip_value, expand_constant, gather_rows


@struct.dataclass
class Terrain:
    """Vertex `i` is at `(i * spacing, heights[i])`. The height is constant beyond both ends."""

    heights: Float[Array, "vertices ..."]
    spacing: float = struct.field(pytree_node=False)

    def get_vertex(self, index: Float[Array, "..."]) -> tuple[Array, Array]:
        """Return the x and y of the vertices at `index`, which holds integers as floats."""
        return index * self.spacing, gather_rows(self.heights, index.astype(jnp.int32))

    def compute_max_height(self, x: Array, radius: float) -> Array:
        """Return an upper bound of the heights within `radius` of `x`."""
        first_vertex = jnp.floor((x - radius) * (1 / self.spacing)).astype(jnp.int32)
        offsets = np.arange(math.ceil(2 * radius / self.spacing) + 2, dtype=np.int32)
        vertices = first_vertex[None] + offsets.reshape(-1, *[1] * x.ndim)
        return gather_rows(self.heights, vertices).max(0)

    def compute_clearance(self, x: Array, y: Array) -> tuple[Array, Array, Array]:
        """Return each point's signed distance to the segment below, and that segment's normal."""
        coordinate = x * (1 / self.spacing)
        segment = jnp.floor(coordinate)
        vertex = segment.astype(jnp.int32)
        left = gather_rows(self.heights, vertex)
        rise = gather_rows(self.heights, vertex + 1) - left
        slope = rise * (1 / self.spacing)
        normal_y = lax.rsqrt(1 + slope * slope)
        return (y - left - rise * (coordinate - segment)) * normal_y, -slope * normal_y, normal_y

    def cast_rays(self, x: Array, y: Array, rays: np.ndarray) -> Float[Array, "rays ..."]:
        """Return the fraction of each ray from `(x, y)` that precedes its first hit, or 1.

        Args:
            rays: Complex vectors with nonnegative real parts.
        """
        first_segment = jnp.floor(x * (1 / self.spacing))[None]
        first_vertex = first_segment.astype(jnp.int32)
        ray_x, ray_depth = (expand_constant(v, first_segment) for v in (rays.real, -rays.imag))

        def intersect_segment(offset: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            min_fraction, start_y = carry
            end_y = gather_rows(self.heights, first_vertex + (offset + 1))
            start_x = (first_segment + offset) * self.spacing - x[None]
            slope = (end_y - start_y) * (1 / self.spacing)
            fraction = (y[None] - start_y + slope * start_x) / (ray_depth + slope * ray_x)
            hit_x = fraction * ray_x - start_x
            is_hit = (fraction >= 0) & (hit_x > -1e-4) & (hit_x < self.spacing + 1e-4)
            return lax.select(is_hit, clip_value(min_fraction, high=fraction), min_fraction), end_y

        segment_count = int(rays.real.max() / self.spacing) + 2
        carry = (
            jnp.ones((rays.size, *x.shape), jnp.float32),
            gather_rows(self.heights, first_vertex),
        )
        return lax.fori_loop(0, segment_count, intersect_segment, carry)[0]

"""ES-HyperNEAT's quadtree, as masks over fixed grids (after Risi and Stanley, 2012).

A site is the center of a cell of any level. Sites are ordered by level, then x, then y.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float


def _get_cell_centers(level: int, border: int) -> np.ndarray:
    ticks = (2 * np.arange(-border, 2**level + border) + 1) / 2**level - 1
    return np.stack(np.meshgrid(ticks, ticks, indexing="ij"), -1).reshape(-1, 2)


def get_site_coordinates(depth: int, *, border: int = 0) -> Float[np.ndarray, "sites 2"]:
    """Return the sites of `depth` levels, with `border` extra cells on each side of each grid."""
    return np.concatenate([_get_cell_centers(level, border) for level in range(1, depth + 1)])


def _sum_children(values: Array) -> Array:
    """Sum the four children of each cell."""
    rows = values[0::2] + values[1::2]
    return rows[:, 0::2] + rows[:, 1::2]


def _broadcast_to_children(values: Array) -> Array:
    return values.repeat(2, 0).repeat(2, 1)


def _compute_variance(count: ArrayLike, total: Array, sum_of_squares: Array) -> Array:
    return sum_of_squares / jnp.maximum(count, 1) - jnp.square(total / jnp.maximum(count, 1))


def extract_connections(
    samples: Float[Array, "points lanes"],
    depth: int,
    *,
    initial_depth: int,
    division_threshold: float,
    variance_threshold: float,
    band_threshold: float,
) -> tuple[Float[Array, "sites lanes"], Bool[Array, "sites lanes"]]:
    """Run the division phase and the pruning phase for one anchor.

    Args:
        samples: The CPPN's output at `get_site_coordinates(depth, border=1)`.
        depth: The number of levels.
        initial_depth: The number of levels that exist regardless of variance.
        division_threshold: Four siblings are split if their variance exceeds it.
        variance_threshold: A cell is replaced by its children if its leaves' variance exceeds it.
        band_threshold: A site is connected if it differs by more from both neighbors on one axis.

    Returns:
        The CPPN's output at each site, and whether the site is connected to the anchor.
    """
    sides = [2**level + 2 for level in range(1, depth + 1)]
    chunks = jnp.split(samples, np.cumsum(np.square(sides))[:-1])
    padded_grids = [x.reshape(side, side, -1) for x, side in zip(chunks, sides, strict=True)]
    grids = [padded[1:-1, 1:-1] for padded in padded_grids]

    split_masks, exists = [], jnp.ones(grids[0].shape, bool)
    for level, grid in enumerate(grids[:-1], 1):
        variance = _compute_variance(4, _sum_children(grid), _sum_children(grid * grid))
        if level >= initial_depth:
            exists &= _broadcast_to_children(variance > division_threshold)
        split_masks.append(exists)
        exists = _broadcast_to_children(exists)

    # The count, sum and sum of squares of the leaves under each cell, from the deepest level up.
    moments = [jnp.ones_like(grids[-1]), grids[-1], jnp.square(grids[-1])]
    descend_masks = [jnp.zeros(grids[-1].shape, bool)]
    for grid, is_split in zip(grids[-2::-1], split_masks[::-1], strict=True):
        leaf_moments: tuple[ArrayLike, ...] = 1.0, grid, grid * grid
        moments = [
            jnp.where(is_split, _sum_children(moment), leaf_moment)
            for moment, leaf_moment in zip(moments, leaf_moments, strict=True)
        ]
        descend_masks.insert(0, is_split & (_compute_variance(*moments) > variance_threshold))

    connection_masks, is_visited = [], jnp.ones(grids[0].shape, bool)
    for padded, grid, descends in zip(padded_grids, grids, descend_masks, strict=True):
        x_band = jnp.minimum(jnp.abs(grid - padded[:-2, 1:-1]), jnp.abs(grid - padded[2:, 1:-1]))
        y_band = jnp.minimum(jnp.abs(grid - padded[1:-1, :-2]), jnp.abs(grid - padded[1:-1, 2:]))
        connection_masks.append(
            is_visited & ~descends & (jnp.maximum(x_band, y_band) > band_threshold)
        )
        is_visited = _broadcast_to_children(is_visited & descends)
    values, is_connected = (
        jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in levels])
        for levels in (grids, connection_masks)
    )
    return values, is_connected

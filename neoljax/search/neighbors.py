"""Exact k-nearest-neighbor distances, in memory that is linear in the number of points."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from neoljax.search.nondominated import sort_indices

# Points have one row for each dimension. A point with a NaN coordinate is absent.
Points = Float[Array, "dimensions points"]

_MAX_DENSE_PAIRS = 2**19  # up to this many distances are computed without a tree
_MAX_LEAF_SIZE = 64


def _sum_squares(rows: Array) -> Array:
    """Sum the squares along the leading axis, in a fixed order."""
    return functools.reduce(jnp.add, map(jnp.square, rows))


def _merge_nearest(
    nearest: Float[Array, "queries k"], queries: Array, points: Array
) -> Float[Array, "queries k"]:
    """Return each query's smallest squared distances among `nearest` and those to `points`."""
    squared = _sum_squares(queries[:, :, None] - points[:, None])
    squared = jnp.concatenate([nearest, jnp.where(jnp.isnan(squared), jnp.inf, squared)], 1)
    return -lax.top_k(-squared, nearest.shape[1])[0]


def _order_as_tree(points: Points, depth: int) -> Int[Array, "points"]:
    """Return the order of a balanced k-d tree. The number of points is a multiple of `2**depth`."""
    indices, leaf_count = jnp.arange(points.shape[1]), 2**depth

    def split_nodes(level: Array, order: Array) -> Array:
        node, ordered = indices // (indices.size >> level), points[:, order].T
        is_absent = jnp.isnan(ordered)
        high = jax.ops.segment_max(jnp.where(is_absent, -jnp.inf, ordered), node, leaf_count)
        low = jax.ops.segment_min(jnp.where(is_absent, jnp.inf, ordered), node, leaf_count)
        return order[sort_indices(node, ordered[indices, jnp.argmax(high - low, 1)[node]])]

    return lax.fori_loop(0, depth, split_nodes, indices)


def _search_tree(points: Points, query_count: int, count: int) -> Float[Array, "queries k"]:
    """Compare each leaf with the others, nearest first, until no other can hold a neighbor."""
    depth = max(math.ceil(math.log2(points.shape[1] / _MAX_LEAF_SIZE)), 0)
    points = jnp.pad(points, ((0, 0), (0, -points.shape[1] % 2**depth)), constant_values=jnp.nan)
    order = _order_as_tree(points, depth)
    leaves = points[:, order].reshape(len(points), 2**depth, -1)
    lows, highs = jnp.nanmin(leaves, 2), jnp.nanmax(leaves, 2)
    is_query = (order < query_count).reshape(2**depth, -1) & ~jnp.isnan(leaves[0])

    def search_leaf(leaf: Array) -> Array:
        gaps = jnp.maximum(lows - highs[:, leaf, None], lows[:, leaf, None] - highs)
        bounds = _sum_squares(jnp.maximum(gaps, 0))  # no pair of their points is nearer

        def has_candidates(carry: tuple[Array, Array]) -> Array:
            nearest, bounds = carry
            return bounds.min() < jnp.where(is_query[leaf], nearest[:, -1], 0).max()

        def visit_next_leaf(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            nearest, bounds = carry
            other = bounds.argmin()
            nearest = _merge_nearest(nearest, leaves[:, leaf], leaves[:, other])
            return nearest, bounds.at[other].set(jnp.inf)

        nearest = jnp.full((leaves.shape[2], count), jnp.inf)
        carry = nearest, jnp.where(jnp.isnan(bounds), jnp.inf, bounds)
        return lax.while_loop(has_candidates, visit_next_leaf, carry)[0]

    nearest = lax.map(search_leaf, jnp.arange(2**depth)).reshape(order.size, count)
    return nearest[jnp.zeros_like(order).at[order].set(jnp.arange(order.size))[:query_count]]


def compute_mean_neighbor_distances(
    points: Float[Array, "points dimensions"], query_count: int, neighbor_count: int
) -> Float[Array, "queries"]:
    """Return the mean Euclidean distance from each query to its nearest other points.

    Args:
        points: The queries, followed by further points. A row that is not finite is ignored.
        query_count: The number of queries.
        neighbor_count: The number of neighbors. If there are fewer other points, all are used.

    Returns:
        The mean for each query: 0 if there is no other point, and NaN if it is not finite.
    """
    is_present = jnp.isfinite(points).all(1)
    points = jnp.where(is_present[:, None], points, jnp.nan).T
    count = min(neighbor_count + 1, is_present.size)  # each query is its own nearest point
    if query_count * is_present.size <= _MAX_DENSE_PAIRS:
        nearest = jnp.full((query_count, count), jnp.inf)
        nearest = _merge_nearest(nearest, points[:, :query_count], points)
    else:
        nearest = _search_tree(points, query_count, count)
    found_count = jnp.minimum(is_present.sum(), count)
    distances = jnp.where(jnp.arange(count)[:, None] < found_count, jnp.sqrt(nearest.T), 0)
    total = functools.reduce(jnp.add, distances)
    return jnp.where(is_present[:query_count], total / jnp.maximum(found_count - 1, 1), jnp.nan)

"""Vector algebra and array operations that keep the lane axes last."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from neoljax.base.trigonometry import sin_cos

Pose = tuple[Array, ...]  # x, y and angle, or their time derivatives
Vector2 = tuple[Array, ...]  # x and y
ConstantVector2 = tuple[np.ndarray | float, np.ndarray | float]

compute_rotation = jax.jit(sin_cos)  # traced once for each shape, and not at each of its many calls


def compute_dot_product(a: Vector2, b: Vector2) -> Array:
    """Return the dot product."""
    return a[0] * b[0] + a[1] * b[1]


def compute_cross_product(a: Vector2, b: Vector2) -> Array:
    """Return the scalar cross product: the moment of the force `b` on the lever arm `a`."""
    return a[0] * b[1] - a[1] * b[0]


def rotate_vector(vector: Vector2 | ConstantVector2, sin: Array, cos: Array) -> Vector2:
    """Rotate `vector` counterclockwise by the angle with sine `sin` and cosine `cos`."""
    return cos * vector[0] - sin * vector[1], sin * vector[0] + cos * vector[1]


def rotate_constants(vectors: np.ndarray, sin: Array, cos: Array) -> Vector2:
    """Rotate complex `vectors`, whose last axis corresponds to the first axis of the angles."""
    x, y = expand_constant(vectors.real, sin), expand_constant(vectors.imag, sin)
    sin, cos = (jnp.expand_dims(value, range(vectors.ndim - 1)) for value in (sin, cos))
    return rotate_vector((x, y), sin, cos)


def expand_constant(values: np.ndarray | Sequence[float], reference: Array) -> np.ndarray:
    """Return `values` in float32, with a unit axis for each axis of `reference` after its first."""
    return np.asarray(values, np.float32).reshape(np.shape(values) + (1,) * (reference.ndim - 1))


def select_tree[T](condition: Array, if_true: T, if_false: T) -> T:
    """Apply `jnp.where` to the leaves of two pytrees, whose last axes are those of `condition`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def clip_value(value: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """Apply `jnp.clip` to arrays of one shape, but ignore a NaN bound: one instruction for each."""
    value = value if low is None else lax.select(lax.gt(low, value), low, value)
    return value if high is None else lax.select(lax.lt(high, value), high, value)


def sum_in_order(values: Array, axis: int = 0) -> Array:
    """Sum along a short axis in a fixed order. XLA's reduction is not vectorized over the lanes."""
    return functools.reduce(lax.add, lax.unstack(values, axis=axis))


def take_static_rows(values: Array, indices: np.ndarray) -> Array:
    """Return `values[indices]` by slicing, which avoids a gather."""
    rows = lax.unstack(values)
    return jnp.stack([rows[index] for index in indices.tolist()])


def take_row[T](tables: T, row: Array) -> T:
    """Return the same row of each array in all lanes."""
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, row, keepdims=False, allow_negative_indices=False),
        tables,
    )


def set_row[T](tables: T, row: Array, values: T) -> T:
    """Replace the same row of each array in all lanes."""
    return jax.tree.map(
        lambda x, new: lax.dynamic_update_index_in_dim(
            x, new, row, 0, allow_negative_indices=False
        ),
        tables,
        values,
    )


def allocate_rows[T](row_count: int, row: T) -> T:
    """Return uninitialized tables of `row_count` rows with the shapes and dtypes of `row`."""
    return jax.tree.map(lambda x: lax.empty((row_count, *x.shape), x.dtype), row)


def gather_rows(table: Array, rows: Array) -> Array:
    """Index each lane's `table` with that lane's `rows`, which are clamped to its bounds."""
    lane_rank = table.ndim - 1
    numbers = lax.GatherDimensionNumbers(
        offset_dims=(),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
        operand_batching_dims=tuple(range(1, table.ndim)),
        start_indices_batching_dims=tuple(range(rows.ndim - lane_rank, rows.ndim)),
    )
    return lax.gather(table, lax.expand_dims(rows, [-1]), numbers, (1,) * table.ndim, mode="clip")


def select_row(table: Array | np.ndarray, row: Array) -> Array:
    """Return each lane's `row` of a short `table`, which may be a constant vector."""
    if isinstance(table, np.ndarray):
        return lax.select_n(row, *(lax.full(row.shape, x, np.float32) for x in table.tolist()))
    rows = lax.unstack(table)
    return lax.select_n(jnp.broadcast_to(row, rows[0].shape), *rows)


def encode_one_hot(index: Array, size: int) -> Array:
    """Return a mask with a new first axis of `size`, which is true at each lane's `index`."""
    return lax.broadcasted_iota(np.int32, (size, *index.shape), 0) == index[None]

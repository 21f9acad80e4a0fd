"""Sums over a population that do not depend on the order of addition.

A float sum changes in its last bit with the device and the batch it is taken in, and one bit
can change an offspring count. Integers are added instead, a byte at a time so that none overflows.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neoljax.base.platforms import get_default_platform

MAX_TERMS = 2**23
_MAX_MASKED_GROUPS = 128

_SHIFTS = np.array([0, 8, 16, 24], np.int32)
_MASKS = np.array([255, 255, 255, -1], np.int32)  # the top byte keeps the sign


def _split_bytes(values: Int[Array, "n"]) -> Int[Array, "4 n"]:
    return (values[None] >> _SHIFTS[:, None]) & _MASKS[:, None]


def compute_wide_sum(values: Int[Array, "n"]) -> Int[Array, "4"]:
    """Add int32 values whose total may exceed 2^31. `wide_sum_to_int64` reads the result."""
    return _split_bytes(values).sum(1)


def wide_sum_to_float32(wide_sum: Int[Array, "4"]) -> Float[Array, ""]:
    """Convert a result of `compute_wide_sum` on the device, to float32's precision."""
    return (wide_sum * 2 ** _SHIFTS.astype(np.float32)).sum()


def wide_sum_to_int64(wide_sum: Int[np.ndarray, "... 4"]) -> Int[np.ndarray, "..."]:
    """Convert results of `compute_wide_sum` on the host."""
    return (np.asarray(wide_sum, np.int64) << _SHIFTS).sum(-1)


def reduce_groups(
    values: Array, group: Int[Array, "n"], group_count: int, operation: Literal["sum", "max"]
) -> Array:
    """Reduce the rows of `values` by group. A maximum's values must not be negative.

    An empty group gets 0 from a sum, and a value of at most 0 from a maximum.
    """
    if group_count == 1:
        return getattr(values, operation)(0, keepdims=True)
    if get_default_platform() != "gpu" or group_count > _MAX_MASKED_GROUPS:
        return getattr(jax.ops, f"segment_{operation}")(values, group, group_count)
    # A GPU serializes the atomic updates of a scatter into few groups.
    is_member = group[None] == jnp.arange(group_count)[:, None]
    columns = values.reshape(len(values), -1).T
    totals = getattr(jnp.where(is_member[None], columns[:, None], 0), operation)(-1)
    return totals.T.reshape(group_count, *values.shape[1:])


def compute_group_means(
    values: Float[Array, "n"], group: Int[Array, "n"], group_count: int
) -> Float[Array, "groups"]:
    """Average the finite values of each group. A group without any gets NaN."""
    is_finite = jnp.isfinite(values)
    values = jnp.where(is_finite, values, 0.0)
    max_magnitude = reduce_groups(jnp.abs(values), group, group_count, "max")
    # A power of two, so scaling is exact: the exponent bits of the largest magnitude.
    exponent = (
        jax.lax.bitcast_convert_type(jnp.clip(max_magnitude, 1e-25, 1e38), jnp.int32) & 0x7F800000
    )
    unit = jax.lax.bitcast_convert_type(exponent, jnp.float32) * 2.0**-28
    row_unit = unit if group_count == 1 else jnp.take(unit, group, mode="clip")
    fixed_point_bytes = _split_bytes(jnp.round(values / row_unit).astype(jnp.int32))
    summands = jnp.concatenate([fixed_point_bytes, is_finite[None].astype(jnp.int32)]).T
    totals = reduce_groups(summands, group, group_count, "sum").astype(jnp.float32)
    total = sum(totals[:, byte] * 256.0**byte for byte in (3, 2, 1, 0))
    return total / totals[:, 4] * unit


def compute_finite_mean(values: Float[Array, "n"]) -> Float[Array, ""]:
    """Average the finite values, or return NaN if there are none."""
    return compute_group_means(values, jnp.zeros(values.shape, jnp.int32), 1)[0]

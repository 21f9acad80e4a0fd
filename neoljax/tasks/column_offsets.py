"""Shifting and scaling, in float64, of the table columns that float32 would not resolve."""

import numpy as np
from jaxtyping import Float

from neoljax.base.codec import describe_box
from neoljax.base.conversions import Space, remove_offset, restore_offset
from neoljax.base.spaces import Box, Discrete

_MAX_RATIO = 256  # of magnitude to range, up to which float32 keeps 16 bits of a column's range
_MAX_EXPONENT = 18  # the square of a range must fit in float32


def fit_transform(
    table: Float[np.ndarray, "rows columns"],
    row_shape: tuple[int, ...],
    *,
    keeps_constants: bool = False,
) -> Space | None:
    """Return a box description with each column's `offset` and `scale`, or None if none needs any.

    A constant column outside [-1, 1] has no range to be scaled from, so it is shifted to 0 unless
    `keeps_constants` is true.
    """
    low, high = table.min(0), table.max(0)
    half_ranges, magnitudes = high / 2 - low / 2, np.abs(table).max(0)
    is_varying = half_ranges > 0
    exponents = np.log10(np.where(is_varying, half_ranges, 1))
    is_scaled = is_varying & (np.abs(exponents) > _MAX_EXPONENT)
    is_shifted = is_scaled | np.where(
        is_varying,
        magnitudes / (2 * _MAX_RATIO) > half_ranges,
        (magnitudes > 1) & (not keeps_constants),
    )
    if not is_shifted.any():
        return None
    return describe_box(row_shape or (1,), np.float64) | {
        "offset": np.where(is_shifted, low / 2 + high / 2, 0).tolist(),
        "scale": np.where(is_scaled, half_ranges, 1).tolist(),
    }


def transform_table(transform: Space | None, table: np.ndarray) -> np.ndarray:
    """Apply `transform` to each row of `table`, and round to float32."""
    return np.asarray(remove_offset(transform, table), np.float32)


def restore_box_offset[T: Box | Discrete](transform: Space | None, space: T) -> T | Box:
    """Return the float32 bounds that the columns of `space` had before `transform`."""
    if transform is None or isinstance(space, Discrete):
        return space
    return Box(*restore_offset(transform, np.array([space.low, space.high])).astype(np.float32))

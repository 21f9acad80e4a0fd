"""Primitives that ONNX lacks, in terms of those that it has.

Each function takes a primitive's operands and then its parameters by name.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from neoljax.kernels.decompositions import DECOMPOSITIONS
from neoljax.kernels.ir import Decompositions


def _compute_expm1(x: Array, **_: object) -> Array:
    return jnp.where(jnp.abs(x) < 0.5, jnp.tanh(x / 2) * (jnp.exp(x) + 1), jnp.exp(x) - 1)


def _compute_log1p(x: Array, **_: object) -> Array:
    return jnp.where(jnp.abs(x) < 0.5, 2 * jnp.arctanh(x / (2 + x)), jnp.log(1 + x))


def _compute_atan2(y: Array, x: Array) -> Array:
    angle = jnp.arctan(jnp.where(y == 0, 0.0, y / x))
    return jnp.where(x < 0, angle + jnp.where(y < 0, -math.pi, math.pi), angle)


def _raise_to_integer(x: Array, *, y: int) -> Array:
    power = math.prod([x] * abs(y), start=jnp.ones_like(x))
    return power if y >= 0 else 1 / power


def _read_window(operand: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size < operand.shape[axis]:
            indices = jnp.clip(start, 0, operand.shape[axis] - size) + jnp.arange(size)
            operand = jnp.take(operand, indices, axis, mode="clip")
    return operand


def _write_window(operand: Array, update: Array, *starts: Array) -> Array:
    is_inside = jnp.ones(operand.shape, bool)
    for axis, (start, size) in enumerate(zip(starts, update.shape, strict=True)):
        if size < (length := operand.shape[axis]):
            indices = jnp.arange(length) - jnp.clip(start, 0, length - size)
            update = jnp.take(update, indices, axis, mode="clip")
            is_inside &= lax.broadcast_in_dim(
                (indices >= 0) & (indices < size), operand.shape, [axis]
            )
    return jnp.where(is_inside, update, operand)


def _reverse_axes(operand: Array, *, dimensions: Sequence[int]) -> Array:
    for axis in dimensions:
        operand = jnp.take(
            operand, operand.shape[axis] - 1 - jnp.arange(operand.shape[axis]), axis, mode="clip"
        )
    return operand


def _pad_array(operand: Array, value: Array, *, padding_config: Sequence[tuple[int, ...]]) -> Array:
    for axis, (low, high, interior) in enumerate(padding_config):
        if low or high or interior:
            length = (operand.shape[axis] - 1) * (interior + 1) + 1
            offsets = np.arange(-low, length + high)
            is_inside = (offsets >= 0) & (offsets < length) & (offsets % (interior + 1) == 0)
            operand = jnp.take(operand, offsets // (interior + 1), axis, mode="clip")
            operand = jnp.where(
                lax.broadcast_in_dim(is_inside, operand.shape, [axis]), operand, value
            )
    return operand


def _reduce_windows(
    reduce: Callable[..., Array], identity: float, operand: Array, **params: Sequence[Any]
) -> Array:
    """Compute a pooling layer one axis at a time."""
    edges = zip(params["padding"], params["base_dilation"], strict=True)
    padding = [(low, high, dilation - 1) for (low, high), dilation in edges]
    operand = lax.pad(operand, np.array(identity, operand.dtype), padding)
    windows = (params[f"window_{name}"] for name in ("dimensions", "strides", "dilation"))
    for axis, (size, stride, dilation) in enumerate(zip(*windows, strict=True)):
        starts = np.arange(0, operand.shape[axis] - (size - 1) * dilation, stride)
        indices = starts[:, None] + dilation * np.arange(size)
        operand = reduce(jnp.take(operand, indices, axis, mode="clip"), axis + 1)
    return operand


ONNX_DECOMPOSITIONS: Decompositions = {
    **{name: DECOMPOSITIONS[name] for name in ("batched_while", "split", "stack", "unstack")},
    "atan2": _compute_atan2,
    "cbrt": lambda x, **_: jnp.sign(x) * jnp.abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "dynamic_slice": _read_window,
    "dynamic_update_slice": _write_window,
    "erfc": lambda x: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(math.log(2) * x),
    "expm1": _compute_expm1,
    "integer_pow": _raise_to_integer,
    "is_finite": lambda x: jnp.abs(x) < math.inf,
    "log1p": _compute_log1p,
    # ONNX Runtime's Sigmoid returns 0 for results below 1e-7, which would change an argmax.
    "logistic": lambda x, **_: 1 / (1 + jnp.exp(-x)),
    "ne": lambda x, y: ~(x == y),
    "pad": _pad_array,
    "reduce_and": lambda x, *, axes, **_: jnp.sum(~x, axes) == 0,
    "reduce_or": lambda x, *, axes, **_: jnp.sum(x, axes) > 0,
    "reduce_window_max": functools.partial(_reduce_windows, jnp.max, -math.inf),
    "reduce_window_sum": functools.partial(_reduce_windows, jnp.sum, 0.0),
    "rev": _reverse_axes,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
}

"""A counter-based random number generator: each sample is a hash of its key.

A key is a uint32. `fold` derives keys from one another, so a sample depends on its path (seed,
generation, individual, gene) and never on the shape of the array that holds it. The same key
always yields the same sample: fold a different label into it for each use.
"""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from neoljax.base.streams import Stream
from neoljax.base.trigonometry import small_angle_sin

Key = UInt32[Array, "..."]


def _mix_bits(bits: Key) -> Key:
    """Apply a 32-bit bijection, with the multipliers of Wellons's public-domain lowbias32."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = lax.mul(_xorshift(bits, shift), np.uint32(multiplier))
    return _xorshift(bits, 16)


def _xorshift(bits: Key, shift: int) -> Key:
    return lax.bitwise_xor(bits, lax.shift_right_logical(bits, np.uint32(shift)))


@functools.partial(jax.jit, inline=True)
def _fold_label(key: Key, label: Key) -> Key:
    return _mix_bits(key ^ label)


@functools.partial(jax.jit, inline=True)
def _fold_counter(key: Key, counter: Int[Array, "..."]) -> Key:
    return _mix_bits(key ^ _mix_bits(counter.astype(jnp.uint32) + np.uint32(0x9E3779B9)))


def fold(key: ArrayLike, *path: str | ArrayLike) -> Key:
    """Derive independent keys from `key`, by hashing labels and integer counters into it.

    Args:
        key: uint32 keys of any shape.
        *path: Labels and integer arrays, applied in order. A label is any string; the package's
            labels are the members of `Stream`.

    Returns:
        uint32 keys with the broadcast shape of `key` and the arrays in `path`.

    Examples:
        >>> keys = fold(np.uint32(0), "weights", np.arange(3))
        >>> bool((keys[:2] == fold(np.uint32(0), "weights", np.arange(2))).all())
        True
    """
    for segment in path:
        if isinstance(segment, str):
            key = _fold_label(key, np.uint32(zlib.crc32(segment.encode())))
        else:
            key = _fold_counter(key, segment)
    return jnp.asarray(key)


def for_jax(key: Key) -> Array:
    """Convert a key for use with `jax.random`.

    Args:
        key: A scalar uint32 key.

    Returns:
        A typed Threefry key.
    """
    words = jnp.stack([key, fold(key, Stream.JAX_KEY_WORD)])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def uniform(key: Key, low: Array | float = 0.0, high: Array | float = 1.0) -> Float[Array, "..."]:
    """Sample uniformly between `low` and `high`. The default interval excludes 0 and 1.

    Args:
        key: uint32 keys of any shape, one for each sample.
        low: The lower bound. It broadcasts against `key`.
        high: The upper bound. It broadcasts against `key`.

    Returns:
        float32 samples with the broadcast shape of the arguments.
    """
    return low + (high - low) * _to_unit_interval(key)


@functools.partial(jax.jit, inline=True)
def _to_unit_interval(key: Key) -> Float[Array, "..."]:
    bits = lax.shift_right_logical(key, np.uint32(9)).astype(jnp.int32)
    return (bits.astype(jnp.float32) + 0.5) * 2.0**-23


def normal(key: Key) -> Float[Array, "..."]:
    """Sample from the standard normal distribution.

    Args:
        key: uint32 keys of any shape, one for each sample.

    Returns:
        float32 samples with the shape of `key`.
    """
    # The Box-Muller transform, because XLA's inverse error function is not vectorized on a CPU.
    angle = uniform(fold(key, Stream.ANGLE), -np.pi / 2, np.pi / 2)
    return jnp.sqrt(-2 * jnp.log(_to_unit_interval(key))) * small_angle_sin(angle)


def bernoulli(key: Key, probability: ArrayLike) -> Bool[Array, "..."]:
    """Sample booleans.

    Args:
        key: uint32 keys of any shape, one for each sample.
        probability: The probability of True. It broadcasts against `key`.

    Returns:
        Booleans with the broadcast shape of the arguments.
    """
    return _to_unit_interval(key) < probability


def integer(key: Key, count: ArrayLike) -> Int[Array, "..."]:
    """Sample integers uniformly from 0 to `count - 1`.

    Args:
        key: uint32 keys of any shape, one for each sample.
        count: The number of values. It broadcasts against `key`.

    Returns:
        int32 samples with the broadcast shape of the arguments, and 0 where `count` is 0.
    """
    size = jnp.maximum(jnp.asarray(count, jnp.int32), 1)
    return jnp.minimum(
        (_to_unit_interval(key) * size.astype(jnp.float32)).astype(jnp.int32), size - 1
    )


def permute_index(key: Key, index: ArrayLike, bit_count: int) -> Int[Array, "..."]:
    """Apply a permutation of the integers below `2**bit_count`, determined by `key`.

    Examples:
        >>> sorted(permute_index(np.uint32(7), np.arange(8), 3).tolist())
        [0, 1, 2, 3, 4, 5, 6, 7]
    """
    permuted, mask = jnp.asarray(index).astype(jnp.uint32), np.uint32(2**bit_count - 1)
    for stream in (Stream.FIRST, Stream.SECOND, Stream.THIRD):
        word = fold(key, stream)
        permuted = (permuted * (word | np.uint32(1)) + (word >> np.uint32(16))) & mask
        permuted = _xorshift(permuted, (bit_count + 1) // 2)
    return permuted.astype(jnp.int32)


def sample_masked_index(key: Key, mask: Bool[Array, "... options"]) -> Int[Array, "..."]:
    """Sample uniformly an index where `mask` is True. Trailing False entries change no result."""
    index = jnp.broadcast_to(jnp.arange(mask.shape[-1]), mask.shape)
    priority = jnp.where(mask, fold(key[..., None], index) | 1, 0)
    return jnp.where(priority == priority.max(-1, keepdims=True), index, mask.shape[-1] - 1).min(-1)


def sample_weighted_index(
    key: Key, weights: Array, mask: Bool[Array, "options"]
) -> Int[Array, "..."]:
    """Sample indices within `mask`, in proportion to `weights`, or uniformly if all are 0."""
    weights = jnp.where(mask, weights, 0).astype(jnp.float32)
    relative_weights = jnp.where(weights.max() > 0, weights / weights.max(), mask)
    # Integers, so that the sum does not depend on the order of addition.
    cumulative_weights = jnp.cumsum(
        jnp.ceil(relative_weights * (2**30 // relative_weights.size)).astype(jnp.int32)
    )
    return jnp.minimum(
        jnp.searchsorted(cumulative_weights, integer(key, cumulative_weights[-1]), side="right"),
        cumulative_weights.size - 1,
    )

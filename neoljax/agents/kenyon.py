"""Random odors and their sparse Kenyon cell codes. Each function handles one lane."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.streams import Stream

ODOR_COUNT, GLOMERULI_PER_ODOR, _RETAINED_GLOMERULI = 6, 6, 4
ODOR_SET_COUNT = 2**ODOR_COUNT  # includes the empty set, which contributes to no odor's value


def _count_tie_break_bits(cell_count: int) -> int:
    return (cell_count - 1).bit_length()


def quantize_synapse_counts(
    counts: Float[np.ndarray, "glomeruli cells"],
) -> Int[np.ndarray, "glomeruli cells"]:
    """Scale `counts` by a power of two and round, so that a drive and its tie bits fit in int32."""
    max_drive = np.sort(counts, 0)[-GLOMERULI_PER_ODOR:].sum(0).max()
    exponent = 30 - _count_tie_break_bits(counts.shape[1]) - np.frexp(max_drive)[1]
    return np.round(np.ldexp(counts, exponent)).astype(np.int32)


def _sample_glomeruli(
    key: Key, is_allowed: Bool[Array, "glomeruli"], count: int
) -> Bool[Array, "glomeruli"]:
    """Sample `count` of the allowed glomeruli without replacement."""

    def add_sample(iteration: Array, is_selected: Array) -> Array:
        index = random.sample_masked_index(random.fold(key, iteration), is_allowed & ~is_selected)
        return is_selected | (jnp.arange(is_allowed.size) == index)

    return lax.fori_loop(0, count, add_sample, jnp.zeros_like(is_allowed))


def sample_odor(key: Key, odor_index: Array, glomerulus_count: int) -> Bool[Array, "glomeruli"]:
    """Sample the six active glomeruli of an odor.

    Odors 0 and 3 are independent. Each is followed by two variants that retain four of its
    glomeruli.
    """
    base = _sample_glomeruli(
        random.fold(key, Stream.ODOR_BASE, odor_index // 3),
        jnp.ones(glomerulus_count, bool),
        GLOMERULI_PER_ODOR,
    )
    retained = _sample_glomeruli(
        random.fold(key, Stream.ODOR_RETAINED, odor_index), base, _RETAINED_GLOMERULI
    )
    added = _sample_glomeruli(
        random.fold(key, Stream.ODOR_ADDED, odor_index),
        ~retained,
        GLOMERULI_PER_ODOR - _RETAINED_GLOMERULI,
    )
    return jnp.where(odor_index % 3 == 0, base, retained | added)


def select_active_cells(
    key: Key, drive: Int[Array, "cells"], active_count: Array
) -> Bool[Array, "cells"]:
    """Select the `active_count` cells with the largest `drive`. Ties break at random."""
    bit_count = _count_tie_break_bits(drive.size)
    priority = (drive << bit_count) | random.permute_index(key, jnp.arange(drive.size), bit_count)

    def refine_threshold(iteration: Array, threshold: Array) -> Array:
        candidate = threshold | (1 << 30 - iteration)
        return jnp.where((priority >= candidate).sum() >= active_count, candidate, threshold)

    # A binary search for the threshold is far cheaper than a sort.
    return priority >= lax.fori_loop(0, 31, refine_threshold, jnp.int32(0))


def sample_odor_sets(
    key: Key, input_weights: Int[Array, "glomeruli cells"], sparsity: Array
) -> Int[Array, "cells"]:
    """Sample the odors, and return a bit mask of those that each cell responds to."""
    glomerulus_count, cell_count = input_weights.shape
    active_count = jnp.floor(sparsity * cell_count).astype(jnp.int32)

    def add_glomerulus(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        is_pending, drive = carry
        return (
            is_pending & (jnp.arange(glomerulus_count) != is_pending.argmax()),
            drive + input_weights[is_pending.argmax()],
        )

    def add_odor(odor_index: Array, odor_sets: Array) -> Array:
        carry = sample_odor(key, odor_index, glomerulus_count), jnp.zeros(cell_count, jnp.int32)
        drive = lax.fori_loop(0, GLOMERULI_PER_ODOR, add_glomerulus, carry)[1]
        is_active = select_active_cells(
            random.fold(key, Stream.TIE_BREAK, odor_index), drive, active_count
        )
        return odor_sets | is_active.astype(jnp.int32) << odor_index

    return lax.fori_loop(0, ODOR_COUNT, add_odor, jnp.zeros(cell_count, jnp.int32))


def sum_weights_by_odor_set(
    odor_sets: Int[Array, "cells"], weights: Float[Array, "cells"]
) -> Float[Array, "odor_sets"]:
    """Sum `weights` over the cells that respond to each set of odors."""

    def add_cell(cell: Array, totals: Array) -> Array:
        return totals + jnp.where(jnp.arange(ODOR_SET_COUNT) == odor_sets[cell], weights[cell], 0)

    return lax.fori_loop(0, odor_sets.size, add_cell, jnp.zeros(ODOR_SET_COUNT, weights.dtype))

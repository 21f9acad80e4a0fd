"""Primitives that kernels compute through simpler ones.

Each function takes a primitive's operands and then its parameters by name.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, jaxpr_as_fun
from jax.scipy.special import ndtri
from jaxtyping import Array

from neoljax.kernels import linear_algebra
from neoljax.kernels.ir import Decompositions

_MIN_RADIX_LENGTH = 192  # below it, clearing the counts costs more than comparing
_MAX_RANKED_LENGTH = 64  # ranking takes a quadratic number of comparisons

type _Argsort = Callable[[Sequence[Array]], Array]


def _multiply_matrices(
    left: Array,
    right: Array,
    *,
    dimension_numbers: lax.DotDimensionNumbers,
    preferred_element_type: np.dtype | None,
    **_: object,
) -> Array:
    """Compute `dot_general` as a sum of products, which the generator fuses into one loop nest."""
    dtype = preferred_element_type or jnp.result_type(left, right)
    (left_contracted, right_contracted), (left_batch, right_batch) = dimension_numbers
    left_free = [x for x in range(left.ndim) if x not in (*left_batch, *left_contracted)]
    right_free = [x for x in range(right.ndim) if x not in (*right_batch, *right_contracted)]
    # The contracted axes precede the right operand's free ones, as in a layer's kernel in memory.
    left = left.astype(dtype).transpose((*left_batch, *left_free, *left_contracted))
    right = right.astype(dtype).transpose((*right_batch, *right_contracted, *right_free))
    contracted_start = len(left_batch) + len(left_free)
    products = jnp.expand_dims(
        left, range(left.ndim, left.ndim + len(right_free))
    ) * jnp.expand_dims(right, range(len(left_batch), contracted_start))
    return products.sum(range(contracted_start, left.ndim), dtype)


def _accumulate_axis(
    combine: Callable[..., Array], values: Array, *, axis: int, reverse: bool
) -> Array:
    length = values.shape[axis]

    def update_element(step: Array, totals: Array) -> Array:
        index, previous = (length - 1 - step, length - step) if reverse else (step, step - 1)
        total = combine(*(lax.dynamic_index_in_dim(totals, i, axis) for i in (previous, index)))
        return lax.dynamic_update_index_in_dim(totals, total, index, axis)

    return lax.fori_loop(1, length, update_element, values)


def _encode_order(values: Array) -> Array:
    """Map floats to integers in IEEE 754's total order. Other dtypes are unchanged."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    bits = lax.bitcast_convert_type(values, jnp.int32)
    return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def _argsort_by_radix(keys: Sequence[Array]) -> Array:
    """Return the stable lexicographic order of integer `keys`, by a counting sort of each byte."""
    read, write = (
        functools.partial(function, axis=0, allow_negative_indices=False)
        for function in (lax.dynamic_index_in_dim, lax.dynamic_update_index_in_dim)
    )

    def sort_by_word(order: Array, word: Array) -> tuple[Array, None]:
        def sort_by_byte(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            order, varying_bits = carry
            shift = lax.population_count(~varying_bits & (varying_bits - 1))
            digits = (jnp.take(word, order, mode="clip") >> shift & 255).astype(jnp.int32)
            counts = jnp.zeros(256, jnp.int32).at[digits].add(1, wrap_negative_indices=False)

            def move_item(
                state: tuple[Array, Array], pair: tuple[Array, Array]
            ) -> tuple[tuple[Array, Array], None]:
                (starts, result), (digit, item) = state, pair
                start = read(starts, digit, keepdims=False)
                return (write(starts, start + 1, digit), write(result, item, start)), None

            _, starts = lax.scan(lambda total, count: (total + count, total), jnp.int32(0), counts)
            (_, order), _ = lax.scan(move_item, (starts, jnp.zeros_like(order)), (digits, order))
            return order, varying_bits & ~(np.uint32(255) << shift)

        # Each pass starts at the lowest remaining bit in which two keys differ.
        varying_bits = lax.reduce_or(word ^ word[0], (0,))
        return lax.while_loop(lambda x: x[1] != 0, sort_by_byte, (order, varying_bits))[0], None

    words = [key.astype(jnp.uint32) ^ np.uint32((key.dtype.kind == "i") << 31) for key in keys]
    return lax.scan(sort_by_word, jnp.arange(keys[0].size), jnp.stack(words[::-1]))[0]


def _argsort_vector(keys: Sequence[Array]) -> Array:
    """Return the stable lexicographic order of `keys`, by Shellsort with gaps of (3^k - 1) / 2."""
    length = keys[0].size
    if length >= _MIN_RADIX_LENGTH and all(key.itemsize <= 4 for key in keys):
        return _argsort_by_radix(keys)

    def is_ordered_before(first: Array, second: Array) -> Array:
        result = first < second
        for key in reversed(keys):
            result = (key[first] < key[second]) | ((key[first] == key[second]) & result)
        return result

    def sort_with_gap(order: Array, gap: Array) -> tuple[Array, None]:
        def insert_item(start: Array, order: Array) -> Array:
            item = order[start]
            index, order = lax.while_loop(
                lambda state: (state[0] >= gap) & is_ordered_before(item, state[1][state[0] - gap]),
                lambda state: (state[0] - gap, state[1].at[state[0]].set(state[1][state[0] - gap])),
                (start, order),
            )
            return order.at[index].set(item)

        return lax.fori_loop(gap, length, insert_item, order), None

    gaps = [gap for power in range(19, 0, -1) if (gap := (3**power - 1) // 2) < length]
    return lax.scan(sort_with_gap, jnp.arange(length), jnp.array(gaps, jnp.int32))[0]


def _argsort_by_rank(keys: Sequence[Array]) -> Array:
    """Return the order of `_argsort_vector`, for short `keys` without a branch or an index."""
    if keys[0].size > _MAX_RANKED_LENGTH:
        return _argsort_vector(keys)
    indices = jnp.arange(keys[0].size)
    is_before = is_earlier = indices[:, None] < indices
    for key in reversed(keys):
        is_before = jnp.where(is_before, key[:, None] <= key, key[:, None] < key)
    ranks = jnp.where(is_earlier, is_before, ~is_before.T & is_earlier.T).sum(0)
    return jnp.where(ranks[:, None] == indices, indices[:, None], 0).sum(0)


def _argsort_along_axis(argsort: _Argsort, keys: Sequence[Array], axis: int) -> Array:
    moved = [jnp.moveaxis(key, axis, -1) for key in keys]
    order = lax.map(argsort, [key.reshape(-1, key.shape[-1]) for key in moved])
    return jnp.moveaxis(order.reshape(moved[0].shape), -1, axis)


def _sort_operands(
    argsort: _Argsort, *operands: Array, dimension: int, num_keys: int, **_: object
) -> list[Array]:
    def canonicalize_key(key: Array) -> Array:  # `lax.sort` ties the zeros, and puts NaN last
        if jnp.issubdtype(key.dtype, jnp.floating):
            return jnp.where(key == 0, 0.0, jnp.where(key != key, jnp.nan, key))
        return key

    order = _argsort_along_axis(
        argsort, [_encode_order(canonicalize_key(x)) for x in operands[:num_keys]], dimension
    )
    return [jnp.take_along_axis(x, order, dimension, mode="clip") for x in operands]


def _select_largest(values: Array, *, k: int, axis: int, **_: object) -> tuple[Array, Array]:
    order = _argsort_along_axis(_argsort_vector, [~_encode_order(values)], axis)
    order = lax.slice_in_dim(order, 0, k, axis=axis)
    return jnp.take_along_axis(values, order, axis, mode="clip"), order


def _select_largest_in_passes(values: Array, *, k: int, axis: int, **_: object) -> Sequence[Array]:
    """Compute `top_k` without a branch, by finding the largest remaining element `k` times."""
    keys = _encode_order(values)
    indices = lax.broadcasted_iota(jnp.int32, keys.shape, axis)
    smallest = keys.min(axis, keepdims=True)

    def select_next(is_remaining: Array, _: None) -> tuple[Array, Array]:
        largest = jnp.where(is_remaining, keys, smallest).max(axis, keepdims=True)
        candidates = jnp.where(is_remaining & (keys == largest), indices, keys.shape[axis])
        index = candidates.min(axis, keepdims=True)
        return is_remaining & (indices != index), index.squeeze(axis)

    order = jnp.moveaxis(lax.scan(select_next, jnp.ones(keys.shape, bool), length=k)[1], 0, axis)
    return jnp.take_along_axis(values, order, axis, mode="clip"), order


def _split_array(values: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    ends = np.cumsum(sizes).tolist()
    return [lax.slice_in_dim(values, e - n, e, axis=axis) for e, n in zip(ends, sizes, strict=True)]


def _unstack_array(values: Array, *, axis: int) -> list[Array]:
    return [lax.index_in_dim(values, i, axis, keepdims=False) for i in range(values.shape[axis])]


def _stack_arrays(*arrays: Array, axis: int) -> Array:
    return lax.concatenate([lax.expand_dims(array, (axis,)) for array in arrays], axis)


def _run_batched_while(
    *operands: Array, cond_jaxpr: Jaxpr, body_jaxpr: Jaxpr, cond_nconsts: int, body_nconsts: int
) -> list[Array]:
    """Run a loop whose condition is an array, as `vmap` leaves it: finished rows stay unchanged."""
    carry_start = cond_nconsts + body_nconsts

    def find_running_rows(carries: list[Array]) -> Array:
        return jaxpr_as_fun(cond_jaxpr)(*operands[:cond_nconsts], *carries)[0]

    def update_carries(carries: list[Array]) -> list[Array]:
        mask = find_running_rows(carries)
        updates = jaxpr_as_fun(body_jaxpr)(*operands[cond_nconsts:carry_start], *carries)
        return [
            jnp.where(jnp.expand_dims(mask, range(mask.ndim, old.ndim)), new, old)
            for new, old in zip(updates, carries, strict=True)
        ]

    initial = list(operands[carry_start:])
    return lax.while_loop(lambda x: find_running_rows(x).any(), update_carries, initial)


def _invert_erf(values: Array) -> Array:
    return jnp.sign(values) * ndtri((1 - jnp.abs(values)) / 2) * -math.sqrt(0.5)


def _hash_threefry(key0: Array, key1: Array, word0: Array, word1: Array) -> tuple[Array, Array]:
    """Compute Threefry-2x32 with 20 rounds (Salmon et al., 2011), the hash of `jax.random`."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    word0, word1 = word0 + key0, word1 + key1
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            word0 += word1
            word1 = word0 ^ (word1 << rotation | word1 >> 32 - rotation)
        word0, word1 = word0 + keys[group % 3], word1 + keys[(group + 1) % 3] + group
    return word0, word1


def _map_keys(function: Callable[..., Array], keys: Array, *operands: Array) -> Array:
    """Apply `function(implementation, key data, *operands)` to each key."""
    from jax.extend.random import threefry_prng_impl

    function = functools.partial(function, threefry_prng_impl)
    shape = jnp.broadcast_shapes(keys.shape, *(x.shape for x in operands))
    for _ in shape:
        function = jax.vmap(function)
    data = jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2))
    return function(data, *(jnp.broadcast_to(x, shape) for x in operands))


_wrap_keys = functools.partial(jax.random.wrap_key_data, impl="threefry2x32")

DECOMPOSITIONS: Decompositions = {
    "batched_while": _run_batched_while,
    "cholesky": linear_algebra.factor_cholesky,
    "cummax": functools.partial(_accumulate_axis, lax.max),
    "cummin": functools.partial(_accumulate_axis, lax.min),
    "cumprod": functools.partial(_accumulate_axis, lax.mul),
    "cumsum": functools.partial(_accumulate_axis, lax.add),
    "custom_linear_solve": linear_algebra.call_linear_solver,
    "dot_general": _multiply_matrices,
    "erf_inv": _invert_erf,
    "lu": linear_algebra.factor_lu,
    "random_bits": lambda keys, *, bit_width, shape: _map_keys(
        lambda impl, key: impl.random_bits(key, bit_width, shape), keys
    ),
    "random_fold_in": lambda keys, data: _wrap_keys(
        _map_keys(lambda impl, key, word: impl.fold_in(key, word), keys, data)
    ),
    "random_seed": lambda seeds, *, impl: jax.random.wrap_key_data(
        jnp.vectorize(impl.seed, signature="()->(words)")(seeds), impl=impl.name
    ),
    "random_split": lambda keys, *, shape: _wrap_keys(
        _map_keys(lambda impl, key: impl.split(key, shape), keys)
    ),
    "sort": functools.partial(_sort_operands, _argsort_vector),
    "split": _split_array,
    "stack": _stack_arrays,
    "threefry2x32": _hash_threefry,
    "top_k": _select_largest,
    "triangular_solve": linear_algebra.solve_triangular,
    "unstack": _unstack_array,
}
# For `scalarize`, under which a run-time index costs a conditional for each of its values.
BRANCHLESS_DECOMPOSITIONS: Decompositions = {
    **DECOMPOSITIONS,
    "sort": functools.partial(_sort_operands, _argsort_by_rank),
    "top_k": _select_largest_in_passes,
}

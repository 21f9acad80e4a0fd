"""Operations whose result is computed element by element, without a buffer of its own."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np
from jax.core import ShapedArray
from jax.lax import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers

from neoljax.kernels.ir import Operation
from neoljax.kernels.scalars import (
    CHEAP_PRIMITIVES,
    Scalar,
    Template,
    create_template,
    fold_integers,
    format_literal,
    get_c_type,
    get_template,
)
from neoljax.kernels.values import Value, derive_value, view_buffer, view_scalars
from neoljax.kernels.writer import Indices, list_indices

_HIGH_COST = 8
_MIN_ROW_SIZE = 16  # from this length on, a CPU loops over an array's last axis innermost
_MIN_STREAMED_SIZE = 1024  # this many SIMD vectors exceed the L1 cache, so strided reads are slow
REDUCTIONS = {"sum": "add", "prod": "mul"} | {x: x for x in ("max", "min", "and", "or", "xor")}


def apply_elementwise(operation: Operation, template: Template, *operands: Value) -> Value:
    """Apply `template`, from `get_elementwise_template`, to operands that broadcast."""
    aval, writer = operation.outputs[0].aval, operands[0].writer

    def compute_element(indices: Indices) -> Scalar:
        elements = [x.read_element(indices) for x in operands]
        folded = fold_integers(operation.name, elements)
        return writer.apply_template(template, *elements) if folded is None else folded

    cost = 1 if operation.name in CHEAP_PRIMITIVES else _HIGH_COST
    return derive_value(aval, compute_element, *operands, cost=cost, is_aligned=True)


def _count_equal_sizes(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the common prefix of two shapes."""
    return len(list(itertools.takewhile(bool, map(operator.eq, first, second))))


def _reshape_value(
    aval: ShapedArray, source: Value, *, dimensions: Sequence[int] | None = None, **_: object
) -> Value:
    writer = source.writer
    if dimensions is not None:
        shape = tuple(source.shape[axis] for axis in dimensions)
        source = _transpose_value(aval.update(shape=shape), source, permutation=dimensions)
    if source.buffer:
        return view_buffer(writer, source.buffer, aval)
    # Only the axes between those that both shapes start and end with need index arithmetic.
    result_shape, source_shape = ([n for n in x.shape if n != 1] for x in (aval, source))
    start = _count_equal_sizes(result_shape, source_shape)
    end_count = _count_equal_sizes(result_shape[start:][::-1], source_shape[start:][::-1])
    stop, source_stop = len(result_shape) - end_count, len(source_shape) - end_count

    def compute_element(indices: Indices) -> Scalar:
        kept = [index for index, size in zip(indices, aval.shape, strict=True) if size != 1]
        if start < stop:
            offset = writer.ravel_index(kept[start:stop], result_shape[start:stop])
            kept[start:stop] = writer.unravel_index(offset, source_shape[start:source_stop])
        return source.read_element([0 if size == 1 else kept.pop(0) for size in source.shape])

    return derive_value(aval, compute_element, source, is_aligned=True)


def _broadcast_value(
    aval: ShapedArray, source: Value, *, broadcast_dimensions: Sequence[int], **_: object
) -> Value:
    axes = list(broadcast_dimensions)
    if aval.size == source.size and axes == sorted(axes):
        return _reshape_value(aval, source)
    return derive_value(aval, lambda i: source.read_element([i[axis] for axis in axes]), source)


def _transpose_value(aval: ShapedArray, source: Value, *, permutation: Sequence[int]) -> Value:
    moved_axes = [axis for axis in permutation if source.shape[axis] != 1]
    if moved_axes == sorted(moved_axes):
        return _reshape_value(aval, source)
    inverse = np.argsort(permutation).tolist()
    # Strided loads do not vectorize, so a CPU stores long rows that it would read repeatedly.
    is_strided = moved_axes[-1] != max(moved_axes) and source.shape[moved_axes[-1]] >= _MIN_ROW_SIZE
    cost = _HIGH_COST if source.writer.is_host and is_strided else 0
    return derive_value(
        aval, lambda i: source.read_element([i[axis] for axis in inverse]), source, cost=cost
    )


def _view_window(
    aval: ShapedArray, source: Value, starts: Indices, strides: Sequence[int]
) -> Value:
    offset_index = source.writer.offset_index
    return derive_value(
        aval, lambda i: source.read_element(list(map(offset_index, i, starts, strides))), source
    )


def _slice_value(
    aval: ShapedArray,
    source: Value,
    *,
    start_indices: Indices,
    strides: Sequence[int] | None,
    **_: object,
) -> Value:
    return _view_window(aval, source, start_indices, strides or [1] * len(start_indices))


def clamp_starts(operand: Value, window: Sequence[int], starts: Sequence[Value]) -> Indices:
    """Return the start indices of a dynamic slice, moved so that `window` lies within `operand`."""
    indices = [start.read_element() for start in starts]
    return [
        operand.writer.clamp_index(index, operand.get_start_limit(axis, window[axis], index))
        for axis, index in enumerate(indices)
    ]


def _slice_dynamically(aval: ShapedArray, source: Value, *starts: Value, **_: object) -> Value:
    return _view_window(aval, source, clamp_starts(source, aval.shape, starts), [1] * len(starts))


def _reverse_value(aval: ShapedArray, source: Value, *, dimensions: Sequence[int]) -> Value:
    starts = [size - 1 if axis in dimensions else 0 for axis, size in enumerate(aval.shape)]
    return _view_window(aval, source, starts, [-1 if start else 1 for start in starts])


def _tile_value(aval: ShapedArray, source: Value, **_: object) -> Value:
    def wrap_index(index: Scalar, size: int) -> Scalar:
        if isinstance(index, int):
            return index % size
        return source.writer.define_index(f"(unsigned){index} % {size}")

    return derive_value(
        aval, lambda i: source.read_element(list(map(wrap_index, i, source.shape))), source, cost=1
    )


def _pad_value(
    aval: ShapedArray,
    source: Value,
    padding: Value,
    *,
    padding_config: Sequence[tuple[int, int, int]],
) -> Value:
    writer = source.writer

    def compute_element(indices: Indices) -> Scalar:
        source_indices, conditions = [], []
        for index, size, (low, high, interior) in zip(
            indices, source.shape, padding_config, strict=True
        ):
            index, stride = writer.offset_index(index, -int(low)), int(interior) + 1
            if isinstance(index, int):
                if index % stride or not 0 <= index // stride < size:
                    return padding.read_element()
                index //= stride
            elif (low, high, interior) != (0, 0, 0):
                condition = f"(unsigned){index} < {size * stride} && {index} % {stride} == 0"
                conditions.append(writer.define_index(condition, "bool"))
                index = writer.clamp_index(writer.define_index(f"{index} / {stride}"), size - 1)
            source_indices.append(index)
        element = source.read_element(source_indices) if source.size else padding.read_element()
        is_inside = writer.conjoin_conditions(*conditions)
        return writer.select_if(get_c_type(aval), is_inside, element, padding.read_element())

    return derive_value(aval, compute_element, source, padding, cost=_HIGH_COST)


def get_scatter_window(
    rank: int, update_shape: Sequence[int], numbers: ScatterDimensionNumbers
) -> Sequence[int]:
    """Return the size of one of a scatter's slices along each of the operand's `rank` axes."""
    unit_axes = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = (update_shape[axis] for axis in numbers.update_window_dims)
    return [1 if axis in unit_axes else next(sizes) for axis in range(rank)]


def resolve_window(
    operand: Value,
    window: Sequence[int],
    starts: Value,
    numbers: GatherDimensionNumbers | ScatterDimensionNumbers,
    indices: Indices,
    *,
    checks_bounds: bool,
) -> tuple[Indices, Scalar]:
    """Map `indices` of a gather's result or a scatter's updates to the operand's.

    Args:
        window: The size of one slice along each axis of the operand.
        numbers: The primitive's `dimension_numbers`.

    Returns:
        Indices within `operand`, and a bool that is false if `checks_bounds` and one was clamped.
    """
    window_axes, collapsed_axes, start_axes, operand_batch_axes, start_batch_axes = numbers
    batch = [index for axis, index in enumerate(indices) if axis not in window_axes]
    offsets, writer = (indices[axis] for axis in window_axes), starts.writer
    result, conditions = [], []
    for axis in range(len(operand.shape)):
        if axis in operand_batch_axes:
            result.append(batch[start_batch_axes[operand_batch_axes.index(axis)]])
            continue
        index = 0 if axis in collapsed_axes else next(offsets)
        if axis in start_axes:
            start = starts.read_element([*batch, start_axes.index(axis)])
            limit = operand.get_start_limit(axis, window[axis], start)
            if checks_bounds:
                conditions.append(writer.define_index(f"(unsigned){start} <= {limit}", "bool"))
            index = writer.offset_index(index, writer.clamp_index(start, limit))
        result.append(index)
    return result, writer.conjoin_conditions(*conditions)


def _gather_value(
    aval: ShapedArray,
    source: Value,
    starts: Value,
    *,
    slice_sizes: Sequence[int],
    dimension_numbers: GatherDimensionNumbers,
    mode: GatherScatterMode,
    fill_value: object,
    **_: object,
) -> Value:
    has_fill = mode.name == "FILL_OR_DROP"

    def compute_element(indices: Indices) -> Scalar:
        source_indices, is_in_bounds = resolve_window(
            source, slice_sizes, starts, dimension_numbers, indices, checks_bounds=has_fill
        )
        element = source.read_element(source_indices)
        if not has_fill:
            return element
        is_key = not isinstance(aval.dtype, np.dtype)
        fill = 0 if is_key else format_literal(np.asarray(fill_value, aval.dtype))
        return source.writer.select_if(get_c_type(aval), is_in_bounds, element, fill)

    return derive_value(aval, compute_element, source, starts, cost=_HIGH_COST)


def _get_identity(name: str, dtype: np.dtype) -> Scalar:
    """Return the value that leaves the other operand of the primitive `name` unchanged."""
    if name in ("max", "min") and dtype.kind != "b":
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        return format_literal(dtype.type(low if name == "max" else high))
    return "(~0)" if name == "and" else int(name in ("min", "mul"))


def _merge_indices(retained: Indices, reduced: Indices, axes: Sequence[int]) -> Indices:
    """Return the indices into a reduction's operand, where `reduced` are those along `axes`."""
    remaining, by_axis = iter(retained), dict(zip(axes, reduced, strict=True))
    return [by_axis[a] if a in axes else next(remaining) for a in range(len(retained) + len(axes))]


def _reduce_value(
    name: str, aval: ShapedArray, source: Value, *, axes: Sequence[int], **_: object
) -> Value:
    """Fold `axes` in row-major order. `name` is a binary primitive, `argmax` or `argmin`."""
    writer, c_type, combiner = source.writer, get_c_type(source.aval), name.removeprefix("arg")
    # The operands are the best value, a candidate, and their indices. The first NaN wins.
    choose_index = create_template(
        f"{{0}} == {{0}} && !({{1}} {'<=' if combiner == 'max' else '>='} {{0}}) ? {{3}} : {{2}}",
        (c_type, c_type, "int", "int"),
        "int",
        f"({'~{0} & {1}' if combiner == 'max' else '{0} & ~{1}'}) < 0 ? {{3}} : {{2}}"
        if c_type == "bool"
        else None,
    )

    def compute_element(indices: Indices) -> Scalar:
        is_varying = source.is_varying or any(map(writer.is_vector, indices))
        identity = _get_identity(combiner, source.aval.dtype)
        is_flag = c_type == "bool" and name == combiner and writer.is_host and not is_varying
        # Clang vectorizes a reduction of bytes, but not one of bools.
        combine = get_template(combiner, np.dtype(np.uint8) if is_flag else source.aval.dtype)
        total = result = writer.declare_variable(
            combine.result_type, identity, is_varying=is_varying
        )
        if name != combiner:
            result = writer.declare_variable("int", 0, is_varying=is_varying)
        for inner in writer.iterate_indices([source.shape[axis] for axis in axes]):
            x = source.read_element(_merge_indices(indices, inner, axes))
            if name != combiner:
                best_index = writer.load_template(choose_index, (total, x, result, inner[0]))
                writer.lines.append(f"{result} = {best_index};")
            writer.lines.append(f"{total} = {writer.load_template(combine, (total, x))};")
        return writer.load_scalar(get_c_type(aval), result)

    return derive_value(aval, compute_element, source, cost=_HIGH_COST)


def _reduce_rows(name: str, aval: ShapedArray, source: Value, *, axes: Sequence[int]) -> Value:
    """Fold `axes` in the same order as `_reduce_value`, but loop over the last axis innermost."""
    writer, identity = source.writer, _get_identity(name, aval.dtype)
    buffer = Value(writer, aval, lambda _: identity, is_varying=source.is_varying).copy_to_buffer()
    combine = get_template(name, aval.dtype)
    for indices in writer.iterate_indices(source.shape):
        retained_indices = [index for axis, index in enumerate(indices) if axis not in axes]
        offset, x = writer.ravel_index(retained_indices, aval.shape), source.read_element(indices)
        total = writer.apply_template(combine, writer.load_element(buffer, offset), x)
        writer.store_element(buffer, offset, total)
    return view_buffer(writer, buffer, aval)


def _reduce_short_rows(
    name: str, aval: ShapedArray, source: Value, *, axes: Sequence[int]
) -> Value:
    """Fold `axes` of a varying array in one pass, with a variable for each result."""
    writer, combine = source.writer, get_template(name, aval.dtype)
    identity = _get_identity(name, aval.dtype)
    totals = {
        indices: writer.declare_variable(combine.result_type, identity, is_varying=True)
        for indices in list_indices(aval.shape)
    }
    for reduced_indices in writer.iterate_indices([source.shape[axis] for axis in axes]):
        for indices, total in totals.items():
            x = source.read_element(_merge_indices(indices, reduced_indices, axes))
            writer.lines.append(f"{total} = {writer.load_template(combine, (total, x))};")
    return view_scalars(
        writer, [writer.load_scalar(get_c_type(aval), x) for x in totals.values()], aval
    )


def _reduce_axes(
    name: str, aval: ShapedArray, source: Value, *, axes: Sequence[int], **_: object
) -> Value:
    """Choose the loop order. Clang vectorizes only an innermost loop, and no float reduction."""
    if source.is_varying and source.size >= _MIN_STREAMED_SIZE and 1 < aval.size < _MIN_ROW_SIZE:
        return _reduce_short_rows(name, aval, source, axes=axes)
    keeps_long_rows = (
        aval.shape and aval.shape[-1] >= _MIN_ROW_SIZE and len(source.shape) - 1 not in axes
    )
    is_vectorizable = source.writer.is_host and bool(keeps_long_rows)
    is_vectorizable &= not source.is_varying or source.size >= _MIN_STREAMED_SIZE
    has_loops = not source.writer.is_unrolled(source.size) and source.size > aval.size
    return (_reduce_rows if is_vectorizable and has_loops else _reduce_value)(
        name, aval, source, axes=axes
    )


def _wrap_key(aval: ShapedArray, words: Value, **_: object) -> Value:
    writer = words.writer

    def compute_element(indices: Indices) -> Scalar:
        high, low = (words.read_element([*indices, word]) for word in (0, 1))
        key = writer.define_scalar(get_c_type(aval), f"({get_c_type(aval)}){high} << 32 | {low}")
        writer.memoize((key, 0), lambda: high)  # so that unwrapping it is free
        writer.memoize((key, 1), lambda: low)
        return key

    return derive_value(aval, compute_element, words, cost=1)


def _unwrap_key(aval: ShapedArray, keys: Value) -> Value:
    def compute_element(indices: Indices) -> Scalar:
        key, word = keys.read_element(indices), indices[-1]
        return keys.writer.memoize(
            (key, word), lambda: keys.writer.load_scalar("unsigned", f"{key} >> 32 * (1 - {word})")
        )

    return derive_value(aval, compute_element, keys, cost=1)


# Each takes the result's aval, the operands, and the primitive's parameters by name.
EXPRESSIONS: dict[str, Callable[..., Value]] = {
    "argmax": functools.partial(_reduce_value, "argmax"),
    "argmin": functools.partial(_reduce_value, "argmin"),
    "broadcast_in_dim": _broadcast_value,
    "dynamic_slice": _slice_dynamically,
    "gather": _gather_value,
    "pad": _pad_value,
    "random_unwrap": _unwrap_key,
    "random_wrap": _wrap_key,
    "reshape": _reshape_value,
    "rev": _reverse_value,
    "slice": _slice_value,
    "squeeze": lambda aval, source, **_: _reshape_value(aval, source),
    "tile": _tile_value,
    "transpose": _transpose_value,
    **{f"reduce_{name}": functools.partial(_reduce_axes, op) for name, op in REDUCTIONS.items()},
}

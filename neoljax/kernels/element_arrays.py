"""Array primitives on NumPy arrays of scalar variables, for `scalarization.py`.

Moving data only rearranges the variables, and so costs nothing at run time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.core import ShapedArray
from jax.lax import GatherDimensionNumbers

from neoljax.kernels.expressions import (
    EXPRESSIONS,
    REDUCTIONS,
    get_scatter_window,
    resolve_window,
)
from neoljax.kernels.folding import ScalarBuilder
from neoljax.kernels.ir import Operation, Variable
from neoljax.kernels.scalars import get_elementwise_template
from neoljax.kernels.values import Value
from neoljax.kernels.writer import SourceWriter

type Elements = np.ndarray  # of `Variable`

_INDEX_DTYPE = np.dtype(np.int32)
_VIEWS = ("broadcast_in_dim", "pad", "reshape", "rev", "slice", "squeeze", "tile", "transpose")
_MAX_CASE_COUNT = 32  # a run-time index with more values addresses memory instead of selecting


def create_elements(variables: Sequence[Variable], shape: Sequence[int]) -> Elements:
    """Arrange `variables` in row-major order."""
    return np.fromiter(variables, object, len(variables)).reshape(shape)


def create_constants(builder: ScalarBuilder, array: np.ndarray) -> Elements:
    """Return the elements of a constant array."""
    return create_elements([builder.get_constant(x, array.dtype) for x in array.flat], array.shape)


def _view_integers(writer: SourceWriter, array: np.ndarray) -> Value:
    return Value(
        writer, ShapedArray(array.shape, _INDEX_DTYPE), lambda i: int(array.item(*map(int, i)))
    )


@functools.lru_cache(maxsize=4096)
def _find_view_offsets(name: str, shape: tuple, operand_shapes: tuple, params: tuple) -> np.ndarray:
    """Return the offset of each result element in the concatenation of the raveled operands."""
    writer, operands, start = SourceWriter(is_host=True), [], 0
    for operand_shape in operand_shapes:
        offsets = start + np.arange(math.prod(operand_shape)).reshape(operand_shape)
        operands.append(_view_integers(writer, offsets))
        start += offsets.size
    result = EXPRESSIONS[name](ShapedArray(shape, _INDEX_DTYPE), *operands, **dict(params))
    return np.array([result.read_element(x) for x in np.ndindex(shape)], int)


def _rearrange_elements(_: ScalarBuilder, operation: Operation, *operands: Elements) -> Elements:
    shape, params = operation.outputs[0].shape, tuple(operation.params.items())
    offsets = _find_view_offsets(operation.name, shape, tuple(x.shape for x in operands), params)
    return np.concatenate([x.ravel() for x in operands])[offsets].reshape(shape)


def _map_elements(builder: ScalarBuilder, operation: Operation, *operands: Elements) -> Elements:
    result, name = operation.outputs[0], operation.name.removesuffix("_any")
    params = {x: y for x, y in operation.params.items() if x in ("y", "rounding_method")}
    dtype = None if result.aval.dtype == operation.inputs[-1].aval.dtype else result.aval.dtype
    apply = functools.partial(builder.apply_primitive, name, dtype=dtype, **params)
    return create_elements([apply(*x) for x in np.broadcast(*operands)], result.shape)


def _list_reduced_rows(operation: Operation, operand: Elements) -> Elements:
    axes = sorted(operation.params["axes"])
    moved = np.moveaxis(operand, axes, range(operand.ndim - len(axes), operand.ndim))
    return moved.reshape(operation.outputs[0].size, -1)


def _reduce_elements(builder: ScalarBuilder, operation: Operation, operand: Elements) -> Elements:
    name, result = REDUCTIONS[operation.name.removeprefix("reduce_")], operation.outputs[0]
    combine = functools.partial(builder.apply_primitive, name)
    totals = [functools.reduce(combine, row) for row in _list_reduced_rows(operation, operand)]
    return create_elements(totals, result.shape)


def _find_extremes(builder: ScalarBuilder, operation: Operation, operand: Elements) -> Elements:
    """Compute `argmax` or `argmin`. The first NaN wins."""
    result, indices = operation.outputs[0], []
    comparison = "le" if operation.name == "argmax" else "ge"
    for best, *candidates in _list_reduced_rows(operation, operand):
        best_index = builder.get_constant(0, result.aval.dtype)
        for index, candidate in enumerate(candidates, 1):
            is_kept = builder.apply_primitive(
                "or",
                builder.compare_scalars(comparison, candidate, best),
                builder.compare_scalars("ne", best, best),
            )
            best = builder.select_if(is_kept, best, candidate)
            candidate_index = builder.get_constant(index, result.aval.dtype)
            best_index = builder.select_if(is_kept, best_index, candidate_index)
        indices.append(best_index)
    return create_elements(indices, result.shape)


@functools.lru_cache(maxsize=1024)
def _find_window_offsets(
    operand_shape: tuple, window: tuple, numbers: Any, shape: tuple, start_shape: tuple
) -> np.ndarray:
    """Return the operand's offset for each element of `shape`, if every start index is 0."""
    writer = SourceWriter(is_host=True)
    operand, starts = (_view_integers(writer, np.zeros(x)) for x in (operand_shape, start_shape))
    indices = (
        resolve_window(operand, window, starts, numbers, x, checks_bounds=False)[0]
        for x in np.ndindex(shape)
    )
    return np.array([writer.ravel_index(x, operand_shape) for x in indices], int)


def _list_start_cases(
    builder: ScalarBuilder, start: Variable, limit: int, *, is_clamped: bool
) -> list[tuple[Variable, int]]:
    """Return each value in [0, limit] that a start index may have, with the condition for it."""
    limit = min(limit, np.iinfo(start.aval.dtype).max)
    values: Sequence[int] = range(limit + 1)
    if start.constant is not None:
        values = [min(max(int(start.constant), 0), limit)]
    if is_clamped and len(values) == 1:
        return [(builder.get_constant(True, np.dtype(bool)), values[0])]
    names = {0: "le", limit: "ge"} if is_clamped else {}
    constants = {x: builder.get_constant(x, start.aval.dtype) for x in values}
    return [(builder.compare_scalars(names.get(x, "eq"), start, constants[x]), x) for x in values]


def _locate_windows(
    builder: ScalarBuilder,
    operand: Elements,
    starts: Elements,
    window: Sequence[int],
    numbers: Any,
    shape: tuple[int, ...],
    *,
    is_clamped: bool,
) -> list[list[tuple[Variable, int]]] | None:
    """Resolve a gather or a scatter whose result or updates have `shape`.

    Returns:
        For each element of `shape`, the offsets in `operand` that it may refer to, each after its
        condition. At most one condition holds. None if there are over `_MAX_CASE_COUNT` of them.
    """
    window_axes, _, start_axes, *_ = numbers
    limits = [operand.shape[axis] - window[axis] for axis in start_axes]
    row_count, rows = math.prod(starts.shape[:-1]), []
    for row in starts.reshape(row_count, len(start_axes)):
        counts = (x + 1 for x, start in zip(limits, row, strict=True) if start.constant is None)
        if math.prod(counts) > _MAX_CASE_COUNT:
            return None
        cases = [(builder.get_constant(True, np.dtype(bool)), 0)]
        for start, axis, limit in zip(row, start_axes, limits, strict=True):
            stride = math.prod(operand.shape[axis + 1 :])
            start_cases = _list_start_cases(builder, start, limit, is_clamped=is_clamped)
            cases = [
                (builder.apply_primitive("and", condition, is_selected), offset + value * stride)
                for condition, offset in cases
                for is_selected, value in start_cases
            ]
        rows.append(cases)
    row_indices = np.expand_dims(np.arange(row_count).reshape(starts.shape[:-1]), window_axes)
    offsets = _find_window_offsets(operand.shape, tuple(window), numbers, shape, starts.shape)
    return [
        [(condition, offset + start) for condition, start in rows[row_index]]
        for row_index, offset in zip(np.broadcast_to(row_indices, shape).flat, offsets, strict=True)
    ]


def _describe_slice(starts: Sequence[Elements]) -> tuple[Elements, GatherDimensionNumbers]:
    """Return the indices and dimension numbers of the gather that equals a dynamic slice."""
    axes = tuple(range(len(starts)))
    indices = create_elements([x.item() for x in starts], [len(starts)])
    return indices, GatherDimensionNumbers(axes, (), axes)


def _gather_elements(
    builder: ScalarBuilder, operation: Operation, operand: Elements, *indices: Elements
) -> Elements | None:
    result, params, fill = operation.outputs[0], operation.params, None
    if operation.name == "dynamic_slice":
        starts, numbers = _describe_slice(indices)
    else:
        (starts,), numbers = indices, params["dimension_numbers"]
        if params["mode"].name == "FILL_OR_DROP":
            fill = builder.get_constant(params["fill_value"], result.aval.dtype)
    locations = _locate_windows(
        builder, operand, starts, params["slice_sizes"], numbers, result.shape, is_clamped=not fill
    )
    if locations is None:
        return None
    sources, elements = operand.ravel(), []
    for cases in locations:
        default = element = fill or sources[cases[0][1]]
        for condition, offset in cases:
            if sources[offset] is not default:
                element = builder.select_if(condition, sources[offset], element)
        elements.append(element)
    return create_elements(elements, result.shape)


def _scatter_elements(
    builder: ScalarBuilder, operation: Operation, operand: Elements, *others: Elements
) -> Elements | None:
    if operation.name == "dynamic_update_slice":
        updates, (starts, numbers) = others[0], _describe_slice(others[1:])
        window, is_clamped = updates.shape, True
    else:
        (starts, updates), numbers = others, operation.params["dimension_numbers"]
        window = tuple(get_scatter_window(operand.ndim, updates.shape, numbers))
        is_clamped = operation.params["mode"].name == "CLIP"
    locations = _locate_windows(
        builder, operand, starts, window, numbers, updates.shape, is_clamped=is_clamped
    )
    if locations is None:
        return None
    elements, combiner = operand.flatten(), operation.name.partition("-")[2]
    for update, cases in zip(updates.flat, locations, strict=True):
        for condition, offset in cases:
            previous = elements[offset]
            element = builder.apply_primitive(combiner, previous, update) if combiner else update
            elements[offset] = builder.select_if(condition, element, previous)
    return elements.reshape(operand.shape)


def _create_iota(builder: ScalarBuilder, operation: Operation) -> Elements:
    aval = operation.outputs[0].aval
    indices = np.indices(aval.shape)[operation.params["dimension"]]
    return create_constants(builder, indices.astype(aval.dtype))


def _create_zeros(builder: ScalarBuilder, operation: Operation) -> Elements:
    aval = operation.outputs[0].aval
    return create_constants(builder, np.zeros(aval.shape, aval.dtype))


def _concatenate_elements(_: ScalarBuilder, operation: Operation, *operands: Elements) -> Elements:
    return np.concatenate(operands, operation.params["dimension"])


_RULES: dict[str, Callable[..., Elements | None]] = {
    "concatenate": _concatenate_elements,
    "empty": _create_zeros,
    "iota": _create_iota,
    **dict.fromkeys(_VIEWS, _rearrange_elements),
    **dict.fromkeys(("argmax", "argmin"), _find_extremes),
    **dict.fromkeys(("dynamic_slice", "gather"), _gather_elements),
    **dict.fromkeys(("dynamic_update_slice", "scatter"), _scatter_elements),
    **{f"scatter-{name}": _scatter_elements for name in ("add", "sub", "mul", "min", "max")},
    **{f"reduce_{name}": _reduce_elements for name in REDUCTIONS},
}


def apply_to_elements(
    builder: ScalarBuilder, operation: Operation, operands: Sequence[Elements]
) -> Elements | None:
    """Return the result of an operation without blocks, or None if it needs whole arrays."""
    if not any(x.size for x in operation.outputs):
        return _create_zeros(builder, operation) if len(operation.outputs) == 1 else None
    if operation.name.startswith("reduce_") and not operands[0].size:
        return None
    rule = _RULES.get(operation.name) or (get_elementwise_template(operation) and _map_elements)
    return rule(builder, operation, *operands) if rule else None

"""Operations without nested blocks that write a buffer, or have no form in `expressions.py`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from neoljax.kernels.expressions import clamp_starts, get_scatter_window, resolve_window
from neoljax.kernels.ir import Operation
from neoljax.kernels.live_values import LiveValues
from neoljax.kernels.scalars import (
    NATIVE_VECTOR_TYPES,
    Scalar,
    find_template,
    get_c_type,
    get_template,
)
from neoljax.kernels.values import Value, derive_value, view_scalars
from neoljax.kernels.vector_writer import VectorWriter
from neoljax.kernels.writer import Buffer, Indices, SourceWriter, list_indices


def _generate_split_lanes(live: LiveValues, operation: Operation) -> list[Value]:
    writer, aval = cast(VectorWriter, live.writer), operation.outputs[0].aval
    source = live.get_value(operation.inputs[0])
    buffer = source.buffer if get_c_type(aval) in NATIVE_VECTOR_TYPES - {"bool"} else None

    def load_lanes(indices: Indices) -> Scalar:
        if buffer:
            return writer.load_lanes(buffer, writer.ravel_index(indices, aval.shape))
        return source.read_element([*indices, writer.define_lane_indices()])

    value = dataclasses.replace(derive_value(aval, load_lanes, source), is_varying=True)
    return [value if buffer else value.materialize()]


def _generate_stack_lanes(live: LiveValues, operation: Operation) -> list[Value]:
    writer, shape = cast(VectorWriter, live.writer), operation.outputs[0].shape
    (buffer,), lanes = live.allocate_buffers(operation.outputs), writer.define_lane_indices()
    source = live.get_value(operation.inputs[0])
    source.write_to(buffer, lambda indices: writer.ravel_index([*indices, lanes], shape))
    return live.view_buffers([buffer], operation.outputs)


def _generate_lane_maximum(live: LiveValues, operation: Operation) -> list[Value]:
    source = live.get_value(operation.inputs[0])
    if not source.is_varying:
        return [source]
    reduce = functools.partial(live.writer.reduce_lanes, get_c_type(source.aval))
    maximum = derive_value(source.aval, lambda i: reduce(source.read_element(i)), source)
    return [dataclasses.replace(maximum, is_varying=False).materialize()]


def _generate_empty(live: LiveValues, operation: Operation) -> list[Value]:
    live.uninitialized.update(operation.outputs)
    return live.view_buffers(live.allocate_buffers(operation.outputs), operation.outputs)


def _generate_pack(live: LiveValues, operation: Operation) -> list[Value]:
    elements = [live.get_value(x).read_element() for x in operation.inputs]
    return [view_scalars(live.writer, elements, operation.outputs[0].aval)]


def _generate_unpack(live: LiveValues, operation: Operation) -> list[Value]:
    source = live.get_value(operation.inputs[0])
    return [
        view_scalars(live.writer, [source.read_element(i) if live.use_counts[x] else 0], x.aval)
        for i, x in zip(list_indices(source.shape), operation.outputs, strict=True)
    ]


def _generate_iota(live: LiveValues, operation: Operation) -> list[Value]:
    aval, axis = operation.outputs[0].aval, operation.params["dimension"]

    def compute_element(indices: Indices) -> Scalar:
        index = indices[axis]
        return _convert_index(live.writer, index, aval.dtype)

    return [Value(live.writer, aval, compute_element)]


def _generate_flat_iota(live: LiveValues, operation: Operation) -> list[Value]:
    """Return the high and the low word of each row-major offset, which is below 2^31."""
    writer, aval = live.writer, operation.outputs[0].aval
    low = Value(
        writer,
        aval,
        lambda i: _convert_index(writer, writer.ravel_index(i, aval.shape), aval.dtype),
    )
    return [Value(writer, aval, lambda _: "0u"), low]


def _generate_concatenate(live: LiveValues, operation: Operation) -> list[Value]:
    writer, aval, axis = live.writer, operation.outputs[0].aval, operation.params["dimension"]
    operands = [live.get_value(x) for x in operation.inputs]
    if writer.is_unrolled(operation.outputs[0].size):
        scalars = [
            np.array(list(map(x.read_element, list_indices(x.shape))), object).reshape(x.shape)
            for x in operands
        ]
        return [view_scalars(writer, np.concatenate(scalars, axis).ravel().tolist(), aval)]
    (buffer,), starts = live.allocate_buffers(operation.outputs), [0] * aval.ndim
    for operand in operands:
        _write_window(operand, buffer, aval.shape, starts)
        starts[axis] += operand.shape[axis]
    return live.view_buffers([buffer], operation.outputs)


def _write_window(window: Value, buffer: Buffer, shape: Sequence[int], starts: Indices) -> None:
    writer = window.writer
    window.write_to(
        buffer, lambda i: writer.ravel_index(list(map(writer.offset_index, i, starts)), shape)
    )


def _generate_update_slice(live: LiveValues, operation: Operation) -> list[Value]:
    buffer = live.acquire_buffer(operation.inputs[0], operation.outputs[0])
    (result,) = live.view_buffers([buffer], operation.outputs)
    window, *starts = map(live.get_value, operation.inputs[1:])
    _write_window(window, buffer, result.shape, clamp_starts(result, window.shape, starts))
    return [result]


def _generate_scatter(live: LiveValues, operation: Operation) -> list[Value]:
    writer, aval, params = live.writer, operation.outputs[0].aval, operation.params
    buffer = live.acquire_buffer(operation.inputs[0], operation.outputs[0])
    (result,), numbers = (
        live.view_buffers([buffer], operation.outputs),
        params["dimension_numbers"],
    )
    starts, updates = map(live.get_value, operation.inputs[1:])
    window = get_scatter_window(aval.ndim, updates.shape, numbers)
    combine = find_template(operation.name.removeprefix("scatter-"), aval.dtype)
    for indices in writer.iterate_indices(updates.shape):
        target, is_in_bounds = resolve_window(
            result,
            window,
            starts,
            numbers,
            indices,
            checks_bounds=params["mode"].name != "CLIP",
        )
        offset, update = writer.ravel_index(target, aval.shape), updates.read_element(indices)
        if combine:
            update = writer.apply_template(combine, writer.load_element(buffer, offset), update)
        writer.store_element(buffer, offset, update, is_in_bounds)
    return [result]


def _convert_index(writer: SourceWriter, index: Scalar, dtype: np.dtype) -> Scalar:
    if dtype == np.int32:
        return index
    template = get_template("convert_element_type", np.dtype(np.int32), dtype)
    return writer.apply_template(template, index)


STATEMENTS: dict[str, Callable[[LiveValues, Operation], list[Value]]] = {
    "concatenate": _generate_concatenate,
    "dynamic_update_slice": _generate_update_slice,
    "empty": _generate_empty,
    "iota": _generate_iota,
    "iota_2x32_shape": _generate_flat_iota,
    "reduce_max_over_batch": _generate_lane_maximum,
    "split_lanes": _generate_split_lanes,
    "stack_lanes": _generate_stack_lanes,
    "pack": _generate_pack,
    "unpack": _generate_unpack,
} | dict.fromkeys(
    ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"),
    _generate_scatter,
)

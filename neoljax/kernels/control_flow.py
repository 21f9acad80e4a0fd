"""Branches and loops, whose results and carries are buffers."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from neoljax.kernels.ir import Block, Operation, Variable
from neoljax.kernels.live_values import LiveValues
from neoljax.kernels.scalars import Scalar
from neoljax.kernels.values import Value, derive_value
from neoljax.kernels.writer import Buffer, Indices, SourceWriter

# `generator.generate_block`, which imports this module.
type BlockGenerator = Callable[
    [SourceWriter, Block, Mapping[Variable, Value], Iterable[Buffer]], list[Value]
]


def _generate_nested(
    generate_block: BlockGenerator,
    live: LiveValues,
    block: Block,
    arguments: Sequence[Value],
    writable: Iterable[Buffer] = (),
) -> list[Value]:
    values = dict(zip(block.inputs, arguments, strict=True))
    values |= {x: live.get_value(x) for x in block.captures}
    return generate_block(live.writer, block, values, writable)


def _generate_cond(
    generate_block: BlockGenerator, live: LiveValues, operation: Operation
) -> list[Value]:
    index = live.get_value(operation.inputs[0]).read_element()
    buffers = live.allocate_buffers(operation.outputs)
    for case, block in enumerate(operation.blocks):
        with live.writer.open_branch(index, case, len(operation.blocks), buffers):
            for result, buffer in zip(
                _generate_nested(generate_block, live, block, []), buffers, strict=True
            ):
                result.write_to(buffer)
    return live.view_buffers(buffers, operation.outputs)


def _generate_while(
    generate_block: BlockGenerator, live: LiveValues, operation: Operation
) -> list[Value]:
    condition, body = operation.blocks
    buffers = list(map(live.acquire_buffer, operation.inputs, operation.outputs))
    results = [b for b, x in zip(buffers, operation.outputs, strict=True) if live.use_counts[x]]
    with live.writer.open_while(condition.outputs[0], results) as break_unless:
        carries = live.view_buffers(buffers, body.inputs)
        (is_running,) = _generate_nested(generate_block, live, condition, carries)
        break_unless(is_running.read_element())
        _assign_simultaneously(
            buffers, _generate_nested(generate_block, live, body, carries, buffers)
        )
    return live.view_buffers(buffers, operation.outputs)


def _generate_scan(
    generate_block: BlockGenerator, live: LiveValues, operation: Operation
) -> list[Value]:
    writer, params, (body,) = live.writer, operation.params, operation.blocks
    count, length = operation.carry_count, params["length"]
    buffers = list(map(live.acquire_buffer, operation.inputs[:count], operation.outputs))
    stacks = live.allocate_buffers(operation.outputs[count:])
    with writer.open_range(length) as counter:
        step = writer.offset_index(counter, length - 1, -1) if params["reverse"] else counter
        items = [
            _select_item(live.get_value(stack), step, item)
            for stack, item in zip(operation.inputs[count:], body.inputs[count:], strict=True)
        ]
        carries = live.view_buffers(buffers, body.inputs[:count])
        results = _generate_nested(generate_block, live, body, [*carries, *items], buffers)
        for result, stack in zip(results[count:], stacks, strict=True):
            result.write_to(stack, functools.partial(_locate_item, result, step))
        _assign_simultaneously(buffers, results[:count])
    return live.view_buffers([*buffers, *stacks], operation.outputs)


def _select_item(stack: Value, step: Scalar, item: Variable) -> Value:
    return derive_value(item.aval, lambda indices: stack.read_element([step, *indices]), stack)


def _locate_item(item: Value, step: Scalar, indices: Indices) -> Scalar:
    return item.writer.offset_index(step, item.writer.ravel_index(indices, item.shape), item.size)


def _assign_simultaneously(buffers: Sequence[Buffer], values: Sequence[Value]) -> None:
    """Store each value in its buffer, although values may read any of the buffers."""
    pending = {
        buffer: value.materialize() if value.writer.is_unrolled(value.size) else value
        for buffer, value in zip(buffers, values, strict=True)
        if value.buffer is not buffer
    }

    def is_read(buffer: Buffer) -> bool:
        return any(
            buffer in (value.unaligned_dependencies if target is buffer else value.dependencies)
            for target, value in pending.items()
        )

    while pending:
        if unread_buffer := next((buffer for buffer in pending if not is_read(buffer)), None):
            pending.pop(unread_buffer).write_to(unread_buffer)
        else:  # a cycle, which a temporary breaks
            target = next(x for x in pending if not pending[x].dependencies.isdisjoint(pending))
            pending[target] = pending[target].materialize()


CONTROL_FLOW: dict[str, Callable[[BlockGenerator, LiveValues, Operation], list[Value]]] = {
    "cond": _generate_cond,
    "scan": _generate_scan,
    "while": _generate_while,
}

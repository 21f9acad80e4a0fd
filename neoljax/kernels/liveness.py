"""Removes dead code, including the loop carries and branch results that nothing reads."""

import collections
import dataclasses
from collections.abc import Sequence

from neoljax.kernels.ir import Block, Operation, Variable

type _Dependencies = dict[Variable | Operation, list[Variable | Operation]]


def _add_dependencies(operation: Operation, dependencies: _Dependencies) -> None:
    """Record what must be live if `operation`, or a variable that it defines, is live."""
    for output in operation.outputs:
        dependencies[output].append(operation)
    if operation.name == "cond":
        dependencies[operation] += operation.inputs
        for index, output in enumerate(operation.outputs):
            dependencies[output] += [branch.outputs[index] for branch in operation.blocks]
    elif operation.blocks:
        *conditions, body = operation.blocks
        dependencies[operation] += [x.outputs[0] for x in conditions]
        for output, result in zip(operation.outputs, body.outputs, strict=True):
            dependencies[output].append(result)
        for index, variable in enumerate(operation.inputs):
            parameters = [block.inputs[index] for block in operation.blocks]
            parameters += operation.outputs[index : index + (index < operation.carry_count)]
            for parameter in parameters:
                dependencies[parameter] += [variable, *parameters]
    else:
        dependencies[operation] += operation.inputs


def _select_items[T](items: Sequence[T], mask: Sequence[bool]) -> list[T]:
    return [item for item, is_selected in zip(items, mask, strict=True) if is_selected]


def _prune_operation(operation: Operation, live: set[Variable | Operation]) -> Operation:
    if not operation.blocks:
        return operation
    output_mask = [x in live for x in operation.outputs]
    inputs, params = operation.inputs, operation.params
    blocks: list[Block] = []
    input_mask = [x in live for x in operation.blocks[0].inputs]
    for block in operation.blocks:
        is_condition = operation.name == "while" and not blocks
        outputs = block.outputs if is_condition else _select_items(block.outputs, output_mask)
        blocks.append(_prune_block(block, _select_items(block.inputs, input_mask), outputs, live))
    if operation.name != "cond":
        inputs = _select_items(inputs, input_mask)
        params = params | {"carry_count": sum(input_mask[: operation.carry_count])}
    outputs = _select_items(operation.outputs, output_mask)
    return dataclasses.replace(
        operation, inputs=inputs, outputs=outputs, params=params, blocks=blocks
    )


def _prune_block(
    block: Block, inputs: list[Variable], outputs: list[Variable], live: set[Variable | Operation]
) -> Block:
    operations = [_prune_operation(x, live) for x in block.operations if x in live]
    return Block(inputs, operations, outputs)


def remove_dead_carries(block: Block) -> Block:
    """Return `block` without what neither its outputs nor its effects depend on."""
    dependencies: _Dependencies = collections.defaultdict(list)
    pending: list[Variable | Operation] = [*block.outputs]
    for operation in block.walk_operations():
        _add_dependencies(operation, dependencies)
        if operation.has_effects:
            pending.append(operation)
    live = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += dependencies.get(node, ())
    return _prune_block(block, block.inputs, block.outputs, live)

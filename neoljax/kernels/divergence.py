"""Finds the variables that differ between the lanes of `simd.map_simd`."""

from neoljax.kernels.ir import Block, Operation, Variable

_UNIFORM_RESULTS = frozenset({"stack_lanes", "reduce_max_over_batch"})


def find_varying_variables(block: Block) -> set[Variable]:
    """Return the varying variables of `block` and its nested blocks.

    Every other variable is uniform: it has one value in all lanes that are active where it is read.
    """
    varying: set[Variable] = set()
    while True:
        count = len(varying)
        _mark_block(block, varying)
        if len(varying) == count:
            return varying


def _mark_block(block: Block, varying: set[Variable]) -> None:
    for operation in block.operations:
        if operation.name == "cond":
            _mark_cond(operation, varying)
        elif operation.blocks:
            _mark_loop(operation, block, varying)
        elif operation.name == "split_lanes" or (
            not varying.isdisjoint(operation.inputs) and operation.name not in _UNIFORM_RESULTS
        ):
            varying.update(operation.outputs)


def _mark_cond(operation: Operation, varying: set[Variable]) -> None:
    is_divergent = operation.inputs[0] in varying
    for branch in operation.blocks:
        _mark_block(branch, varying)
        pairs = zip(operation.outputs, branch.outputs, strict=True)
        varying.update(output for output, result in pairs if is_divergent or result in varying)


def _mark_loop(operation: Operation, parent: Block, varying: set[Variable]) -> None:
    body = operation.blocks[-1]
    # Lanes leave such a loop at different times, so even a counter varies once it is over.
    is_divergent = operation.name == "while" and operation.blocks[0].outputs[0] in varying
    used = set(parent.uses) if is_divergent else set()
    for index, variable in enumerate(operation.inputs):
        is_carry = index < operation.carry_count
        if variable in varying or (
            is_carry and (body.outputs[index] in varying or operation.outputs[index] in used)
        ):
            varying.update(block.inputs[index] for block in operation.blocks)
            varying.update(operation.outputs[index : index + is_carry])
    for block in operation.blocks:
        _mark_block(block, varying)
    pairs = zip(operation.outputs, body.outputs, strict=True)
    varying.update(output for output, result in pairs if result in varying)

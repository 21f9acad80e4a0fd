"""Fuses float multiplications with the additions that read them.

Clang would decide this differently in scalar and in vectorized code. Here it depends only on the
operations, so a result does not depend on array sizes or on the number of SIMD lanes.
"""

import dataclasses

import numpy as np

from neoljax.kernels.ir import Block, Operation, Variable, remove_dead_operations

# The fused primitive, by the original one and the index of its operand that is a product.
_FUSED_NAMES = {
    ("add", 0): "multiply_add",
    ("add", 1): "multiply_add",
    ("sub", 0): "multiply_subtract",
    ("sub", 1): "negated_multiply_add",
}


def contract_products(block: Block) -> Block:
    """Return `block` with each sum of a product that it computes as one operation."""
    operations: list[Operation] = []
    product_indices: dict[Variable, int] = {}  # of each float `mul` in `operations`, by its result
    for operation in block.operations:
        inputs = operation.inputs
        if operation.blocks:
            blocks = list(map(contract_products, operation.blocks))
            operations.append(dataclasses.replace(operation, blocks=blocks))
        elif operation.name in ("add", "sub") and any(x in product_indices for x in inputs):
            # Of two products, the later one is more likely to be on the critical path.
            side = int(product_indices.get(inputs[1], -1) > product_indices.get(inputs[0], -1))
            operands = [*operations[product_indices[inputs[side]]].inputs, inputs[1 - side]]
            name = _FUSED_NAMES[operation.name, side]
            operations.append(Operation(name, operands, operation.outputs, {}))
        else:
            if operation.name == "mul" and all(x.aval.dtype == np.float32 for x in inputs):
                product_indices[operation.outputs[0]] = len(operations)
            operations.append(operation)
    return Block(block.inputs, remove_dead_operations(operations, block.outputs), block.outputs)

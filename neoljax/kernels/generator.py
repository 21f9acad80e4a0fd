"""Translates a block of operations into the statements of one thread."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from neoljax.kernels.control_flow import CONTROL_FLOW
from neoljax.kernels.errors import KernelError
from neoljax.kernels.expressions import EXPRESSIONS, apply_elementwise
from neoljax.kernels.ir import Block, Operation, Variable
from neoljax.kernels.live_values import LiveValues
from neoljax.kernels.scalars import C_TYPES, get_elementwise_template
from neoljax.kernels.statements import STATEMENTS
from neoljax.kernels.values import Value
from neoljax.kernels.writer import Buffer, SourceWriter

# The compilers' time and memory grow faster than the source, and on a GPU so does the stack frame.
MAX_HOST_LINE_COUNT, MAX_CUDA_LINE_COUNT = 100_000, 50_000


def _find_unsupported_operation(block: Block) -> str | None:
    """Return the name of the first primitive in `block` without a translation, or None."""
    is_supported = functools.cache(lambda dtype: str(dtype) in C_TYPES)
    for operation in block.walk_operations():
        for variable in (*operation.inputs, *operation.outputs):
            if not is_supported(variable.aval.dtype):
                return f"`{operation.name}` on {variable.aval.dtype}"
        if operation.name == "scatter" and operation.params["update_jaxpr"] is not None:
            return "`scatter` with a function, as in `x.at[i].apply`"
        is_known = any(operation.name in x for x in (EXPRESSIONS, STATEMENTS, CONTROL_FLOW))
        if not is_known and not get_elementwise_template(operation):
            return f"`{operation.name}`"
    return None


def check_operations(block: Block) -> None:
    """Raise `KernelError` if `block` has a primitive without a translation."""
    if primitive := _find_unsupported_operation(block):
        raise KernelError(f"it cannot translate {primitive}")


def _check_line_count(writer: SourceWriter) -> None:
    limit = MAX_HOST_LINE_COUNT if writer.is_host else MAX_CUDA_LINE_COUNT
    if len(writer.lines) > limit:
        raise KernelError(
            f"its kernel has over {limit:,} lines, which would take too long to compile"
        )


def _generate_operation(live: LiveValues, operation: Operation) -> Sequence[Value]:
    writer = live.writer
    if operation.blocks:
        is_loop = operation.name != "cond"
        writer.loop_depth += is_loop
        results = CONTROL_FLOW[operation.name](generate_block, live, operation)
        writer.loop_depth -= is_loop
        return results
    if not any(x.size for x in operation.outputs):
        return [Value(writer, x.aval, lambda _: 0) for x in operation.outputs]
    if operation.name in STATEMENTS:
        return STATEMENTS[operation.name](live, operation)
    operands = map(live.get_value, operation.inputs)
    if template := get_elementwise_template(operation):
        return [apply_elementwise(operation, template, *operands)]
    return [EXPRESSIONS[operation.name](operation.outputs[0].aval, *operands, **operation.params)]


def generate_block(
    writer: SourceWriter,
    block: Block,
    values: Mapping[Variable, Value],
    writable: Iterable[Buffer] = (),
) -> list[Value]:
    """Emit `block`, and return its outputs.

    Args:
        values: Its inputs and captures.
        writable: The buffers of enclosing blocks that it may overwrite.

    Raises:
        KernelError: If the source exceeds the platform's limit on lines.
    """
    live = LiveValues(writer, block, values, writable)
    for operation in block.operations:
        with live.read_operands(operation):
            results = _generate_operation(live, operation)
        live.define_results(operation.outputs, results)
        _check_line_count(writer)
    return [live.get_value(x) for x in block.outputs]

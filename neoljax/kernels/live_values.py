"""Tracks the live values of a block, and decides which are stored and in which buffer.

An array is computed where it is read unless that would repeat work, and a buffer is overwritten
once no live value reads it.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from neoljax.kernels.expressions import EXPRESSIONS
from neoljax.kernels.ir import Block, Operation, Variable
from neoljax.kernels.scalars import get_elementwise_template
from neoljax.kernels.values import Value, view_buffer, view_constant
from neoljax.kernels.writer import Buffer, SourceWriter

_RECOMPUTE_COST = 2  # a value up to this cost is recomputed for each reader outside a loop
_MAX_DEPTH = 48  # of nested values, which bounds Python's recursion


def _find_fusible_variables(block: Block) -> set[Variable]:
    """Find the variables of which each element would be computed once if it is not stored."""
    # The operations at which a variable's readers are evaluated. None stands for repeated reads.
    roots: dict[Variable, set[object]] = collections.defaultdict(set)
    for index, variable in enumerate(block.outputs):
        roots[variable].add(index)
    for operation in reversed(block.operations):
        result, root = operation.outputs[0], operation
        is_elementwise = bool(get_elementwise_template(operation))
        if is_elementwise and len(roots[result]) == 1 and None not in roots[result]:
            (root,) = roots[result]  # type: ignore[assignment]
        for variable in operation.inputs:
            is_expression = is_elementwise or operation.name in EXPRESSIONS
            roots[variable].add(None if is_expression and result.size > variable.size else root)
        for variable in operation.captures:
            roots[variable].add(None)
    return {
        variable
        for variable, reader_roots in roots.items()
        if len(reader_roots) == 1 and None not in reader_roots
    }


class LiveValues:
    """The values of one block's variables that are still to be read, and the buffers that they use.

    Attributes:
        uninitialized: The variables whose contents need not be copied.
        use_counts: The remaining reads of each variable.
        readonly: The buffers of enclosing blocks that this block must not overwrite.
    """

    def __init__(
        self,
        writer: SourceWriter,
        block: Block,
        values: Mapping[Variable, Value],
        writable: Iterable[Buffer],
    ) -> None:
        self.writer, self.fusible = writer, _find_fusible_variables(block)
        self.captured = {x for operation in block.operations for x in operation.captures}
        self.uninitialized: set[Variable] = set()
        self.pending_uses: list[Variable] = []
        self.use_counts = collections.Counter(block.uses)
        self.values = {x: value for x, value in values.items() if self.use_counts[x]}
        dependencies = (value.dependencies for value in values.values())
        self.readonly = set[Buffer]().union(*dependencies).difference(writable)

    @contextlib.contextmanager
    def read_operands(self, operation: Operation) -> Iterator[None]:
        """Release, on exit, the operands of `operation` that it has not released itself."""
        self.pending_uses = [*operation.inputs, *operation.captures]
        yield
        while self.pending_uses:
            self.release_variable(self.pending_uses[-1])

    def define_results(self, variables: Sequence[Variable], results: Sequence[Value]) -> None:
        """Keep the results that are read later, and store those that are costly to recompute."""
        for variable, value in zip(variables, results, strict=True):
            if self.use_counts[variable]:
                value.is_varying |= variable in self.writer.varying_variables
                self.values[variable] = value
        for variable in variables:
            if self.use_counts[variable]:
                self.store_if_needed(variable)

    def get_value(self, variable: Variable) -> Value:
        """Return the value of a live variable or a constant."""
        if variable.constant is None:
            return self.values[variable]
        return view_constant(self.writer, variable)

    def release_variable(self, variable: Variable) -> None:
        """Record that the current operation has finished one of its reads of `variable`."""
        self.pending_uses.remove(variable)
        self.use_counts[variable] -= 1
        if not self.use_counts[variable]:
            self.values.pop(variable, None)

    def find_readers(self, buffer: Buffer) -> list[Variable]:
        """Return the live variables whose values read `buffer`."""
        return [x for x, value in self.values.items() if buffer in value.dependencies]

    def store_if_needed(self, variable: Variable) -> None:
        """Compute `variable` now, unless its readers can do so at little extra cost."""
        value = self.values[variable]
        if is_small := self.writer.is_unrolled(value.size):
            is_lazy = value.size != 1 and value.cost == 0
        else:
            max_cost = 0 if variable in self.captured else _RECOMPUTE_COST
            is_lazy = value.cost <= max_cost or variable in self.fusible
        if is_lazy and value.depth < _MAX_DEPTH:
            return
        del self.values[variable]
        if is_small:
            self.values[variable] = value.materialize()
        else:
            self.values[variable] = view_buffer(self.writer, self.store_value(value), value.aval)

    def store_value(self, value: Value) -> Buffer:
        """Write `value` over an operand that nothing else reads, or else to a new buffer."""
        candidates = value.dependencies - value.unaligned_dependencies - self.readonly
        for buffer in sorted(candidates, key=lambda x: x.line_index):
            is_compatible = (buffer.dtype, buffer.is_varying) == (
                value.aval.dtype,
                value.is_varying,
            )
            if is_compatible and not self.find_readers(buffer):
                value.write_to(buffer)
                return buffer
        return value.copy_to_buffer()

    def acquire_buffer(self, variable: Variable, result: Variable) -> Buffer:
        """Return a buffer for `result` that holds `variable`, which is copied if needed."""
        value, is_varying = self.get_value(variable), result in self.writer.varying_variables
        self.release_variable(variable)
        if variable in self.uninitialized:
            return self.allocate_buffers([result])[0]
        if (
            value.buffer is None
            or value.buffer in self.readonly
            or value.buffer.is_varying != is_varying
        ):
            return self.store_value(dataclasses.replace(value, is_varying=is_varying))
        readers = self.find_readers(value.buffer)
        if sum(x.size for x in readers) >= value.size:
            return value.copy_to_buffer()
        for reader in readers:
            self.values[reader] = self.values[reader].materialize()
        return value.buffer

    def allocate_buffers(self, variables: Sequence[Variable]) -> list[Buffer]:
        """Return a new buffer for each of `variables`."""
        varying = self.writer.varying_variables
        return [
            self.writer.allocate_buffer(x.aval.dtype, x.size, is_varying=x in varying)
            for x in variables
        ]

    def view_buffers(self, buffers: Sequence[Buffer], variables: Sequence[Variable]) -> list[Value]:
        """Return the contents of `buffers`, with the shapes of `variables`."""
        return [
            view_buffer(self.writer, b, x.aval) for b, x in zip(buffers, variables, strict=True)
        ]

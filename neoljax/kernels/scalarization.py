"""`scalarize`: replaces the small arrays of a function with one variable for each element.

A physics engine traces to thousands of operations on arrays of a few elements, most of which only
move data or compute with the model's constants. Evaluating those here leaves the arithmetic that
depends on the state. Large arrays, and those with a large run-time index, stay arrays.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from neoljax.kernels.decompositions import BRANCHLESS_DECOMPOSITIONS
from neoljax.kernels.element_arrays import (
    Elements,
    apply_to_elements,
    create_constants,
    create_elements,
)
from neoljax.kernels.errors import KernelError
from neoljax.kernels.folding import ScalarBuilder
from neoljax.kernels.generator import check_operations
from neoljax.kernels.ir import Block, Operation, Variable, flatten_jaxpr
from neoljax.kernels.liveness import remove_dead_carries

SCALARIZED_CALL = "call_scalarized"
_MAX_ARRAY_SIZE = 8192
_MAX_ELEMENT_COUNT = 4_000_000  # of all evaluated operations, which bounds time and memory
_OPERATION_COST = 20  # an operation takes as long to evaluate as so many elements
# A loop is unrolled if its body has at most so many operations, and its trip count is known.
_MAX_UNROLLED_OPERATIONS, _MAX_UNROLLED_ITERATIONS = 128, 64
# Finding the constant carries of a loop evaluates its body repeatedly.
_MAX_ANALYZED_OPERATIONS, _MAX_ANALYSIS_PASSES = 2000, 5
_BOOL, _INT = np.dtype(bool), np.dtype(np.int32)

# The elements of each variable. An array that is not split is the only element of its entry.
type _Scope = dict[Variable, Elements]


def _is_split(variable: Variable) -> bool:
    return isinstance(variable.aval.dtype, np.dtype) and variable.size <= _MAX_ARRAY_SIZE


def _count_operations(operation: Operation) -> int:
    return sum(1 for block in operation.blocks for _ in block.walk_operations())


def _flatten_arrays(arrays: Sequence[Elements]) -> list[Variable]:
    return [x for array in arrays for x in array.flat]


def _unflatten_arrays(variables: Sequence[Variable], like: Sequence[Elements]) -> list[Elements]:
    remaining = iter(variables)
    return [create_elements(list(itertools.islice(remaining, x.size)), x.shape) for x in like]


def _copy_variable(variable: Variable) -> Variable:
    return Variable(variable.aval)


class _Scalarizer:
    """Evaluates blocks on elements, and collects the operations that remain for run time."""

    def __init__(self) -> None:
        self.builder, self.element_count = ScalarBuilder(), 0
        self.scope: _Scope = {}

    def split_array(self, variable: Variable) -> Elements:
        """Return the elements of a variable of the new block, or of a constant."""
        builder = self.builder
        if _is_split(variable) and variable.constant is not None:
            return create_constants(builder, np.asarray(variable.constant, variable.aval.dtype))
        if not _is_split(variable) or not variable.shape:
            return create_elements([variable], ())
        elements = [builder.create_scalar(variable.aval.dtype) for _ in range(variable.size)]
        builder.operations.append(Operation("unpack", [variable], elements, {}))
        builder.memoize((variable.shape, variable.aval.dtype, *elements), lambda: variable)
        return create_elements(elements, variable.shape)

    def join_elements(self, elements: Elements, like: Variable) -> Variable:
        """Invert `split_array`."""
        if not elements.shape:
            return elements.item()

        def pack_elements() -> Variable:
            if all(x.constant is not None for x in elements.flat):
                values = np.array([x.constant for x in elements.flat], like.aval.dtype)
                return Variable(like.aval, values.reshape(like.shape))
            array = _copy_variable(like)
            self.builder.operations.append(Operation("pack", list(elements.flat), [array], {}))
            return array

        return self.builder.memoize((like.shape, like.aval.dtype, *elements.flat), pack_elements)

    def get_elements(self, variable: Variable) -> Elements:
        if variable not in self.scope:  # a constant
            self.scope[variable] = self.split_array(variable)
        return self.scope[variable]

    def evaluate_block(self, block: Block, arguments: Sequence[Elements]) -> list[Elements]:
        self.scope.update(zip(block.inputs, arguments, strict=True))
        for operation in block.operations:
            results = self.evaluate_operation(operation, *map(self.get_elements, operation.inputs))
            self.scope.update(zip(operation.outputs, results, strict=True))
            self.element_count += sum(_OPERATION_COST + x.size for x in results)
            if self.element_count > _MAX_ELEMENT_COUNT:
                raise KernelError(
                    f"`scalarize` exceeds its limit of {_MAX_ELEMENT_COUNT:,} elements"
                )
        return list(map(self.get_elements, block.outputs))

    def evaluate_operation(self, operation: Operation, *operands: Elements) -> list[Elements]:
        if operation.blocks:
            rules = {"cond": self.evaluate_cond, "scan": self.evaluate_scan}
            return rules.get(operation.name, self.evaluate_while)(operation, list(operands))
        is_split = all(map(_is_split, (*operation.inputs, *operation.outputs)))
        if (
            is_split
            and (result := apply_to_elements(self.builder, operation, operands)) is not None
        ):
            return [result]
        inputs = list(map(self.join_elements, operands, operation.inputs))
        outputs = list(map(_copy_variable, operation.outputs))
        self.builder.operations.append(Operation(operation.name, inputs, outputs, operation.params))
        return list(map(self.split_array, outputs))

    def evaluate_cond(self, operation: Operation, operands: list[Elements]) -> list[Elements]:
        index, branches = operands[0].item(), operation.blocks
        if index.constant is not None:
            return self.evaluate_block(branches[np.clip(index.constant, 0, len(branches) - 1)], [])
        bodies, columns = [], []
        for branch in branches:
            with self.builder.open_block() as operations:
                results = self.evaluate_block(branch, [])
            bodies.append(operations)
            columns.append(_flatten_arrays(results))
        rows = list(zip(*columns, strict=True))
        outputs = {x: _copy_variable(x[0]) for x in rows if len(set(x)) > 1}
        blocks = [Block([], body, [x[i] for x in outputs]) for i, body in enumerate(bodies)]
        self.builder.operations.append(Operation("cond", [index], [*outputs.values()], {}, blocks))
        return _unflatten_arrays([outputs.get(x, x[0]) for x in rows], results)

    def is_unrollable(self, loop: Operation, operands: list[Elements]) -> bool:
        """Return whether the body is short, and no nested loop or branch would remain in it."""
        if _count_operations(loop) > _MAX_UNROLLED_OPERATIONS:
            return False
        if not any(x.blocks for x in loop.blocks[-1].operations):
            return True
        elements = _flatten_arrays([*operands, *map(self.get_elements, loop.captures)])
        return all(x.constant is not None for x in elements)

    def evaluate_while(self, operation: Operation, carries: list[Elements]) -> list[Elements]:
        condition, body = operation.blocks
        if self.is_unrollable(operation, carries):
            for _ in range(_MAX_UNROLLED_ITERATIONS):
                is_running = self.evaluate_block(condition, carries)[0].item().constant
                if is_running is None:
                    break
                if not is_running:
                    return carries
                carries = self.evaluate_block(body, carries)
        return self.build_loop(operation, carries, [])

    def evaluate_scan(self, operation: Operation, operands: list[Elements]) -> list[Elements]:
        (body,), count, length = operation.blocks, operation.carry_count, operation.params["length"]
        carries, stacks = operands[:count], operands[count:]
        is_short = length == 1 or self.is_unrollable(operation, operands)
        is_split = all(map(_is_split, (*operation.inputs[count:], *operation.outputs[count:])))
        if not (is_short and is_split and length <= _MAX_UNROLLED_ITERATIONS):
            if loop := self.convert_to_while(operation, carries):
                counter = create_constants(self.builder, np.zeros((), _INT))
                return self.build_loop(loop, [*carries, counter], [])[:-1]
            return self.build_loop(operation, carries, stacks)
        outputs = [np.empty(x.shape, object) for x in operation.outputs[count:]]
        for step in range(length)[:: -1 if operation.params["reverse"] else 1]:
            results = self.evaluate_block(body, [*carries, *(x[step, ...] for x in stacks)])
            carries = results[:count]
            for output, result in zip(outputs, results[count:], strict=True):
                output[step, ...] = result
        return [*carries, *outputs]

    def convert_to_while(self, scan: Operation, carries: list[Elements]) -> Operation | None:
        """Return a `while` for a scan that changes nothing once one of its carries is false.

        That is how a differentiable loop exits early. The `while` also carries a counter.
        """
        (body,), builder = scan.blocks, self.builder
        has_stacks = max(len(scan.inputs), len(scan.outputs)) > scan.carry_count
        if has_stacks or all(x.name != "cond" for x in body.operations):
            return None
        for index, flag in enumerate(body.inputs):
            if flag.shape or flag.aval.dtype != _BOOL:
                continue
            copies = list(map(_copy_variable, _flatten_arrays(carries)))
            arguments = _unflatten_arrays(copies, carries)
            arguments[index] = create_constants(builder, np.array(False))
            with builder.open_block():
                results = self.evaluate_block(body, arguments)
            if _flatten_arrays(results) == _flatten_arrays(arguments):
                break
        else:
            return None
        counter, next_counter, is_below, is_running = map(
            builder.create_scalar, (_INT, _INT, _BOOL, _BOOL)
        )
        inputs = [*body.inputs, counter]
        inputs[index] = _copy_variable(flag)
        length, one = (builder.get_constant(x, _INT) for x in (scan.params["length"], 1))
        tests = [
            Operation("lt", [counter, length], [is_below], {}),
            Operation("and", [inputs[index], is_below], [is_running], {}),
        ]
        updates = [
            Operation("or", [inputs[index], builder.get_constant(True, _BOOL)], [flag], {}),
            Operation("add", [counter, one], [next_counter], {}),
        ]
        blocks = [
            Block(inputs, tests, [is_running]),
            Block(inputs, updates + body.operations, [*body.outputs, next_counter]),
        ]
        return Operation("while", inputs, inputs, {}, blocks)

    def build_body(
        self, body: Block, carries: list[Variable], like: list[Elements]
    ) -> tuple[Block, list[Variable]]:
        """Return a loop's body with only a scan's items as inputs and outputs, and its carries."""
        count, items = len(like), list(map(_copy_variable, body.inputs[len(like) :]))
        with self.builder.open_block() as operations:
            arguments = [*_unflatten_arrays(carries, like), *map(self.split_array, items)]
            results = self.evaluate_block(body, arguments)
            outputs = list(map(self.join_elements, results[count:], body.outputs[count:]))
        return Block(items, operations, outputs), _flatten_arrays(results[:count])

    def build_loop(
        self, loop: Operation, arrays: list[Elements], stacks: list[Elements]
    ) -> list[Elements]:
        """Append a loop that carries one variable for each group of elements that stay equal.

        It first assumes that no element changes, and then splits the groups that the body refutes.
        """
        *conditions, body = loop.blocks
        count, initial = len(arrays), _flatten_arrays(arrays)
        pass_count = _MAX_ANALYSIS_PASSES * (_count_operations(loop) <= _MAX_ANALYZED_OPERATIONS)
        carries = initial
        for remaining_passes in range(pass_count, -1, -1):
            if not remaining_passes:
                carries = [
                    element
                    if body.inputs[index] is body.outputs[index]
                    else _copy_variable(element)
                    for index, array in enumerate(arrays)
                    for element in array.flat
                ]
            block, results = self.build_body(body, carries, arrays)
            rows = list(zip(initial, carries, results, strict=True))
            groups = {x: _copy_variable(x[0]) for x in rows if not x[0] is x[1] is x[2]}
            parameters = [carry for _, carry, _ in groups]
            if len(set(parameters).difference(initial)) == len(groups):
                break
            carries = [groups.get(x, x[0]) for x in rows]
        updates = [result for _, _, result in groups]
        blocks = [Block(parameters + block.inputs, block.operations, updates + block.outputs)]
        for condition in conditions:
            copies_by_carry = {x: _copy_variable(x) for x in parameters}
            arguments = _unflatten_arrays([copies_by_carry.get(x, x) for x in carries], arrays)
            with self.builder.open_block() as operations:
                outputs = _flatten_arrays(self.evaluate_block(condition, arguments))
            blocks.insert(0, Block([*copies_by_carry.values()], operations, outputs))
        inputs = [x[0] for x in groups] + list(map(self.join_elements, stacks, loop.inputs[count:]))
        stacked = list(map(_copy_variable, loop.outputs[count:]))
        params = loop.params | {"carry_count": len(groups)}
        self.builder.operations.append(
            Operation(loop.name, inputs, [*groups.values(), *stacked], params, blocks)
        )
        final = _unflatten_arrays([groups.get(x, x[0]) for x in rows], arrays)
        return [*final, *map(self.split_array, stacked)]


def _expand_call(call: Operation) -> list[Operation]:
    block = remove_dead_carries(flatten_jaxpr(call.params["jaxpr"], BRANCHLESS_DECOMPOSITIONS))
    check_operations(block)
    scalarizer = _Scalarizer()
    results = scalarizer.evaluate_block(block, list(map(scalarizer.split_array, call.inputs)))
    arrays = list(map(scalarizer.join_elements, results, call.outputs))
    aliases = [
        Operation("reshape", [array], [output], {})
        for array, output in zip(arrays, call.outputs, strict=True)
    ]
    return scalarizer.builder.operations + aliases


def _expand_block(block: Block) -> Block:
    operations = []
    for operation in block.operations:
        if operation.name == SCALARIZED_CALL:
            operations += _expand_call(operation)
        else:
            blocks = list(map(_expand_block, operation.blocks))
            operations.append(dataclasses.replace(operation, blocks=blocks))
    return Block(block.inputs, operations, block.outputs)


def expand_scalarized_calls(block: Block) -> Block:
    """Replace each `SCALARIZED_CALL` operation in `block` with operations on scalars.

    Raises:
        KernelError: If a called function has no translation, or is too large.
    """
    if all(x.name != SCALARIZED_CALL for x in block.walk_operations()):
        return block
    return remove_dead_carries(_expand_block(block))

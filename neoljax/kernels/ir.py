"""A jaxpr as flat blocks of operations, with calls inlined and dead code removed."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params
from jaxtyping import PyTree

_CALLS = frozenset(
    {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2"}
)
_IDENTITIES = frozenset(
    {"copy", "name", "optimization_barrier", "random_clone", "stop_gradient"}
    | {"device_put", "pvary", "reshard", "sharding_constraint"}  # a thread is on one device
)

# Maps a primitive's name to a JAX function of its operands and parameters that computes the same.
type Decompositions = Mapping[str, Callable[..., object]]


class Shaped:
    """An array whose shape and dtype are those of its abstract value, `aval`."""

    aval: ShapedArray

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self.aval.shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.aval.shape)  # several times faster than `aval.size`


@dataclasses.dataclass(eq=False)
class Variable(Shaped):
    """An array that is assigned once. `constant` holds its value if that is known."""

    aval: Any  # a `ShapedArray`, which a jaxpr declares only as `AbstractValue`
    constant: PyTree = None


@dataclasses.dataclass(eq=False)
class Operation:
    """One primitive.

    Attributes:
        inputs: The operands. Of a loop, only the carries and then the scanned arrays; of a `cond`,
            only the branch index.
        blocks: A `while`'s condition and body, a `scan`'s body, or a `cond`'s branches.
        has_effects: Whether it must run even if its outputs are unused.
    """

    name: str
    inputs: list[Variable]
    outputs: list[Variable]
    params: dict[str, PyTree]
    blocks: Sequence["Block"] = ()
    has_effects: bool = False

    @property
    def carry_count(self) -> int:
        """How many of a loop's leading inputs and outputs are carries."""
        return self.params.get("carry_count", len(self.inputs))

    @functools.cached_property
    def captures(self) -> list[Variable]:
        """The variables of enclosing blocks that `blocks` read."""
        return list(dict.fromkeys(x for block in self.blocks for x in block.captures))


@dataclasses.dataclass(eq=False)
class Block:
    """Operations in execution order."""

    inputs: list[Variable]
    operations: list[Operation]
    outputs: list[Variable]

    @functools.cached_property
    def uses(self) -> list[Variable]:
        """Every variable that the block reads, once for each read."""
        return [x for op in self.operations for x in (*op.inputs, *op.captures)] + self.outputs

    @functools.cached_property
    def captures(self) -> list[Variable]:
        """The variables of enclosing blocks that this block reads."""
        defined = {*self.inputs, *(x for op in self.operations for x in op.outputs)}
        return [x for x in dict.fromkeys(self.uses) if x not in defined and x.constant is None]

    def walk_operations(self) -> Iterator[Operation]:
        """Yield every operation, those of nested blocks included."""
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk_operations()


def remove_dead_operations(operations: list[Operation], outputs: list[Variable]) -> list[Operation]:
    """Return the operations that have effects, or on which `outputs` depend."""
    live_variables, live_operations = set(outputs), []
    for operation in reversed(operations):
        if operation.has_effects or not live_variables.isdisjoint(operation.outputs):
            live_variables.update(operation.inputs, operation.captures if operation.blocks else ())
            live_operations.append(operation)
    return live_operations[::-1]


def interpret_block[T](
    block: Block,
    bindings: Mapping[Variable, T],
    convert_constant: Callable[[Variable], T],
    apply_operation: Callable[[Operation, list[T]], Sequence[T]],
) -> list[T]:
    """Evaluate `block` on another representation of values, such as source text or graph nodes.

    Args:
        block: The block to evaluate.
        bindings: The values of its inputs and captures.
        convert_constant: Returns the value of a constant variable.
        apply_operation: Returns an operation's results from its inputs, and then its captures.

    Returns:
        The values of the block's outputs.
    """
    values = dict(bindings)

    def get_value(variable: Variable) -> T:
        return values[variable] if variable.constant is None else convert_constant(variable)

    for operation in block.operations:
        operands = [get_value(x) for x in (*operation.inputs, *operation.captures)]
        values.update(zip(operation.outputs, apply_operation(operation, operands), strict=True))
    return [get_value(x) for x in block.outputs]


def flatten_jaxpr(
    jaxpr: Jaxpr, decompositions: Decompositions | None = None, opaque_calls: Collection[str] = ()
) -> Block:
    """Convert `jaxpr` to a block.

    Args:
        jaxpr: The result of `jax.make_jaxpr`.
        decompositions: Primitives to replace with simpler ones.
        opaque_calls: Names of `jit` or `custom_vmap` functions that become one operation.

    Returns:
        A block whose inputs are the tracers that `jaxpr` closes over, and then its arguments.
    """
    flattener = _Flattener(decompositions or {}, opaque_calls)
    block = flattener.create_block(jaxpr, [])
    return Block([*flattener.closure, *block.inputs], block.operations, block.outputs)


@functools.lru_cache(maxsize=1024)
def _trace_decomposition(function: Callable[..., object], avals: tuple, params: tuple) -> Jaxpr:
    operands = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return jax.make_jaxpr(functools.partial(function, **dict(params)))(*operands)


def _get_callee_name(equation: JaxprEqn) -> str:
    if equation.primitive.name == "custom_vmap_call":
        return equation.params["call"].debug_info.func_name
    return equation.params["name"] if equation.primitive.name == "jit" else ""


@dataclasses.dataclass
class _Flattener:
    decompositions: Decompositions
    opaque_calls: Collection[str]
    closure: list[Variable] = dataclasses.field(default_factory=list)

    def create_block(self, jaxpr: Jaxpr, bound: Sequence[Variable]) -> Block:
        """Flatten `jaxpr`, whose leading arguments are the enclosing block's variables `bound`."""
        inputs = [Variable(atom.aval) for atom in jaxpr.invars[len(bound) :]]
        operations: list[Operation] = []
        outputs = self.inline_jaxpr(jaxpr, [*bound, *inputs], operations)
        return Block(inputs, remove_dead_operations(operations, outputs), outputs)

    def inline_jaxpr(
        self, jaxpr: Jaxpr, arguments: Sequence[Variable], operations: list[Operation]
    ) -> list[Variable]:
        """Append the operations of `jaxpr` to `operations`, and return its results."""
        variables = dict(zip(jaxpr.invars, arguments, strict=True))
        for atom, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            if isinstance(value, jax.core.Tracer):
                self.closure.append(Variable(atom.aval))
                variables[atom] = self.closure[-1]
            else:
                variables[atom] = Variable(atom.aval, value)

        def get_variable(atom: Literal | Var) -> Variable:
            return Variable(atom.aval, atom.val) if isinstance(atom, Literal) else variables[atom]

        for equation in jaxpr.eqns:
            inputs = [get_variable(atom) for atom in equation.invars]
            outputs = self.inline_equation(equation, inputs, operations)
            variables.update(zip(equation.outvars, outputs, strict=True))
        return [get_variable(atom) for atom in jaxpr.outvars]

    def decompose_equation(self, equation: JaxprEqn) -> Jaxpr | None:
        """Return the equation in simpler primitives, or None if it has no such form."""
        name = equation.primitive.name
        if name == "while" and equation.params["cond_jaxpr"].out_avals[0].shape:
            name = "batched_while"
        if (function := self.decompositions.get(name)) is None:
            return None
        avals = tuple(atom.aval for atom in equation.invars)
        try:
            return _trace_decomposition(function, avals, tuple(equation.params.items()))
        except (TypeError, ValueError):  # it is not defined for these dtypes or parameters
            return None

    def inline_equation(
        self, equation: JaxprEqn, inputs: list[Variable], operations: list[Operation]
    ) -> list[Variable]:
        name, params, blocks = equation.primitive.name, equation.params, []
        if (callee_name := _get_callee_name(equation)) in self.opaque_calls:
            name = callee_name
        elif name in _CALLS:
            callee = params.get("call") or next(jaxprs_in_params(params))
            return self.inline_jaxpr(callee, inputs, operations)
        elif name in _IDENTITIES:
            return inputs
        elif name == "select_n" and len(set(inputs[1:])) == 1:
            return inputs[1:2]
        elif callee := self.decompose_equation(equation):
            return self.inline_jaxpr(callee, inputs, operations)
        elif platforms := params.get("branches_platforms"):
            index = next(i for i, names in enumerate(platforms) if not names or "cuda" in names)
            return self.inline_jaxpr(params["branches"][index], inputs[1:], operations)
        elif name == "cond":
            blocks = [self.create_block(branch, inputs[1:]) for branch in params["branches"]]
            inputs = inputs[:1]
        elif name == "while":
            for prefix in ("cond", "body"):
                bound_count = params[f"{prefix}_nconsts"]
                blocks.append(self.create_block(params[f"{prefix}_jaxpr"], inputs[:bound_count]))
                inputs = inputs[bound_count:]
        elif name == "scan":
            bound_count, carry_count, _ = map(len, params["ft_in"].unpack())
            blocks = [self.create_block(params["jaxpr"], inputs[:bound_count])]
            inputs, params = inputs[bound_count:], params | {"carry_count": carry_count}
        outputs = [Variable(atom.aval) for atom in equation.outvars]
        operations.append(Operation(name, inputs, outputs, params, blocks, bool(equation.effects)))
        return outputs

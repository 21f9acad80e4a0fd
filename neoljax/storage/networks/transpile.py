"""Transpiling a scalar JAX function to Python source, so that no formula is written twice."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.kernels.ir import Block, Operation, Variable, flatten_jaxpr, interpret_block

SINE_CALL = "vectorised_sin"  # one operation, which an exporter replaces with its own sine
# XLA's tanh is exactly ±1 beyond this, and an evolved network may rely on the resulting ties.
TANH_SATURATION = 7.9988
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UFUNC_NAMES = {
    **{name: name for name in ("cos", "tan", "sinh", "cosh", "exp2", "expm1", "log1p", "sqrt")},
    **{name: name for name in ("cbrt", "floor", "ceil", "sign")},
    **{name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "atan2": "arctan2",
    "pow": "float_power",
    "rem": "fmod",
    "is_finite": "isfinite",
}
_TEMPLATES = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in (_OPERATORS | _COMPARISONS).items()},
    **{name: f"apply_ieee(np.{ufunc}, {{all}})" for name, ufunc in _UFUNC_NAMES.items()},
    **dict.fromkeys(("broadcast_in_dim", "reshape"), "{0}"),
    "neg": "-{0}",
    "not": "not {0}",
    "abs": "abs({0})",
    "square": "{0} * {0}",
    "integer_pow": "apply_ieee(np.float_power, {0}, {y})",
    "max": "{0} if {0} > {1} or {0} != {0} else {1}",
    "min": "{0} if {0} < {1} or {0} != {0} else {1}",
    "clamp": "min(max({1}, {0}), {2})",
    "select_n": "({all})[1 + {0}]",
    "div": "{0} / {1} if {1} else apply_ieee(np.divide, {0}, {1})",
    "tanh": f"math.copysign(1.0, {{0}}) if abs({{0}}) > {TANH_SATURATION} else math.tanh({{0}})",
    "erf": "math.erf({0})",
    "erfc": "math.erfc({0})",
    "sin": "math.sin({0}) if abs({0}) < inf else nan",
    "exp": "inf if {0} > 700 else math.exp({0})",
    "log": "math.log({0}) if {0} > 0 else apply_ieee(np.log, {0})",
    "logistic": "0.0 if {0} < -700 else 1 / (1 + math.exp(-{0}))",
    "rsqrt": "apply_ieee(np.float_power, {0}, -0.5)",
}


def _get_template(operation: Operation) -> str | None:
    """Return the format string of a Python expression, or None if `operation` has none."""
    if not operation.outputs:
        return None
    name = "sin" if operation.name == SINE_CALL else operation.name
    result = operation.outputs[0].aval
    type_name = {"f": "float", "b": "bool"}.get(result.dtype.kind, "int")
    if result.shape or (type_name == "int" and name in ("div", "not", "rem", "integer_pow")):
        return None
    if name == "round":  # method 1 rounds a half to the even number, and 0 away from zero
        to_even = operation.params["rounding_method"] == 1
        return (
            "apply_ieee(np.rint, {0})"
            if to_even
            else "apply_ieee(np.trunc, {0} + math.copysign(0.5, {0}))"
        )
    return f"{type_name}({{0}})" if name == "convert_element_type" else _TEMPLATES.get(name)


def _emit_block(block: Block, arguments: Sequence[str], description: str) -> list[str]:
    """Return a line for each operation, and then the `return` statement."""
    lines: list[str] = []

    def format_constant(variable: Variable) -> str:
        if variable.shape:
            raise UsageError(
                f"{description} uses a constant array of shape {variable.shape}, which cannot be "
                "written as plain Python."
            )
        text = repr(np.asarray(variable.constant).item())
        return f"({text})" if text.startswith("-") else text

    def emit_operation(operation: Operation, operands: list[str]) -> list[str]:
        if not (template := _get_template(operation)):
            raise UsageError(
                f"{description} uses `{operation.name}`, which cannot be written as plain Python. "
                "Write it with other operations, or use the JAX function."
            )
        name = f"v{len(lines)}"
        value = template.format(*operands, all=", ".join(operands), y=operation.params.get("y"))
        lines.append(f"{name} = {value}")
        return [name]

    bindings = dict(zip(block.inputs, arguments, strict=True))
    results = interpret_block(block, bindings, format_constant, emit_operation)
    return [*lines, f"return {', '.join(results)}"]


@with_single_precision
def trace_scalar_function(function: Callable[..., object], argument_count: int) -> Block:
    """Trace a JAX function of `argument_count` float32 scalars, with its constants folded."""

    def call_with_constant_folding(*values: jax.Array) -> object:
        with jax.ensure_compile_time_eval():
            return function(*values)

    jaxpr = jax.make_jaxpr(call_with_constant_folding)(*[np.float32(0)] * argument_count)
    return flatten_jaxpr(jaxpr, opaque_calls=[SINE_CALL])


def transpile_function(
    name: str, function: Callable[..., object], arguments: Sequence[str], description: str
) -> str:
    """Return the source of a `def` that computes `function`, for the namespace of `runtime`.

    Args:
        name: The name of the generated function.
        function: A JAX function of float32 scalars.
        arguments: The names of its parameters.
        description: The subject of error messages, such as "The rule".

    Raises:
        UsageError: If `function` uses arrays, or a primitive without a template.
    """
    lines = _emit_block(trace_scalar_function(function, len(arguments)), arguments, description)
    return "\n    ".join([f"def {name}({', '.join(arguments)}):", *lines])

"""Translation of a scalar JAX function to a SymPy expression. It needs the `sympy` extra."""

import operator
from collections.abc import Callable

import numpy as np
import sympy

from neoljax.base.errors import UsageError
from neoljax.kernels.ir import Operation, Variable, interpret_block
from neoljax.storage.networks.transpile import SINE_CALL, trace_scalar_function

_FUNCTION_NAMES = "exp log sqrt sign floor erf erfc sin cos tan asin acos atan atan2"
_HYPERBOLIC_NAMES = "sinh cosh tanh asinh acosh atanh"
_FUNCTIONS: dict[str, Callable[..., sympy.Basic]] = {
    **{name: getattr(sympy, name) for name in f"{_FUNCTION_NAMES} {_HYPERBOLIC_NAMES}".split()},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{name: getattr(sympy, name.capitalize()) for name in ("abs", "max", "min", "and", "or")},
    **{name: getattr(sympy, name.capitalize()) for name in ("xor", "not", "eq", "ne")},
    **{name: getattr(sympy, name.capitalize()) for name in ("lt", "le", "gt", "ge")},
    **dict.fromkeys(("broadcast_in_dim", "reshape"), lambda x: x),
    SINE_CALL: sympy.sin,
    "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
    "ceil": sympy.ceiling,
    "clamp": lambda low, x, high: sympy.Min(sympy.Max(x, low), high),
    "div": operator.truediv,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sympy.exp(x) - 1,
    "is_finite": lambda x: sympy.true,
    "log1p": lambda x: sympy.log(1 + x),
    "logistic": lambda x: 1 / (1 + sympy.exp(-x)),
    "rem": lambda x, y: sympy.sign(x) * sympy.Mod(abs(x), abs(y)),
    "rsqrt": lambda x: 1 / sympy.sqrt(x),
    "square": lambda x: x**2,
}
_INTEGER_UNSAFE_NAMES = frozenset({"div", "and", "or", "xor", "not"})


def to_sympy_number(value: float) -> sympy.Number:
    """Return the shortest decimal that has the float32 value of `value`, or an integer."""
    text = str(np.float32(value))
    return sympy.Integer(text[:-2]) if text.endswith(".0") else sympy.Float(float(text))


def _select_case(index: sympy.Basic, *cases: sympy.Basic) -> sympy.Basic:
    if isinstance(index, sympy.Expr):
        conditions = [sympy.Eq(index, number) for number in range(1, len(cases))]
    else:
        conditions = [index]
    if not isinstance(cases[0], sympy.Expr):  # booleans
        return sympy.ITE(conditions[0], cases[1], cases[0])
    return sympy.Piecewise(*zip(cases[1:], conditions, strict=True), (cases[0], True))


def _convert_type(value: sympy.Basic, old_kind: str, new_kind: str) -> sympy.Basic:
    if old_kind == "b":
        return value if new_kind == "b" else sympy.Piecewise((1, value), (0, True))
    if new_kind == "b":
        return sympy.Ne(value, 0)
    is_truncated = old_kind == "f" and new_kind != "f"
    return sympy.sign(value) * sympy.floor(abs(value)) if is_truncated else value


def _round_value(value: sympy.Expr, *, to_even: bool) -> sympy.Expr:
    magnitude = abs(value) + sympy.S.Half
    is_rounded_down = to_even and sympy.Eq(sympy.Mod(magnitude, 2), 1)
    correction = sympy.Piecewise((1, is_rounded_down), (0, True))
    return sympy.sign(value) * (sympy.floor(magnitude) - correction)


def translate_function(
    function: Callable[..., object], description: str, *, omit_clipping: bool = False
) -> sympy.Lambda:
    """Return a JAX function of one float32 scalar as a SymPy function of a real number.

    Args:
        function: The function to trace.
        description: The subject of error messages, such as "The activation 'tanh'".
        omit_clipping: Whether to omit each minimum and maximum with a constant.

    Raises:
        UsageError: If `function` uses arrays, or a primitive that has no translation.
    """

    def make_error(name: str) -> UsageError:
        return UsageError(
            f"{description} uses {name}, which cannot be written in SymPy. Write it with other "
            "operations, or export as .json."
        )

    def convert_constant(variable: Variable) -> sympy.Basic:
        if variable.shape:
            raise make_error(f"a constant array of shape {variable.shape}")
        value = np.asarray(variable.constant).item()
        return to_sympy_number(value) if isinstance(value, float) else sympy.sympify(value)

    def apply_operation(operation: Operation, operands: list[sympy.Basic]) -> list[sympy.Basic]:
        name = operation.name
        if len(operation.outputs) != 1 or operation.outputs[0].shape:
            raise make_error(f"`{name}`")
        kind = operation.outputs[0].aval.dtype.kind
        if omit_clipping and name in ("min", "max"):
            return [next(x for x in operands if not x.is_number)]
        if name == "select_n":
            return [_select_case(*operands)]
        if name == "convert_element_type":
            return [_convert_type(operands[0], operation.inputs[0].aval.dtype.kind, kind)]
        if name == "integer_pow":
            return [operands[0] ** operation.params["y"]]
        if name == "round":
            return [_round_value(operands[0], to_even=operation.params["rounding_method"] == 1)]
        if name not in _FUNCTIONS or (kind in "iu" and name in _INTEGER_UNSAFE_NAMES):
            raise make_error(f"`{name}`")
        return [_FUNCTIONS[name](*operands)]

    block, argument = trace_scalar_function(function, 1), sympy.Dummy(real=True)
    bindings = {block.inputs[0]: argument}
    return sympy.Lambda(
        argument, *interpret_block(block, bindings, convert_constant, apply_operation)
    )

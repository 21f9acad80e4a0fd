"""Builds operations on scalars, folding constants and sharing common subexpressions.

It treats floats as real numbers where that removes an operation: `0 * x`, `0 / x` and `x - x` are 0
even if `x` is not finite, and a zero may lose its sign.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.core import ShapedArray

from neoljax.kernels.ir import Operation, Variable

_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"})
_BOOL = np.dtype(bool)


def _divide_scalars(dividend: Any, divisor: Any) -> Any:
    if dividend.dtype.kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor if divisor else None


def _shift_right(kind: str, value: Any, count: Any) -> Any:
    dtype = f"{kind}{value.itemsize}"
    return value.astype(dtype) >> count.astype(dtype) if count >= 0 else None


# Only exactly rounded functions, so that a kernel does not depend on NumPy's build. Each takes
# NumPy scalars that are not NaN, and returns None where NumPy and XLA differ.
_EVALUATORS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, value, high: min(max(value, low), high),
    "div": _divide_scalars,
    "floor": np.floor,
    "is_finite": np.isfinite,
    "max": max,
    "min": min,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rem": lambda dividend, divisor: np.fmod(dividend, divisor) if divisor else None,
    "shift_left": lambda value, count: value << count if count >= 0 else None,
    "shift_right_arithmetic": functools.partial(_shift_right, "i"),
    "shift_right_logical": functools.partial(_shift_right, "u"),
    "sign": np.sign,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "ne": np.not_equal,
    "eq_to": np.equal,
    "le_to": np.less_equal,
    "lt_to": np.less,
}


def _evaluate_primitive(name: str, values: list[Any], dtype: np.dtype) -> Any:
    """Return the result of a primitive on NumPy scalars, or None if it is not folded."""
    if any(value is None or value != value for value in values):
        return None
    if name == "bitcast_convert_type":
        return values[0].view(dtype)
    with np.errstate(all="ignore"):
        if name == "convert_element_type":
            result = values[0].astype(dtype)
            may_saturate = values[0].dtype.kind == "f" and dtype.kind in "iu"
            return None if may_saturate and result != np.trunc(values[0]) else result
        result = _EVALUATORS[name](*values) if name in _EVALUATORS else None
        return None if result is None else result.astype(dtype)


@functools.cache
def _get_scalar_aval(dtype: np.dtype) -> ShapedArray:
    return ShapedArray((), dtype)


class ScalarBuilder:
    """Appends scalar operations to a block. Equal expressions in a scope are the same variable.

    Attributes:
        operations: Those of the innermost open block.
    """

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._constants: dict[Hashable, Variable] = {}
        self._results: dict[Hashable, Any] = {}
        self._negated: dict[Variable, Variable] = {}  # the operand of each `neg`, by its result

    @contextlib.contextmanager
    def open_block(self) -> Iterator[list[Operation]]:
        """Yield the list that receives the operations of a nested block."""
        outer_operations, outer_count = self.operations, len(self._results)
        self.operations = []
        yield self.operations
        self.operations = outer_operations
        while len(self._results) > outer_count:
            self._results.popitem()

    def memoize[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result that is in scope for `key`, calling `compute` if there is none."""
        result = self._results.get(key)
        if result is None:
            result = self._results[key] = compute()
        return result

    def get_constant(self, value: Any, dtype: np.dtype) -> Variable:
        """Return the one variable for a scalar of `dtype`."""
        value = dtype.type(value)
        if (key := (dtype, value.tobytes())) not in self._constants:
            self._constants[key] = Variable(_get_scalar_aval(dtype), value)
        return self._constants[key]

    def create_scalar(self, dtype: np.dtype) -> Variable:
        """Return a new variable, for a parameter or a result."""
        return Variable(_get_scalar_aval(dtype))

    def apply_primitive(
        self, name: str, *operands: Variable, dtype: np.dtype | None = None, **params: Hashable
    ) -> Variable:
        """Return the result of an elementwise primitive, by default of its last operand's dtype."""
        arguments = frozenset(operands) if name in _COMMUTATIVE else operands
        key = name, arguments, dtype, *params.values()
        if (result := self._results.get(key)) is None:
            dtype = operands[-1].aval.dtype if dtype is None else dtype
            result = self._simplify_primitive(name, operands, dtype, params)
            if result is None:
                result = self.create_scalar(dtype)
                self.operations.append(Operation(name, list(operands), [result], params))
                if name == "neg":
                    self._negated[result] = operands[0]
            self._results[key] = result
        return result

    def compare_scalars(self, name: str, first: Variable, second: Variable) -> Variable:
        """Apply a comparison, such as `lt`."""
        return self.apply_primitive(name, first, second, dtype=_BOOL)

    def select_if(self, condition: Variable, on_true: Variable, on_false: Variable) -> Variable:
        """Return `on_true` if `condition` holds, and otherwise `on_false`."""
        return self.apply_primitive("select_n", condition, on_false, on_true)

    def _simplify_primitive(
        self, name: str, operands: Sequence[Variable], dtype: np.dtype, params: dict[str, Any]
    ) -> Variable | None:
        values = [x.constant for x in operands]
        if name == "select_n":
            if values[0] is not None:
                return operands[1 + min(max(int(values[0]), 0), len(operands) - 2)]
            cases = {x if x.constant is None else x.constant for x in operands[1:]}
            return operands[1] if len(cases) == 1 else None
        if (result := _evaluate_primitive(name, values, dtype)) is not None:
            return self.get_constant(result, dtype)
        exponent = values[1] if name == "pow" else 2 if name == "square" else params.get("y")
        if exponent in (1, 2, 3, 4):  # `pow` would be a library call for each SIMD lane
            multiply = functools.partial(self.apply_primitive, "mul")
            return functools.reduce(multiply, [operands[0]] * int(exponent))
        if name == "convert_element_type" and operands[0].aval.dtype == dtype:
            return operands[0]
        if name == "neg":
            return self._negated.get(operands[0])
        if name in ("and", "or") and dtype == _BOOL:
            for index, value in enumerate(values):
                if value is not None:
                    return operands[1 - index if value == (name == "and") else index]
        if name in ("and", "or", "max", "min") and operands[0] is operands[1]:
            return operands[0]
        if name in ("add", "sub"):
            return self._simplify_sum(name, *operands)
        return self._simplify_product(name, *operands) if name in ("mul", "div") else None

    def _simplify_sum(self, name: str, first: Variable, second: Variable) -> Variable | None:
        is_addition = name == "add"
        if second.constant == 0:
            return first
        if first.constant == 0:
            return second if is_addition else self.apply_primitive("neg", second)
        if first is second and not is_addition:
            return self.get_constant(0, first.aval.dtype)
        if second in self._negated:
            opposite = "sub" if is_addition else "add"
            return self.apply_primitive(opposite, first, self._negated[second])
        if first in self._negated and is_addition:
            return self.apply_primitive("sub", second, self._negated[first])
        return None

    def _simplify_product(self, name: str, first: Variable, second: Variable) -> Variable | None:
        """Remove factors of 0 and 1, and move signs outward, where a sum absorbs them."""
        if name == "div" and first.aval.dtype.kind != "f":
            return None
        if name == "mul" and first.constant is not None:
            first, second = second, first
        if (second if name == "mul" else first).constant == 0:
            return self.get_constant(0, first.aval.dtype)
        if second.constant == 1:
            return first
        if second.constant == -1:
            return self.apply_primitive("neg", first)
        if first in self._negated or second in self._negated:
            unsigned = (self._negated.get(x, x) for x in (first, second))
            product = self.apply_primitive(name, *unsigned)
            is_negative = (first in self._negated) != (second in self._negated)
            return self.apply_primitive("neg", product) if is_negative else product
        return None

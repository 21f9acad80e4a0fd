"""C++ types, literals and expressions that have the semantics of XLA's elementwise operations."""

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neoljax.kernels.ir import Operation

# An SSA name or a literal. An int32 or a bool that is known stays a Python int, to be folded.
type Scalar = int | str

# A key is one 64-bit scalar, so that slicing and broadcasting need no special case for keys.
C_TYPES = {
    "bool": "bool",
    "float32": "float",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "key<fry>": "unsigned long long",
}

# Operations on other types loop over the lanes of a vector.
NATIVE_VECTOR_TYPES = frozenset({"bool", "float", "int", "unsigned"})


class Template(NamedTuple):
    """An elementwise operation, as format strings of its operands.

    Attributes:
        vector_text: Its form for operands that are all vectors, or None if it has none.
    """

    text: str
    vector_text: str | None
    operand_types: tuple[str, ...]
    result_type: str


_OPERATORS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ARITHMETIC = {"add": "+", "add_any": "+", "sub": "-", "mul": "*"}
_INLINE_FUNCTIONS = ("ceil", "cos", "exp", "floor", "log", "log1p", "sin", "sqrt")
# On a CPU these call the C library, so they have no vector form.
_LIBRARY_FUNCTIONS = {
    name: f"{name}f({{0}})"
    for name in (
        *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cosh", "erf", "erfc"),
        *("exp2", "expm1", "lgamma", "log2", "sinh", "tan"),
    )
} | {name: f"{name}f({{0}}, {{1}})" for name in ("atan2", "nextafter", "pow")}
_COMMON = {name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()} | {
    "max": "maximum<{type}>({0}, {1})",
    "min": "minimum<{type}>({0}, {1})",
    "clamp": "minimum<{type}>(maximum<{type}>({1}, {0}), {2})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "bitcast_convert_type": "bit_cast<{result}, {type}>({0})",
}
_FLOAT = (
    _COMMON
    | {name: f"{{0}} {symbol} {{1}}" for name, symbol in _ARITHMETIC.items()}
    | {name: f"{name}f({{0}})" for name in _INLINE_FUNCTIONS}
    | _LIBRARY_FUNCTIONS
    | {
        "abs": "fabsf({0})",
        "div": "{0} / {1}",
        "eq_to": "{0} == {1} || ({0} != {0} && {1} != {1})",
        "le_to": "{0} <= {1} || {1} != {1}",
        "lt_to": "{0} < {1} || ({0} == {0} && {1} != {1})",
        "is_finite": "fabsf({0}) <= 3.4028235e38f",
        "logistic": "1.f / (1.f + expf(-{0}))",
        "multiply_add": "multiply_add<float>({0}, {1}, {2})",
        "multiply_subtract": "multiply_add<float>({0}, {1}, -{2})",
        "neg": "-{0}",
        "negated_multiply_add": "multiply_add<float>(-{0}, {1}, {2})",
        "one_minus_square": "(1.f - {0}) * (1.f + {0})",
        "rem": "fmodf({0}, {1})",
        "round_away_from_zero": "roundf({0})",
        "round_to_even": "rintf({0})",
        "rsqrt": "1.f / sqrtf({0})",
        "square": "{0} * {0}",
        "tanh": "saturating_tanh({0})",
    }
)
# Signed overflow is undefined in C++, and wraps in XLA.
_INTEGER = (
    _COMMON
    | {name: f"(unsigned){{0}} {symbol} (unsigned){{1}}" for name, symbol in _ARITHMETIC.items()}
    | {f"{name}_to": _COMMON[name] for name in ("eq", "le", "lt")}
    | {
        "abs": "{0} < 0 ? 0u - {0} : {0}",
        "and": "{0} & {1}",
        "div": "{1} == 0 ? -1 : {1} < 0 && {1} == -1 ? 0u - {0} : {0} / {1}",
        "neg": "0u - {0}",
        "not": "~{0}",
        "or": "{0} | {1}",
        "population_count": "POPCOUNT((unsigned){0} << 32 - {bits})",
        "rem": "{1} == 0 ? {0} : {1} < 0 && {1} == -1 ? 0 : {0} % {1}",
        "shift_left": "(unsigned){1} < {bits} ? (unsigned){0} << {1} : 0",
        "shift_right_arithmetic": (
            "(int)((unsigned){0} << 32 - {bits}) >> 32 - {bits} >> minimum<unsigned>({1}, 31)"
        ),
        "shift_right_logical": (
            "(unsigned){1} < {bits} ? (unsigned){0} << 32 - {bits} >> 32 - {bits} >> {1} : 0"
        ),
        "square": "(unsigned){0} * (unsigned){0}",
        "xor": "{0} ^ {1}",
    }
)
_TEMPLATES = {"float": _FLOAT, "bool": _INTEGER | {"not": "!{0}"}, "unsigned long long": _COMMON}
# The vector forms that are not the scalar text with vector types. A true bool is -1, and both
# branches of a vector conditional are evaluated.
_SAFE_DIVISOR = "({1} == 0 || {1} < 0 && {1} == -1 ? 1 : {1})"
_VECTOR_INTEGER = {
    "div": "{1} == 0 ? -1 : {1} < 0 && {1} == -1 ? -{0} : {0} / " + _SAFE_DIVISOR,
    "rem": "{1} == 0 ? {0} : {0} % " + _SAFE_DIVISOR,
    "abs": "{0} < 0 ? -{0} : {0}",
    "neg": "0u - (simd_unsigned){0}",
    "shift_right_arithmetic": "(simd_int){0} >> ((simd_unsigned){1} < 31 ? {1} : 31)",
}
_VECTOR_BOOL = {name: _INTEGER[name] for name in ("and", "or", "xor", "not", "eq", "ne")} | {
    "max": _INTEGER["or"],
    "min": _INTEGER["and"],
}
_FOLDS: dict[str, Callable[..., int]] = {name: getattr(operator, name) for name in _OPERATORS} | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": max,
    "min": min,
}

# Recomputing one of these costs about as much as loading its result.
CHEAP_PRIMITIVES = frozenset(
    {*_OPERATORS, *_ARITHMETIC, "and", "convert_element_type", "neg", "not", "or", "select_n"}
    | {"multiply_add", "multiply_subtract", "negated_multiply_add"}
)


def get_c_type(aval: Any) -> str:
    """Return the C++ type of an array's elements. Its dtype must be in `C_TYPES`."""
    return _get_type_name(aval.dtype)


@functools.cache  # `str` of a dtype takes microseconds
def _get_type_name(dtype: np.dtype) -> str:
    return C_TYPES[str(dtype)]


def get_vector_type(c_type: str) -> str:
    """Return the name that `host_vectors.h` gives to a vector of `c_type`."""
    return f"simd_{c_type.replace(' ', '_')}"


def format_broadcast(c_type: str, scalar: Scalar) -> str:
    """Return an expression for the vector that has `scalar` in every lane."""
    element = f"-(int)(bool){scalar}" if c_type == "bool" else f"({c_type}){scalar}"
    return f"{element} - {get_vector_type(c_type)}{{}}"


def format_literal(value: np.number | np.bool | np.ndarray) -> Scalar:
    """Return a NumPy scalar as an exact C++ expression of the same type."""
    if get_c_type(value) in ("int", "bool") and value >= 0:
        return int(value)
    if value.dtype != np.float32:
        suffix = "ull" if value.dtype.kind == "u" else "ll"
        return f"(({get_c_type(value)}){int(value)}{suffix})"
    if math.isfinite(value):
        return f"({float(value)!r}f)"
    return f"bit_cast<float>({int(value.view(np.uint32))}u)"


def fold_integers(name: str, operands: list[Scalar]) -> Scalar | None:
    """Evaluate a primitive while generating code, or return None if the operands are unknown."""
    if name == "select_n" and isinstance(operands[0], int):
        return operands[min(1 + operands[0], len(operands) - 1)]
    if name in _FOLDS and all(isinstance(x, int) for x in operands):
        result = int(_FOLDS[name](*operands))
        return result if 0 <= result < 2**31 else None
    return None


def create_template(
    text: str, operand_types: tuple[str, ...], result_type: str, vector_text: str | None = None
) -> Template:
    """Create a template. By default its vector form is `text` with vector types in casts."""
    vector_text = vector_text or re.sub(r"\b(float|int|unsigned)\b", r"simd_\1", text)
    is_native = NATIVE_VECTOR_TYPES.issuperset((*operand_types, result_type))
    return Template(text, vector_text if is_native else None, operand_types, result_type)


@functools.cache
def get_select_template(index_type: str, c_type: str, case_count: int) -> Template:
    """Return the template of `select_n`, whose operands are an index and the cases."""
    cases = "".join(f"{{0}} <= {i - 1} ? {{{i}}} : " for i in range(1, case_count))
    text, types = f"{cases}{{{case_count}}}", (index_type, *[c_type] * case_count)
    if (index_type, case_count) == ("bool", 2):
        return create_template("{0} ? {2} : {1}", types, c_type, "{0} < 0 ? {2} : {1}")
    return create_template(text, types, c_type)


@functools.cache
def _get_conversion_template(dtype: np.dtype, result_dtype: np.dtype) -> Template:
    c_type, result_type = _get_type_name(dtype), _get_type_name(result_dtype)
    text, vector_type = f"({result_type}){{0}}", get_vector_type(result_type)
    vector_text = f"CONVERT({'-' * (c_type == 'bool')}{{0}}, {vector_type})"
    if c_type == "float" and result_dtype.kind in "iu":
        # An out-of-range conversion is undefined in C++, and saturates in XLA.
        limits = np.iinfo(result_dtype)
        low, high = (format_literal(result_dtype.type(x)) for x in (limits.min, limits.max))
        text, vector_text = (
            f"{{0}} >= {limits.max}.f ? {high} : {{0}} > {limits.min}.f "
            f"? {conversion} : {{0}} == {{0}} ? {low} : ({result_type})0"
            for conversion in (text, vector_text)
        )
    elif result_type == "bool":
        vector_text = "{0} != 0"
    has_vector_form = "unsigned long long" not in (c_type, result_type) and result_type != "bool"
    template = create_template(text, (c_type,), result_type, vector_text)
    if has_vector_form and c_type != "float":  # `CONVERT` also widens and narrows integers
        return template._replace(vector_text=vector_text)
    return template


@functools.cache
def find_template(
    name: str, dtype: np.dtype, result_dtype: np.dtype | None = None
) -> Template | None:
    """Return the template of a primitive on operands of `dtype`, or None if it has none."""
    if name == "convert_element_type":
        return _get_conversion_template(dtype, result_dtype)
    c_type = _get_type_name(dtype)
    result_type = c_type if result_dtype is None else _get_type_name(result_dtype)
    if (text := _TEMPLATES.get(c_type, _INTEGER).get(name)) is None:
        return None
    text = text.format(
        "{0}", "{1}", "{2}", bits=8 * dtype.itemsize, type=c_type, result=result_type
    )
    vector_texts = {"bool": _VECTOR_BOOL, "float": {}}.get(c_type, _VECTOR_INTEGER)
    template = create_template(text, (c_type,) * 3, result_type, vector_texts.get(name))
    is_scalar_only = name in _LIBRARY_FUNCTIONS or (c_type == "bool" and name not in _VECTOR_BOOL)
    return template._replace(vector_text=None) if is_scalar_only else template


def get_template(name: str, dtype: np.dtype, result_dtype: np.dtype | None = None) -> Template:
    """Return the result of `find_template`, or raise `KeyError` if it is None."""
    if (template := find_template(name, dtype, result_dtype)) is None:
        raise KeyError(f"`{name}` on {dtype}")
    return template


@functools.cache
def _get_power_template(c_type: str, exponent: int) -> Template:
    factors = ["1.f" if c_type == "float" else "1u"]
    factors += ["{0}" if c_type == "float" else "(unsigned){0}"] * abs(exponent)
    product = " * ".join(factors)
    template = create_template(
        product if exponent >= 0 else f"1.f / ({product})", (c_type,), c_type
    )
    return template if exponent else template._replace(vector_text=None)


def get_elementwise_template(operation: Operation) -> Template | None:
    """Return the template of an elementwise operation, or None for any other operation."""
    if not operation.inputs or not operation.outputs:
        return None
    name, operand, result = operation.name, operation.inputs[0].aval, operation.outputs[0].aval
    match name:
        case "select_n":
            case_count = len(operation.inputs) - 1
            return get_select_template(get_c_type(operand), get_c_type(result), case_count)
        case "round":
            is_even = int(operation.params["rounding_method"])
            name = "round_to_even" if is_even else "round_away_from_zero"
        case "integer_pow":
            return _get_power_template(get_c_type(operand), operation.params["y"])
        case "bitcast_convert_type" if operand.shape != result.shape:
            return None
    return find_template(name, operand.dtype, result.dtype)

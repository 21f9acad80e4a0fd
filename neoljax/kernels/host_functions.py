"""Prints the functions of `elementary` as the inline C++ functions that a CPU kernel calls."""

import functools
import re
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from neoljax.kernels import elementary
from neoljax.kernels.contraction import contract_products
from neoljax.kernels.generator import generate_block
from neoljax.kernels.ir import Block, flatten_jaxpr
from neoljax.kernels.values import view_scalars
from neoljax.kernels.vector_writer import VectorWriter
from neoljax.kernels.writer import SourceWriter

# Each function and its number of arguments, by its C++ name. One that also returns a flag falls
# back on the C library's function of that name where the flag is true.
_FUNCTIONS: dict[str, tuple[Callable[..., PyTree], int]] = {
    "cosf": (functools.partial(elementary.compute_sine, quarter_turns=1), 1),
    "expf": (elementary.compute_exp, 1),
    "fmodf": (elementary.compute_remainder, 2),
    "log1pf": (elementary.compute_log1p, 1),
    "logf": (elementary.compute_log, 1),
    "saturating_tanh": (elementary.compute_tanh, 1),
    "sinf": (functools.partial(elementary.compute_sine, quarter_turns=0), 1),
}
_CALL = re.compile(rf"\b({'|'.join(_FUNCTIONS)})\(")


@functools.cache
def _trace_function(name: str) -> Block:
    function, argument_count = _FUNCTIONS[name]
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False):
        jaxpr = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct((), np.float32)] * argument_count)
    return contract_products(flatten_jaxpr(jaxpr))


@functools.cache
def _format_function(name: str, lane_count: int) -> str:
    block, c_type = _trace_function(name), "float" if lane_count == 1 else "simd_float"
    writer = SourceWriter(is_host=True) if lane_count == 1 else VectorWriter(lane_count, set())
    parameters = [writer.create_parameter("float") for _ in block.inputs]
    pairs = zip(block.inputs, parameters, strict=True)
    inputs = {x: view_scalars(writer, [parameter], x.aval) for x, parameter in pairs}
    result, *flags = (x.read_element() for x in generate_block(writer, block, inputs))
    for flag in flags:
        fallback = f"[](auto... x) {{ return __builtin_{name}(x...); }}, {', '.join(parameters)}"
        result = f"is_any_true({flag}) ? replace_lanes({result}, {flag}, {fallback}) : {result}"
    signature = ", ".join(f"{c_type} {parameter}" for parameter in parameters)
    return f"INLINE {c_type} {name}({signature}) {{ {' '.join(writer.lines)} return {result}; }}"


def define_functions(statements: str, lane_count: int) -> list[str]:
    """Return the functions that `statements` call, for a float and for `lane_count` of them."""
    names = sorted(set(_CALL.findall(statements)))
    return [_format_function(name, count) for name in names for count in sorted({1, lane_count})]

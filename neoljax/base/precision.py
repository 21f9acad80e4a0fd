"""Decorators that fix floating-point precision, whatever the caller has configured in JAX."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

import jax


def _wrap_in_context[**P, R](
    function: Callable[P, R], create_context: Callable[[], AbstractContextManager[object]]
) -> Callable[P, R]:
    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        with create_context():
            return function(*args, **kwargs)

    return call_function


def with_single_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with `jax_enable_x64` off, in the calling thread only."""
    return _wrap_in_context(function, lambda: jax.enable_x64(False))


def with_full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Trace matrix products at full float32 precision. GPUs and TPUs default to fewer bits."""
    return _wrap_in_context(function, lambda: jax.default_matmul_precision("highest"))

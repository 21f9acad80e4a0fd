"""Runs operations on vectors with one entry for each genome as a kernel of one CPU thread.

On a CPU, XLA compiles and schedules each fusion separately, which for short vectors costs more
than the work does. On a GPU these operations must stay parallel, so they are left to XLA.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from neoljax.base.platforms import get_default_platform
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.rows import run_as_thread

_ROW_MULTIPLE = 512


def are_cpu_kernels_enabled() -> bool:
    """Return whether `enable_kernels` is set and the code is traced for a CPU."""
    return enable_kernels.value and get_default_platform() == "cpu"


def restrict_kernels_to_cpu() -> AbstractContextManager[object]:
    """Return a context for a `map_rows` function that a GPU runs faster element by element."""
    return enable_kernels(are_cpu_kernels_enabled())


def run_as_cpu_thread[F: Callable[..., PyTree]](function: F) -> F:
    """Apply `run_as_thread` if `are_cpu_kernels_enabled`, and otherwise call `function` as is."""
    call_kernel = run_as_thread(function)

    @functools.wraps(function)
    def dispatch_call(*arguments: PyTree) -> PyTree:
        return (call_kernel if are_cpu_kernels_enabled() else function)(*arguments)

    return cast(F, dispatch_call)


def count_padded_rows(row_count: int) -> int:
    """Round `row_count` up for a CPU thread, so that similar populations share its kernel."""
    return row_count + -row_count % _ROW_MULTIPLE * are_cpu_kernels_enabled()


def pad_rows(array: Array, fill_value: float) -> Array:
    """Extend the leading axis of `array` to the length that `count_padded_rows` returns."""
    added_count = count_padded_rows(len(array)) - len(array)
    widths = [(0, added_count, 0)] + [(0, 0, 0)] * (array.ndim - 1)
    return jax.lax.pad(array, jnp.array(fill_value, array.dtype), widths) if added_count else array

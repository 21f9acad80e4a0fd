"""Ahead-of-time compilation, which runs concurrently and is timed separately from execution."""

import functools
import gc
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from neoljax.base.code_caches import register_cache
from neoljax.base.cores import count_cores
from neoljax.base.platforms import get_default_platform, use_platform
from neoljax.base.precision import with_single_precision
from neoljax.base.shutdown import cancel_at_exit
from neoljax.executors import program_cache
from neoljax.executors.program_cache import ProgramRequest
from neoljax.kernels.host import collect_kernels

_FUTURES_LOCK = threading.Lock()
# A CPU program takes about a thousand memory mappings. Linux allows 65,530, and XLA then crashes.
_MAPPINGS_PATH, MAX_MAPPING_COUNT = Path("/proc/self/maps"), 30_000


def convert_leaves_to_arrays[T](tree: T) -> T:
    """Convert Python scalars to 32-bit NumPy arrays, so that no argument is weakly typed."""
    return jax.tree.map(lambda x: np.asarray(x, jax.dtypes.result_type(x)), tree)


def describe_shapes(
    tree: PyTree, sharding: jax.sharding.Sharding | None, lane_count: int | None = None
) -> PyTree:
    """Replace each array by a `ShapeDtypeStruct`. `lane_count` replaces its first dimension."""

    def describe_leaf(array: jax.Array) -> jax.ShapeDtypeStruct:
        shape = array.shape if lane_count is None else (lane_count, *array.shape[1:])
        return jax.ShapeDtypeStruct(shape, array.dtype, sharding=sharding)

    return jax.tree.map(describe_leaf, tree)


@functools.cache
def get_thread_pool(name: str, thread_count: int) -> ThreadPoolExecutor:
    """Return the process's thread pool of this name and size."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix=f"neoljax-{name}")


@register_cache
@functools.lru_cache(maxsize=256)
def _get_future_slot(request: ProgramRequest) -> list[Future]:
    """Return the list that holds the future of `request`, once it has one."""
    return []


def evict_compiled_programs() -> None:
    """Clear the program caches if the process has more than `MAX_MAPPING_COUNT` memory mappings."""
    if _MAPPINGS_PATH.exists() and _MAPPINGS_PATH.read_bytes().count(b"\n") > MAX_MAPPING_COUNT:
        _get_future_slot.cache_clear()
        jax.clear_caches()
        gc.collect()


def _complete_future(future: Future, function: Callable[[], object]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def _lower_program(request: ProgramRequest, signature_name: str | None) -> Callable[[], object]:
    """Lower a program and start building its kernels. Return the function that compiles it."""
    devices = (x for leaf in request.leaves if leaf.sharding for x in leaf.sharding.device_set)
    platform = next((device.platform for device in devices), None) or get_default_platform()
    with collect_kernels() as builds, use_platform(platform):
        lowered = request.function.lower(*request.arguments, **dict(request.static_options))
    if signature_name and signature_name != program_cache.name_signature(request):
        signature_name = None  # another thread changed the user's code during tracing
    program_name = program_cache.name_program(request, lowered)

    def compile_program() -> jax.stages.Compiled:
        for build in builds.values():
            build.result()
        load_or_compile = cancel_at_exit(program_cache.load_or_compile)
        return load_or_compile(request, lowered, program_name, signature_name)

    return compile_program


def start_compiling(function: Any, *arguments: object, **static_options: object) -> Future:
    """Load a jitted function for abstract `arguments`, or trace it and compile in the background.

    Requests for one program share a future. No lock is held during tracing, so another thread's
    program never delays this one's.
    """
    leaves, structure = jax.tree.flatten(arguments)
    request = ProgramRequest(function, structure, tuple(leaves), tuple(static_options.items()))
    with _FUTURES_LOCK:
        slot = _get_future_slot(request)  # type: ignore[arg-type]
        if slot and not (slot[0].done() and slot[0].exception()):
            return slot[0]
        slot[:] = [future := Future[object]()]
    try:
        evict_compiled_programs()
        signature_name = program_cache.name_signature(request)
        if signature_name and (program := program_cache.load_by_signature(signature_name, request)):
            future.set_result(program)
        else:
            start_warmup(_complete_future, future, _lower_program(request, signature_name))
    except BaseException as error:
        future.set_exception(error)
        raise
    return future


def start_warmup(function: Callable[..., object], *arguments: object) -> Future:
    """Call a function that compiles a program, in the background."""
    return get_thread_pool("compile", count_cores() + 1).submit(
        with_single_precision(function), *arguments
    )

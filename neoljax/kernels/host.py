"""Runs a kernel on the CPU, as an XLA FFI call that is named by the digest of its source."""

import contextlib
import contextvars
import ctypes
import functools
import hashlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from neoljax.base import cache_directory
from neoljax.base.cores import count_cores
from neoljax.base.shutdown import cancel_at_exit
from neoljax.kernels import clang
from neoljax.kernels.build_directory import open_build_directory
from neoljax.kernels.source import KERNEL_NAME, KernelSource, count_workspace_bytes

_LAUNCHER_SOURCE = Path(__file__).with_name("launcher.h").read_text()
_COMPILER_POOL = ThreadPoolExecutor(count_cores(), thread_name_prefix="neoljax-clang")
_REGISTRY_LOCK = threading.RLock()
_builds: dict[str, Future] = {}
_registered_names: set[str] = set()
_collected_builds = contextvars.ContextVar[dict[str, Future] | None]("builds", default=None)


@contextlib.contextmanager
def collect_kernels() -> Iterator[dict[str, Future]]:
    """Compile in the background the kernels that this thread lowers, instead of waiting for each.

    Yields:
        A future for each kernel, by name. All must complete before XLA compiles the program.
    """
    builds: dict[str, Future] = {}
    token = _collected_builds.set(builds)
    try:
        yield builds
    finally:
        _collected_builds.reset(token)


def _register_library(name: str, data: bytes) -> None:
    with _REGISTRY_LOCK, open_build_directory() as directory:
        if name in _registered_names:
            return
        path = Path(directory, f"{name}.so")
        path.write_bytes(data)
        handler = ctypes.CDLL(str(path)).handle_call
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
        _registered_names.add(name)


def load_kernel(name: str) -> bool:
    """Register a kernel from the disk cache, and return whether it is now registered."""
    if name not in _registered_names and (data := cache_directory.read_entry(name)):
        _register_library(name, data)
    return name in _registered_names


def find_kernel_names(executable: bytes) -> list[str]:
    """Return the registered kernels that a serialized executable calls."""
    return [name for name in sorted(_registered_names) if name.encode() in executable]


def _build_kernel(name: str, text: str) -> None:
    if not load_kernel(name):
        data = clang.compile_library(text)
        cache_directory.write_entry(name, data)
        _register_library(name, data)


@functools.lru_cache(maxsize=256)
def _link_launcher(source: KernelSource, pointer_count: int) -> tuple[str, str]:
    """Return the name and the complete source of a kernel's library."""
    pointers = ", ".join(f"Pointer{{pointers[{index}]}}" for index in range(pointer_count))
    text = (
        f"{_LAUNCHER_SOURCE}\n{source.text}\n"
        "static void run_items(void** pointers, unsigned thread, unsigned start, unsigned stop) {\n"
        f"{KERNEL_NAME}({pointers}, thread, start, stop); }}"
    )
    return (
        f"kernel-{hashlib.sha256(repr((text, clang.describe_compiler())).encode()).hexdigest()}",
        text,
    )


def _request_kernel(name: str, text: str) -> None:
    with _REGISTRY_LOCK:
        build = _builds.get(name)
        if build is None or (build.done() and build.exception()):
            build = _builds[name] = _COMPILER_POOL.submit(cancel_at_exit(_build_kernel), name, text)
    if (builds := _collected_builds.get()) is None:
        build.result()
    else:
        builds[name] = build


def check_toolchain() -> None:
    """Raise `KernelError` if this machine cannot compile or load an empty kernel."""
    text = f"void {KERNEL_NAME}(char*, unsigned, unsigned, unsigned) {{}}"
    _build_kernel(*_link_launcher(KernelSource(text, np.empty(0), 0), 1))


def launch_on_host(
    source: KernelSource,
    operands: Sequence[ArrayLike],
    results: Sequence[jax.ShapeDtypeStruct],
    item_count: int,
) -> list[Array]:
    """Call the kernel from a traced function. `cuda.launch_on_gpu` describes the arguments."""
    name, text = _link_launcher(source, len(operands) + len(results) + 1)
    _request_kernel(name, text)
    thread_count = max(min(count_cores(), item_count), 1)
    workspace = jax.ShapeDtypeStruct((count_workspace_bytes(source, thread_count),), np.uint8)
    counts = np.array([item_count, thread_count, 0], np.uint32)  # XLA would broadcast [1, 1]
    return list(jax.ffi.ffi_call(name, [*results, workspace])(*operands, counts))[:-1]

"""Compiles C++ to a shared library, with the clang that the `ziglang` wheel contains."""

import functools
import importlib.metadata
import os
import platform
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from neoljax.kernels.build_directory import open_build_directory
from neoljax.kernels.errors import KernelError

# With no contraction but that of `contraction.py`, a result does not depend on vectorization.
_OPTIONS = (
    *("-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-exceptions", "-w"),
    "-fno-unroll-loops",  # the generator has already unrolled what gains from it
    *("-fno-builtin-memcpy", "-fno-builtin-memmove", "-fno-builtin-memset"),  # copies are short
)
# The process that loads the library already has libc and libm.
_LINK_OPTIONS = ("-shared", "-fPIC", "-s", "-nostdlib", "-Wl,-undefined,dynamic_lookup")


@functools.cache
def describe_compiler() -> tuple[str, ...]:
    """Return everything but the source that determines a library. The last is the target CPU.

    The target is a level of the instruction set, so machines of several types can share a cache.
    """
    extensions = np.show_config("dicts")["SIMD Extensions"]
    available = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    levels = (f"x86_64_v{level}" for level in (4, 3, 2) if f"X86_V{level}" in available)
    versions = map(importlib.metadata.version, ("ziglang", "jaxlib"))
    return sys.platform, platform.machine(), *versions, *_OPTIONS, next(levels, "baseline")


def has_fused_multiply_add() -> bool:
    """Return whether the target CPU has an instruction for `a * b + c` with one rounding."""
    is_arm = platform.machine() in ("aarch64", "arm64")
    return is_arm or describe_compiler()[-1] in ("x86_64_v3", "x86_64_v4")


def compile_library(text: str) -> bytes:
    """Return the shared library of `text`, which may include XLA's FFI headers.

    Raises:
        KernelError: If the compiler is missing or fails.
    """
    with open_build_directory() as directory:
        source_path, library_path = Path(directory, "kernel.cc"), Path(directory, "kernel.so")
        source_path.write_text(text)
        command = [
            *(sys.executable, "-m", "ziglang", "cc", f"-mcpu={describe_compiler()[-1]}"),
            *(*_OPTIONS, *_LINK_OPTIONS, f"-I{jax.ffi.include_dir()}"),
            *(source_path.name, "-o", library_path.name),
        ]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), directory)
        # In its own session, Ctrl-C does not reach it, so the run can still save before it stops.
        result = subprocess.run(
            command,
            cwd=directory,
            env=os.environ | caches,
            capture_output=True,
            text=True,
            check=False,
            start_new_session=True,
        )
        if result.returncode:
            raise KernelError(f"its compiler failed: {result.stderr[:500]}")
        return library_path.read_bytes()

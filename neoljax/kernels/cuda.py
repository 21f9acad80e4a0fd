"""Compiles a kernel's source with NVRTC, and embeds the result in an XLA program."""

import ctypes
import functools
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback
from jaxtyping import Array, ArrayLike

from neoljax.kernels.errors import KernelError
from neoljax.kernels.memory import WARP_SIZE
from neoljax.kernels.source import KERNEL_NAME, KernelSource, count_workspace_bytes

MAX_WORKSPACE_BYTES = 2**31  # beyond this, fewer threads run, each on several lanes in sequence
_TARGET_BLOCK_COUNT, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 1024, 4, 64
# The driver compiles this PTX for any GPU that CUDA 13 supports. It refuses a version above its
# own, although NVRTC uses no newer instruction for this target, so the version is CUDA 13.0's.
_PTX_TARGET, _PTX_VERSION = "compute_75", "9.0"


class KernelResources(NamedTuple):
    """The registers and stack frame bytes that each thread of a kernel uses."""

    register_count: int
    frame_bytes: int


def _run_nvrtc(text: str, *options: str) -> tuple[str, str]:
    """Return a kernel's PTX and the compiler's log. NVRTC needs neither a GPU nor a driver."""
    try:
        from cuda.bindings import nvrtc

        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    except (ImportError, RuntimeError) as error:
        raise KernelError(f"it needs NVRTC, which the `cuda` extra installs ({error})") from None

    def read_output(get_size: Callable[..., tuple], get_text: Callable[..., object]) -> str:
        output = bytearray(get_size(program)[1])
        get_text(program, output)
        return output.rstrip(b"\0").decode()

    try:
        arguments = [option.encode() for option in ("-w", *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(arguments), arguments)
        log = read_output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise KernelError(f"NVRTC failed with {status.name}: {log[:500]}")
        return read_output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.lru_cache(maxsize=256)
def compile_to_ptx(text: str) -> str:
    """Compile a kernel's source.

    Raises:
        KernelError: If NVRTC is not installed, or it fails.
    """
    ptx, _ = _run_nvrtc(text, f"-arch={_PTX_TARGET}")
    return re.sub(r"^\.version .*", f".version {_PTX_VERSION}", ptx, count=1, flags=re.MULTILINE)


def measure_resources(text: str, architecture: str = "sm_90") -> KernelResources:
    """Assemble a kernel's source for a GPU architecture, and return the assembler's report."""
    _, log = _run_nvrtc(text, f"-arch={architecture}", "--no-cache", "--ptxas-options=-v")
    patterns = r"(\d+) registers", r"(\d+) bytes stack frame"
    return KernelResources(*(max(map(int, re.findall(pattern, log))) for pattern in patterns))


def _choose_launch_shape(source: KernelSource, item_count: int) -> tuple[int, int]:
    """Return the number of thread blocks and their size.

    A warp takes as long as all the branches of its threads together, so a grid that cannot fill
    the GPU is spread over partly empty warps.
    """
    max_thread_count = MAX_WORKSPACE_BYTES // max(source.workspace_bytes, 1)
    thread_count = min(item_count, max(max_thread_count, WARP_SIZE))
    block_size = 1 << (math.ceil(thread_count / _TARGET_BLOCK_COUNT) - 1).bit_length()
    block_size = min(max(block_size, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)
    return math.ceil(thread_count / block_size), block_size


def _embed_in_program(
    ptx: str, block_count: int, block_size: int, results: list[jax.ShapeDtypeStruct]
) -> Callable[..., Sequence[Array]]:
    """Launch through a call target of XLA's own, which is undocumented but needs no host call."""
    config = (
        f'{{name = "{KERNEL_NAME}", kernel_type = "ptx", kernel_data = {json.dumps(ptx)}, '
        f"grid_x = {block_count}, grid_y = 1, grid_z = 1, "
        f"block_x = {block_size}, block_y = 1, block_z = 1, shared_mem_bytes = 0}}"
    )
    return jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx", results, custom_call_api_version=2, legacy_backend_config=config
    )


def _check_status[T](status: int, *results: T) -> tuple[T, ...]:
    if status:
        raise KernelError(f"the CUDA driver returned {status!r}")
    return results


@functools.cache
def _load_kernel(ptx: str) -> object:
    from cuda.bindings import driver

    (library,) = _check_status(*driver.cuLibraryLoadData(ptx.encode(), [], [], 0, [], [], 0))
    (kernel,) = _check_status(*driver.cuLibraryGetKernel(library, KERNEL_NAME.encode()))
    return driver.CUfunction(int(kernel))


def _launch_from_python(
    ptx: str, block_count: int, block_size: int, results: list[jax.ShapeDtypeStruct]
) -> Callable[..., Sequence[Array]]:
    """Launch from Python on XLA's stream, through JAX's public `buffer_callback`."""
    from cuda.bindings import driver

    def launch_kernel(
        context: ExecutionContext, outputs: Sequence[Buffer], *inputs: Buffer
    ) -> None:
        pointers = tuple(x.__cuda_array_interface__["data"][0] for x in (*inputs, *outputs))
        parameters = pointers, (ctypes.c_void_p,) * len(pointers)
        shape = block_count, 1, 1, block_size, 1, 1
        _check_status(
            *driver.cuLaunchKernel(_load_kernel(ptx), *shape, 0, context.stream, parameters, 0)
        )

    return buffer_callback(launch_kernel, results)


# Programs are lowered with the first. `probe` removes one that fails on this machine.
LAUNCHERS = [_embed_in_program, _launch_from_python]


def launch_on_gpu(
    source: KernelSource,
    operands: Sequence[ArrayLike],
    results: Sequence[jax.ShapeDtypeStruct],
    item_count: int,
) -> list[Array]:
    """Call the kernel from a traced function.

    Args:
        operands: The kernel's parameters up to `constants`.
        results: The shape and dtype of each result.
        item_count: The number of points in the grid.
    """
    block_count, block_size = _choose_launch_shape(source, item_count)
    warp_count = math.ceil(block_count * block_size / WARP_SIZE)
    workspace_shape = (count_workspace_bytes(source, warp_count * WARP_SIZE),)
    results = [*results, jax.ShapeDtypeStruct(workspace_shape, np.uint8)]
    call = LAUNCHERS[0](compile_to_ptx(source.text), block_count, block_size, results)
    return list(call(*operands))[:-1]

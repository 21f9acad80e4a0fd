"""The checks of CUDA kernels that need no GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neoljax.kernels import cuda
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import find_kernel_sources, map_threads
from neoljax.kernels.memory import MAX_FRAME_BYTES
from tests.kernels.random_programs import SHAPES, create_program

pytest.importorskip("cuda.bindings")


def generate_source(function, *shapes, dtype=np.int32):
    arguments = (jax.ShapeDtypeStruct((5, *shape), dtype) for shape in shapes)
    (source,) = find_kernel_sources(jax.make_jaxpr(map_threads(function, 0))(*arguments), "cuda")
    return source


@pytest.mark.parametrize("seed", [1, *(pytest.param(x, marks=pytest.mark.slow) for x in (0, 2))])
def test_random_program_assembles(seed):
    assert cuda.measure_resources(
        generate_source(create_program(seed), *SHAPES).text
    ).register_count


def test_large_buffers_use_the_workspace_and_share_it_when_dead():
    def accumulate_repeatedly(values):
        for _ in range(6):
            values = jnp.cumsum(values[::-1])
        return values

    source = generate_source(accumulate_repeatedly, (50_000,))
    assert source.workspace_bytes == 2 * 4 * 50_000
    assert cuda.measure_resources(source.text).frame_bytes <= MAX_FRAME_BYTES


@pytest.mark.parametrize("launcher", cuda.LAUNCHERS)
def test_launcher_lowers_with_a_bounded_workspace(launcher, monkeypatch):
    monkeypatch.setattr(cuda, "LAUNCHERS", [launcher])
    monkeypatch.setattr(cuda, "MAX_WORKSPACE_BYTES", 64 * 40_000)
    sum_last = map_threads(lambda values: jnp.cumsum(values)[-1], 0)
    traced = jax.jit(sum_last).trace(jax.ShapeDtypeStruct((1000, 10_000), np.int32))
    assert f"tensor<{64 * 40_000}xui8>" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_compiler_error_is_a_kernel_error():
    with pytest.raises(KernelError, match=r"NVRTC failed.*undeclared"):
        cuda.compile_to_ptx("__global__ void kernel() { undeclared(); }")

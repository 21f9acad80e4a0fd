"""`map_threads`: like `jax.vmap`, but one kernel with one thread for each lane."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, ArrayLike, PyTree

from neoljax.base.tracing import iterate_equations
from neoljax.kernels.contraction import contract_products
from neoljax.kernels.cuda import launch_on_gpu
from neoljax.kernels.decompositions import DECOMPOSITIONS
from neoljax.kernels.errors import KernelError
from neoljax.kernels.generator import check_operations
from neoljax.kernels.host import launch_on_host
from neoljax.kernels.ir import Block, flatten_jaxpr
from neoljax.kernels.scalarization import SCALARIZED_CALL, expand_scalarized_calls
from neoljax.kernels.source import ArgumentLayout, KernelSource, generate_source

_LAUNCHERS = {"cuda": launch_on_gpu, "cpu": launch_on_host}
_MAX_PARAMETERS = 500  # 4 KiB of pointers, the limit that every CUDA device accepts
_LANE_AXES = {None: slice(None), 0: slice(1, None), -1: slice(-1)}  # by `in_axes` entry
# The `in_axes` entry of a shared argument that lanes only index along its leading axis. The trace
# sees `_TRACED_POOL_SIZE` rows, and the kernel reads the real number at run time.
POOL = "pool"
_TRACED_POOL_SIZE = 1024

# Whether `rows.map_rows` launches a kernel. It is part of the key of jit's cache.
enable_kernels = jax.make_user_context(False)
# Whether the code being traced is one thread of a kernel, whose loops and branches skip work.
is_tracing_thread = jax.make_user_context(False)

thread_kernel_p = Primitive("thread_kernel")
thread_kernel_p.multiple_results = True


@thread_kernel_p.def_impl
def _run_eagerly(*arguments: Array, **params: object) -> list[Array]:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(thread_kernel_p.bind, **params))(*arguments)


@thread_kernel_p.def_abstract_eval
def _infer_results(*_: object, block: Block, grid: tuple[int, ...], **__: object) -> PyTree:
    return [jax.core.ShapedArray((*grid, *x.shape), x.aval.dtype) for x in block.outputs]


def _add_grid_axis(
    arguments: Sequence[Array],
    axes: Sequence[int | None],
    *,
    block: Block,
    grid: tuple[int, ...],
    layouts: tuple[ArgumentLayout, ...],
) -> tuple[list[Array], list[int]]:
    """Turn the axis of an enclosing `vmap` into more threads of the same kernel."""
    pairs = list(zip(arguments, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    layouts = tuple(
        dataclasses.replace(layout, is_mapped=(axis is not None, *layout.is_mapped))
        for layout, axis in zip(layouts, axes, strict=True)
    )
    arguments = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = thread_kernel_p.bind(*arguments, block=block, grid=(size, *grid), layouts=layouts)
    return results, [0] * len(results)


def _launch_kernel(
    platform: str,
    *arguments: Array,
    block: Block,
    grid: tuple[int, ...],
    layouts: tuple[ArgumentLayout, ...],
) -> list[Array]:
    source = generate_source(block, layouts, len(grid), platform)
    pairs = zip(arguments, layouts, strict=True)
    pool_sizes = {x.shape[sum(layout.is_mapped)] for x, layout in pairs if layout.is_pool}
    assert len(pool_sizes) <= 1, f"The pool's arrays have unequal lengths: {pool_sizes}."
    operands: list[ArrayLike] = [
        *arguments,
        np.array([*grid, *pool_sizes], np.int32),
        source.constants,
    ]
    results = _infer_results(block=block, grid=grid)
    return _LAUNCHERS[platform](source, operands, results, math.prod(grid))


batching.primitive_batchers[thread_kernel_p] = _add_grid_axis
for _platform in _LAUNCHERS:
    _rule = mlir.lower_fun(functools.partial(_launch_kernel, _platform), multiple_results=True)
    mlir.register_lowering(thread_kernel_p, _rule, _platform, cacheable=False)


@functools.lru_cache(maxsize=256)
def _translate_jaxpr(jaxpr: Jaxpr) -> tuple[Block, list[int]]:
    """Return the block that takes only what it reads, and the indices of those inputs."""
    block = flatten_jaxpr(jaxpr, DECOMPOSITIONS, ["reduce_max_over_batch", SCALARIZED_CALL])
    block = expand_scalarized_calls(block)
    check_operations(block)
    block = contract_products(block)
    used = set(block.uses)
    if any(
        not isinstance(x.aval.dtype, np.dtype) for x in (*used & {*block.inputs}, *block.outputs)
    ):
        raise KernelError("a kernel cannot take or return a typed `jax.random` key")
    indices = [index for index, variable in enumerate(block.inputs) if variable in used]
    if (count := len(indices) + len(block.outputs)) > _MAX_PARAMETERS:
        raise KernelError(
            f"a kernel takes at most {_MAX_PARAMETERS} arrays, and this one needs {count}"
        )
    return dataclasses.replace(block, inputs=[block.inputs[i] for i in indices]), indices


def map_threads(
    function: Callable[..., PyTree], in_axes: PyTree[int | str | None]
) -> Callable[..., PyTree]:
    """Vectorize `function` as `jax.vmap(function, in_axes)` does, but as one kernel.

    Each thread runs its own loops and branches. The kernel is generated once for each function
    object and argument structure, whatever the number of lanes.

    Args:
        function: Takes and returns the arrays of one lane.
        in_axes: A tree prefix of the arguments: the lane axis, 0 or -1, or None for an argument
            that all lanes share. With `POOL` for such an argument, its length is not traced.

    Returns:
        A function whose results have the lanes first. While it is traced, it raises `KernelError`
        if `function` uses a primitive that has no translation.
    """

    def call_kernel(*arguments: PyTree) -> PyTree:
        structure: PyTree
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, arguments))
        axes = structure.flatten_up_to(
            jax.tree.broadcast(in_axes, arguments, is_leaf=lambda axis: axis is None)
        )
        pairs = list(zip(leaves, axes, strict=True))
        (lane_count,) = {x.shape[axis] for x, axis in pairs if axis in (0, -1)}
        shapes = [
            jax.ShapeDtypeStruct(
                (_TRACED_POOL_SIZE, *x.shape[1:]) if axis == POOL else x.shape[_LANE_AXES[axis]],
                x.dtype,
            )
            for x, axis in pairs
        ]
        with enable_kernels(False), is_tracing_thread(True):
            jaxpr, results = jax.make_jaxpr(function, return_shape=True)(
                *structure.unflatten(shapes)
            )
        block, indices = _translate_jaxpr(jaxpr)
        pairs = [*((x, None) for x in jaxpr.consts if isinstance(x, jax.core.Tracer)), *pairs]
        layouts = tuple(
            ArgumentLayout((axis in (0, -1),), axis == -1, axis == POOL)
            for _, axis in (pairs[i] for i in indices)
        )
        outputs = thread_kernel_p.bind(
            *(pairs[i][0] for i in indices), block=block, grid=(lane_count,), layouts=layouts
        )
        return jax.tree.unflatten(jax.tree.structure(results), outputs)

    return call_kernel


def scalarize[F: Callable[..., PyTree]](function: F) -> F:
    """Decorate a function of many small arrays, such as the step of a physics engine.

    In a kernel its arrays become scalars, and whatever depends only on constants is computed while
    generating code. There `0 * x`, `0 / x` and `x - x` are 0 even if `x` is infinite or NaN, and a
    zero may lose its sign. Outside a kernel, `function` is called as it is.

    Args:
        function: Takes and returns pytrees of arrays. Its arguments are traced, so it should close
            over constants such as a model.
    """

    def call_function(*arguments: PyTree) -> PyTree:
        return function(*arguments)

    call_function.__name__ = SCALARIZED_CALL
    call_in_kernel = jax.jit(call_function)

    @functools.wraps(function)
    def dispatch_call(*arguments: PyTree) -> PyTree:
        return (call_in_kernel if is_tracing_thread.value else function)(*arguments)

    return cast(F, dispatch_call)


def find_kernel_sources(jaxpr: Jaxpr, platform: str) -> list[KernelSource]:
    """Return the source of each kernel that a traced function launches on `platform`."""
    platform = "cpu" if platform == "cpu" else "cuda"
    launches = (x.params for x in iterate_equations(jaxpr) if x.primitive is thread_kernel_p)
    return [generate_source(x["block"], x["layouts"], len(x["grid"]), platform) for x in launches]

"""`map_simd`: runs a function of one lane on several lanes of one CPU thread, as vector code."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jaxtyping import PyTree

from neoljax.kernels.mapping import is_tracing_thread

# The first turns the last axis of an array into the lanes of vectors, and the second inverts it.
_split_lanes_p, _stack_lanes_p = Primitive("split_lanes"), Primitive("stack_lanes")
_split_lanes_p.def_abstract_eval(lambda x, *, lane_count: x.update(shape=x.shape[:-1]))
_stack_lanes_p.def_abstract_eval(lambda x, *, lane_count: x.update(shape=(*x.shape, lane_count)))


def map_simd(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Map `function` over the last axis of its arguments and results, as `jax.vmap` would.

    In a thread of a CPU kernel, `function` is traced for one lane, and each value that depends on
    its arguments becomes a vector. What it closes over stays scalar. A loop or a branch whose
    condition differs between lanes runs under a mask, and only while a lane needs it. There
    `reduce_max_over_batch` is the maximum over the active lanes. Each lane's results have the same
    bits as those of a scalar kernel.

    The number of lanes must be a power of two, and the same throughout a kernel. CUDA kernels
    allow only 1. Calls cannot be nested, or transformed with `jax.vmap` or `jax.grad`.
    """

    def call_on_lanes(*arguments: PyTree) -> PyTree:
        (lane_count,) = {x.shape[-1] for x in jax.tree.leaves(arguments)}
        if lane_count == 1:
            results = function(*jax.tree.map(lambda x: jnp.squeeze(x, -1), arguments))
            return jax.tree.map(lambda x: jnp.expand_dims(x, -1), results)
        if not is_tracing_thread.value:
            return jax.vmap(function, in_axes=-1, out_axes=-1)(*arguments)
        results = function(
            *jax.tree.map(lambda x: _split_lanes_p.bind(x, lane_count=lane_count), arguments)
        )
        return jax.tree.map(lambda x: _stack_lanes_p.bind(x, lane_count=lane_count), results)

    return call_on_lanes

"""Mapping over lanes, and loop bounds that stay scalars under `vmap`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


@jax.custom_batching.custom_vmap
def reduce_max_over_batch(value: Array) -> Array:
    """Return the value, or under `vmap` its maximum over the whole batch.

    A loop with such a bound runs all batch members as further lanes. With a batched bound it
    would mask its whole carry in each iteration, and turn slices into gathers.
    """
    return value


@reduce_max_over_batch.def_vmap
def _reduce_batch_axis(axis_size: int, is_batched: list[bool], values: Array) -> tuple[Array, bool]:
    return reduce_max_over_batch(values.max(0)), False


def map_lanes(
    function: Callable[..., PyTree], *, is_batched: bool = False
) -> Callable[..., PyTree]:
    """Map `function` over the last axis of its arguments and results.

    A single lane bypasses `vmap`, so that its branches and loops stay unmasked in a kernel.

    Args:
        is_batched: Whether `function` itself accepts a last axis of lanes, and needs no `vmap`.
    """

    def call_on_lanes(*arguments: PyTree) -> PyTree:
        if any(x.shape[-1] != 1 for x in jax.tree.leaves(arguments)):
            return (function if is_batched else jax.vmap(function, -1, -1))(*arguments)
        results = function(*jax.tree.map(lambda x: jnp.squeeze(x, -1), arguments))
        return jax.tree.map(lambda x: jnp.expand_dims(x, -1), results)

    return call_on_lanes

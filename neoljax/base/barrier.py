"""A barrier that stops XLA from fusing two stages that are faster apart."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from neoljax.base.batching import reduce_max_over_batch


def apply_fusion_barrier[T](values: T, *, opaque_false: Bool[Array, ""] | bool) -> T:
    """Return `values` unchanged, but computed completely before any of them is used.

    Args:
        values: A pytree of arrays.
        opaque_false: A traced False that the compiler cannot fold to a constant. A Python bool
            disables the barrier.
    """
    if isinstance(opaque_false, bool):
        return values
    is_running = reduce_max_over_batch(opaque_false)

    def apply_empty_loop(values: T) -> T:
        # XLA's CPU compiler removes `optimization_barrier` before fusion (seen in jax 0.10).
        return lax.while_loop(
            lambda _: is_running, lambda x: jax.tree.map(jnp.zeros_like, x), values
        )

    return lax.platform_dependent(values, cpu=apply_empty_loop, default=lax.optimization_barrier)

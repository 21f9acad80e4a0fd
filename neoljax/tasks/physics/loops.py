"""Branches and loops that skip work, with results that do not depend on the other lanes."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from neoljax.base.batching import reduce_max_over_batch
from neoljax.tasks.physics.arrays import select_tree


def compute_where[T](mask: Bool[Array, "..."], compute: Callable[[], T], default: T) -> T:
    """Return `compute()` in the lanes of `mask` and `default` in the others.

    `compute` does not run if `mask` is false in every lane.
    """
    return lax.cond(
        reduce_max_over_batch(mask.any()),
        lambda: select_tree(mask, compute(), default),
        lambda: default,
    )


def iterate_rows[T](row_count: Int[Array, "..."], update: Callable[[Array, T], T], state: T) -> T:
    """Call `update(row, state)` for each row below the largest `row_count` of any lane.

    `update` must have no effect on the result of a lane whose `row_count` is at most `row`.
    """
    return lax.fori_loop(np.int32(0), reduce_max_over_batch(row_count.max()), update, state)


def iterate_until_converged[T](
    mask: Bool[Array, "..."],
    update: Callable[[T, Array], tuple[T, Array]],
    state: T,
    max_iterations: int,
) -> T:
    """Repeat `update(state, is_running)` in the lanes of `mask`, at most `max_iterations` times.

    `update` returns the next state, which must be unchanged where `is_running` is false, and
    whether each lane needs another iteration.
    """

    def is_any_running(carry: tuple[Array, Array, T]) -> Array:
        return (carry[0] < max_iterations) & reduce_max_over_batch(carry[1].any())

    def run_iteration(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        iteration, is_running, state = carry
        state, has_error = update(state, is_running)
        return iteration + 1, is_running & has_error, state

    return lax.while_loop(is_any_running, run_iteration, (jnp.int32(0), mask, state))[2]

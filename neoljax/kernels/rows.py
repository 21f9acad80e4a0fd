"""Runs batched functions as kernels, one thread for each row, where the executor allows it.

XLA's GPU back end launches kernels for each iteration of a loop, and copies the loop's condition
to the host. A thread runs the same loop by itself.
"""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from neoljax.base.sharding import call_replicated, map_shards, population_layout, take_rows
from neoljax.kernels.mapping import POOL, enable_kernels, map_threads


def _call_on_population(
    function: Callable[..., PyTree],
    arguments: Sequence[PyTree],
    shared: tuple[int, ...],
    static: tuple[int, ...],
    pool: tuple[int, ...],
) -> PyTree:
    """Call `function` on each device's shard of the rows. See `map_rows` for the arguments."""
    layout = population_layout.value
    constants = {i: arguments[i] for i in static}
    whole = {i: arguments[i] for i in shared if i not in static}
    rows = {i: x for i, x in enumerate(arguments) if i not in shared + static}

    def call_on_rows(whole: dict[int, PyTree], rows: dict[int, PyTree]) -> PyTree:
        if pool and pool[0] in rows:
            # The local pool holds, for each row, the entries that its indices refer to.
            starts = jnp.arange(len(rows[pool[1]])) * len(pool[1:])
            rows = rows | {i: starts + offset for offset, i in enumerate(pool[1:])}
            rows[pool[0]] = jax.tree.map(lambda x: lax.collapse(x, 0, 2), rows[pool[0]])
        merged = constants | whole | rows
        return function(*(merged[i] for i in range(len(arguments))))

    if pool and any(map(layout.is_sharded, jax.tree.leaves(whole[pool[0]]))):
        indices = jnp.stack([rows[i] for i in pool[1:]], 1).clip(0)
        rows[pool[0]] = take_rows(whole.pop(pool[0]), indices)
    if len(jax.tree.leaves(rows)[0]) != layout.row_count:
        return call_replicated(call_on_rows, whole, rows)
    return map_shards(call_on_rows, layout.mesh, whole, rows)


def map_rows[F: Callable[..., PyTree]](
    *, shared: tuple[int, ...] = (), static: tuple[int, ...] = (), pool: tuple[int, ...] = ()
) -> Callable[[F], F]:
    """Decorate a function whose rows are independent, so that it can be one kernel, and sharded.

    Under `enable_kernels(True)` each thread calls the function on a batch of one row. Otherwise
    the function is called as it is. Floats may round differently in the two.
    Under `population_layout`, each device processes its own shard of the population.

    Args:
        shared: The indices of the arguments that have no leading axis of rows.
        static: The indices of the arguments that are hashable Python values.
        pool: The index of a shared argument, followed by those of the integer vectors that index
            its leading axis with clipping and have no other use. A device receives only the entries
            that it reads.
    """

    def decorate_function(function: F) -> F:
        @functools.lru_cache(maxsize=64)
        def create_kernel(argument_count: int, constants: tuple) -> Callable[..., PyTree]:
            def call_on_row(*row: PyTree) -> PyTree:
                arguments = [
                    x if i in shared else jax.tree.map(lambda x: x[None], x)
                    for i, x in enumerate(row)
                ]
                for index, constant in zip(static, constants, strict=True):
                    arguments[index] = constant
                return jax.tree.map(lambda x: x.squeeze(0), function(*arguments))

            axes = dict.fromkeys(shared) | dict.fromkeys(pool[:1], POOL)
            return map_threads(call_on_row, tuple(axes.get(i, 0) for i in range(argument_count)))

        def call_on_device(*arguments: PyTree) -> PyTree:
            if not enable_kernels.value:
                return function(*arguments)
            kernel = create_kernel(len(arguments), tuple(arguments[i] for i in static))
            return kernel(*(() if i in static else x for i, x in enumerate(arguments)))

        @functools.wraps(function)
        def dispatch_call(*arguments: PyTree) -> PyTree:
            if population_layout.value is None:
                return call_on_device(*arguments)
            return _call_on_population(call_on_device, arguments, shared, static, pool)

        return cast(F, dispatch_call)

    return decorate_function


def run_as_thread[F: Callable[..., PyTree]](function: F) -> F:
    """Decorate a sequential function of small arrays, so that it can be a kernel of one thread."""
    kernel = map_threads(lambda arguments, _: function(*arguments), (None, 0))

    def call_kernel(*arguments: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[0], kernel(arguments, jnp.zeros(1)))

    @functools.wraps(function)
    def dispatch_call(*arguments: PyTree) -> PyTree:
        return call_replicated(call_kernel if enable_kernels.value else function, *arguments)

    return cast(F, dispatch_call)


def search_sorted(table: Array, values: Array, side: str = "left") -> Array:
    """Call `jnp.searchsorted`, unrolled under `enable_kernels(True)` so that it is one launch."""
    method = "scan_unrolled" if enable_kernels.value else "scan"
    return jnp.searchsorted(table, values, side, method=method)

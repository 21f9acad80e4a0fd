"""Sharding of a population's genes across the devices of a mesh.

Traced code keeps the shapes of the whole population. Under `population_layout`, an array with one
row for each genome is sharded by rows, unless it is a vector. Every other array is replicated.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, ArrayLike, PyTree

MESH_AXIS = "devices"

# The `RowLayout` of the population, or None if it is not sharded. It is part of jit's cache key.
population_layout = jax.make_user_context(None)


class RowLayout(NamedTuple):
    """Assigns consecutive rows to each device of `mesh`, with padding after row `row_count - 1`."""

    mesh: Mesh
    row_count: int

    @property
    def shard_size(self) -> int:
        """The number of rows on each device, including padding."""
        return -(-self.row_count // self.mesh.size)

    def is_sharded(self, array: ArrayLike) -> bool:
        """Return whether `array`, with or without padding rows, is split across the devices."""
        shape, padded_count = np.shape(array), self.shard_size * self.mesh.size
        return len(shape) > 1 and all(shape) and shape[0] in (self.row_count, padded_count)

    def get_sharding(self, array: ArrayLike) -> NamedSharding:
        """Return the sharding of one of the population's arrays."""
        return NamedSharding(self.mesh, jax.P(MESH_AXIS) if self.is_sharded(array) else jax.P())

    def add_padding[T](self, tree: T) -> T:
        """Append rows of zeros to the sharded arrays, so that the shards have equal sizes."""

        def pad_array(array: Array) -> Array:
            if not self.is_sharded(array) or not (count := -len(array) % self.mesh.size):
                return array
            if isinstance(array, jax.ShapeDtypeStruct):
                return array.update(shape=(len(array) + count, *array.shape[1:]))
            return array.__array_namespace__().pad(
                array, [(0, count)] + [(0, 0)] * (array.ndim - 1)
            )

        return jax.tree.map(pad_array, tree)

    def remove_padding[T](self, tree: T) -> T:
        """Invert `add_padding`."""
        return jax.tree.map(lambda x: x[: self.row_count] if self.is_sharded(x) else x, tree)

    def get_local_rows(self) -> Array:
        """Return the indices of this device's rows, inside `shard_map`."""
        return lax.axis_index(MESH_AXIS) * self.shard_size + jnp.arange(self.shard_size)


def _call_on_devices(
    function: Callable[..., PyTree], mesh: Mesh, in_specs: PyTree, out_specs: PyTree
) -> Callable[..., PyTree]:
    def call_locally(*arguments: PyTree) -> PyTree:
        with population_layout(None):
            return function(*arguments)

    return jax.shard_map(
        call_locally, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def _partition_leaves(
    tree: PyTree, predicate: Callable[[Array], bool]
) -> tuple[list[Array], list[Array], Callable[[list[Array], list[Array]], PyTree]]:
    """Return the leaves that satisfy `predicate`, the others, and a function that merges them."""
    structure: PyTree
    leaves, structure = jax.tree.flatten(tree)
    flags = [predicate(leaf) for leaf in leaves]

    def merge_leaves(selected: list[Array], others: list[Array]) -> PyTree:
        sources = iter(others), iter(selected)
        return structure.unflatten([next(sources[flag]) for flag in flags])

    pairs = list(zip(leaves, flags, strict=True))
    return [x for x, flag in pairs if flag], [x for x, flag in pairs if not flag], merge_leaves


def _select_rows(mask: Array, on_true: Array, on_false: Array) -> Array:
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, on_false.ndim)), on_true, on_false)


def _broadcast_rows(shards: list[Array], indices: Array) -> list[Array]:
    """Give every device the rows at `indices`, which must be the same on all devices."""

    def broadcast_array(shard: Array) -> Array:
        owners, offsets = jnp.divmod(indices, len(shard))
        bits = shard[offsets].view(f"uint{8 * shard.itemsize}")  # a float sum would change -0.0
        bits = _select_rows(owners == lax.axis_index(MESH_AXIS), bits, jnp.zeros_like(bits))
        return lax.psum(bits, MESH_AXIS).view(shard.dtype)

    return [broadcast_array(shard) for shard in shards]


def _exchange_rows(shards: list[Array], indices: Array) -> list[Array]:
    """Give each device the rows at its own `indices`, by passing the shards around a ring."""
    device_count = lax.axis_size(MESH_AXIS)
    ring = [((device + 1) % device_count, device) for device in range(device_count)]
    owners, offsets = jnp.divmod(indices, len(shards[0]))

    def receive_shards(step: Array, carry: tuple[list, list]) -> tuple[list, list]:
        shards, rows = lax.ppermute(carry[0], MESH_AXIS, ring), carry[1]
        is_owner = owners == (lax.axis_index(MESH_AXIS) + step) % device_count
        return shards, jax.tree.map(
            lambda x, y: _select_rows(is_owner, x[offsets], y), shards, rows
        )

    return lax.fori_loop(1, device_count, receive_shards, (shards, [x[offsets] for x in shards]))[1]


def take_rows[T](tree: T, index: object) -> T:
    """Return `array[index]` for each array of `tree`, without gathering a sharded population.

    The result is sharded if `index` is an integer array with one row for each genome, and
    replicated for any other integer index. XLA partitions the other kinds of index.
    """
    layout: RowLayout | None = population_layout.value
    is_integer = isinstance(index, int | np.ndarray | np.integer | jax.Array) and jnp.issubdtype(
        jnp.result_type(index), jnp.integer
    )
    if layout is None or not is_integer:
        return jax.tree.map(lambda x: x[index], tree)
    row_count = layout.row_count
    sharded, others, merge_leaves = _partition_leaves(
        tree, lambda x: layout.is_sharded(x) and len(x) == row_count
    )
    others = [x[index] for x in others]
    if not sharded:
        return merge_leaves([], others)
    indices = jnp.asarray(index, jnp.int32)
    indices = jnp.clip(jnp.where(indices < 0, indices + row_count, indices), 0, row_count - 1)
    in_specs, arguments = (jax.P(MESH_AXIS), jax.P()), (layout.add_padding(sharded), indices)
    if indices.shape[:1] != (row_count,):
        rows = _call_on_devices(_broadcast_rows, layout.mesh, in_specs, jax.P())(*arguments)
        return merge_leaves(rows, others)

    def exchange_rows(shards: list[Array], indices: Array) -> list[Array]:
        return _exchange_rows(shards, jnp.take(indices, layout.get_local_rows(), 0, mode="clip"))

    rows = _call_on_devices(exchange_rows, layout.mesh, in_specs, jax.P(MESH_AXIS))(*arguments)
    return merge_leaves(layout.remove_padding(rows), others)


def map_shards(
    function: Callable[[PyTree, PyTree], PyTree], mesh: Mesh, shared: PyTree, rows: PyTree
) -> PyTree:
    """Compute `function(shared, rows)` with a shard of `rows` on each device of `mesh`.

    The function must treat its rows independently, and return arrays with the same leading axis.
    Copies of the last row pad the shards. Unless `rows` has the layout `population_layout`, the
    arguments and results are replicated, and only the work is divided.
    """
    layout = RowLayout(mesh, len(jax.tree.leaves(rows)[0]))
    row_count, is_population = layout.row_count, layout == population_layout.value
    shards, others, merge_rows = _partition_leaves(
        rows, lambda x: is_population and layout.is_sharded(x)
    )
    merge_results: Callable[..., PyTree]

    def call_on_shard(shared: PyTree, shards: list[Array], others: list[Array]) -> PyTree:
        nonlocal merge_results
        indices = layout.get_local_rows()
        if row_count % mesh.size:
            last_rows = _broadcast_rows(shards, jnp.full(1, row_count - 1))
            select = functools.partial(_select_rows, indices >= row_count)
            shards = jax.tree.map(select, last_rows, shards)
        rows = merge_rows(shards, [jnp.take(x, indices, 0, mode="clip") for x in others])
        shards, others, merge_results = _partition_leaves(
            function(shared, rows), lambda x: is_population and x.ndim > 1 and x.size > 0
        )
        return shards, [lax.all_gather(x, MESH_AXIS, tiled=True)[:row_count] for x in others]

    split, whole = jax.P(MESH_AXIS), jax.P()
    shards, others = _call_on_devices(call_on_shard, mesh, (whole, split, whole), (split, whole))(
        shared, layout.add_padding(shards), others
    )
    return merge_results(layout.remove_padding(shards), others)


def call_replicated(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Call `function`, on every device of `population_layout` with the whole of `arguments`."""
    if (layout := population_layout.value) is None:
        return function(*arguments)
    return _call_on_devices(function, layout.mesh, jax.P(), jax.P())(*arguments)

"""Iteration over the slots of one genome: loops in a kernel's thread, and masks elsewhere.

The genetic operators are written once, for one genome, with these functions. In a thread their cost
follows the live genes and the mutations that were drawn. Under `vmap` they are array operations.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree

from neoljax.base.barrier import apply_fusion_barrier
from neoljax.genome.genes import PADDING, ConnectionGenes, Genes, Genome
from neoljax.kernels.mapping import is_tracing_thread

Flag = Bool[Array, ""]
Index = Int[Array, ""]

# A thread updates this many slots in a loop of constant length, which a CPU compiler vectorizes.
_WINDOW_SLOTS = 8


def map_genomes(function: Callable[..., PyTree], *rows: PyTree) -> PyTree:
    """Call a function of one genome for each index of the leading axis of `rows`."""
    if not is_tracing_thread.value:
        return jax.vmap(function)(*rows)
    if len(jax.tree.leaves(rows)[0]) > 1:
        return lax.map(lambda row: function(*row), rows)
    results = function(*jax.tree.map(lambda x: lax.squeeze(x, (0,)), rows))
    return jax.tree.map(lambda x: lax.expand_dims(x, (0,)), results)


def skip_unless[T](condition: Flag, function: Callable[[T], T], value: T) -> T:
    """Return `function(value)`, which must equal `value` unless `condition` is True."""
    if not is_tracing_thread.value:
        return function(value)
    # A loop updates its arrays in place, whereas `lax.cond` copies them.
    return lax.while_loop(
        lambda state: state[0],
        lambda state: (jnp.bool(False), function(state[1])),
        (condition, value),
    )[1]


@jax.jit(inline=True)
def _read_element(values: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


@jax.jit(inline=True, static_argnums=2)
def _read_window(values: Array, start: Array, width: int) -> Array:
    return lax.dynamic_slice_in_dim(values, start, width, allow_negative_indices=False)


@jax.jit(inline=True)
def _write_slice(values: Array, index: Array, update: Array) -> Array:
    return lax.dynamic_update_index_in_dim(values, update, index, 0, allow_negative_indices=False)


def read_slots[T](arrays: T, slots: Int[ArrayLike, "..."]) -> T:
    """Index the leading axis of each array in a pytree. Slots out of range are clipped."""
    if jnp.ndim(slots):
        return jax.tree.map(lambda x: jnp.take(x, slots, axis=0, mode="clip"), arrays)
    return jax.tree.map(lambda x: _read_element(x, slots), arrays)


def write_slot[T](arrays: T, slot: Index, elements: T, condition: Flag | None = None) -> T:
    """Overwrite one slot of each array. It must be in range, unless `condition` is False."""
    if not is_tracing_thread.value:
        is_target = jnp.arange(len(jax.tree.leaves(arrays)[0])) == slot
        is_target = is_target if condition is None else is_target & condition
        return jax.tree.map(lambda old, new: jnp.where(is_target, new, old), arrays, elements)
    if condition is not None:
        elements = _select_leaves(condition, elements, read_slots(arrays, slot))
    return jax.tree.map(lambda old, new: _write_slice(old, slot, new), arrays, elements)


def _select_leaves[T](condition: Array, on_true: T, on_false: T) -> T:
    return jax.tree.map(lambda x, y: y if x is y else jnp.where(condition, x, y), on_true, on_false)


def rank_slots(keys: Int[Array, "slots"], key_count: int) -> Int[Array, "slots"]:
    """Return each slot's index in a stable sort of `keys`, which lie in `range(key_count)`."""
    if not is_tracing_thread.value:
        unique_keys = keys * keys.size + jnp.arange(keys.size)
        return (unique_keys[None, :] < unique_keys[:, None]).sum(-1)

    def claim_index(next_indices: Array, key: Array) -> tuple[Array, Array]:
        index = read_slots(next_indices, key)
        return write_slot(next_indices, key, index + 1), index

    histogram, _ = lax.scan(claim_index, jnp.zeros(key_count, jnp.int32), keys)
    _, start_indices = lax.scan(
        lambda total, count: (total + count, total), jnp.int32(0), histogram
    )
    return lax.scan(claim_index, start_indices, keys)[1]


def _create_padding[G: Genes](genes: G, shape: tuple[int, ...] = ()) -> G:
    zeros = jax.tree.map(lambda x: lax.full(shape, 0, x.dtype), genes)
    return replace(zeros, id=lax.full(shape, PADDING, np.int32))


@struct.dataclass
class GeneList[G: Genes]:
    """The node or connection genes of one genome, with their number.

    A *gene* is a `Genes` whose arrays are scalars.
    """

    genes: G
    count: Index

    @classmethod
    def from_genes(cls, genes: G) -> Self:
        """Count the genes, which must fill the leading slots."""
        return cls(genes, genes.count)

    def append_gene(self, gene: G, condition: Flag) -> Self:
        """Append `gene` if `condition` is True, in which case a slot must be free."""
        genes = write_slot(self.genes, self.count, gene, condition)
        return replace(self, genes=genes, count=self.count + condition)

    def update_genes(
        self, function: Callable[..., G], *operands: Genes, condition: Flag | bool = True
    ) -> Self:
        """Replace each gene with `function(slot, gene, *operands)` if `condition` is True.

        `function` must be elementwise: it may receive many slots at once, padding included. It
        receives the gene at the same slot of each of `operands`.
        """
        count = self.count if condition is True else jnp.where(condition, self.count, 0)
        capacity = self.genes.capacity
        if not is_tracing_thread.value or not capacity:
            slots = jnp.arange(capacity)
            updated = function(slots, self.genes, *operands)
            return replace(self, genes=_select_leaves(slots < count, updated, self.genes))
        width = min(_WINDOW_SLOTS, capacity)

        def update_window(index: Array, genes: G) -> G:
            first_slot = index * width
            start = lax.min(first_slot, capacity - width)  # the last window may overlap another

            def update_gene(row: tuple) -> G:
                offset, gene, *others = row
                slot = start + offset
                is_live = (slot >= first_slot) & (slot < count)
                return jax.tree.map(
                    lambda old, new: None if new is old else jnp.where(is_live, new, old),
                    gene,
                    function(slot, gene, *others),
                )

            windows = jax.tree.map(lambda x: _read_window(x, start, width), (genes, *operands))
            updates = lax.map(update_gene, (lax.iota(np.int32, width), *windows))
            return jax.tree.map(
                lambda old, new: old if new is None else _write_slice(old, start, new),
                genes,
                updates,
            )

        window_count = lax.div(count + (width - 1), width)
        return replace(self, genes=lax.fori_loop(0, window_count, update_window, self.genes))

    def align_genes(self, others: Genes, condition: Flag) -> Genes:
        """Move each gene of `others` to the slot that has its id here, if `condition` is True.

        The remaining slots receive arbitrary genes, with another id.
        """
        others = Genes(others.id, others.attributes)
        if not is_tracing_thread.value:
            return read_slots(others, jnp.searchsorted(others.id, self.genes.id))

        def merge_gene(slot: Array, state: tuple[Genes, Array]) -> tuple[Genes, Array]:
            gene_id = read_slots(self.genes.id, slot)
            other_slot = lax.while_loop(
                lambda x: (x < others.capacity - 1) & (read_slots(others.id, x) < gene_id),
                lambda x: x + 1,
                state[1],
            )
            return write_slot(state[0], slot, read_slots(others, other_slot)), other_slot

        initial = _create_padding(others, (self.genes.capacity,)), jnp.int32(0)
        return lax.fori_loop(0, jnp.where(condition, self.count, 0), merge_gene, initial)[0]

    def filter_genes(self, predicate: Callable[[Array, G], Array]) -> Self:
        """Remove the genes for which the elementwise `predicate(slot, gene)` is False."""
        if not is_tracing_thread.value:
            slots = jnp.arange(self.genes.capacity)
            mask = predicate(slots, self.genes) & (slots < self.count)
            ordinals = jnp.cumsum(mask, dtype=jnp.int32)
            new_slots = jnp.where(mask, ordinals - 1, slots.size)
            old_slots = jnp.zeros_like(slots).at[new_slots].set(slots, mode="drop")
            genes = read_slots(self.genes, old_slots).apply_mask(slots < ordinals[-1])
            return replace(self, genes=genes, count=ordinals[-1])

        def move_gene(slot: Array, retained: Self) -> Self:
            gene = read_slots(retained.genes, slot)
            genes = write_slot(retained.genes, slot, _create_padding(gene))
            return replace(retained, genes=genes).append_gene(gene, predicate(slot, gene))

        return lax.fori_loop(0, self.count, move_gene, replace(self, count=jnp.int32(0)))

    def delete_gene(self, deleted_slot: Index) -> Self:
        """Remove the gene at `deleted_slot`. A slot that holds no gene removes nothing."""
        if is_tracing_thread.value:
            return self.filter_genes(lambda slot, _: slot != deleted_slot)
        capacity = self.genes.capacity
        shifted = jax.tree.map(lambda x: x[1:], self.genes.resize(capacity + 1))
        genes = _select_leaves(jnp.arange(capacity) >= deleted_slot, shifted, self.genes)
        return replace(self, genes=genes, count=self.count - (deleted_slot < self.count))


def create_genes[G: Genes](function: Callable[[Array], G], count: Index | int, capacity: int) -> G:
    """Fill the first `count` of `capacity` slots with the elementwise `function(slot)`."""
    padding = _create_padding(jax.eval_shape(function, np.int32(0)), (capacity,))
    genes = GeneList(padding, jnp.minimum(count, capacity))
    return genes.update_genes(lambda slot, _: function(slot)).genes


class Graph(NamedTuple):
    """The nodes and connections of one genome."""

    nodes: GeneList[Genes]
    links: GeneList[ConnectionGenes]

    @classmethod
    def from_genome(cls, genome: Genome) -> "Graph":
        """Count the genes of one genome."""
        return cls(GeneList.from_genes(genome.nodes), GeneList.from_genes(genome.links))

    def to_genome(self) -> Genome:
        """Return the genome, without global genes."""
        return Genome(self.nodes.genes, self.links.genes)


def separate_stages[T](values: T, graph: Graph) -> T:
    """Return `values`, computed before the next stage of an operation on `graph` starts.

    If XLA fuses the stages, they recompute each other and are not vectorized: 3 times slower.
    """
    if is_tracing_thread.value:
        return values
    return apply_fusion_barrier(values, opaque_false=graph.nodes.count < 0)

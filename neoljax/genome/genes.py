"""Genomes as padded arrays."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int

from neoljax.base.sharding import take_rows
from neoljax.base.stored_keys import stored_keys

PADDING = np.iinfo(np.int32).max
# The number of slots for node genes and for connection genes.
Capacity = tuple[int, int]
BUILT_IN_ATTRIBUTES = (
    "weight",
    "enabled",
    "bias",
    "response",
    "activation",
    "aggregation",
    "modulatory",
)


@stored_keys(id="id", attributes="traits")
@struct.dataclass
class Genes:
    """The node or connection genes of genomes, in slots sorted by id.

    Padding slots come last, and their attributes are zero.

    Attributes:
        id: A node's id or a connection's innovation number; `PADDING` (`2**31 - 1`) in an empty
            slot.
        attributes: The values that mutate and cross over, by name: `bias`, `weight`, `enabled`...
    """

    id: Int[Array, "*batch slots"]
    attributes: dict[str, Array]

    @property
    def mask(self) -> Bool[Array, "*batch slots"]:
        """True for each slot that holds a gene."""
        return self.id != PADDING

    @property
    def count(self) -> Int[Array, "*batch"]:
        """The number of genes in each genome."""
        return self.mask.sum(-1)

    @property
    def capacity(self) -> int:
        """The number of slots."""
        return self.id.shape[-1]

    @property
    def rule_attribute_names(self) -> list[str]:
        """The sorted names of the attributes that a rule added."""
        return sorted(name for name in self.attributes if name not in BUILT_IN_ATTRIBUTES)

    def apply_mask(self, mask: Bool[Array, "*batch slots"]) -> Self:
        """Replace the genes outside `mask` with padding, without moving the others."""
        zeroed = jax.tree.map(lambda x: jnp.where(mask, x, np.zeros((), x.dtype)), self)
        return replace(zeroed, id=jnp.where(mask, self.id, PADDING))

    def sort_by_id(self) -> Self:
        """Sort each genome's genes by id."""
        order = jnp.argsort(self.id, -1)
        return jax.tree.map(lambda x: gather_slots(x, order), self)

    def resize(self, capacity: int) -> Self:
        """Add or remove padding. The genes must fit. NumPy arrays stay NumPy arrays."""

        def resize_array(values: Array, fill_value: int = 0) -> Array:
            if isinstance(values, np.ndarray):  # `np.pad` is slow for small arrays
                resized = np.full((*values.shape[:-1], capacity), fill_value, values.dtype)
                resized[..., : self.capacity] = values[..., :capacity]
                return resized
            pad_widths = [(0, 0)] * (values.ndim - 1) + [(0, max(capacity - self.capacity, 0))]
            return jnp.pad(values[..., :capacity], pad_widths, constant_values=fill_value)

        return jax.tree.map(resize_array, self).replace(id=resize_array(self.id, PADDING))


@stored_keys(source="source", target="target")
@struct.dataclass
class ConnectionGenes(Genes):
    """Connection genes. An endpoint is a node's slot, or `-1 - i` for input `i`.

    Attributes:
        source: The endpoint that the connection reads.
        target: The slot of the node that the connection feeds.
    """

    source: Int[Array, "*batch slots"]
    target: Int[Array, "*batch slots"]


@stored_keys(nodes="nodes", links="links", global_genes="shared")
@struct.dataclass
class Genome:
    """One genome, or a population along leading axes.

    Inputs have no genes. Output `k` has slot and id `k`; hidden nodes follow.

    Attributes:
        nodes: The node genes.
        links: The connection genes.
        global_genes: The genes that belong to no node or connection, by name.
    """

    nodes: Genes
    links: ConnectionGenes
    global_genes: dict[str, Array] = struct.field(default_factory=dict)

    def __getitem__(self, index: object) -> "Genome":
        """Index the population axes, with NumPy semantics."""
        return take_rows(self, index)

    def set_rows(self, index: Array, genomes: "Genome") -> "Genome":
        """Overwrite the individuals at `index`. An out-of-range index writes nothing."""
        return jax.tree.map(lambda old, new: old.at[index].set(new, mode="drop"), self, genomes)

    @property
    def capacity(self) -> Capacity:
        """The number of slots for nodes and for connections."""
        return self.nodes.capacity, self.links.capacity

    def resize(self, capacity: Capacity) -> "Genome":
        """Add or remove padding. The genes must fit."""
        return Genome(
            self.nodes.resize(capacity[0]), self.links.resize(capacity[1]), self.global_genes
        )

    def trim_padding(self) -> "Genome":
        """Remove the padding that every genome has on the host, down to one slot."""
        return self.resize(
            (int(self.nodes.count.max(initial=1)), int(self.links.count.max(initial=1)))
        )

    def get_node_ids(self, endpoints: Int[Array, "batch count"]) -> Int[Array, "batch count"]:
        """Convert endpoints from slots to node ids, which are comparable across genomes."""
        return jnp.where(endpoints < 0, endpoints, gather_slots(self.nodes.id, endpoints))


def select_rows[T](mask: Bool[Array, "batch"], on_true: T, on_false: T) -> T:
    """Select each row from the pytree `on_true` where `mask` is True, or else from `on_false`."""

    def select_leaf(true_leaf: Array, false_leaf: Array) -> Array:
        return jnp.where(jnp.expand_dims(mask, range(1, false_leaf.ndim)), true_leaf, false_leaf)

    return jax.tree.map(select_leaf, on_true, on_false)


def gather_slots(values: Array, slots: Int[Array, "batch count"]) -> Array:
    """Read `values[b, slots[b]]` for each genome `b`; slots out of range are clipped."""
    return jax.vmap(lambda row, index: jnp.take(row, index, axis=0, mode="clip"))(values, slots)


def scatter_slots(values: Array, slots: Int[Array, "batch count"], updates: Array) -> Array:
    """Set `values[b, slots[b]]` for each genome `b`; slots out of range are dropped."""
    return jax.vmap(lambda row, index, new: row.at[index].set(new, mode="drop"))(
        values, slots, updates
    )

"""Historical markings: equal structural mutations receive equal ids."""

import enum
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int

from neoljax.base.stored_keys import stored_keys
from neoljax.genome.genes import PADDING, Genes, Genome
from neoljax.genome.numbering import assign_id_offsets
from neoljax.kernels.serial import pad_rows, run_as_cpu_thread


@stored_keys(node="node", connection="link")
@struct.dataclass
class NextIds:
    """The lowest unassigned node id and innovation number."""

    node: Int[Array, ""]
    connection: Int[Array, ""]


class ProvisionalId(enum.IntEnum):
    """The ids of new genes until `assign_ids`. They exceed all others, and keep genes sorted."""

    INCOMING = PADDING - 4
    OUTGOING = PADDING - 3
    CONNECTION = PADDING - 2
    NODE = PADDING - 1


class Addition(NamedTuple):
    """The outcome of a mutation that adds genes, for one genome or for each of a batch.

    Attributes:
        is_added: Whether the genes were added.
        is_blocked: Whether the mutation was selected, but the genome was at capacity.
        identity: Equal for equal mutations. For a split, the connection's innovation number and
            whether the node is modulatory. For a connection, the node ids of its endpoints.
    """

    is_added: Array
    is_blocked: Array
    identity: tuple[Array, Array]

    @classmethod
    def create_empty(cls) -> "Addition":
        """Return the outcome for one genome that was not selected."""
        return cls(jnp.bool(False), jnp.bool(False), (jnp.int32(0), jnp.int32(0)))


def _number_additions(table: Int[Array, "rows 6"], next_ids: NextIds) -> tuple[Array, NextIds]:
    """Return each genome's ids for a new node, its incoming connection and a new connection.

    A row of `table` has `is_added` and `identity` of the split, and then of the new connection.
    """
    is_split, split_id, is_modulatory, is_connected, *endpoint_ids = jnp.unstack(table, axis=1)
    split_offsets, split_count = assign_id_offsets(is_split != 0, split_id, is_modulatory)
    node_ids = next_ids.node + split_offsets
    endpoint_ids = [jnp.where(x == ProvisionalId.NODE, node_ids, x) for x in endpoint_ids]
    connection_offsets, connection_count = assign_id_offsets(is_connected != 0, *endpoint_ids)
    first_id = next_ids.connection + 2 * split_count
    ids = node_ids, next_ids.connection + 2 * split_offsets, first_id + connection_offsets
    return jnp.stack(ids), NextIds(next_ids.node + split_count, first_id + connection_count)


_number_in_thread = run_as_cpu_thread(_number_additions)


def assign_ids(
    genomes: Genome, splits: Addition, connections: Addition, next_ids: NextIds, *, shared_ids: bool
) -> tuple[Genome, NextIds]:
    """Replace the provisional ids of a generation. Equal connections receive the same id.

    With `shared_ids`, so do equal splits.
    """
    if not shared_ids:
        splits = splits._replace(identity=(jnp.arange(splits.is_added.size), splits.identity[1]))
    columns = (x for part in (splits, connections) for x in (part.is_added, *part.identity))
    table = jnp.stack([x.astype(jnp.int32) for x in columns], axis=1)
    if len(table) == 1:  # the offspring of a steady-state search, for which nothing is sorted
        ids, next_ids = _number_additions(table, next_ids)
    else:
        ids, next_ids = _number_in_thread(pad_rows(table, 0), next_ids)
    node_ids, incoming_ids, connection_ids = ids[:, : len(table)]

    def replace_ids[G: Genes](genes: G, final_ids: dict[ProvisionalId, Array]) -> G:
        ids = genes.id
        for provisional_id, final_id in final_ids.items():
            ids = jnp.where(genes.id == provisional_id, final_id[:, None], ids)
        return replace(genes, id=ids)

    innovations = {
        ProvisionalId.INCOMING: incoming_ids,
        ProvisionalId.OUTGOING: incoming_ids + 1,
        ProvisionalId.CONNECTION: connection_ids,
    }
    genomes = replace(
        genomes,
        nodes=replace_ids(genomes.nodes, {ProvisionalId.NODE: node_ids}),
        links=replace_ids(genomes.links, innovations),
    )
    return genomes, next_ids


def reuse_known_innovations(child: Genome, population: Genome, previous_ids: NextIds) -> Genome:
    """Give a new connection the innovation number of an existing one with the same endpoints.

    Args:
        child: A batch of one genome. Only its last connection is considered.
        population: The genomes to search.
        previous_ids: The next ids before `child` was created.
    """
    connections, existing = child.links, population.links
    last_slot = jnp.maximum(connections.count - 1, 0)[:, None]
    is_same_pair = existing.mask
    for child_ends, existing_ends in (
        (connections.source, existing.source),
        (connections.target, existing.target),
    ):
        is_same_pair &= population.get_node_ids(existing_ends) == child.get_node_ids(
            jnp.take_along_axis(child_ends, last_slot, 1)
        )
    existing_id = jnp.where(is_same_pair, existing.id, PADDING).min()
    is_new = (
        (jnp.arange(connections.capacity)[None] == last_slot)
        & connections.mask
        & (connections.id >= previous_ids.connection)
    )
    connections = replace(
        connections, id=jnp.where(is_new, jnp.minimum(existing_id, connections.id), connections.id)
    )
    return replace(child, links=connections.sort_by_id())

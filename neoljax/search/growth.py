"""Finds and resizes the genomes in a search state."""

from collections.abc import Callable
from dataclasses import replace

import jax
from jaxtyping import Array, Bool, PyTree

from neoljax.genome import capacity
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.search.base import SearchState


def _is_genome(node: object) -> bool:
    return isinstance(node, Genome)


def find_genome_batches(tree: PyTree) -> list[Genome]:
    """Return every batch of genomes in `tree`."""
    return [node for node in jax.tree.leaves(tree, is_leaf=_is_genome) if _is_genome(node)]


def map_genome_batches[T](function: Callable[[Genome], Genome], tree: T) -> T:
    """Apply `function` to every batch of genomes in `tree`, in `find_genome_batches` order."""
    return jax.tree.map(lambda x: function(x) if _is_genome(x) else x, tree, is_leaf=_is_genome)


def needs_growth(state: SearchState, schema: GenomeSchema) -> Bool[Array, ""]:
    """Return whether the next `tell` needs a larger capacity or renumbered ids."""
    is_full = capacity.is_capacity_exhausted(state.genomes, schema)
    return is_full | capacity.is_id_range_exhausted(state.next_ids)


def renumber_ids(state: SearchState) -> SearchState:
    """Compact the ids on the host if their range is nearly exhausted. No result changes."""
    if not capacity.is_id_range_exhausted(state.next_ids):
        return state
    batches, next_ids = capacity.renumber_ids(*find_genome_batches(state))
    return replace(map_genome_batches(lambda _: batches.pop(0), state), next_ids=next_ids)

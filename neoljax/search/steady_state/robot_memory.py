"""The memory of each odNEAT robot: a speciated internal population, and a tabu list.

A genome is stored once, in a pool that all robots index. The robot axis of every table is last.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.stored_keys import stored_keys

RobotMask = Bool[Array, "robots"]
SlotTable = Int[Array, "slots robots"]
SlotMask = Bool[Array, "slots robots"]
EMPTY = -1


def _make_slot_mask(slot: Int[Array, "robots"], robots: RobotMask, slot_count: int) -> SlotMask:
    """Return a mask of one `slot` for each robot where `robots` is true."""
    return (jnp.arange(slot_count)[:, None] == slot[None]) & robots[None]


def _find_first_slot(mask: SlotMask) -> Int[Array, "robots"]:
    """Return each robot's first slot where `mask` is true, or the slot count if there is none."""
    return jnp.where(mask, jnp.arange(len(mask))[:, None], len(mask)).min(0)


@stored_keys(genome_index="genome", unmatched_count="idle")
class TabuList(NamedTuple):
    """Each robot's failed and evicted genomes.

    Attributes:
        genome_index: The pool index of each entry, or `EMPTY`.
        unmatched_count: Receptions since the last one that was compatible with the entry.
    """

    genome_index: SlotTable
    unmatched_count: SlotTable

    def add_genome(self, genome_index: Int[Array, "robots"], robots: RobotMask) -> "TabuList":
        """Add a genome if absent: in an empty slot, or else over the longest unmatched entry."""
        priority = jnp.where(self.genome_index == EMPTY, 2**30, self.unmatched_count)
        robots &= (self.genome_index != genome_index[None]).all(0)
        is_target = _make_slot_mask(
            _find_first_slot(priority == priority.max(0, keepdims=True)), robots, len(priority)
        )
        return TabuList(
            jnp.where(is_target, genome_index[None], self.genome_index),
            jnp.where(is_target, 0, self.unmatched_count),
        )

    def record_reception(
        self, is_compatible: SlotMask, robots: RobotMask, max_unmatched_count: int
    ) -> "TabuList":
        """Count a reception by `robots`, and remove entries that reach `max_unmatched_count`."""
        counts = jnp.where(
            robots[None],
            jnp.where(is_compatible, 0, self.unmatched_count + 1),
            self.unmatched_count,
        )
        return TabuList(
            jnp.where(counts >= max_unmatched_count, EMPTY, self.genome_index),
            jnp.minimum(counts, max_unmatched_count),
        )


@stored_keys(
    genome_index="genome",
    fitness="fitness",
    sample_count="samples",
    representative_slot="leader",
    species_size="size",
)
class InternalPopulation(NamedTuple):
    """Each robot's speciated population.

    Attributes:
        genome_index: The pool index of each member, or `EMPTY`.
        fitness: The mean of the member's `sample_count` energy samples.
        representative_slot: The slot of the representative of the member's species.
        species_size: The number of members in that species.
    """

    genome_index: SlotTable
    fitness: Float[Array, "slots robots"]
    sample_count: Float[Array, "slots robots"]
    representative_slot: SlotTable
    species_size: SlotTable

    @classmethod
    def init(cls, slot_count: int, robot_count: int) -> "InternalPopulation":
        """Return empty populations. The species size of an empty slot is 1."""
        empty = jnp.full((slot_count, robot_count), EMPTY)
        zeros = jnp.zeros(empty.shape, jnp.float32)
        return cls(empty, zeros, zeros, empty, jnp.full(empty.shape, 1))

    def match_genome(self, genome_index: Int[Array, "robots"]) -> SlotMask:
        """Return a mask of the slot, if any, that holds each robot's `genome_index`."""
        return self.genome_index == genome_index[None]

    @property
    def is_representative(self) -> SlotMask:
        """Whether each member represents its species."""
        return self.representative_slot == jnp.arange(len(self.representative_slot))[:, None]

    @property
    def selection_weight(self) -> Float[Array, "slots robots"]:
        """Each member's contribution to its species' mean shared fitness."""
        return self.fitness / jnp.square(self.species_size)

    def match_species(self, is_member: SlotMask) -> SlotMask:
        """Return a mask of the species of the one slot per robot that `is_member` selects."""
        slot = jnp.where(is_member, self.representative_slot, EMPTY - 1).max(0, keepdims=True)
        return self.representative_slot == slot

    def record_energy(self, mask: SlotMask, energy: Array) -> "InternalPopulation":
        """Average each robot's `energy` into the fitness of the members that `mask` selects."""
        sample_count = self.sample_count + mask
        mean = self.fitness + (energy[None] - self.fitness) / sample_count
        return self._replace(fitness=jnp.where(mask, mean, self.fitness), sample_count=sample_count)

    def evict_worst(
        self, protected_index: Int[Array, "robots"], robots: RobotMask
    ) -> tuple["InternalPopulation", Int[Array, "robots"]]:
        """Evict the member of lowest shared fitness from each full population of `robots`.

        The genome `protected_index` is never evicted. If a representative is, the first remaining
        member of its species replaces it.

        Returns:
            The populations, and the pool index that each robot evicted, or `EMPTY`.
        """
        shared_fitness = jnp.where(
            self.match_genome(protected_index), jnp.inf, self.fitness / self.species_size
        )
        is_evicted = _make_slot_mask(
            _find_first_slot(shared_fitness == shared_fitness.min(0, keepdims=True)),
            robots & (self.genome_index != EMPTY).all(0),
            len(shared_fitness),
        )
        is_remaining = self.match_species(is_evicted) & ~is_evicted
        representative_slot = jnp.where(
            is_remaining & (is_evicted & self.is_representative).any(0, keepdims=True),
            _find_first_slot(is_remaining)[None],
            self.representative_slot,
        )
        return InternalPopulation(
            genome_index=jnp.where(is_evicted, EMPTY, self.genome_index),
            fitness=jnp.where(is_evicted, 0.0, self.fitness),
            sample_count=jnp.where(is_evicted, 0.0, self.sample_count),
            representative_slot=jnp.where(is_evicted, EMPTY, representative_slot),
            species_size=jnp.where(is_evicted, 1, self.species_size - is_remaining),
        ), jnp.where(is_evicted, self.genome_index, EMPTY).max(0)

    def add_genome(
        self, genome_index: Int[Array, "robots"], is_compatible: SlotMask, robots: RobotMask
    ) -> "InternalPopulation":
        """Add a genome to the first species with a compatible representative, or to a new one."""
        slot, slot_count = _find_first_slot(self.genome_index == EMPTY), len(is_compatible)
        representative = _find_first_slot(is_compatible & self.is_representative)
        representative = jnp.where(representative < slot_count, representative, slot)
        is_target = _make_slot_mask(slot, robots, slot_count)
        representative_slot = jnp.where(is_target, representative[None], self.representative_slot)
        is_member = (representative_slot == representative[None]) & robots[None]
        return self._replace(
            genome_index=jnp.where(is_target, genome_index[None], self.genome_index),
            representative_slot=representative_slot,
            species_size=jnp.where(is_member, is_member.sum(0, keepdims=True), self.species_size),
        )

"""What a chunk records besides the history: species statistics, and its last generation."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.sums import compute_group_means, reduce_groups
from neoljax.experiment.generation import ask
from neoljax.experiment.state import RunState
from neoljax.search.base import AbstractSearch, SearchState, SpeciesMembership, StepInfo

NO_PARENT = -1
# A row of `Run.species_history`. `summarize_species` returns the fields after `generation`.
SPECIES_ROW = np.dtype(
    [("generation", "<i4"), ("species", "<i4"), ("size", "<i4"), ("best", "<f4"), ("mean", "<f4")]
)
SPECIES_FIELD_COUNT = 4
_SIGN_BIT = np.uint32(1 << 31)


def summarize_species(
    fitness: Float[Array, "rows"], membership: SpeciesMembership
) -> Int[Array, "fields species"]:
    """Return the bits of each slot's id, size, best finite fitness and mean finite fitness.

    Padding rows have a slot out of range. A slot without a finite fitness gets NaN.
    """
    slots, slot_count = membership.slots, membership.ids.size
    # These integers are ordered like the floats and are not negative, as `reduce_groups` requires.
    bits = fitness.view(jnp.uint32)
    ordered = jnp.where(bits < _SIGN_BIT, bits | _SIGN_BIT, ~bits) * jnp.isfinite(fitness)
    best = reduce_groups(ordered, slots, slot_count, "max")
    fields = (
        membership.ids,
        reduce_groups((slots < slot_count).astype(jnp.int32), slots, slot_count, "sum"),
        jnp.where(best < _SIGN_BIT, ~best, best ^ _SIGN_BIT),
        compute_group_means(fitness, slots, slot_count),
    )
    return jnp.stack([field.view(jnp.int32) for field in fields])


def unpack_species_rows(
    words: Int[np.ndarray, "generations fields species"], first_generation: int
) -> Int[np.ndarray, "rows 5"]:
    """Return the bits of a `SPECIES_ROW` for each non-empty slot of consecutive generations."""
    offsets, slots = np.nonzero(words[:, 1])
    rows = np.empty((offsets.size, 1 + SPECIES_FIELD_COUNT), np.int32)
    rows[:, 0], rows[:, 1:] = first_generation + offsets, words[offsets, :, slots]
    return rows


class EvaluatedGeneration(NamedTuple):
    """The genomes of one generation as they were evaluated, and what the search made of them.

    Attributes:
        population: Its `genomes` have their inherited weights and their normalization. It is a
            `SearchState` so that a `Placement` shards it like the population.
        species: Each genome's species id, or None if the search has no species.
        offspring_parents: The primary and secondary parent of each genome of the next generation,
            as in `ParentIndices`, or `NO_PARENT`. None unless the search `records_parents`.
        cell_sources: As in `ParentIndices`.
    """

    population: SearchState
    fitness: Float[Array, "population"]
    species: Int[Array, "population"] | None
    offspring_parents: Int[Array, "population 2"] | None
    cell_sources: Int[Array, "cells"] | None

    @classmethod
    def create_empty(cls, search: AbstractSearch, state: RunState) -> "EvaluatedGeneration":
        """Return a placeholder with the shapes of `state`, whose arrays may be abstract."""
        size, archive = search.population, search.get_archive(state.search)
        has_cells = search.records_parents and archive is not None
        return cls._make(
            (
                SearchState(ask(state), state.search.next_ids),
                np.zeros(size, np.float32),
                np.zeros(size, np.int32) if search.species_capacity else None,
                np.full((size, 2), NO_PARENT, np.int32) if search.records_parents else None,
                np.full(archive.fitness.shape, -1, np.int32) if archive and has_cells else None,
            )
        )

    def record_generation(
        self,
        should_record: Bool[Array, ""],
        state: RunState,
        fitness: Float[Array, "population"],
        info: StepInfo,
    ) -> "EvaluatedGeneration":
        """Replace the contents by the genomes of `state`, if `should_record` is true."""

        parents = info.parents
        if parents and (parents.cell_sources is None) != (self.cell_sources is None):
            parents = None  # a custom archive search whose elites have no recorded origin

        def copy_generation(carry: tuple[Array, EvaluatedGeneration]) -> tuple:
            population = carry[1].population.replace(genomes=ask(state))
            record = carry[1]._replace(population=population, fitness=fitness)
            if info.membership and record.species is not None:
                record = record._replace(species=info.membership.ids[info.membership.slots])
            if parents and record.offspring_parents is not None:
                secondary = jnp.where(parents.is_crossed, parents.secondary, NO_PARENT)
                record = record._replace(
                    offspring_parents=jnp.stack([parents.primary, secondary], 1, dtype=jnp.int32),
                    cell_sources=parents.cell_sources,
                )
            return jnp.bool(False), record

        # A loop of 0 or 1 iterations updates in place, whereas `lax.cond` copies in both branches.
        return lax.while_loop(lambda carry: carry[0], copy_generation, (should_record, self))[1]

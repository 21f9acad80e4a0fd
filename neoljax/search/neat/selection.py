"""Selects the parents of the next generation from a speciated population, without reading genes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.base.sums import reduce_groups
from neoljax.genome.counting import GeneCounts
from neoljax.genome.slots import read_slots
from neoljax.kernels.rows import search_sorted
from neoljax.kernels.serial import run_as_cpu_thread
from neoljax.search.genetic import Parents
from neoljax.search.neat.offspring import allocate_offspring
from neoljax.search.neat.parents import select_parents
from neoljax.search.neat.phases import PhaseState
from neoljax.search.neat.ranking import SpeciesRanking, rank_by_species
from neoljax.search.neat.settings import NEATSettings
from neoljax.search.neat.size_limit import apply_size_limit
from neoljax.search.neat.species_ids import SpeciesIds
from neoljax.search.neat.stagnation import StagnationState, update_stagnation


class SelectionState(NamedTuple):
    """The fields of `NEATState` that selection updates."""

    species_count: Int[Array, ""]
    species_ids: SpeciesIds
    species_stagnation: StagnationState
    population_stagnation: StagnationState
    threshold: Float[Array, ""]
    phase: PhaseState | None
    size_limit: Int[Array, ""] | None


class EvaluatedRows(NamedTuple):
    """A row for each evaluated genome. Padding has NaN fitness and the species `max_species`.

    With several objectives, `scores` rank the genomes. They are relative to one generation, so
    stagnation and the size limit still read `fitness`.

    Attributes:
        scores: The result of `compute_selection_scores`, or None for a single objective.
        is_on_front: The members of the Pareto front that must survive, or None likewise.
    """

    fitness: Float[Array, "population"]
    species: Int[Array, "population"]
    counts: GeneCounts
    scores: Float[Array, "population"] | None = None
    is_on_front: Bool[Array, "population"] | None = None


class Selection(NamedTuple):
    """The result of `select_generation`.

    Attributes:
        offspring_keys: The random key of each offspring.
        representative_index: The evaluated genome that represents each of the next species.
        species_count: The number of species in the evaluated generation.
        species_ids: The id of each of its species, by slot.
        all_stagnant: Whether every species was stagnant, so that the best one was retained.
    """

    state: SelectionState
    offspring_keys: Key
    parents: Parents
    representative_index: Int[Array, "species"]
    species_count: Int[Array, ""]
    species_ids: Int[Array, "species"]
    all_stagnant: Bool[Array, ""]
    exam_candidate_index: Int[Array, ""]


def _find_exam_candidate(
    ranking: SpeciesRanking, is_improved: Bool[Array, "species"]
) -> Int[Array, ""]:
    """Return the fittest genome of the species that improved, or of all if none improved."""
    fitness = jnp.where(
        is_improved | ~is_improved.any(), ranking.summarize_fitness("max"), -jnp.inf
    )
    return ranking.get_member(fitness.argmax(), 0)


@run_as_cpu_thread
def select_generation(
    key: Key,
    search: NEATSettings,
    state: SelectionState,
    rows: EvaluatedRows,
    representative_index: Int[Array, "species"],
    complexity: Float[Array, ""] | None,
) -> Selection:
    """Rank each species, allocate the offspring, and select their parents.

    Args:
        key: The generation's random key.
        search: The source of the settings.
        state: The state that the previous generation left.
        rows: The evaluated genomes. The offspring get as many rows, with the padding last.
        representative_index: The result of `assign_species`.
        complexity: The result of `compute_complexity`, or None without phased pruning.
    """
    species_indices, size_limit, phase = jnp.arange(search.max_species), None, None
    fitness = -rows.fitness if search.minimise else rows.fitness
    eligible_fitness = fitness
    if state.size_limit is not None:
        size_limit, eligible_fitness = apply_size_limit(
            state.size_limit,
            search.size_headroom,
            rows.counts.nodes + rows.counts.connections,
            fitness,
            state.population_stagnation.best_fitness,
        )
    if rows.scores is None or rows.is_on_front is None:
        front_counts = None
        ranking = fitness_ranking = rank_by_species(
            eligible_fitness, rows.species, search.max_species
        )
    else:
        is_eligible = rows.is_on_front | jnp.isfinite(eligible_fitness)
        ranking, fitness_ranking = (
            rank_by_species(jnp.where(is_eligible, x, -jnp.inf), rows.species, search.max_species)
            for x in (rows.scores, fitness)
        )
        front_counts = reduce_groups(
            rows.is_on_front.astype(jnp.int32), rows.species, search.max_species, "sum"
        )
    stagnation = update_stagnation(
        search,
        fitness_ranking,
        state.species_stagnation,
        state.population_stagnation,
        None if front_counts is None else front_counts > 0,
    )
    offspring_counts = allocate_offspring(search, ranking, stagnation.can_reproduce, front_counts)
    if state.phase is not None and complexity is not None:
        phase = search.pruning.update_phase(
            state.phase, complexity, stagnation.population_stagnation.stagnation_count
        )
        search = search.pruning.apply_phase_rates(search, phase)
    keys = random.fold(key, Stream.OFFSPRING, jnp.arange(fitness.size))
    parents = select_parents(
        random.fold(keys, Stream.PARENTS),
        search,
        ranking,
        offspring_counts,
        rows.counts.connections,
        front_counts,
    )

    if search.speciation == "2002":
        member_rank = random.integer(
            random.fold(key, Stream.REPRESENTATIVE, species_indices), ranking.member_count
        )
        representative_index = ranking.get_member(species_indices, member_rank)
    # Move the species that have offspring to the first rows, in their current order.
    ordinals = jnp.cumsum(offspring_counts > 0)
    surviving_species = search_sorted(ordinals, species_indices + 1)
    is_used = species_indices < ordinals[-1]
    species_count = (ranking.member_count > 0).sum()
    species_ids = state.species_ids.add_species(state.species_count, ranking.member_count)
    next_state = SelectionState(
        species_count=ordinals[-1],
        species_ids=species_ids.select_slots(surviving_species),
        species_stagnation=jax.tree.map(
            lambda current, initial: jnp.where(is_used, current, initial),
            read_slots(stagnation.species_stagnation, surviving_species),
            StagnationState.init(),
        ),
        population_stagnation=stagnation.population_stagnation,
        threshold=search.adjust_threshold(state.threshold, species_count),
        phase=phase,
        size_limit=size_limit,
    )
    is_improved = stagnation.species_stagnation.best_fitness > state.species_stagnation.best_fitness
    return Selection(
        state=next_state,
        offspring_keys=keys,
        parents=parents,
        representative_index=jnp.where(
            is_used, read_slots(representative_index, surviving_species), 0
        ),
        species_count=species_count,
        species_ids=species_ids.by_slot,
        all_stagnant=stagnation.all_stagnant,
        exam_candidate_index=_find_exam_candidate(fitness_ranking, is_improved),
    )

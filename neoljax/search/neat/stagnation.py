"""Tracks fitness improvement, and excludes stagnant species from reproduction."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.stored_keys import stored_keys
from neoljax.search.neat.ranking import SpeciesRanking, compute_ranks
from neoljax.search.neat.settings import NEATSettings

# A minimizing search ranks the negated fitness, and `species_fitness` refers to the original.
_STATISTIC_OF_NEGATED = {"max": "min", "min": "max", "upper-median": "lower-median"}


@stored_keys(best_fitness="record", stagnation_count="idle")
class StagnationState(NamedTuple):
    """The best fitness so far, and the number of generations since it last improved."""

    best_fitness: Float[Array, "*species"]
    stagnation_count: Int[Array, "*species"]

    @classmethod
    def init(cls, shape: tuple[int, ...] = ()) -> "StagnationState":
        """Return the state before the first generation."""
        return cls(jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, jnp.int32))

    def record_fitness(self, fitness: Float[Array, "*species"]) -> "StagnationState":
        """Return the state after a generation with this `fitness`."""
        return StagnationState(
            jnp.maximum(fitness, self.best_fitness),
            jnp.where(fitness > self.best_fitness, 0, self.stagnation_count + 1),
        )

    def reset_count(self, mask: Bool[Array, "*species"]) -> "StagnationState":
        """Set `stagnation_count` to 0 where `mask` is true."""
        return self._replace(stagnation_count=jnp.where(mask, 0, self.stagnation_count))


class StagnationResult(NamedTuple):
    """The species that may reproduce, the updated states, and whether all species stagnated."""

    can_reproduce: Bool[Array, "species"]
    species_stagnation: StagnationState
    population_stagnation: StagnationState
    all_stagnant: Bool[Array, ""]


def update_stagnation(
    search: NEATSettings,
    ranking: SpeciesRanking,
    species_state: StagnationState,
    population_state: StagnationState,
    is_on_front: Bool[Array, "species"] | None = None,
) -> StagnationResult:
    """Record a generation's fitness, and exclude the stagnant species.

    If that would exclude every species, the best is retained. If the population exceeds
    `search.population_stagnation`, only the best two are. Both cases reset their counts.
    A species that `is_on_front`, with a member of the Pareto front, is never stagnant.
    """
    statistic = search.species_fitness
    if search.minimise:
        statistic = _STATISTIC_OF_NEGATED.get(statistic, statistic)
    fitness = ranking.summarize_fitness(statistic)
    species_state = species_state.record_fitness(fitness)
    if is_on_front is not None:
        species_state = species_state.reset_count(is_on_front)
    population_state = population_state.record_fitness(ranking.fitness.max())
    # If no genome is valid, every non-empty species is viable.
    is_viable = jnp.where(ranking.valid_count.any(), ranking.valid_count, ranking.member_count) > 0
    ranks = compute_ranks(
        jnp.where(is_viable, jnp.maximum(fitness, jnp.finfo(jnp.float32).min), -jnp.inf)
    )
    can_reproduce = is_viable & (
        (species_state.stagnation_count < search.max_stagnation) | (ranks < search.species_elitism)
    )

    is_population_stagnant = (search.population_stagnation > 0) & (
        population_state.stagnation_count > search.population_stagnation
    )
    all_stagnant = ~is_population_stagnant & ~can_reproduce.any()
    should_reset = is_population_stagnant | all_stagnant
    is_retained = is_viable & (ranks < jnp.where(is_population_stagnant, 2, 1))
    if is_on_front is not None:
        is_retained |= is_on_front
    return StagnationResult(
        can_reproduce=jnp.where(should_reset, is_retained, can_reproduce),
        species_stagnation=species_state.reset_count(should_reset & is_retained),
        population_stagnation=population_state.reset_count(is_population_stagnant),
        all_stagnant=all_stagnant,
    )

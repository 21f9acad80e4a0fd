"""Real-time NEAT (Stanley, Bryant and Miikkulainen, 2005)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, probability
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.genome.innovation import reuse_known_innovations
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.serial import run_as_cpu_thread
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.search.base import SpeciesMembership, StepInfo
from neoljax.search.genetic import Parents, create_offspring
from neoljax.search.neat.parents import sample_parents
from neoljax.search.neat.ranking import rank_by_species
from neoljax.search.neat.size_limit import apply_size_limit
from neoljax.search.neat.speciation import SpeciatedSearch, assign_species
from neoljax.search.neat.species_ids import SpeciesIds
from neoljax.search.steady_state.rounds import (
    FitnessSnapshot,
    Replacement,
    SteadyStateSearch,
    SteadyStateSearchState,
)
from neoljax.tasks import Task


@stored_keys(
    score="score",
    sample_count="samples",
    species="species",
    species_ids="species_ids",
    threshold="threshold",
    crowded_count="crowded",
    ticks_since_replacement="waited",
    replacements_since_speciation="turn",
    size_limit="size_limit",
    best_fitness="best_fitness",
)
class RTNEATState(SteadyStateSearchState):
    """The state of rtNEAT.

    Attributes:
        score: The running mean of each individual's samples, which are rewards or episode returns.
        crowded_count: Genomes that joined a species beyond `threshold` at the last speciation.
        size_limit: The most genes that a parent may have, or None if there is no limit.
        best_fitness: The highest fitness of a mature individual so far, or None without a limit.
    """

    score: Float[Array, "population"]
    sample_count: Float[Array, "population"]
    species: Int[Array, "population"]
    species_ids: SpeciesIds
    threshold: Float[Array, ""]
    crowded_count: Int[Array, ""]
    ticks_since_replacement: Int[Array, ""]
    replacements_since_speciation: Int[Array, ""]
    size_limit: Int[Array, ""] | None
    best_fitness: Float[Array, ""] | None


class RTNEAT(SteadyStateSearch[RTNEATState], SpeciatedSearch[RTNEATState]):
    """Real-time NEAT: all agents act continuously, and the worst mature one is replaced in turn.

    A replacement occurs every `maturity / (population * immature_share)` ticks, rounded and at
    least 1. `nj.evolve` runs it on a JAX task, and `nj.Team` drives it from a game loop.
    """

    population: int = fixed(50, "Agents that are active at any time.", low=2, high=2**16)
    target_species: int = number(
        4, "Adjust the threshold towards this many species; 0: never.", low=0
    )
    immature_share: float = number(
        0.5, "Fraction of the agents below maturity; sets the replacement rate.", low=1e-6, high=0.9
    )
    respeciate_every: int = number(5, "Replacements between two speciations.", low=1)
    survival: float = probability(
        0.15, "Fraction of each species, best first, that may be parents."
    )
    per_tick: bool | None = fixed(
        None,
        "Score by reward per tick instead of per episode. By default, in shared environments and "
        "games.",
    )
    horizon: int = number(0, "Ticks or episodes in a score's moving average; 0: all.", low=0)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return "replacements", "immature"

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if spec.lifetime.task.agents_per_env and self.per_tick is False:
            raise UsageError(
                "search.per_tick=false needs complete episodes, but a new agent joins a shared "
                "environment in mid-episode. Remove search.per_tick."
            )

    def extend_state(self, state: SteadyStateSearchState) -> RTNEATState:
        return RTNEATState(
            **vars(state),
            score=jnp.zeros(self.population, jnp.float32),
            sample_count=jnp.zeros(self.population, jnp.float32),
            species=jnp.zeros(self.population, jnp.int32),
            species_ids=SpeciesIds.init(self.max_species, existing_count=1),
            threshold=jnp.float32(self.compatibility_threshold),
            crowded_count=jnp.int32(0),
            ticks_since_replacement=jnp.int32(0),
            replacements_since_speciation=jnp.int32(0),
            size_limit=jnp.int32(0) if self.limit_size else None,
            best_fitness=jnp.float32(-jnp.inf) if self.limit_size else None,
        )

    def reset_fitness_records(self, state: RTNEATState) -> RTNEATState:
        return replace(state, best_fitness=jnp.float32(-jnp.inf)) if self.limit_size else state

    def _is_scored_per_tick(self, task: Task) -> bool:
        default = bool(task.agents_per_env) or task.execution_mode != "jax"
        return default if self.per_tick is None else self.per_tick

    def record_tick(self, task: Task, state: RTNEATState) -> RTNEATState:
        episode = state.episodes.state
        sample, has_sample = episode.episode_return, episode.alive == 0
        if self._is_scored_per_tick(task):
            sample = jnp.where(jnp.isnan(episode.episode_return), jnp.nan, episode.reward)
            has_sample = episode.alive >= 0
        sample_count = state.sample_count + has_sample
        window = jnp.where(self.horizon > 0, jnp.minimum(sample_count, self.horizon), sample_count)
        return replace(
            state,
            score=jnp.where(has_sample, state.score + (sample - state.score) / window, state.score),
            sample_count=sample_count,
            ticks_since_replacement=state.ticks_since_replacement + 1,
        )

    def compute_fitness(self, task: Task, state: RTNEATState) -> Float[Array, "population"]:
        """Use each mean return, or the partial return of an individual in its first episode."""
        if self._is_scored_per_tick(task):
            return state.score * task.step_limit
        mean = jnp.where(state.sample_count > 0, state.score, state.episodes.state.episode_return)
        return task.compute_fitness(mean * task.episodes, task.episodes)

    def is_replacement_due(self, state: RTNEATState) -> Bool[Array, ""]:
        interval = jnp.round(self.maturity / (self.population * self.immature_share))
        return (state.ticks_since_replacement >= jnp.maximum(interval, 1)) & (
            state.age.max() >= self.maturity
        )

    def _count_members(self, species: Int[Array, "population"]) -> Int[Array, "species"]:
        return jnp.bincount(species, length=self.max_species)

    def _reassign_species(self, state: RTNEATState) -> RTNEATState:
        """Speciate with each species' first member as representative, and adjust the threshold."""
        ordinals = jnp.cumsum(self._count_members(state.species) > 0)
        first_members = jax.ops.segment_min(
            jnp.arange(self.population), ordinals[state.species] - 1, self.max_species
        )
        first_members = jnp.minimum(first_members, self.population - 1)
        species, _, crowded_count = assign_species(
            self, state.genomes, state.genomes[first_members], ordinals[-1], state.threshold
        )
        member_counts = self._count_members(species)
        species_ids = state.species_ids.select_slots(state.species[first_members])
        return replace(
            state,
            species=species,
            species_ids=species_ids.add_species(ordinals[-1], member_counts),
            threshold=self.adjust_threshold(state.threshold, (member_counts > 0).sum()),
            crowded_count=crowded_count,
        )

    def find_worst_index(
        self,
        fitness: Float[Array, "population"],
        species: Int[Array, "population"],
        is_mature: Bool[Array, "population"],
    ) -> Int[Array, ""]:
        """Return the mature individual of lowest shared fitness. An invalid one ranks lowest."""
        is_valid = is_mature & jnp.isfinite(fitness)
        # Shifted to be non-negative. Halving keeps the difference of two finite values finite.
        shifted = fitness / 2 - jnp.where(is_valid, fitness, 0.0).min(initial=0.0) / 2
        shared_fitness = jnp.where(is_valid, shifted / self._count_members(species)[species], -1.0)
        return jnp.where(is_mature, shared_fitness, jnp.inf).argmin()

    @run_as_cpu_thread
    def _select_parents(
        self,
        key: Key,
        fitness: Float[Array, "population"],
        is_mature: Bool[Array, "population"],
        species: Int[Array, "population"],
        connection_counts: Int[Array, "population"],
    ) -> tuple[Int[Array, ""], Int[Array, "1"], Key, Parents]:
        """Return the lane to replace, and the species, the key and the parents of its offspring."""
        lane = self.find_worst_index(fitness, species, is_mature)
        is_replaced = jnp.arange(self.population) == lane
        can_reproduce = is_mature & jnp.isfinite(fitness) & ~is_replaced
        # If no other individual can reproduce, the replaced one is the parent.
        fitness = jnp.where(
            can_reproduce.any(),
            jnp.where(can_reproduce, fitness, jnp.nan),
            jnp.where(is_replaced, 0.0, jnp.nan),
        )
        ranking = rank_by_species(fitness, species, self.max_species)
        species_weights = ranking.mean_fitness / 2 - jnp.nanmin(fitness, initial=0.0) / 2
        parent_species = random.sample_weighted_index(
            random.fold(key, Stream.SPECIES)[None], species_weights, ranking.valid_count > 0
        )
        keys = random.fold(key, Stream.OFFSPRING)[None]
        parent_keys = random.fold(keys, Stream.PARENTS)
        parents = sample_parents(
            parent_keys, self, self.survival, ranking, parent_species, connection_counts
        )
        return lane, parent_species, keys, parents

    def replace_individual(
        self, key: Key, schema: GenomeSchema, task: Task, state: RTNEATState
    ) -> Replacement[RTNEATState]:
        state = lax.cond(
            state.replacements_since_speciation == 0, self._reassign_species, lambda x: x, state
        )
        genomes, is_mature = state.genomes, state.age >= self.maturity
        fitness = jnp.where(is_mature, self.compute_fitness(task, state), jnp.nan)
        if state.size_limit is not None and state.best_fitness is not None:
            gene_counts = genomes.nodes.count + genomes.links.count
            size_limit, fitness = apply_size_limit(
                state.size_limit, self.size_headroom, gene_counts, fitness, state.best_fitness
            )
            best_fitness = jnp.maximum(state.best_fitness, fitness.max())
            state = replace(state, size_limit=size_limit, best_fitness=best_fitness)
        lane, species, keys, parents = self._select_parents(
            key, fitness, is_mature, state.species, genomes.links.count
        )
        offspring, next_ids, blocked_counts = create_offspring(
            keys, self, schema, genomes, parents, state.next_ids
        )
        offspring = reuse_known_innovations(offspring, genomes, state.next_ids)
        state = replace(
            state,
            genomes=genomes.set_rows(lane, offspring[0]),
            next_ids=next_ids,
            score=state.score.at[lane].set(0.0),
            sample_count=state.sample_count.at[lane].set(0.0),
            species=state.species.at[lane].set(species[0]),
            ticks_since_replacement=jnp.int32(0),
            replacements_since_speciation=(state.replacements_since_speciation + 1)
            % self.respeciate_every,
        )
        return Replacement(state, lane, blocked_counts[0])

    def compute_fitness_snapshot(self, task: Task, state: RTNEATState) -> FitnessSnapshot:
        is_mature = state.age >= self.maturity
        info = StepInfo(
            blocked=state.round.blocked_count,
            species=(self._count_members(state.species) > 0).sum(),
            threshold=state.threshold,
            crowded=state.crowded_count,
            metrics={"immature": (~is_mature).sum() / self.population},
            membership=SpeciesMembership(state.species, state.species_ids.by_slot),
        )
        return FitnessSnapshot(self.compute_fitness(task, state), is_mature, info)

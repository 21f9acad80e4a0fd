"""Online, distributed NEAT (Silva, Urbano, Correia and Christensen, 2015)."""

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, probability, subcomponent
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import compute_finite_mean
from neoljax.genome.crossover import Crossover
from neoljax.genome.distance import Distance
from neoljax.genome.genes import Genome, select_rows
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.search.base import StepInfo
from neoljax.search.genetic import Parents, create_offspring, pair_parents
from neoljax.search.steady_state.robot_memory import (
    EMPTY,
    InternalPopulation,
    RobotMask,
    SlotMask,
    SlotTable,
    TabuList,
)
from neoljax.search.steady_state.rounds import (
    FitnessSnapshot,
    Replacement,
    SteadyStateSearch,
    SteadyStateSearchState,
)
from neoljax.tasks import Task
from neoljax.tasks.swarm import MAX_ROBOTS, Swarm

_BATCH_SIZE = 128  # pool genomes in one distance computation


@stored_keys(
    pool="pool",
    active_index="active",
    is_compatible="alike",
    internal_population="store",
    tabu="tabu",
    mean_energy="energy",
)
class ODNEATState(SteadyStateSearchState):
    """The state of odNEAT.

    Attributes:
        pool: Every genome that an internal population or a tabu list refers to.
        active_index: The pool index of each robot's active genome.
        is_compatible: Whether each robot's active genome is within the threshold of each pool
            genome. Only active genomes are transmitted, so no other distance is needed.
        mean_energy: Each robot's mean energy in the current round.
    """

    pool: Genome
    active_index: Int[Array, "robots"]
    is_compatible: Bool[Array, "robots pool"]
    internal_population: InternalPopulation
    tabu: TabuList
    mean_energy: Float[Array, "robots"]


def _update_env_state(state: ODNEATState, **changes: Array) -> ODNEATState:
    """Replace fields of the swarm's state, and reset the time so that the episode never ends."""
    episode = state.episodes.state
    episode = episode._replace(
        env_state=episode.env_state._replace(**changes), time=jnp.zeros_like(episode.time)
    )
    return replace(state, episodes=state.episodes._replace(state=episode))


class ODNEAT(SteadyStateSearch[ODNEATState]):
    """Online, distributed NEAT: each robot of an `nj.tasks.Swarm` evolves its own controllers.

    A robot keeps an internal population, receives the active genomes of the robots in radio range,
    and replaces its controller once that is mature and has no energy left.
    """

    population: int = fixed(5, "Number of robots; equal to `task.robots`.", low=2, high=MAX_ROBOTS)
    store_size: int = fixed(40, "Genomes in each robot's internal population.", low=2, high=256)
    tabu_size: int = fixed(50, "Genomes in each robot's tabu list.", low=1, high=256)
    tabu_patience: int = number(
        50, "Consecutive dissimilar receptions that expire a tabu entry.", low=1, high=2**29
    )
    compatibility_threshold: float = number(3.0, "Distance below which genomes are similar.", low=0)
    distance: Distance = subcomponent(Distance(weight=0.4))
    add_node: float = probability(0.03, "Probability of splitting a link with a new node.")
    add_link: float = probability(0.05, "Probability of adding a link.")
    delete_node: float = probability(0.0, "Probability of deleting a hidden node.")
    delete_link: float = probability(0.0, "Probability of deleting a link.")
    crossover: Crossover = subcomponent(Crossover(rate=0.25))
    random_share: float = probability(0.0, "Fraction of replacements that are random genomes.")

    @property
    def metric_names(self) -> tuple[str, ...]:
        return "replacements", "energy", "stored", "tabu", "groups"

    @property
    def stored_genome_count(self) -> int:
        required_count = self.population * (self.store_size + self.tabu_size) + 1
        return -(-required_count // _BATCH_SIZE) * _BATCH_SIZE

    def estimate_memory_bytes(self, schema: GenomeSchema) -> int:
        return 4 * self.population * self.stored_genome_count

    def validate(self, spec: EvaluationSpec) -> None:
        if not isinstance(spec.lifetime.task, Swarm):
            raise UsageError(
                "search=odneat needs robots with energy and radios, which the task "
                f"{type(spec.lifetime.task).__name__} lacks. Choose the task navigation or "
                "aggregation, or subclass nj.tasks.Swarm."
            )
        super().validate(spec)

    def _compute_compatibility(
        self, pool: Genome, genome: Genome, used_count: Array | int
    ) -> Bool[Array, "pool"]:
        """Return whether one genome is compatible with each of the first `used_count` of `pool`."""

        def process_batch(batch_index: Array, is_compatible: Array) -> Array:
            start = batch_index * _BATCH_SIZE
            batch = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, _BATCH_SIZE), pool)
            is_within = self.distance(batch, genome)[:, 0] < self.compatibility_threshold
            return lax.dynamic_update_slice_in_dim(is_compatible, is_within, start, 0)

        return lax.fori_loop(
            0,
            -(-used_count // _BATCH_SIZE),
            process_batch,
            jnp.zeros(self.stored_genome_count, bool),
        )

    def extend_state(self, state: SteadyStateSearchState) -> ODNEATState:
        robots, tabu_shape = jnp.arange(self.population), (self.tabu_size, self.population)
        pool = state.genomes[jnp.minimum(jnp.arange(self.stored_genome_count), self.population - 1)]
        population = InternalPopulation.init(self.store_size, self.population)
        return ODNEATState(
            **vars(state),
            pool=pool,
            active_index=robots,
            is_compatible=lax.map(
                lambda index: self._compute_compatibility(pool, pool[index[None]], self.population),
                robots,
            ),
            internal_population=population.add_genome(
                robots, population.is_representative, robots >= 0
            ),
            tabu=TabuList(jnp.full(tabu_shape, EMPTY), jnp.zeros(tabu_shape, jnp.int32)),
            mean_energy=jnp.zeros(self.population, jnp.float32),
        )

    def prepare_tick(self, key: Key, state: ODNEATState) -> ODNEATState:
        """Let each robot transmit with its active species' fraction of the selection weight."""
        population = state.internal_population
        is_active_species = population.match_species(population.match_genome(state.active_index))
        active_weight = jnp.where(is_active_species, population.selection_weight, 0.0).sum(0)
        total_weight = population.selection_weight.sum(0)
        rate = jnp.where(
            total_weight > 0, active_weight / total_weight, 1 / population.is_representative.sum(0)
        )
        is_transmitting = random.bernoulli(random.fold(key, jnp.arange(self.population)), rate)
        return _update_env_state(state, is_transmitting=is_transmitting)

    def _get_compatibility(
        self, state: ODNEATState, sender: Int[Array, "robots"], genome_index: SlotTable
    ) -> SlotMask:
        """Return whether each robot's `genome_index` entries are compatible with its sender."""
        index = sender[None] * self.stored_genome_count + jnp.maximum(genome_index, 0)
        return state.is_compatible.ravel().at[index].get(mode="promise_in_bounds") & (
            genome_index != EMPTY
        )

    def _store_genome(
        self, state: ODNEATState, sender: Int[Array, "robots"], robots: RobotMask
    ) -> tuple[InternalPopulation, TabuList]:
        """Add each sender's active genome to the populations of `robots`. Evictions become tabu."""
        population, evicted = state.internal_population.evict_worst(state.active_index, robots)
        is_compatible = self._get_compatibility(state, sender, population.genome_index)
        return (
            population.add_genome(state.active_index[sender], is_compatible, robots),
            state.tabu.add_genome(evicted, evicted != EMPTY),
        )

    def receive_genome(
        self,
        state: ODNEATState,
        sender: Int[Array, "robots"],
        robots: RobotMask,
        energy: Float[Array, "robots"],
    ) -> ODNEATState:
        """Deliver the active genome and the `energy` of one `sender` to each of `robots`.

        The genome is stored unless it is already present or is compatible with a tabu entry.
        """
        genome_index = state.active_index[sender]
        is_tabu = self._get_compatibility(state, sender, state.tabu.genome_index)
        should_store = (
            robots & ~state.internal_population.match_genome(genome_index).any(0) & ~is_tabu.any(0)
        )
        state = replace(
            state, tabu=state.tabu.record_reception(is_tabu, robots, self.tabu_patience)
        )
        population, tabu = lax.cond(
            should_store.any(),
            lambda: self._store_genome(state, sender, should_store),
            lambda: (state.internal_population, state.tabu),
        )
        population = population.record_energy(
            population.match_genome(genome_index) & robots[None], energy[sender]
        )
        return replace(state, internal_population=population, tabu=tabu)

    def record_tick(self, task: Task, state: ODNEATState) -> ODNEATState:
        """Deliver the tick's messages in sender order, and record each robot's own energy."""
        env_state, indices = state.episodes.state.env_state, jnp.arange(self.population)

        def find_next_sender(previous_sender: Array) -> Array:
            is_pending = (env_state.message_age == 0) & (indices[:, None] > previous_sender[None])
            return jnp.where(is_pending, indices[:, None], self.population).min(0)

        def deliver_messages(
            carry: tuple[Array, InternalPopulation, TabuList],
        ) -> tuple[Array, InternalPopulation, TabuList]:
            sender, population, tabu = carry
            has_message = sender < self.population
            updated = self.receive_genome(
                replace(state, internal_population=population, tabu=tabu),
                jnp.where(has_message, sender, 0),
                has_message,
                env_state.energy,
            )
            return find_next_sender(sender), updated.internal_population, updated.tabu

        _, population, tabu = lax.while_loop(
            lambda carry: carry[0].min() < self.population,
            deliver_messages,
            (find_next_sender(jnp.full_like(indices, -1)), state.internal_population, state.tabu),
        )
        return replace(
            state,
            internal_population=population.record_energy(
                population.match_genome(state.active_index), env_state.energy
            ),
            tabu=tabu,
            mean_energy=state.mean_energy
            + (env_state.energy - state.mean_energy) / state.round.tick_count,
        )

    def _has_failed(self, state: ODNEATState) -> RobotMask:
        return (state.episodes.state.env_state.energy <= 0) & (state.age >= self.maturity)

    def is_replacement_due(self, state: ODNEATState) -> Bool[Array, ""]:
        return self._has_failed(state).any()

    def _select_parents(self, key: Key, population: InternalPopulation) -> Parents:
        """Sample a species of one robot's `population`, and run two binary tournaments in it."""
        member = random.sample_weighted_index(
            key, population.selection_weight, population.genome_index != EMPTY
        )
        is_member = population.representative_slot == population.representative_slot[member]
        slots = random.sample_masked_index(
            random.fold(key, jnp.arange(4).reshape(2, 2)),
            jnp.broadcast_to(is_member, (2, 2, self.store_size)),
        )
        fitness = population.fitness
        winners = jnp.where(fitness[slots[1]] > fitness[slots[0]], slots[1], slots[0])
        indices, fitness = population.genome_index[winners], fitness[winners]
        return Parents(
            *pair_parents(
                key[None], self.crossover.rate, indices[:1], indices[1:], fitness[1:] > fitness[:1]
            )
        )

    def replace_individual(
        self, key: Key, schema: GenomeSchema, task: Task, state: ODNEATState
    ) -> Replacement[ODNEATState]:
        robot, indices = self._has_failed(state).argmax(), jnp.arange(self.population)
        key = random.fold(key, robot)
        parents = self._select_parents(
            key, jax.tree.map(lambda x: x[:, robot], state.internal_population)
        )
        keys = random.fold(key, Stream.OFFSPRING)[None]
        offspring, next_ids, blocked_counts = create_offspring(
            keys, self, schema, state.pool, parents, state.next_ids
        )
        offspring = select_rows(
            random.bernoulli(random.fold(keys, Stream.RANDOM_GENOME_MASK), self.random_share),
            self.sample_random_genomes(keys, schema, offspring.capacity),
            offspring,
        )

        # Find the first pool row that no robot refers to. `EMPTY` indexes the extra last element.
        used_rows = jnp.concatenate(
            [state.internal_population.genome_index, state.tabu.genome_index]
        ).ravel()
        row = jnp.zeros(self.stored_genome_count + 1, bool).at[used_rows].set(True)[:-1].argmin()
        pool = state.pool.set_rows(row, offspring[0])
        active_index = state.active_index.at[robot].set(row)
        matches = self._compute_compatibility(
            pool, offspring, jnp.maximum(used_rows.max(), row) + 1
        )
        state = replace(
            state,
            genomes=pool[active_index],
            next_ids=next_ids,
            pool=pool,
            active_index=active_index,
            is_compatible=state.is_compatible.at[robot]
            .set(matches)
            .at[:, row]
            .set(matches[active_index]),
            tabu=state.tabu.add_genome(state.active_index, indices == robot),
        )
        population, tabu = self._store_genome(state, indices, indices == robot)
        state = _update_env_state(
            replace(state, internal_population=population, tabu=tabu),
            energy=state.episodes.state.env_state.energy.at[robot].set(
                cast(Swarm, task).first_energy
            ),
        )
        return Replacement(state, robot, blocked_counts[0])

    def compute_fitness(self, task: Task, state: ODNEATState) -> Float[Array, "robots"]:
        """Use the mean energy that each robot has recorded for its active genome."""
        is_active = state.internal_population.match_genome(state.active_index)
        return jnp.where(is_active, state.internal_population.fitness, 0.0).max(0)

    def compute_fitness_snapshot(self, task: Task, state: ODNEATState) -> FitnessSnapshot:
        def count_per_robot(mask: Array) -> Array:
            return mask.sum() / self.population

        population, env_state = state.internal_population, state.episodes.state.env_state
        info = StepInfo(
            blocked=state.round.blocked_count,
            species=jnp.round(count_per_robot(population.is_representative)).astype(jnp.int32),
            threshold=self.compatibility_threshold,
            metrics={
                "energy": compute_finite_mean(state.mean_energy),
                "stored": count_per_robot(population.genome_index != EMPTY),
                "tabu": count_per_robot(state.tabu.genome_index != EMPTY),
                "groups": cast(Swarm, task).count_groups(env_state).astype(jnp.float32),
            },
        )
        return FitnessSnapshot(self.compute_fitness(task, state), state.age > 0, info)

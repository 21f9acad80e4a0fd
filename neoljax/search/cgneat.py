"""Content-generating NEAT (Hastings, Guha and Stanley, 2009): items are selected by their use."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, probability
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import compute_finite_mean
from neoljax.genome.genes import Genome, select_rows
from neoljax.genome.innovation import NextIds
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import GenomeCollection, SearchState, StepInfo
from neoljax.search.genetic import Parents, create_offspring, pair_parents
from neoljax.search.parent_selection import Search
from neoljax.tasks import Task

ORIGIN_STARTER, ORIGIN_BRED, ORIGIN_POOL, ORIGIN_RANDOM = range(4)
PerEvent = Int[Array, "events"]


@stored_keys(fitness="fitness", can_reproduce="breeds", is_archived="archived")
class ItemUsage(NamedTuple):
    """The usage statistics of the item in each inventory slot. An empty slot has fitness 0."""

    fitness: Int[Array, "players slots"]
    can_reproduce: Bool[Array, "players slots"]
    is_archived: Bool[Array, "players slots"]

    def reset_slots(
        self, players: PerEvent, slots: PerEvent, *, is_filled: bool, can_reproduce: Array | bool
    ) -> "ItemUsage":
        """Mark slots as empty or as holding a new item. Out-of-range slots are ignored."""
        return ItemUsage(
            self.fitness.at[players, slots].set(int(is_filled)),
            self.can_reproduce.at[players, slots].set(can_reproduce),
            self.is_archived.at[players, slots].set(False),
        )


@stored_keys(
    origin="origin",
    held_genomes="held",
    usage="usage",
    spawn_pool="pool",
    archive="archive",
    archived_count="archived",
    preference_score="liking",
)
class CGNEATState(SearchState):
    """The state of cgNEAT. `genomes` holds one spawned item for each player.

    Attributes:
        origin: The `ORIGIN_*` constant of each spawned item.
        held_genomes: The inventories, with a player's slot in row `player * slots + slot`.
        archive: A ring buffer of the latest archived items.
        archived_count: The number of items archived so far, including overwritten ones.
        preference_score: A scripted player's score for each held item, or -inf for an empty slot.
            Parent selection never reads it.
    """

    origin: Int[Array, "players"]
    held_genomes: Genome
    usage: ItemUsage
    spawn_pool: Genome
    archive: Genome
    archived_count: Int[Array, ""]
    preference_score: Float[Array, "players slots"]


class CGNEAT(Search[CGNEATState]):
    """Content-generating NEAT: evolves game items, whose fitness is how much players use them.

    `nj.Content` drives it from a game. In `nj.evolve`, scripted players use the items that score
    highest on the task.
    """

    population: int = fixed(16, "Number of players.", low=1, high=2**16)
    slots: int = fixed(3, "Items that a player can hold.", low=1, high=64)
    pool_size: int = fixed(16, "Genomes in the spawning pool.", low=1, high=2**16)
    pool_share: float = probability(0.1, "Fraction of spawns that are sampled from the pool.")
    random_share: float = probability(0.1, "Fraction of spawns that are random genomes.")
    most_fitness: int = number(1000, "Maximum fitness of an item.", low=1, high=2**24)
    archive_from: int = number(800, "Fitness at which an item is archived.", low=2)
    add_node: float = probability(0.1, "Probability of splitting a link with a new node.")
    add_link: float = probability(0.2, "Probability of adding a link.")
    archive_size: int = fixed(256, "Scripted: the latest archived items kept.", low=1, high=2**16)
    shots: int = number(10, "Scripted: uses of the preferred item per round.", low=0, high=2**24)
    whim: float = probability(0.0, "Scripted: probability that a player acts randomly in a round.")

    @property
    def has_collections(self) -> bool:
        return True

    @property
    def records_parents(self) -> bool:
        return False  # parents come from the inventories

    @property
    def metric_names(self) -> tuple[str, ...]:
        return "bred_mean", "archived"

    @property
    def stored_genome_count(self) -> int:
        return self.population * self.slots + self.pool_size + self.archive_size

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.pool_share + self.random_share > 1:
            raise UsageError(
                f"search.pool_share={self.pool_share} and search.random_share={self.random_share} "
                "must sum to at most 1. Lower one."
            )

    def check_schedule(self, keys: Collection[str], fitness_keys: Collection[str]) -> None:
        for key in fitness_keys:
            raise UsageError(
                f"{key} cannot be scheduled with search=cgneat, whose scripted players score each "
                "item only once. Set it to one value, or choose another search."
            )

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> CGNEATState:
        """Spawn a starter item for each player, and fill the spawning pool with random genomes."""
        state, shape = super().init(key, schema, capacity), (self.population, self.slots)
        pool_keys = random.fold(key, Stream.SPAWN_POOL, jnp.arange(self.pool_size))
        return CGNEATState(
            **vars(state),
            spawn_pool=self.sample_random_genomes(pool_keys, schema, capacity),
            origin=jnp.full(self.population, ORIGIN_STARTER),
            held_genomes=state.genomes[jnp.zeros(self.population * self.slots, jnp.int32)],
            usage=ItemUsage(jnp.zeros(shape, jnp.int32), *[jnp.zeros(shape, bool)] * 2),
            archive=state.genomes[jnp.zeros(self.archive_size, jnp.int32)],
            archived_count=jnp.int32(0),
            preference_score=jnp.full(shape, -jnp.inf, jnp.float32),
        )

    def record_use(
        self, usage: ItemUsage, players: PerEvent, slots: PerEvent, use_count: Array
    ) -> tuple[ItemUsage, Bool[Array, "events"]]:
        """Raise each used item's fitness by `use_count`, and lower its player's other items' by it.

        Returns:
            The updated usage, and whether each event's item now enters the archive.
        """
        fitness, is_used = usage.fitness[players], jnp.arange(self.slots)[None] == slots[:, None]
        fitness = jnp.clip(
            fitness + jnp.where(is_used, use_count, -use_count), 1, self.most_fitness
        ) * (fitness > 0)
        should_archive = (
            (fitness >= self.archive_from)
            & usage.can_reproduce[players]
            & ~usage.is_archived[players]
        )
        return usage._replace(
            fitness=usage.fitness.at[players].set(fitness),
            is_archived=usage.is_archived.at[players].max(should_archive),
        ), should_archive.any(1)

    def assign_items(
        self,
        state: CGNEATState,
        players: PerEvent,
        slots: PerEvent,
        items: Genome,
        origin: PerEvent,
    ) -> CGNEATState:
        """Overwrite inventory slots with `items`. Out-of-range slots are ignored."""
        rows = jnp.where(
            slots < self.slots, players * self.slots + slots, len(state.held_genomes.nodes.id)
        )
        usage = state.usage.reset_slots(
            players, slots, is_filled=True, can_reproduce=origin != ORIGIN_STARTER
        )
        return replace(state, held_genomes=state.held_genomes.set_rows(rows, items), usage=usage)

    def select_parents(self, keys: Key, usage: ItemUsage) -> Parents:
        """Sample held items that can reproduce, with probability proportional to their fitness."""
        fitness, can_reproduce = usage.fitness.ravel(), usage.can_reproduce.ravel()
        first, second = (
            random.sample_weighted_index(random.fold(keys, stream), fitness, can_reproduce)
            for stream in (Stream.ITEM_PARENT_1, Stream.ITEM_PARENT_2)
        )
        return Parents(
            *pair_parents(
                keys, self.crossover.rate, first, second, fitness[second] > fitness[first]
            )
        )

    def spawn_items(
        self, keys: Key, schema: GenomeSchema, state: CGNEATState
    ) -> tuple[Genome, Int[Array, "items"], NextIds, Int[Array, ""]]:
        """Create an item for each key: an offspring, a copy from the pool or a random genome.

        Returns:
            The items, their `ORIGIN_*` constants, the next ids and the blocked mutation count.
        """
        sample = random.uniform(random.fold(keys, Stream.ITEM_ORIGIN))
        origin = jnp.where(
            (sample < self.random_share + self.pool_share) | ~state.usage.can_reproduce.any(),
            ORIGIN_POOL,
            ORIGIN_BRED,
        )
        origin = jnp.where(sample < self.random_share, ORIGIN_RANDOM, origin)
        parents = self.select_parents(random.fold(keys, Stream.PARENTS), state.usage)
        parents = parents._replace(mutates=origin == ORIGIN_BRED)
        items, next_ids, blocked_counts = create_offspring(
            keys, self, schema, state.held_genomes, parents, state.next_ids
        )
        pool_indices = random.integer(random.fold(keys, Stream.SPAWN_POOL_INDEX), self.pool_size)
        items = select_rows(origin == ORIGIN_POOL, state.spawn_pool[pool_indices], items)
        items = select_rows(
            origin == ORIGIN_RANDOM, self.sample_random_genomes(keys, schema, items.capacity), items
        )
        return items, origin, next_ids, blocked_counts.sum()

    def _simulate_players(
        self, key: Key, state: CGNEATState, fitness: Float[Array, "players"]
    ) -> CGNEATState:
        """Replace each player's worst item by a better spawn, then use the player's best item."""
        players = jnp.arange(self.population)
        spawn_score = jnp.where(jnp.isfinite(fitness), fitness, -3e38)
        keys = random.fold(key, players)
        noise = random.uniform(random.fold(keys[:, None], jnp.arange(self.slots + 1)[None]))
        is_random = random.bernoulli(keys, self.whim)[:, None]

        def randomize_scores(scores: Array) -> Array:
            return jnp.where(is_random & (scores > -jnp.inf), noise[:, : scores.shape[1]], scores)

        # If the spawn itself scores lowest, the slot is out of range and nothing is replaced.
        worst_slots = randomize_scores(
            jnp.concatenate([state.preference_score, spawn_score[:, None]], 1)
        ).argmin(1)
        state = self.assign_items(state, players, worst_slots, state.genomes, state.origin)
        scores = state.preference_score.at[players, worst_slots].set(spawn_score)
        best_slots = randomize_scores(scores).argmax(1)
        usage, should_archive = self.record_use(
            state.usage, players, best_slots, jnp.asarray(self.shots)
        )
        positions = state.archived_count + jnp.cumsum(should_archive) - 1
        count = state.archived_count + should_archive.sum()
        is_retained = should_archive & (positions >= count - self.archive_size)
        archive = state.archive.set_rows(
            jnp.where(is_retained, positions % self.archive_size, self.archive_size),
            state.held_genomes[players * self.slots + best_slots],
        )
        return replace(
            state, usage=usage, preference_score=scores, archive=archive, archived_count=count
        )

    def tell(
        self, key: Key, schema: GenomeSchema, state: CGNEATState, outcome: Outcome
    ) -> tuple[CGNEATState, StepInfo]:
        """Simulate one round of scripted players, who score items by fitness, and spawn again."""
        bred_mean = compute_finite_mean(
            jnp.where(state.origin == ORIGIN_BRED, outcome.fitness, jnp.nan)
        )
        state = self._simulate_players(
            random.fold(key, Stream.SCRIPTED_PLAYERS), state, outcome.fitness
        )
        keys = random.fold(key, Stream.OFFSPRING, jnp.arange(self.population))
        items, origin, next_ids, blocked_count = self.spawn_items(keys, schema, state)
        metrics = {"bred_mean": bred_mean, "archived": state.archived_count.astype(jnp.float32)}
        state = replace(state, genomes=items, origin=origin, next_ids=next_ids)
        return state, StepInfo(blocked_count, metrics=metrics)

    def get_collections(self, task: Task, state: CGNEATState) -> dict[str, GenomeCollection]:
        fitness, rows = state.usage.fitness.ravel(), jnp.arange(self.archive_size)
        return {
            "held": GenomeCollection(state.held_genomes, fitness, fitness > 0),
            "archive": GenomeCollection(
                state.archive, jnp.full_like(rows, self.archive_from), rows < state.archived_count
            ),
        }

"""Novelty (Lehman and Stanley, 2011): the mean distance to the nearest other behaviours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, get_setting_values
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import compute_finite_mean
from neoljax.genome.genes import Genome
from neoljax.lifetime.descriptors import is_known_descriptor
from neoljax.search.base import GenomeCollection
from neoljax.search.neighbors import compute_mean_neighbor_distances
from neoljax.tasks import Task

NOVELTY_METRIC_NAMES = "mean_novelty", "archive_size", "archive_discarded"
_TASK_BEHAVIOR = "behaviour"


def expand_descriptor_names(names: Sequence[str], behavior_count: int) -> tuple[str, ...]:
    """Replace `behaviour` with `behavior_count` indexed names, and remove duplicates."""
    task_names = [f"behaviour{index}" for index in range(behavior_count)]
    groups = (task_names if name == _TASK_BEHAVIOR else [name] for name in names)
    return tuple(dict.fromkeys(name for group in groups for name in group))


@stored_keys(
    genomes="genomes",
    fitness="fitness",
    novelty="novelty",
    generation="generation",
    behaviors="behaviours",
)
class NoveltyEntries(NamedTuple):
    """Genomes with the values that they had when they were evaluated."""

    genomes: Genome
    fitness: Float[Array, "rows"]
    novelty: Float[Array, "rows"]
    generation: Int[Array, "rows"]
    behaviors: Float[Array, "rows descriptors"]


@stored_keys(
    entries="entries",
    key="key",
    generation="generation",
    candidate_count="candidate_count",
    mean_novelty="mean_novelty",
)
class NoveltyState(NamedTuple):
    """The archive, whose first `size` rows are in use.

    Attributes:
        generation: The number of generations scored so far.
        candidate_count: The number of genomes chosen for the archive so far.
        mean_novelty: The mean of the last generation scored.
    """

    entries: NoveltyEntries
    key: Key
    generation: Int[Array, ""]
    candidate_count: Int[Array, ""]
    mean_novelty: Float[Array, ""]

    @property
    def size(self) -> Int[Array, ""]:
        """The number of archived genomes."""
        return jnp.minimum(self.candidate_count, self.entries.fitness.size)

    def get_metrics(self) -> dict[str, Array]:
        """Return the value of each of `NOVELTY_METRIC_NAMES`."""
        values = self.mean_novelty, self.size, self.candidate_count - self.size
        return dict(zip(NOVELTY_METRIC_NAMES, map(jnp.float32, values), strict=True))

    def to_collection(self, descriptor_names: Sequence[str]) -> GenomeCollection:
        """Return the archive as an entry of `run.kept`."""
        genomes, fitness, novelty, generation, behaviors = self.entries
        columns = dict(zip(descriptor_names, behaviors.T, strict=True))
        columns |= {"novelty": novelty, "generation": generation}
        return GenomeCollection(genomes, fitness, jnp.arange(fitness.size) < self.size, columns)


@struct.dataclass
class Novelty:
    """The settings `search.novelty.*`, which apply if `search.objectives` has `novelty`.

    A genome's novelty is the mean Euclidean distance from its `descriptors` to those of the nearest
    `neighbors` among the rest of its generation and the archive.
    """

    descriptors: tuple[str, ...] = fixed(
        (_TASK_BEHAVIOR,),
        "The descriptors that distances are measured in. `behaviour` is all of the task's.",
    )
    neighbors: int = fixed(15, "Nearest behaviours that novelty averages over.", low=1, high=256)
    additions: int = fixed(4, "Genomes archived in each generation; 0 disables the archive.", low=0)
    admission: str = fixed(
        "novel", "Which genomes are archived: the most novel, or any.", choices=("novel", "random")
    )
    archive_limit: int = fixed(1000, "Most genomes in the archive.", low=1, high=2**20)
    replacement: str = fixed(
        "oldest",
        "What a full archive does: replace its oldest entries, keep a uniform sample of all "
        "additions (`reservoir`), or accept no more (`none`).",
        choices=("oldest", "reservoir", "none"),
    )

    @property
    def row_count(self) -> int:
        """The length of the archive's arrays."""
        return self.archive_limit if self.additions else 1

    def resolve_descriptors(self, task: Task) -> Self:
        """Replace `behaviour` in `descriptors` with the names of the values that `task` returns."""
        names = expand_descriptor_names(self.descriptors, task.behaviour_size)
        return replace(self, descriptors=names)

    def validate_settings(self, task: Task, population: int) -> None:
        """Raise `UsageError` unless the settings agree with each other and with the arguments."""
        setting = f"search.novelty.descriptors={','.join(self.descriptors)}"
        if _TASK_BEHAVIOR in self.descriptors and not task.behaviour_size:
            fix = "Define `behaviour` and `behaviour_size` in a JAX task, or name descriptors of "
            fix += "the network: links, hidden, radius, or one from nj.register_descriptor."
            if task.execution_mode == "external":
                fix = "Name the columns that you pass to `tell`, as in x,y."
            raise UsageError(f"{setting} needs the task's behaviour, but it has none. {fix}")
        if not (names := self.resolve_descriptors(task).descriptors):
            raise UsageError(f"{setting} is empty. Name a descriptor, such as behaviour or links.")
        for name in names:
            if name in ("fitness", "novelty", "generation"):
                raise UsageError(
                    f"{setting} has {name}, which is another column of the archive. Register the "
                    "descriptor under another name."
                )
            if not is_known_descriptor(name) and task.execution_mode != "external":
                raise UsageError(
                    f"{setting} has the unknown descriptor {name!r}. Choose from behaviour, "
                    "behaviour0, behaviour1, ..., links, hidden and radius, or add it with "
                    "nj.register_descriptor under a lower-case name."
                )
        for key, bound in ("population", population), ("novelty.archive_limit", self.archive_limit):
            if self.additions > bound:
                raise UsageError(
                    f"search.novelty.additions={self.additions} exceeds search.{key}={bound}. "
                    f"Set it to at most {bound}."
                )

    def validate_unused(self, objectives: Sequence[str]) -> None:
        """Raise `UsageError` for a changed setting, given `objectives` without `novelty`."""
        for name, value in get_setting_values(self).items():
            if value != getattr(Novelty, name):
                text = ",".join(value) if isinstance(value, tuple) else value
                raise UsageError(
                    f"search.novelty.{name}={text} has no effect with search.objectives="
                    f"{','.join(objectives)}. Add the objective novelty, or omit the setting."
                )

    def init_archive(self, key: Key, genomes: Genome) -> NoveltyState:
        """Return an empty archive with the capacity of `genomes`. `descriptors` is resolved."""
        indices, zeros = (jnp.zeros(self.row_count, x) for x in (jnp.int32, jnp.float32))
        behaviors = jnp.full((self.row_count, len(self.descriptors)), jnp.nan, jnp.float32)
        entries = NoveltyEntries(genomes[indices], zeros, zeros, indices, behaviors)
        key = random.fold(key, Stream.NOVELTY_ARCHIVE)
        return NoveltyState(entries, key, jnp.int32(0), jnp.int32(0), jnp.float32(0))

    def score_generation(
        self,
        state: NoveltyState,
        genomes: Genome,
        fitness: Float[Array, "population"],
        behaviors: Float[Array, "population descriptors"],
    ) -> tuple[NoveltyState, Float[Array, "population"]]:
        """Return the next archive, and each genome's novelty before any of them was archived.

        A genome whose fitness or behaviour is not finite gets NaN, and is no one's neighbor.
        """
        points = jnp.where(jnp.isfinite(fitness)[:, None], behaviors, jnp.nan)
        points = jnp.concatenate([points, state.entries.behaviors])
        novelty = compute_mean_neighbor_distances(points, fitness.size, self.neighbors)
        if self.additions:
            generation = jnp.full(fitness.size, state.generation)
            entries = NoveltyEntries(genomes, fitness, novelty, generation, behaviors)
            state = self._add_entries(state, entries)
        mean = compute_finite_mean(novelty)
        return state._replace(generation=state.generation + 1, mean_novelty=mean), novelty

    def _add_entries(self, state: NoveltyState, entries: NoveltyEntries) -> NoveltyState:
        """Archive up to `additions` of the valid `entries`."""
        priority, limit = entries.novelty, self.archive_limit
        if self.admission == "random":
            indices = jnp.arange(priority.size)
            priority = random.uniform(random.fold(state.key, state.generation, indices))
        priority = jnp.where(jnp.isfinite(entries.novelty), priority, -jnp.inf)
        priority, sources = jax.lax.top_k(priority, self.additions)
        is_valid, ranks = jnp.isfinite(priority), jnp.arange(self.additions)
        targets = ordinals = state.candidate_count + ranks
        if self.replacement == "oldest":
            targets = ordinals % limit
        elif self.replacement == "reservoir":  # Vitter's algorithm R
            keys = random.fold(state.key, Stream.REPLACEMENT, ordinals)
            targets = jnp.where(ordinals < limit, ordinals, random.integer(keys, ordinals + 1))
        # An out-of-range target is dropped. Of equal targets, only the last is written.
        targets = jnp.where(is_valid, targets, limit)
        last_ranks = jnp.zeros(limit, jnp.int32).at[targets].max(ranks, mode="drop")
        targets = jnp.where(last_ranks[targets] == ranks, targets, limit)
        entries = jax.tree.map(
            lambda stored, new: stored.at[targets].set(new[sources], mode="drop"),
            state.entries,
            entries,
        )
        candidate_count = state.candidate_count + is_valid.sum()
        return state._replace(entries=entries, candidate_count=candidate_count)

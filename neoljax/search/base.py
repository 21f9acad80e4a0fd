"""The interface of a search, and the types that its methods return."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from flax import struct
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.component import Component
from neoljax.base.fields import fixed
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.sums import MAX_TERMS, compute_finite_mean
from neoljax.genome.attributes import Gene
from neoljax.genome.genes import Genome
from neoljax.genome.innovation import NextIds
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.tasks import Task

if TYPE_CHECKING:
    from neoljax.search.quality_diversity.archive import ArchiveState


ChampionSource = Literal["recent", "archive", "mean", "means"]


@stored_keys(genomes="genomes", next_ids="next_ids", objective_state="objective_state")
class SearchState(struct.PyTreeNode):
    """The state that a search carries between generations.

    A subclass adds its own fields. Every `Genome` in them is resized with the population, and
    every array is saved in checkpoints.

    Attributes:
        genomes: The genomes to evaluate next, with a leading axis of size `population`.
        next_ids: The next unused node id and innovation number.
        objective_state: What `Search.compute_selection_scores` carries between generations, or
            None if `search.objectives` is `fitness`.
    """

    genomes: Genome
    next_ids: NextIds
    objective_state: Any = struct.field(default=None, kw_only=True)

    def get_lifetime_index(self, generation: Int[Array, ""]) -> Int[Array, ""]:
        """Return the index of the training lifetime on which `generation` is evaluated."""
        return generation


class SpeciesMembership(NamedTuple):
    """The species of an evaluated generation.

    Attributes:
        slots: Each genome's species, as an index into `ids`.
        ids: The id of the species in each slot, which is the same in every generation.
    """

    slots: Int[Array, "population"]
    ids: Int[Array, "species"]


class ParentIndices(NamedTuple):
    """The parents of each offspring, as indices into the evaluated genomes or the archive's cells.

    Attributes:
        primary: The parent whose structure the offspring inherits.
        secondary: The second parent. It applies only where `is_crossed` is true.
        is_crossed: Whether the offspring results from crossover.
        cell_sources: For a search with an archive, the evaluated genome that each cell received
            in this generation, or -1 if the cell is unchanged. Otherwise None.
    """

    primary: Int[Array, "population"]
    secondary: Int[Array, "population"]
    is_crossed: Bool[Array, "population"]
    cell_sources: Int[Array, "cells"] | None = None


class StepInfo(NamedTuple):
    """Diagnostics of one generation. The first five fields are the history columns of their names.

    Attributes:
        blocked: The number of mutations dropped because a genome was at capacity.
        species: The number of species in the evaluated generation.
        threshold: The compatibility threshold that separated those species.
        crowded: The number of genomes assigned to a species beyond the threshold, because the
            species limit was reached.
        rescued: Whether every species was stagnant, so that the best one was retained.
        metrics: A scalar for each of the search's `metric_names`.
        exam_candidate_index: The genome to evaluate on the task's exam. None selects the fittest.
        membership: The species of the evaluated genomes, if `species_capacity` is not 0.
        parents: The parents of the next generation, if `records_parents` is true.
    """

    blocked: Int[Array, ""]
    species: Int[Array, ""] | int = 1
    threshold: Float[Array, ""] | float = 0.0
    crowded: Int[Array, ""] | int = 0
    rescued: Bool[Array, ""] | bool = False
    metrics: dict[str, Array] | None = None
    exam_candidate_index: Int[Array, ""] | None = None
    membership: SpeciesMembership | None = None
    parents: ParentIndices | None = None


class GenomeCollection(NamedTuple):
    """Genomes that become one entry of `run.kept`. Rows where `is_present` is false are unused.

    `columns` holds further arrays with the same leading axis, by name.
    """

    genomes: Genome
    fitness: Float[Array, "genomes"]
    is_present: Bool[Array, "genomes"]
    columns: dict[str, Array] | None = None


class ChampionCandidates(NamedTuple):
    """Genomes among which the champion is selected, with their fitness and generation."""

    genomes: Genome
    fitness: Float[Array, "candidates"]
    generation: Int[Array, "candidates"]


class AbstractSearch[S: SearchState](Component):
    """The base class of searches, generic in the state type `S`.

    `init` and `tell` are pure functions that run under `jax.jit` and `jax.vmap`. The other members
    declare capabilities, so that callers need not test the type of a search.

    Attributes:
        can_add_genes: Whether it adds nodes or connections. If not, genomes get minimal padding.
        can_shard_population: Whether `state.genomes` may be sharded across devices, because `tell`
            adds no floats across genomes.
        is_steady_state: Whether it replaces one individual at a time, in its own episode loop.
        has_weighted_mean: Whether `compute_mean_fitness` differs from the arithmetic mean.
        fitness_bound_names: The settings that bound the fitness, in its units.
    """

    can_add_genes: ClassVar[bool] = False
    can_shard_population: ClassVar[bool] = False
    is_steady_state: ClassVar[bool] = False
    has_weighted_mean: ClassVar[bool] = False
    fitness_bound_names: ClassVar[tuple[str, ...]] = ()

    population: int = fixed(150, "Genomes in every generation.", low=2, high=MAX_TERMS)

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> SearchState:
        """Create the state of the first generation.

        Args:
            key: A scalar random key.
            schema: The inputs, outputs and gene attributes of the genomes.
            capacity: The padded number of nodes and of connections in each genome.

        Returns:
            A state with `population` genomes. It has the type `S`, except in a steady-state
            search, whose `extend_state` completes it.
        """
        raise NotImplementedError

    def tell(
        self, key: Key, schema: GenomeSchema, state: S, outcome: Outcome
    ) -> tuple[S, StepInfo]:
        """Advance the search by one generation.

        Args:
            key: A scalar random key, different in each generation.
            schema: The schema that `init` received.
            state: The state whose `genomes` were evaluated.
            outcome: Their results. `outcome.fitness` has shape `(population,)`, and a value that
                is not finite marks an invalid genome.

        Returns:
            The next state, with the structure, shapes and dtypes of `state`, and the diagnostics
            of the evaluated generation.
        """
        raise NotImplementedError

    def validate(self, spec: EvaluationSpec) -> None:
        """Raise `UsageError` if the settings contradict each other or `spec`."""

    def prepare_for_lifetime(self, episode_count: int) -> Self:
        """Return the search with any setting for one episode converted to one for a lifetime."""
        return self

    def resolve_for_task(self, task: Task) -> Self:
        """Return the search with the values that `task` gives to any setting that refers to it."""
        return self

    def check_new_run(self) -> None:
        """Raise `UsageError` for settings that only a stored run may have."""

    def check_schedule(self, keys: Collection[str], fitness_keys: Collection[str]) -> None:
        """Raise `UsageError` if the search cannot follow a schedule.

        Args:
            keys: The dotted keys of the scheduled settings.
            fitness_keys: Those of `keys` on which a genome's fitness depends.
        """

    def reset_fitness_records(self, state: S) -> S:
        """Discard the stored fitness values that later generations are compared with.

        A schedule calls it before each generation in which a genome's fitness would differ from
        the previous one's. It runs under `jax.jit`, and must keep the shapes and dtypes of `state`.
        """
        return state

    @property
    def adds_connections(self) -> bool:
        """Whether, with its settings, it connects the inputs that a sparse start leaves out."""
        return False

    @property
    def has_collections(self) -> bool:
        """Whether `get_collections` returns any, so that results need the full state."""
        return False

    @property
    def species_capacity(self) -> int:
        """The number of slots in `StepInfo.membership`, or 0 if the population has no species."""
        return 0

    @property
    def records_parents(self) -> bool:
        """Whether `tell` returns `StepInfo.parents`, from which lineages are traced."""
        return False

    @property
    def descriptor_names(self) -> tuple[str, ...]:
        """The descriptors that `tell` reads from `outcome.descriptors`, in order."""
        return ()

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The history columns that the search adds, which are the keys of `StepInfo.metrics`."""
        return ()

    @property
    def stored_genome_count(self) -> int:
        """The number of genomes that it holds besides the population, for memory estimates."""
        return 0

    @property
    def minimizes_fitness(self) -> bool:
        """Whether `tell` selects the lowest fitness instead of the highest."""
        return False

    @property
    def depends_on_fitness_offset(self) -> bool:
        """Whether adding a constant to every fitness changes the selection."""
        return False

    @property
    def champion_source(self) -> ChampionSource:
        """The source of the champion: recent generations, an archive, or one or several means."""
        return "recent"

    def estimate_memory_bytes(self, schema: GenomeSchema) -> int:
        """Estimate the memory that the search needs besides its genomes."""
        return 0

    def compute_mean_fitness(
        self, state: S, fitness: Float[Array, "population"]
    ) -> Float[Array, ""]:
        """Return the history column `mean` for the `fitness` of `state.genomes`."""
        return compute_finite_mean(fitness)

    def get_champion_candidates(
        self, schema: GenomeSchema, state: S, mean_fitness: Array, generation: Array, count: int
    ) -> ChampionCandidates:
        """Return the champion candidates. Required unless `champion_source` is `recent`.

        Args:
            schema: The schema that `init` received.
            state: The state that `tell` returned.
            mean_fitness: The scalar mean fitness of the evaluated generation.
            generation: The scalar index of that generation.
            count: The maximum number of candidates.
        """
        raise NotImplementedError

    def get_collections(self, task: Task, state: S) -> dict[str, GenomeCollection]:
        """Return the genome collections of `run.kept`, by name."""
        return {}

    def get_archive(self, state: S) -> "ArchiveState | None":
        """Return the quality-diversity archive in `state`, if the search has one."""
        return None

    def get_archive_generations(self, state: S) -> Int[Array, "rows"] | None:
        """Return the generation that evaluated each row of its archive or novelty archive."""
        archive = self.get_archive(state)
        return archive.generation if archive else None

    def get_audited_genes(self, schema: GenomeSchema) -> dict[str, Gene]:
        """Return the scalar genes that the audit examines at the end of a run, by name."""
        return {}

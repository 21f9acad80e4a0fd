"""`Search`, a genetic search that selects parents by fitness or by other objectives."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, subcomponent
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import (
    GenomeCollection,
    SearchState,
    StepInfo,
)
from neoljax.search.genetic import GeneticSearch, Parents, create_offspring, record_parents
from neoljax.search.novelty import NOVELTY_METRIC_NAMES, Novelty
from neoljax.search.objectives import (
    DEFAULT_OBJECTIVES,
    FrontState,
    Objective,
    ObjectiveState,
    get_descriptors,
    list_descriptor_names,
    measure_objectives,
    score_objectives,
    validate_objectives,
)
from neoljax.tasks import Task


class Search[S: SearchState](GeneticSearch[S]):
    """The base class of custom searches.

    Override `select` to choose parents; crossover and mutation follow the `search.*` settings. To
    carry more state than the population, return a subclass of `SearchState` from `init`, and
    override `tell` with a method that calls `offspring`.
    """

    objectives: tuple[str, ...] = fixed(
        DEFAULT_OBJECTIVES,
        "What selection ranks by: fitness, novelty, links and hidden (both minimized), or a "
        "descriptor (`-name` minimizes it). Several rank by NSGA-II's fronts and crowding.",
    )
    front_limit: int = fixed(
        100, "Most genomes stored from the Pareto front, the least crowded first.", low=1
    )
    novelty: Novelty = subcomponent(Novelty())

    @property
    def supports_objectives(self) -> bool:
        """Whether `tell` calls `compute_selection_scores`. If yours does, set this to True."""
        return type(self).tell is Search.tell and not self.is_steady_state

    @property
    def is_multi_objective(self) -> bool:
        """Whether `objectives` has several entries, so that the run has a Pareto front."""
        return len(self.objectives) > 1

    @property
    def _uses_novelty(self) -> bool:
        return "novelty" in self.objectives

    @property
    def _parsed_objectives(self) -> list[Objective]:
        is_minimized = self.minimizes_fitness
        return [Objective.parse_text(x, minimizes_fitness=is_minimized) for x in self.objectives]

    @property
    def _front_row_count(self) -> int:
        return min(self.front_limit, self.population) * self.is_multi_objective

    @property
    def records_parents(self) -> bool:
        return self.can_add_genes and not self.is_steady_state

    @property
    def has_collections(self) -> bool:
        return self.is_multi_objective or self._uses_novelty

    @property
    def descriptor_names(self) -> tuple[str, ...]:
        names = list_descriptor_names(self._parsed_objectives)
        return tuple(dict.fromkeys(names + self.novelty.descriptors * self._uses_novelty))

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("front_size",) * self.is_multi_objective + NOVELTY_METRIC_NAMES * self._uses_novelty

    @property
    def stored_genome_count(self) -> int:
        return self._front_row_count + self.novelty.row_count * self._uses_novelty

    def resolve_for_task(self, task: Task) -> Self:
        if not self._uses_novelty:
            return self
        return replace(self, novelty=self.novelty.resolve_descriptors(task))

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.objectives != DEFAULT_OBJECTIVES and not self.supports_objectives:
            raise UsageError(
                f"{type(self).__name__} cannot select by search.objectives="
                f"{','.join(self.objectives)}. Use search=neat, or omit search.objectives. If "
                "your own `tell` calls `compute_selection_scores`, set "
                "`supports_objectives = True` in its class."
            )
        validate_objectives(self.objectives, spec)
        if self.front_limit != Search.front_limit and not self.is_multi_objective:
            raise UsageError(
                f"search.front_limit={self.front_limit} has no effect with search.objectives="
                f"{self.objectives[0]}. Add an objective, or omit search.front_limit."
            )
        if self._uses_novelty:
            self.novelty.validate_settings(spec.lifetime.task, self.population)
        else:
            self.novelty.validate_unused(self.objectives)

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> SearchState:
        state, front, archive = super().init(key, schema, capacity), None, None
        if self.objectives == DEFAULT_OBJECTIVES:
            return state
        if self.is_multi_objective:
            front = FrontState.init(state.genomes, self._parsed_objectives, self._front_row_count)
        if self._uses_novelty:
            archive = self.novelty.init_archive(key, state.genomes)
        return replace(state, objective_state=ObjectiveState(front, archive))

    def get_collections(self, task: Task, state: S) -> dict[str, GenomeCollection]:
        front, archive = state.objective_state or (None, None)
        collections = {"pareto_front": front.to_collection()} if front else {}
        if archive:
            names = self.novelty.resolve_descriptors(task).descriptors
            collections["novelty_archive"] = archive.to_collection(names)
        return collections

    def get_archive_generations(self, state: S) -> Int[Array, "rows"] | None:
        archive = state.objective_state and state.objective_state.novelty
        return archive.entries.generation if archive else super().get_archive_generations(state)

    def compute_selection_scores(
        self, schema: GenomeSchema, state: S, outcome: Outcome
    ) -> tuple[S, Float[Array, "population"]]:
        """Score the evaluated genomes by `objectives`. Call it once in `tell`, before `offspring`.

        Args:
            schema: The genome schema that `tell` received.
            state: The state whose `genomes` were evaluated.
            outcome: Their results.

        Returns:
            `state` with its Pareto front and novelty archive updated, and scores of which higher is
            better, with -inf where the fitness or an objective is not finite. A single objective
            gives its values, negated if it is minimized. Several give distinct scores in (0, 1], in
            the order of NSGA-II: by front, and within a front by descending crowding distance.
            Of genomes with equal objectives, all but one rank after every distinct genome.

        Raises:
            UsageError: If `outcome` lacks a descriptor, or `state` lacks `objective_state`.
        """
        if self.objectives == DEFAULT_OBJECTIVES:
            fitness = -outcome.fitness if self.minimizes_fitness else outcome.fitness
            return state, jnp.where(jnp.isfinite(fitness), fitness, -jnp.inf)
        if state.objective_state is None:
            raise UsageError(
                f"search.objectives={','.join(self.objectives)} needs the `objective_state` of "
                f"`super().init(...)`, which {type(state).__name__} lacks. Create it as "
                f"{type(state).__name__}(**vars(state), ...), and update it with `replace`."
            )
        objectives, genomes, fitness = self._parsed_objectives, state.genomes, outcome.fitness
        front, archive = state.objective_state
        values = get_descriptors(self.descriptor_names, outcome)
        if archive:
            behaviors = jnp.stack([values[x] for x in self.novelty.descriptors], 1, dtype="float32")
            archive, novelty = self.novelty.score_generation(archive, genomes, fitness, behaviors)
            values["novelty"] = novelty
        values["fitness"] = fitness
        values = measure_objectives(objectives, genomes, values, schema.output_count)
        front, scores = score_objectives(objectives, values, genomes, fitness, front)
        return replace(state, objective_state=ObjectiveState(front, archive)), scores

    def get_objective_metrics(self, state: S) -> dict[str, Array]:
        """Return the history columns of `objectives`, after `compute_selection_scores`."""
        front, archive = state.objective_state or (None, None)
        metrics = {"front_size": jnp.float32(front.size)} if front else {}
        return metrics | (archive.get_metrics() if archive else {})

    def select(self, keys: Key, fitness: Float[Array, "population"]) -> Parents:
        """Choose the parents of the next generation.

        Args:
            keys: A random key for each offspring, of shape `(population,)`.
            fitness: The fitness of each evaluated genome, with -inf for an invalid one. With
                other `objectives`, it is the scores of `compute_selection_scores`.

        Returns:
            Indices into the evaluated generation, each array of shape `(population,)`.
        """
        raise NotImplementedError

    def tell(
        self, key: Key, schema: GenomeSchema, state: S, outcome: Outcome
    ) -> tuple[S, StepInfo]:
        """Advance the search by one generation: by default, call `select` and then `offspring`.

        An override that supports `search.objectives` calls `compute_selection_scores` and sets
        `supports_objectives = True`. Its `init` keeps the fields of `super().init(...)`, as
        `MyState(**vars(state), ...)` does.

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
        keys = random.fold(key, Stream.OFFSPRING, jnp.arange(self.population))
        state, scores = self.compute_selection_scores(schema, state, outcome)
        parents = self.select(random.fold(keys, Stream.PARENTS), scores)
        return self.offspring(keys, schema, state, state.genomes, parents)

    def offspring(
        self, keys: Key, blueprint: GenomeSchema, state: S, pool: Genome, parents: Parents
    ) -> tuple[S, StepInfo]:
        """Create the next generation by crossover and mutation.

        Args:
            keys: A random key for each offspring, of shape `(population,)`.
            blueprint: The genome schema that `tell` received.
            state: The state to update.
            pool: Any number of genomes, with the capacity of `state.genomes`.
            parents: Indices into `pool`, each array of shape `(population,)`.

        Returns:
            The result of `tell`: `state` with new `genomes` and `next_ids`, and the diagnostics.

        Raises:
            UsageError: If an array in `parents` does not have the shape of `keys`.
        """
        genomes, next_ids, blocked_counts = create_offspring(
            keys, self, blueprint, pool, parents, state.next_ids
        )
        info = StepInfo(blocked_counts.sum(), metrics=self.get_objective_metrics(state) or None)
        archive = self.get_archive(state)
        if pool is (archive or state).genomes:  # the origin of any other pool is unknown
            info = info._replace(parents=record_parents(parents, keys.size, len(pool.nodes.id)))
        return replace(state, genomes=genomes, next_ids=next_ids), info

"""NEAT's state, and the step from one generation to the next."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.genome.copying import copy_genomes
from neoljax.genome.counting import count_genes
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.serial import pad_rows
from neoljax.lifetime.spec import Outcome
from neoljax.search.base import SearchState, SpeciesMembership, StepInfo
from neoljax.search.genetic import create_offspring, record_parents
from neoljax.search.neat.phases import PhaseState, compute_complexity
from neoljax.search.neat.selection import EvaluatedRows, SelectionState, select_generation
from neoljax.search.neat.settings import NEATSettings
from neoljax.search.neat.speciation import assign_species
from neoljax.search.neat.species_ids import SpeciesIds
from neoljax.search.neat.stagnation import StagnationState


@stored_keys(
    species_count="species",
    species_ids="species_ids",
    representatives="representatives",
    species_stagnation="species_progress",
    population_stagnation="progress",
    threshold="threshold",
    phase="phase",
    size_limit="size_limit",
)
class NEATState(SearchState):
    """The state of NEAT: the genomes to evaluate, and the species of their parents.

    Attributes:
        species_count: The number of species, which fill the first of `max_species` rows of
            `species_ids`, `representatives` and `species_stagnation`, oldest first.
        threshold: The current compatibility threshold.
        phase: The state of phased pruning, or None if `pruning.phased` is false.
        size_limit: The most genes that a parent may have, or None if there is no limit.
    """

    species_count: Int[Array, ""]
    species_ids: SpeciesIds
    representatives: Genome
    species_stagnation: StagnationState
    population_stagnation: StagnationState
    threshold: Float[Array, ""]
    phase: PhaseState | None
    size_limit: Int[Array, ""] | None


class NEAT(NEATSettings[NEATState]):
    """NeuroEvolution of Augmenting Topologies (Stanley and Miikkulainen, 2002).

    Evolves weights and topology together. Genomes compete within species, which gives a new
    structure time to be optimized. The constructor's keywords are the `search.*` settings.
    """

    can_shard_population: ClassVar[bool] = True
    supports_objectives = True

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> NEATState:
        state = super().init(key, schema, capacity)
        return NEATState(
            **vars(state),
            species_count=jnp.int32(0),
            species_ids=SpeciesIds.init(self.max_species),
            representatives=state.genomes[jnp.zeros(self.max_species, jnp.int32)],
            species_stagnation=StagnationState.init((self.max_species,)),
            population_stagnation=StagnationState.init(),
            threshold=jnp.float32(self.compatibility_threshold),
            phase=PhaseState.init(state.genomes) if self.pruning.phased else None,
            size_limit=jnp.int32(0) if self.limit_size and not self.pruning.phased else None,
        )

    def reset_fitness_records(self, state: NEATState) -> NEATState:
        return state.replace(
            species_stagnation=StagnationState.init((self.max_species,)),
            population_stagnation=StagnationState.init(),
        )

    def _create_rows(
        self,
        state: NEATState,
        outcome: Outcome,
        scores: Float[Array, "population"],
        species: Int[Array, "population"],
    ) -> EvaluatedRows:
        """Return the input of `select_generation`. A single objective replaces the fitness."""
        fitness, ranking = -scores if self.minimise else scores, []
        if self.is_multi_objective:
            fitness = jnp.where(jnp.isfinite(scores), outcome.fitness, jnp.nan)
            # Like NSGA-II, which keeps as many parents as it creates offspring.
            is_on_front = state.objective_state.front.get_member_mask(
                self.population, self.population // 2
            )
            ranking = [pad_rows(scores, jnp.nan), pad_rows(is_on_front, False)]
        return EvaluatedRows(
            pad_rows(fitness, jnp.nan),
            pad_rows(species, self.max_species),
            count_genes(state.genomes),
            *ranking,
        )

    def tell(
        self, key: Key, schema: GenomeSchema, state: NEATState, outcome: Outcome
    ) -> tuple[NEATState, StepInfo]:
        """Speciate the evaluated generation and create the next. Non-finite fitness ranks last."""
        genomes = state.genomes
        species, representative_index, crowded_count = assign_species(
            self, genomes, state.representatives, state.species_count, state.threshold
        )
        state, scores = self.compute_selection_scores(schema, state, outcome)
        rows = self._create_rows(state, outcome, scores, species)
        complexity = compute_complexity(genomes) if self.pruning.phased else None
        selection = select_generation(
            key,
            self.replace(population=rows.fitness.size),
            SelectionState._make(getattr(state, name) for name in SelectionState._fields),
            rows,
            representative_index,
            complexity,
        )
        keys, parents = jax.tree.map(
            lambda x: x[: self.population], (selection.offspring_keys, selection.parents)
        )
        phase, metrics = selection.state.phase, self.get_objective_metrics(state)
        search = self if phase is None else self.pruning.apply_phase_rates(self, phase)
        offspring, next_ids, blocked_counts = create_offspring(
            keys, search, schema, genomes, parents, state.next_ids
        )
        if phase is not None and complexity is not None:
            offspring, next_ids = self.pruning.prune_nodes(
                keys, schema, offspring, phase.is_pruning & parents.mutates, next_ids
            )
            metrics |= {"complexity": complexity, "pruning": jnp.float32(phase.is_pruning)}

        indices = selection.representative_index
        representatives = copy_genomes(
            jnp.ones(self.max_species, bool), genomes, indices, state.representatives, indices
        )
        next_state = state.replace(
            genomes=offspring,
            next_ids=next_ids,
            representatives=representatives,
            **selection.state._asdict(),
        )
        return next_state, StepInfo(
            blocked=blocked_counts.sum(),
            species=selection.species_count,
            threshold=state.threshold,
            crowded=crowded_count,
            rescued=selection.all_stagnant,
            metrics=metrics,
            membership=SpeciesMembership(species, selection.species_ids),
            parents=record_parents(parents, self.population, self.population),
            exam_candidate_index=selection.exam_candidate_index
            if "fitness" in self.objectives
            else None,
        )

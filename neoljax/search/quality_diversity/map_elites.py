"""MAP-Elites (Mouret and Clune, 2015), over any genome that mutation can change."""

from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp

from neoljax.base import random
from neoljax.base.fields import subcomponent
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.genome.crossover import Crossover
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import Outcome
from neoljax.search.base import SearchState, StepInfo
from neoljax.search.genetic import Parents, pair_parents
from neoljax.search.parent_selection import Search
from neoljax.search.quality_diversity.archive import ArchiveSearch, ArchiveState


@stored_keys(elites="elites")
class MAPElitesState(SearchState):
    """The genomes to evaluate, and the archive."""

    elites: ArchiveState


class MAPElites(ArchiveSearch[MAPElitesState], Search[MAPElitesState]):
    """Keeps the best genome in each cell of a grid, and mutates uniformly sampled elites.

    The settings `x`, `y` and `z` are the axes of the grid, each an `nj.Axis`, and `cvt`, an
    `nj.CVT`, replaces the grid with Voronoi cells. The result is in `run.archive`.
    """

    can_shard_population: ClassVar[bool] = True

    crossover: Crossover = subcomponent(Crossover(rate=0.0))

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> MAPElitesState:
        state = Search.init(self, key, schema, capacity)
        return MAPElitesState(**vars(state), elites=self.init_archive(state.genomes))

    def tell(
        self, key: Key, schema: GenomeSchema, state: MAPElitesState, outcome: Outcome
    ) -> tuple[MAPElitesState, StepInfo]:
        insertion = self.add_to_archive(state.elites, state.genomes, outcome)
        elites = insertion.elites
        keys = random.fold(key, Stream.OFFSPRING, jnp.arange(self.population))
        first, second = (
            elites.sample_cells(random.fold(keys, stream))
            for stream in (Stream.PRIMARY_PARENT, Stream.SECONDARY_PARENT)
        )
        is_second_better = elites.fitness[second] > elites.fitness[first]
        parents = Parents(*pair_parents(keys, self.crossover.rate, first, second, is_second_better))
        state, info = self.offspring(
            keys, schema, replace(state, elites=elites), elites.genomes, parents
        )
        return state, info._replace(
            metrics=self.compute_archive_metrics(elites),
            parents=info.parents and info.parents._replace(cell_sources=insertion.source_indices),
        )

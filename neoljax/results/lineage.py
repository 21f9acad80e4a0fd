"""The ancestors of an individual, and the pedigree from which they are selected."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from neoljax.experiment.plan import Cell
from neoljax.experiment.records import NO_PARENT, EvaluatedGeneration
from neoljax.genome.genes import Genome
from neoljax.results.collection import Collection


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Lineage(Collection):
    """An individual and its ancestors, the earliest generation first and the individual last.

    `table` has the further columns `index`, the genome's position in its generation, and `species`
    if the search has species. `parent` is the row of the primary parent, whose structure the
    genome inherited. With `both_parents`, `other_parent` is the row of the second parent in
    crossover. Both are -1 where there is none.
    """

    def _summarize_fields(self) -> dict[str, object]:
        generations = self.arrays["generation"]
        return {"generations": f"{generations[0]}-{generations[-1]}"} | super()._summarize_fields()


class _Members(NamedTuple):
    """Some genomes of one generation. An id is `generation * population + index`."""

    ids: Int[np.ndarray, "rows"]
    parent_ids: Int[np.ndarray, "rows parents"]
    genomes: Genome
    columns: dict[str, np.ndarray]

    def select_rows(self, rows: np.ndarray) -> "_Members":
        """Return a copy of `rows`, without the padding that all of their genomes have."""
        members = jax.tree.map(lambda x: x[rows], self)
        return members._replace(genomes=members.genomes.trim_padding())


class Pedigree:
    """The evaluated genomes that can still have descendants, and their ancestors.

    The others are discarded whenever the number of stored genomes has doubled.

    Args:
        population: The number of genomes in each generation.
        parent_count: 1 to follow primary parents, or 2 to follow second parents too.
    """

    def __init__(self, population: int, parent_count: int) -> None:
        self._population, self._parent_count = population, parent_count
        self._generations: dict[int, _Members] = {}
        self._next_parent_ids = np.full((population, parent_count), NO_PARENT, np.int64)
        self._cell_ids: np.ndarray | None = None  # of the elites of an archive
        self._generation_count, self._stored_count, self._max_stored_count = 0, 0, population

    def __len__(self) -> int:
        return self._stored_count

    def _create_members(self, evaluated: EvaluatedGeneration) -> _Members:
        ids = self._generation_count * self._population + np.arange(self._population)
        columns = {"fitness": np.asarray(evaluated.fitness)}
        if evaluated.species is not None:
            columns["species"] = np.asarray(evaluated.species)
        return _Members(ids, self._next_parent_ids, evaluated.population.genomes, columns)

    def add_generation(self, evaluated: EvaluatedGeneration) -> None:
        """Add the next generation, whose arrays are on the host."""
        members = self._create_members(evaluated)
        pool_ids = members.ids
        if evaluated.cell_sources is not None:
            sources = np.asarray(evaluated.cell_sources)
            previous_ids = NO_PARENT if self._cell_ids is None else self._cell_ids
            pool_ids = self._cell_ids = np.where(sources < 0, previous_ids, members.ids[sources])
        parents = np.asarray(evaluated.offspring_parents)[:, : self._parent_count]
        self._next_parent_ids = np.where(parents == NO_PARENT, NO_PARENT, pool_ids[parents])
        live_ids = self._next_parent_ids if self._cell_ids is None else self._cell_ids
        members = members.select_rows(np.isin(members.ids, live_ids))
        self._generations[self._generation_count] = members
        self._generation_count += 1
        self._stored_count += members.ids.size
        if self._stored_count > self._max_stored_count:
            self._retain_ancestors(live_ids)

    def _retain_ancestors(self, ids: np.ndarray) -> None:
        """Discard every genome that is neither one of `ids` nor an ancestor of one."""
        for generation, members in reversed(list(self._generations.items())):
            if not (is_retained := np.isin(members.ids, ids)).any():
                del self._generations[generation]
                continue
            if not is_retained.all():
                members = self._generations[generation] = members.select_rows(is_retained)
            ids = np.union1d(ids[ids < generation * self._population], members.parent_ids)
        self._stored_count = sum(members.ids.size for members in self._generations.values())
        self._max_stored_count = 2 * self._stored_count + self._population

    def extract_lineage(self, cell: Cell, evaluated: EvaluatedGeneration, index: int) -> Lineage:
        """Return the lineage of genome `index` of the next generation, and discard all others."""
        descendant = self._create_members(evaluated).select_rows(np.array([index]))
        self._generations[self._generation_count] = descendant
        self._retain_ancestors(descendant.ids)
        blocks = self._generations.values()
        node_count, connection_count = np.max([x.genomes.capacity for x in blocks], 0).tolist()
        ids, parent_ids, genomes, columns = jax.tree.map(
            lambda *arrays: np.concatenate(arrays),
            *(x._replace(genomes=x.genomes.resize((node_count, connection_count))) for x in blocks),
        )
        generations, columns["index"] = np.divmod(ids, self._population)
        parent_rows = np.where(parent_ids == NO_PARENT, NO_PARENT, ids.searchsorted(parent_ids))
        columns |= zip(("parent", "other_parent"), parent_rows.T, strict=False)
        fitness = columns.pop("fitness")
        return Lineage.from_genomes(
            cell, np.arange(ids.size), genomes, fitness, generations, columns
        )

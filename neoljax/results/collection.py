"""Sets of genomes in a result, stored as arrays and converted to individuals on access."""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jaxtyping import Array

from neoljax.base.display import format_html_table, format_value
from neoljax.base.errors import UsageError
from neoljax.base.stored_keys import NamedArrays, flatten_state, select_by_prefix
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.experiment.state import RunState
from neoljax.genome.genes import PADDING, ConnectionGenes, Genes, Genome
from neoljax.genome.serialization import serialize_genome
from neoljax.search.quality_diversity.archive import ArchiveState, Axis, select_axes
from neoljax.search.quality_diversity.cvt import CVT

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Collection:
    """A sequence of `Individual`s. `collection[i]` is the individual of the row `i` of `table`.

    Attributes:
        cell: The experiment and settings that the genomes belong to.
        arrays: The genomes, their `fitness`, their `generation` and `columns`, by checkpoint key.
    """

    cell: Cell
    arrays: NamedArrays

    @classmethod
    def from_genomes(
        cls,
        cell: Cell,
        rows: np.ndarray | Array,
        genomes: Genome,
        fitness: np.ndarray | Array,
        generation: np.ndarray | Array | int,
        columns: Mapping[str, np.ndarray | Array] | None = None,
    ) -> Self:
        """Collect some rows of host arrays, without the padding that all of their genomes have.

        Args:
            cell: The experiment and settings that the genomes belong to.
            rows: The indices of the rows to collect, or a mask.
            genomes: The genomes, along a leading axis.
            fitness: The fitness of each genome.
            generation: The generation of each genome, or of all.
            columns: Further arrays with the same leading axis, by name. One named `generation`
                replaces that argument.
        """
        columns = dict(columns or {})
        generation = np.broadcast_to(columns.pop("generation", generation), fitness.shape)
        values = {"fitness": fitness, "generation": generation, "columns": columns}
        genomes, values = jax.tree.map(lambda x: x[rows], (genomes, values))
        return cls(cell, flatten_state(values | {"genomes": genomes.trim_padding()}))

    def __len__(self) -> int:
        return len(self.arrays["fitness"])

    def __iter__(self) -> Iterator[Individual]:
        return map(self._create_individual, range(len(self)))

    def __getitem__(self, index: int) -> Individual:
        """Return the individual at `index`, or raise `IndexError` as a list does."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index={index} is out of range for {len(self):,} individuals.")
        return self._create_individual(index)

    def _summarize_fields(self) -> dict[str, object]:
        best_fitness = np.fmax.reduce(self.arrays["fitness"], initial=np.nan)
        return {"size": len(self), "best_fitness": best_fitness}

    def __repr__(self) -> str:
        fields = (f"{name}={format_value(x)}" for name, x in self._summarize_fields().items())
        return f"{type(self).__name__}({', '.join(fields)})"

    def _repr_html_(self) -> str:
        table = self.table.to_html(max_rows=10, max_cols=20)
        return format_html_table(type(self).__name__, self._summarize_fields()) + table

    @property
    def columns(self) -> NamedArrays:
        """The search's further values for each individual, by name and in alphabetical order."""
        return dict(sorted(select_by_prefix("columns", self.arrays).items()))

    @property
    def table(self) -> "pd.DataFrame":
        """One row per individual: `fitness`, `generation`, `hidden`, `links` and `columns`.

        A column `name` of vectors becomes `name0`, `name1` and so on. A run that was loaded
        without its `parts` lacks `hidden`.
        """
        import pandas as pd

        table = {name: self.arrays[name] for name in ("fitness", "generation")}
        if experiment := self.cell.experiment:
            node_counts = (self.arrays["genomes.nodes.id"] != PADDING).sum(1)
            table["hidden"] = np.maximum(node_counts - experiment.schema.output_count, 0)
        table["links"] = self.arrays["genomes.links.traits.enabled"].sum(1)
        for name, values in self.columns.items():
            if values.ndim == 1:
                table[name] = values
            else:
                table |= {f"{name}{index}": column for index, column in enumerate(values.T)}
        return pd.DataFrame(table)

    def best(self, count: int | None = None) -> list[Individual]:
        """Return the individuals in order of decreasing fitness.

        Args:
            count: The maximum number to return. By default, all.
        """
        rows = np.argsort(-self.arrays["fitness"], stable=True)[:count]
        return [self._create_individual(row) for row in rows]

    def _create_individual(self, row: int) -> Individual:
        def select_genes(prefix: str) -> dict:
            arrays = select_by_prefix(f"genomes.{prefix}", self.arrays)
            return {key: array[row] for key, array in arrays.items()}

        connections = select_genes("links")
        genome = Genome(
            Genes(select_genes("nodes")["id"], select_genes("nodes.traits")),
            ConnectionGenes(
                connections["id"],
                select_genes("links.traits"),
                connections["source"],
                connections["target"],
            ),
            select_genes("shared"),
        )
        return Individual(
            self.cell,
            serialize_genome(genome, self.cell.require_experiment().schema),
            self.arrays["generation"][row].item(),
            self.arrays["fitness"][row].item(),
        )


def extract_collections(cell: Cell, state: RunState) -> dict[str, Collection]:
    """Return the search's named sets of genomes in `state`, dated to the last generation."""
    experiment, generation = cell.require_experiment(), max(int(state.generation) - 1, 0)
    collections = jax.device_get(
        experiment.search.get_collections(experiment.task.resolve_for_platform(None), state.search)
    )

    def attach_normalization(name: str, genomes: Genome) -> Genome:
        if name == "novelty_archive" and state.normalizer:
            return state.normalizer.attach_to_rows(genomes)
        return state.attach_normalization(genomes)

    return {
        name: Collection.from_genomes(
            cell,
            is_present,
            attach_normalization(name, genomes),
            fitness.astype(np.float32),
            generation,
            *columns,
        )
        for name, (genomes, fitness, is_present, *columns) in collections.items()
    }


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Archive(Collection):
    """The elites of a quality-diversity search, indexed by cell.

    In a grid, `archive[i, j]` is the elite of those bins. In a CVT archive, `archive[i]` is the
    elite of `centroids[i]`. `arrays["cells"]` holds each elite's flat index, in increasing order.
    """

    @classmethod
    def from_elites(cls, cell: Cell, elites: ArchiveState) -> "Archive":
        """Collect the occupied cells of an archive whose arrays are on the host."""
        indices = np.flatnonzero(np.isfinite(np.asarray(elites.fitness)))
        archive = cls.from_genomes(cell, indices, elites.genomes, elites.fitness, elites.generation)
        layout = flatten_state({"cells": indices, "centroids": elites.centroids})
        return cls(cell, archive.arrays | layout)

    @functools.cached_property
    def _axes(self) -> tuple[Axis, ...]:
        def read_settings(name: str) -> dict:
            return select_by_prefix(f"search.{name}", self.cell.settings)

        cvt = CVT(**read_settings("cvt")) if "centroids" in self.arrays else CVT()
        return select_axes((Axis(**read_settings(name)) for name in "xyz"), cvt)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The lower and the upper bound of each descriptor, by name."""
        return {axis.name: (axis.low, axis.high) for axis in self._axes}

    @functools.cached_property
    def centroids(self) -> np.ndarray | None:
        """A CVT's centroids, of shape `(cells, descriptors)` and within `bounds`, or None."""
        if "centroids" not in self.arrays:
            return None
        low, high = np.transpose(list(self.bounds.values()))
        return low + (high - low) * self.arrays["centroids"]

    @functools.cached_property
    def edges(self) -> dict[str, np.ndarray]:
        """A grid's bin edges, of shape `(bins + 1,)`, by descriptor name. Empty in a CVT."""
        axes = self._axes if self.centroids is None else ()
        return {axis.name: np.linspace(axis.low, axis.high, axis.bins + 1) for axis in axes}

    @functools.cached_property
    def fitness(self) -> np.ndarray:
        """The elites' fitness at insertion, by bins or by centroid, with NaN in empty cells."""
        shape = [x.bins for x in self._axes] if self.centroids is None else [len(self.centroids)]
        grid = np.full(shape, np.nan, self.arrays["fitness"].dtype)
        grid.flat[self.arrays["cells"]] = self.arrays["fitness"]
        return grid

    @property
    def table(self) -> "pd.DataFrame":
        """One row per elite, the fittest first: its cell's center, `fitness` and `generation`.

        A CVT archive's table ends with `cell`, the index of the centroid.
        """
        import pandas as pd

        cells = self.arrays["cells"]
        columns = [(name, self.arrays[name]) for name in ("fitness", "generation")]
        if self.centroids is None:
            bins = zip(
                self.edges.values(), np.unravel_index(cells, self.fitness.shape), strict=True
            )
            centers = [(edges[indices] + edges[indices + 1]) / 2 for edges, indices in bins]
        else:
            centers = list(self.centroids[cells].T)
            columns.append(("cell", cells))
        table = pd.DataFrame(dict([*zip(self.bounds, centers, strict=True), *columns]))
        return table.sort_values("fitness", ascending=False, kind="stable", ignore_index=True)

    def _summarize_fields(self) -> dict[str, object]:
        return super()._summarize_fields() | {"cells": self.fitness.size}

    def __getitem__(self, bins: int | tuple[int, ...]) -> Individual:
        """Return the elite at an index of `fitness`, or raise `UsageError` if there is none."""
        flat_index = np.arange(self.fitness.size).reshape(self.fitness.shape)[bins]
        if np.ndim(flat_index) or np.isnan(self.fitness[bins]):
            raise UsageError(
                f"No elite is at {bins}. Pass one index per axis of `archive.fitness`, whose "
                f"shape is {self.fitness.shape}, where it is not NaN."
            )
        return self._create_individual(int(self.arrays["cells"].searchsorted(flat_index)))

"""An archive over a grid or a CVT: each cell holds the best genome that fell into it."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, subcomponent
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.sums import compute_finite_mean
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import AbstractSearch, ChampionCandidates, ChampionSource, SearchState
from neoljax.search.quality_diversity.cvt import CVT, compute_centroids, find_nearest_centroids

MAX_CELLS = 2**20
STATUS_REJECTED, STATUS_IMPROVED, STATUS_NEW = 0, 1, 2


@struct.dataclass
class Axis:
    """One axis of an archive: `bins` equal intervals of the descriptor `name`, `low` to `high`.

    A value outside that range falls into the nearest bin. The name `none` disables the axis.
    """

    name: str = fixed(
        "none", "radius, hidden, links, behaviour0, behaviour1, ..., a custom descriptor, or none."
    )
    low: float = number(0.0, "Lower edge of the first bin.")
    high: float = number(1.0, "Upper edge of the last bin.")
    bins: int = fixed(16, "Number of bins.", low=1, high=MAX_CELLS)

    def compute_bin_index(self, value: Array) -> Int[Array, "..."]:
        """Return the bin index of each element of `value`."""
        index = jnp.floor((value - self.low) * (self.bins / (self.high - self.low)))
        return jnp.clip(index, 0, self.bins - 1).astype(jnp.int32)

    def scale_to_unit_interval(self, value: Array) -> Float[Array, "..."]:
        """Map `low` to 0 and `high` to 1, and clip the values outside."""
        return jnp.clip((value - self.low) / (self.high - self.low), 0, 1)


def select_axes(grid_axes: Iterable[Axis], cvt: CVT) -> tuple[Axis, ...]:
    """Return the descriptors of `cvt` if it has any, and otherwise the enabled `grid_axes`."""
    return tuple(Axis(*descriptor) for descriptor in cvt.parse_descriptors()) or tuple(
        axis for axis in grid_axes if axis.name.lower() != "none"
    )


@stored_keys(
    genomes="genomes",
    fitness="fitness",
    generation="generation",
    update_count="clock",
    centroids="centroids",
)
@struct.dataclass
class ArchiveState:
    """The elite of each cell, in row-major order of the axes or in the order of `centroids`.

    Attributes:
        fitness: Each elite's fitness, or -inf for an empty cell.
        generation: The `update_count` at which each elite was inserted.
        update_count: The number of batches added so far.
        centroids: Each cell's centroid in the unit cube, or None for a grid.
    """

    genomes: Genome
    fitness: Float[Array, "cells"]
    generation: Int[Array, "cells"]
    update_count: Int[Array, ""]
    centroids: Float[Array, "cells descriptors"] | None = None

    def sample_cells(self, keys: Key) -> Int[Array, "..."]:
        """Sample the index of a filled cell uniformly, for each key."""
        ordinals = jnp.cumsum(jnp.isfinite(self.fitness), dtype=jnp.int32)
        cells = jnp.searchsorted(ordinals, 1 + random.integer(keys, ordinals[-1]))
        return jnp.minimum(cells, ordinals.size - 1)


class InsertionResult(NamedTuple):
    """The updated archive, and each genome's comparison with the archive before the batch.

    Attributes:
        status: A `STATUS_*` constant.
        improvement: The genome's fitness minus the elite's, or its fitness if the cell was empty.
        cells: The index of the genome's cell.
        fitness: The genome's fitness, or -inf if that or a descriptor is invalid.
        source_indices: For each cell, the index in the batch of its new elite, or -1.
    """

    elites: ArchiveState
    status: Int[Array, "batch"]
    improvement: Float[Array, "batch"]
    cells: Int[Array, "batch"]
    fitness: Float[Array, "batch"]
    source_indices: Int[Array, "cells"]


class ArchiveSearch[S: SearchState](AbstractSearch[S]):
    """The base class of searches with an archive. `S` must have the field `elites`."""

    x: Axis = subcomponent(Axis("links", 0.0, 64.0))
    y: Axis = subcomponent(Axis("hidden", -0.5, 16.5, 17))
    z: Axis = subcomponent(Axis())
    cvt: CVT = subcomponent(CVT())
    least_fitness: float = number(0.0, "Subtracted from each elite's fitness in the QD score.")

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes in use."""
        return select_axes((self.x, self.y, self.z), self.cvt)

    @property
    def descriptor_names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return "coverage", "qd_score", "archive_mean"

    @property
    def stored_genome_count(self) -> int:
        return self.cvt.cells or math.prod(axis.bins for axis in self.axes)

    @property
    def champion_source(self) -> ChampionSource:
        return "archive"

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.cvt.descriptors and not self.cvt.cells:
            raise UsageError(
                f"search.cvt.descriptors={','.join(self.cvt.descriptors)} needs a CVT archive, but "
                "search.cvt.cells=0. Set search.cvt.cells to the number of cells."
            )
        if not self.axes or self.stored_genome_count > MAX_CELLS:
            raise UsageError(
                f"An archive needs an axis and at most {MAX_CELLS:,} cells, but its axes have "
                f"{[axis.bins for axis in self.axes]} bins. Change search.x, search.y or search.z."
            )
        if len(set(self.descriptor_names)) < len(self.axes):
            raise UsageError(
                f"The axis names {', '.join(self.descriptor_names)} contain a duplicate. Give "
                "search.x.name, search.y.name and search.z.name different descriptors, or list "
                "each once in search.cvt.descriptors."
            )
        for axis in (axis for axis in self.axes if axis.low >= axis.high):
            raise UsageError(
                f"The axis {axis.name} has low={axis.low}, which must be below high={axis.high}. "
                "Raise its `high`."
            )

    def check_schedule(self, keys: Collection[str], fitness_keys: Collection[str]) -> None:
        prefixes = "search.x.", "search.y.", "search.z.", "search.cvt."
        for key in (key for key in keys if key.startswith(prefixes)):
            raise UsageError(
                f"{key} cannot be scheduled, because elites would stay in the bins of its earlier "
                "values. Set it to one value."
            )

    def reset_fitness_records(self, state: Any) -> S:
        """Empty the archive."""
        fitness = jnp.full_like(state.elites.fitness, -jnp.inf)
        return state.replace(elites=state.elites.replace(fitness=fitness))

    def init_archive(self, genomes: Genome) -> ArchiveState:
        """Return an empty archive with the capacity of `genomes`."""
        zeros = jnp.zeros(self.stored_genome_count, jnp.int32)
        fitness, centroids = jnp.full(zeros.shape, -jnp.inf, jnp.float32), None
        if self.cvt.cells:
            centroids = jnp.asarray(compute_centroids(self.cvt.cells, len(self.axes)))
        return ArchiveState(genomes[zeros], fitness, zeros, jnp.int32(0), centroids)

    def _find_cells(
        self, elites: ArchiveState, descriptors: tuple[Array, ...]
    ) -> Int[Array, "batch"]:
        columns = zip(self.axes, descriptors, strict=True)
        if elites.centroids is not None:
            points = jnp.stack([axis.scale_to_unit_interval(values) for axis, values in columns], 1)
            return find_nearest_centroids(elites.centroids, points)
        cells = jnp.int32(0)
        for axis, values in columns:
            cells = cells * axis.bins + axis.compute_bin_index(values)
        return cells

    def add_to_archive(
        self, elites: ArchiveState, genomes: Genome, outcome: Outcome
    ) -> InsertionResult:
        """Insert each cell's best genome if it exceeds the elite. A tie favors the lower index."""
        if len(outcome.descriptors) != len(self.axes):
            raise UsageError(
                f"This search needs the descriptors {', '.join(self.descriptor_names)}, but "
                f"received {len(outcome.descriptors)}. Pass them to `tell` with the fitness."
            )
        cells = self._find_cells(elites, outcome.descriptors)
        is_valid = jnp.isfinite(outcome.fitness)
        for values in outcome.descriptors:
            is_valid &= ~jnp.isnan(values)
        fitness, elite_fitness = (
            jnp.where(is_valid, outcome.fitness, -jnp.inf),
            elites.fitness[cells],
        )
        is_filled, cell_count = jnp.isfinite(elite_fitness), self.stored_genome_count
        status = jnp.where(
            fitness > elite_fitness,
            jnp.where(is_filled, STATUS_IMPROVED, STATUS_NEW),
            STATUS_REJECTED,
        )
        # A genome that is not inserted gets the out-of-range index `cell_count`.
        best_fitness, indices = elites.fitness.at[cells].max(fitness), jnp.arange(cells.size)
        best_cells = jnp.where(
            (status > STATUS_REJECTED) & (fitness == best_fitness[cells]), cells, cell_count
        )
        first_indices = jnp.full(cell_count, cells.size).at[best_cells].min(indices, mode="drop")
        # At most one genome for each cell is read, so a sharded population is not gathered.
        (rows,) = jnp.nonzero(
            first_indices[cells] == indices, size=min(cell_count, cells.size), fill_value=cells.size
        )
        target_cells = cells.at[rows].get(mode="fill", fill_value=cell_count)

        def write_cells(stored: Array, values: Array) -> Array:
            return stored.at[target_cells].set(values, mode="drop")

        elites = replace(
            elites,
            genomes=jax.tree.map(write_cells, elites.genomes, genomes[rows]),
            fitness=best_fitness,
            generation=write_cells(elites.generation, elites.update_count),
            update_count=elites.update_count + 1,
        )
        improvement = fitness - jnp.where(is_filled, elite_fitness, 0.0)
        source_indices = jnp.where(first_indices < cells.size, first_indices, -1)
        return InsertionResult(elites, status, improvement, cells, fitness, source_indices)

    def compute_archive_metrics(self, elites: ArchiveState) -> dict[str, Array]:
        """Return the value of each of `metric_names`."""
        filled_count, mean = jnp.isfinite(elites.fitness).sum(), compute_finite_mean(elites.fitness)
        return {
            "coverage": filled_count / elites.fitness.size,
            "qd_score": filled_count * (mean - self.least_fitness),
            "archive_mean": mean,
        }

    def get_archive(self, state: Any) -> ArchiveState:
        return state.elites

    def get_champion_candidates(
        self, schema: GenomeSchema, state: S, mean_fitness: Array, generation: Array, count: int
    ) -> ChampionCandidates:
        elites = self.get_archive(state)
        fitness, cells = jax.lax.top_k(elites.fitness, min(count, self.stored_genome_count))
        return ChampionCandidates(elites.genomes[cells], fitness, elites.generation[cells])

"""Assigns genomes to species by their compatibility distance."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, subcomponent
from neoljax.genome.copying import copy_genomes
from neoljax.genome.distance import Distance
from neoljax.genome.genes import Genome
from neoljax.genome.slots import read_slots
from neoljax.kernels.rows import run_as_thread
from neoljax.kernels.serial import count_padded_rows, pad_rows, run_as_cpu_thread
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.search.base import SearchState
from neoljax.search.parent_selection import Search

_BATCH_SIZE = 16  # representatives compared with the population in one distance computation
NEAT_VARIANTS = ("2002", "neat-python")


class SpeciatedSearch[S: SearchState](Search[S]):
    """The base class of searches that divide the population into species, with their settings."""

    compatibility_threshold: float = number(4.0, "Distance that separates species.", low=0)
    target_species: int = number(
        8, "Adjust the threshold towards this many species; 0: never.", low=0
    )
    threshold_step: float = number(0.3, "Size of each adjustment of the threshold.", low=0)
    max_species: int = fixed(
        64, "Species limit. Once it is reached, a genome joins the nearest.", low=1, high=4096
    )
    speciation: str = fixed(
        "2002",
        "`2002`: join the first species with a random member within the threshold. `neat-python`: "
        "join the nearest, whose representative is the genome closest to its previous one.",
        choices=NEAT_VARIANTS,
    )
    distance: Distance = subcomponent(Distance())
    limit_size: bool = fixed(
        True,
        "Genomes above a size limit, which only a new best fitness raises, have no offspring. "
        "Phased pruning replaces it.",
    )
    size_headroom: int = number(
        32, "Genes by which the size limit exceeds a genome that sets a new best fitness.", low=0
    )

    @property
    def species_limit(self) -> Array | int:
        """The species count at which no new species is created."""
        return self.max_species

    @property
    def species_capacity(self) -> int:
        return self.max_species

    @property
    def stored_genome_count(self) -> int:
        return super().stored_genome_count + self.max_species

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.target_species > self.max_species:
            raise UsageError(
                f"search.target_species={self.target_species} is more than search.max_species="
                f"{self.max_species}. Lower one or raise the other."
            )

    def adjust_threshold(self, threshold: Array, species_count: Array) -> Array:
        """Move `threshold` by `threshold_step`, so that the count approaches `target_species`."""
        adjusted = threshold + self.threshold_step * jnp.sign(species_count - self.target_species)
        lower_bound = jnp.minimum(threshold, self.threshold_step)
        return jnp.where(self.target_species > 0, jnp.maximum(adjusted, lower_bound), threshold)


class Speciation(NamedTuple):
    """The species of each genome. Species are indexed from the oldest.

    Attributes:
        representative_index: For each species, the genome that founded it or was selected to
            represent it.
        crowded_count: The number of genomes that joined a species beyond the threshold.
    """

    species: Int[Array, "population"]
    representative_index: Int[Array, "species"]
    crowded_count: Int[Array, ""]


class _Assignment(NamedTuple):
    """A `Speciation` in progress. Rows that `pad_rows` adds count as assigned.

    Attributes:
        species: Each genome's species, or -1 while it is unassigned.
        distance: The distance below which another species takes the genome.
        fallback_species: `species` once it is assigned, and until then the nearest species.
        unassigned_count: The number of genomes whose `species` is -1.
    """

    species: Int[Array, "population"]
    distance: Float[Array, "population"]
    fallback_species: Int[Array, "population"]
    nearest_distance: Float[Array, "population"]
    representative_index: Int[Array, "species"]
    species_count: Int[Array, ""]
    unassigned_count: Int[Array, ""]


class _Batch(NamedTuple):
    """The genomes to compare with the population next.

    Attributes:
        offset: The index of its first species. Once that reaches the number of existing species,
            the batch holds the first unassigned genomes, as candidate founders.
        indices: Into the population where `is_from_population`, and elsewhere into the previous
            representatives.
    """

    offset: Int[Array, ""]
    indices: Int[Array, "batch"]
    is_from_population: Bool[Array, "batch"]


_Carry = tuple[_Assignment, _Batch, Bool[Array, ""]]  # the flag is whether the batch is needed


def _find_minima(
    distances: Float[Array, "rows columns"], axis: int
) -> tuple[Float[Array, "n"], Int[Array, "n"]]:
    """Return each minimum along `axis`, and the first index that attains it."""
    # Non-negative floats are ordered like their bits, and compilers vectorize integer minima.
    bits = lax.bitcast_convert_type(distances, jnp.int32)
    minima = bits.min(axis, keepdims=True)
    return (
        lax.bitcast_convert_type(minima.squeeze(axis), jnp.float32),
        _find_first_true(bits == minima, axis),
    )


def _find_first_true(mask: Bool[Array, "rows columns"], axis: int) -> Int[Array, "n"]:
    """Return the first true index along `axis`, or the last index if there is none."""
    indices = lax.broadcasted_iota(jnp.int32, mask.shape, axis)
    return jnp.where(mask, indices, mask.shape[axis] - 1).min(axis)


def _set_representatives(
    assignment: _Assignment,
    mask: Bool[Array, "batch"],
    species: Int[Array, "batch"],
    indices: Int[Array, "batch"],
) -> _Assignment:
    """Where `mask` is true, assign the genomes at `indices` permanently to `species`."""

    def write_rows(array: Array, rows: Array, values: Array | float) -> Array:
        rows = jnp.where(mask, rows, len(array))
        return array.at[rows].set(values, mode="drop", wrap_negative_indices=False)

    return assignment._replace(
        species=write_rows(assignment.species, indices, species),
        distance=write_rows(assignment.distance, indices, -jnp.inf),
        representative_index=write_rows(assignment.representative_index, species, indices),
    )


@run_as_cpu_thread
def _select_representatives(
    assignment: _Assignment, batch: _Batch, distances: Float[Array, "population batch"]
) -> _Carry:
    """For each species of `batch` in order, select the nearest unassigned genome."""
    offset, columns = batch.offset, jnp.arange(_BATCH_SIZE)
    stop = jnp.minimum(assignment.species_count - offset, _BATCH_SIZE)

    # All species select in parallel. Those from the first conflict onwards select again.
    def select_until_conflict(
        carry: tuple[Array, _Assignment],
    ) -> tuple[Array, _Assignment]:
        start, assignment = carry
        _, nearest = _find_minima(jnp.where(assignment.species[None] < 0, distances.T, jnp.inf), 1)
        is_earlier = (start <= columns[None]) & (columns[None] < columns[:, None])
        has_conflict = (is_earlier & (nearest[None] == nearest[:, None])).any(1)
        end = jnp.minimum(jnp.where(has_conflict, columns, _BATCH_SIZE).min(), stop)
        is_accepted = (start <= columns) & (columns < end)
        return end, _set_representatives(assignment, is_accepted, offset + columns, nearest)

    _, assignment = lax.while_loop(
        lambda carry: carry[0] < stop, select_until_conflict, (jnp.int32(0), assignment)
    )
    batch = batch._replace(offset=offset + _BATCH_SIZE, indices=batch.indices + _BATCH_SIZE)
    return assignment, batch, batch.offset < assignment.species_count


@run_as_thread
def _select_founders(
    is_compatible: Bool[Array, "batch batch"], is_candidate: Bool[Array, "batch"]
) -> Bool[Array, "batch"]:
    """Select, in order, each candidate that is compatible with no earlier founder."""

    def test_candidate(index: Array, is_founder: Array) -> Array:
        return is_founder.at[index].set(~(is_founder & is_compatible[index]).any())

    return lax.fori_loop(0, is_candidate.sum(), test_candidate, jnp.zeros_like(is_candidate))


def _join_species(
    search: SpeciatedSearch,
    assignment: _Assignment,
    distances: Float[Array, "population batch"],
    species: Int[Array, "batch"],
    threshold: Array,
) -> _Assignment:
    """Update `assignment` with a batch of `species`. An infinite distance prevents joining."""
    distance, column = _find_minima(distances, 1)
    nearest = read_slots(species, column)
    if search.speciation == "2002":
        selected = read_slots(species, _find_first_true(distances < threshold, 1))
        is_better = assignment.species < 0
    else:
        selected, is_better = nearest, distance < assignment.distance
    should_join = is_better & (distance < threshold)
    return assignment._replace(
        species=jnp.where(should_join, selected, assignment.species),
        distance=jnp.where(should_join, distance, assignment.distance),
        fallback_species=jnp.where(
            distance < assignment.nearest_distance, nearest, assignment.fallback_species
        ),
        nearest_distance=jnp.minimum(distance, assignment.nearest_distance),
    )


def _create_batch(
    search: SpeciatedSearch,
    assignment: _Assignment,
    offset: Array,
    existing_count: Array,
    candidates: Int[Array, "batch"],
) -> _Batch:
    indices, is_founding = offset + jnp.arange(_BATCH_SIZE), offset >= existing_count
    if search.speciation == "neat-python":
        indices = read_slots(assignment.representative_index, indices)
    return _Batch(
        offset,
        jnp.where(is_founding, candidates, indices),
        jnp.full(_BATCH_SIZE, is_founding | (search.speciation == "neat-python")),
    )


@run_as_cpu_thread
def _assign_batch(
    search: SpeciatedSearch,
    assignment: _Assignment,
    batch: _Batch,
    distances: Float[Array, "population batch"],
    existing_count: Array,
    species_limit: Array | int,
    threshold: Array,
) -> _Carry:
    """Let genomes join `batch`. Also return the next batch, and whether it is needed."""
    row_count, columns = len(distances), jnp.arange(_BATCH_SIZE)
    is_founding = batch.offset >= existing_count
    is_candidate = is_founding & (batch.indices < row_count)
    is_candidate &= read_slots(assignment.species, batch.indices) < 0
    is_founder = _select_founders(read_slots(distances, batch.indices) < threshold, is_candidate)
    new_species = assignment.species_count + jnp.cumsum(is_founder) - 1
    is_founder &= new_species < species_limit
    species = jnp.where(is_founding, new_species, batch.offset + columns)
    # A genome can join an existing species, or one that an earlier genome founds.
    first_rows = jnp.where(is_founder, batch.indices + 1, row_count)
    first_rows = jnp.where(~is_founding & (species < existing_count), 0, first_rows)
    can_join = jnp.arange(row_count)[:, None] >= first_rows[None]
    assignment = _join_species(
        search, assignment, jnp.where(can_join, distances, jnp.inf), species, threshold
    )
    assignment = _set_representatives(assignment, is_founder, new_species, batch.indices)
    is_unassigned = assignment.species < 0
    ordinals, offset = jnp.cumsum(is_unassigned), batch.offset + _BATCH_SIZE
    assignment = assignment._replace(
        fallback_species=jnp.where(is_unassigned, assignment.fallback_species, assignment.species),
        species_count=assignment.species_count + is_founder.sum(),
        unassigned_count=ordinals[-1],
    )
    candidates = (ordinals[None] <= columns[:, None]).sum(1)
    should_continue = (offset < existing_count) | (
        (ordinals[-1] > 0) & (assignment.species_count < species_limit)
    )
    next_batch = _create_batch(search, assignment, offset, existing_count, candidates)
    return assignment, next_batch, should_continue


def assign_species(
    search: SpeciatedSearch,
    genomes: Genome,
    representatives: Genome,
    existing_count: Int[Array, ""],
    threshold: Float[Array, ""],
) -> Speciation:
    """Assign every genome to a species, with the result of a sequential loop over the genomes.

    A genome with no species within `threshold` founds a new one, or joins the nearest once
    `search.species_limit` is reached.

    Args:
        search: The source of the speciation settings.
        genomes: The population.
        representatives: `max_species` genomes, of which the first `existing_count` are in use.
        existing_count: The number of species in the previous generation.
        threshold: The compatibility threshold.
    """
    size, limit, columns = search.population, search.species_limit, jnp.arange(_BATCH_SIZE)
    row_count = count_padded_rows(size)
    padded_search = search.replace(population=row_count)
    infinity = jnp.full(row_count, jnp.inf, jnp.float32)
    assignment = _Assignment(
        species=pad_rows(jnp.full(size, -1, jnp.int32), 0),
        distance=infinity,
        fallback_species=jnp.zeros(row_count, jnp.int32),
        nearest_distance=infinity,
        representative_index=jnp.zeros(search.max_species, jnp.int32),
        species_count=existing_count,
        unassigned_count=jnp.int32(size),
    )

    def compute_distances(batch: _Batch, mask: Array | None = None) -> Array:
        others = copy_genomes(
            batch.is_from_population, genomes, batch.indices, representatives, batch.indices
        )
        return pad_rows(search.distance(genomes, others, mask), jnp.inf)

    def update_representatives(carry: _Carry) -> _Carry:
        assignment, batch, _ = carry
        return _select_representatives(assignment, batch, compute_distances(batch))

    # One loop, so that the distance is compiled once. Its batches are first the existing species,
    # and then the first unassigned genomes as candidate founders.
    def process_batch(carry: _Carry) -> _Carry:
        assignment, batch, _ = carry
        # Under `neat-python`, an assigned genome can still move to a nearer species.
        mask = assignment.species[:size] < 0 if search.speciation == "2002" else None
        distances = compute_distances(batch, mask)
        return _assign_batch(
            padded_search, assignment, batch, distances, existing_count, limit, threshold
        )

    def run_batches(function: Callable[[_Carry], _Carry], batch: _Batch) -> _Carry:
        return lax.while_loop(lambda x: x[2], function, (assignment, batch, jnp.bool(True)))

    batch = _Batch(jnp.int32(0), columns, jnp.zeros(_BATCH_SIZE, bool))
    if search.speciation == "neat-python" and search.max_species <= _BATCH_SIZE:
        assignment, _, _ = update_representatives((assignment, batch, jnp.bool(True)))
    elif search.speciation == "neat-python":
        assignment, _, _ = run_batches(update_representatives, batch)
    batch = _create_batch(search, assignment, batch.offset, existing_count, columns)
    assignment, _, _ = run_batches(process_batch, batch)
    return Speciation(
        assignment.fallback_species[:size],
        assignment.representative_index,
        assignment.unassigned_count,
    )

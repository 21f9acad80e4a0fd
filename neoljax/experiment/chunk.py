"""Runs a chunk: the consecutive generations between two synchronizations with the host."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from neoljax.base.sums import wide_sum_to_float32
from neoljax.executors.base import DeviceSpec, Executor, evaluate_on_devices
from neoljax.experiment import generation
from neoljax.experiment.records import SPECIES_FIELD_COUNT, EvaluatedGeneration, summarize_species
from neoljax.experiment.schedule_window import ScheduleWindow
from neoljax.experiment.state import GenerationStats, RunState, SearchSpec
from neoljax.genome.counting import GeneCounts, count_genes
from neoljax.kernels.serial import pad_rows, run_as_cpu_thread
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import SpeciesMembership
from neoljax.search.growth import needs_growth
from neoljax.search.steady_state import rounds

MAX_CHUNK_GENERATIONS = 64


class ChunkLimits(NamedTuple):
    """The limits that end a chunk. It also ends if genomes must grow or no fitness is finite."""

    generations: Int[Array, ""]
    target: Float[Array, ""]
    steps: Float[Array, ""]

    @classmethod
    def from_budget(
        cls, generations: int, target: float | None = None, steps: float = np.inf
    ) -> "ChunkLimits":
        """Return the limits for the remaining budget, as NumPy scalars."""
        return cls._make(
            (
                np.int32(min(generations, MAX_CHUNK_GENERATIONS)),
                np.float32(np.inf if target is None else target),
                np.float32(0.999 * steps),  # stops early, as only the host's count is exact
            )
        )


class Chunk(NamedTuple):
    """The loop state of a chunk.

    Attributes:
        stats: One row of `_pack_stats` for each generation. The first `length` rows are filled.
        steps: The environment steps taken in this chunk, rounded to float32.
        gene_counts: The largest node count and connection count of the current genomes.
        species_stats: Like `stats`, the results of `summarize_species`. None without species.
        last_generation: The chunk's last generation once it has ended, or None if that is not
            recorded.
    """

    state: RunState
    stats: Int[Array, "generations words"]
    length: Int[Array, ""]
    steps: Float[Array, ""]
    needs_resize: Bool[Array, ""]
    is_running: Bool[Array, ""]
    gene_counts: Int[Array, "2"]
    species_stats: Int[Array, "generations fields species"] | None
    last_generation: EvaluatedGeneration | None

    @classmethod
    def from_state(
        cls, search_spec: SearchSpec, state: RunState, *, keeps_population: bool = False
    ) -> "Chunk":
        """Return an empty chunk at `state`. `keeps_population` enables `last_generation`."""
        zeros = jax.tree.leaves(GenerationStats.create_zeros(search_spec.metric_names))
        stats = np.zeros((MAX_CHUNK_GENERATIONS, sum(zero.size for zero in zeros)), np.int32)
        progress = np.int32(0), np.float32(0), np.False_, np.True_, np.zeros(2, np.int32)
        search = search_spec.search
        species_shape = MAX_CHUNK_GENERATIONS, SPECIES_FIELD_COUNT, search.species_capacity
        records = (
            np.zeros(species_shape, np.int32) if search.species_capacity else None,
            EvaluatedGeneration.create_empty(search, state) if keeps_population else None,
        )
        return cls._make((state, stats, *progress, *records))


def _pack_stats(stats: GenerationStats) -> Int[Array, "words"]:
    """Return the bits of every field in one array, which is one write and one copy to the host."""

    def convert_to_words(zero: np.ndarray, value: ArrayLike) -> Array:
        field = jnp.asarray(value, zero.dtype).ravel()
        return field.view(jnp.int32) if zero.dtype == np.float32 else field.astype(jnp.int32)

    zeros = GenerationStats.create_zeros(tuple(stats.metrics))
    return jnp.concatenate(jax.tree.leaves(jax.tree.map(convert_to_words, zeros, stats)))


def unpack_stats(search_spec: SearchSpec, words: Int[np.ndarray, "... words"]) -> GenerationStats:
    """Invert `_pack_stats` on the host, keeping the leading axes."""
    zeros, structure = jax.tree.flatten(GenerationStats.create_zeros(search_spec.metric_names))
    fields, start = [], 0
    for zero in zeros:
        field = words[..., start : start + zero.size].reshape(*words.shape[:-1], *zero.shape)
        fields.append(
            field.view(zero.dtype) if zero.dtype == np.float32 else field.astype(zero.dtype)
        )
        start += zero.size
    return jax.tree.unflatten(structure, fields)


@jax.jit
def append_generation(
    search_spec: SearchSpec, limits: ChunkLimits, chunk: Chunk, outcome: Outcome
) -> Chunk:
    """Advance `chunk` by one generation, given the `outcome` of its current genomes."""
    result = generation.advance_generation(search_spec, chunk.state, outcome)
    return _append_result(search_spec, limits, chunk, result)


def _append_round(search_spec: SearchSpec, limits: ChunkLimits, chunk: Chunk) -> Chunk:
    """Advance `chunk` by one steady-state round, or pause within it if the genomes must grow."""
    population = generation.run_round(search_spec, chunk.state, may_pause=True)
    state = replace(chunk.state, search=population.state)
    return lax.cond(
        rounds.is_round_complete(search_spec.steady_state_search, population.state),
        lambda: _append_result(
            search_spec, limits, chunk, generation.finish_round(search_spec, state, population)
        ),
        lambda: chunk._replace(
            state=state, needs_resize=jnp.bool(True), is_running=jnp.bool(False)
        ),
    )


def _append_result(
    search_spec: SearchSpec, limits: ChunkLimits, chunk: Chunk, result: generation.GenerationResult
) -> Chunk:
    """Store a generation's `result`, and apply the stop conditions."""
    state, stats, fitness, info = result
    needs_resize = needs_growth(state.search, search_spec.schema)
    counts = count_genes(generation.ask(state))
    species, species_stats = None, chunk.species_stats
    if (membership := info.membership) and species_stats is not None:
        slots = pad_rows(membership.slots, membership.ids.size)
        species = pad_rows(fitness, jnp.nan), membership._replace(slots=slots)
    progress, species_row = _update_progress(
        limits, chunk[1:4], stats, counts, needs_resize, species
    )
    if species_row is not None and species_stats is not None:
        species_stats = lax.dynamic_update_index_in_dim(species_stats, species_row, chunk.length, 0)
    next_chunk = Chunk._make((state, *progress, species_stats, None))
    if chunk.last_generation is None:
        return next_chunk
    return next_chunk._replace(
        last_generation=chunk.last_generation.record_generation(
            chunk.is_running & ~next_chunk.is_running, chunk.state, fitness, info
        )
    )


@run_as_cpu_thread
def _update_progress(
    limits: ChunkLimits,
    progress: tuple[Array, ...],
    stats: GenerationStats,
    counts: GeneCounts,
    needs_resize: Bool[Array, ""],
    species: tuple[Float[Array, "rows"], SpeciesMembership] | None,
) -> tuple[tuple[Array, ...], Array | None]:
    """Return the fields of `Chunk` from `stats` to `gene_counts`, and `summarize_species`.

    `progress` has the first three of those fields. They share one kernel, to compile faster.
    """
    rows, length, steps = progress
    rows = lax.dynamic_update_index_in_dim(rows, _pack_stats(stats), length, 0)
    length, steps = length + 1, steps + wide_sum_to_float32(stats.steps)
    is_within_limits = (
        (length < limits.generations) & (stats.best < limits.target) & (steps < limits.steps)
    )
    is_running = is_within_limits & ~needs_resize & jnp.isfinite(stats.best)
    gene_counts = jnp.stack([counts.nodes, counts.connections]).max(1)
    species_row = summarize_species(*species) if species else None
    return (rows, length, steps, needs_resize, is_running, gene_counts), species_row


@jax.jit(static_argnames=("executor", "devices", "keeps_population"))
def run_chunk_on_device(
    search_spec: SearchSpec,
    spec: EvaluationSpec,
    limits: ChunkLimits,
    state: RunState,
    window: ScheduleWindow | None = None,
    *,
    executor: Executor,
    devices: DeviceSpec,
    keeps_population: bool = False,
) -> Chunk:
    """Run a whole chunk in one call. Under `vmap`, a finished run is masked until all finish."""

    def run_generation(chunk: Chunk) -> Chunk:
        if window is None:
            return run_with_specs(search_spec, spec, chunk)
        specs, state = window.apply_row(chunk.length, (search_spec, spec), chunk.state)
        return run_with_specs(*specs, chunk._replace(state=state))

    def run_with_specs(search_spec: SearchSpec, spec: EvaluationSpec, chunk: Chunk) -> Chunk:
        if search_spec.evaluation_spec:
            return _append_round(search_spec, limits, chunk)
        genomes, seeds = generation.ask(chunk.state), generation.get_training_seeds(chunk.state)
        seeds = seeds._replace(is_active=seeds.is_active & chunk.is_running)
        outcome = evaluate_on_devices(spec, genomes, seeds, executor=executor, devices=devices)
        with executor.configure_reproduction():
            return append_generation(search_spec, limits, chunk, outcome)

    initial_chunk = Chunk.from_state(search_spec, state, keeps_population=keeps_population)
    initial_chunk = initial_chunk._replace(is_running=limits.generations > 0)
    return lax.while_loop(lambda chunk: chunk.is_running, run_generation, initial_chunk)

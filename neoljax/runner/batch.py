"""Runs that advance together in one compiled program. A single run is a batch of one."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from neoljax.base.stored_keys import NamedArrays, restore_state
from neoljax.experiment import growth
from neoljax.experiment.chunk import Chunk, ChunkLimits, unpack_stats
from neoljax.experiment.finalists import RECORD_SLOT, Finalists, get_first_slot
from neoljax.experiment.individual import Individual
from neoljax.experiment.records import EvaluatedGeneration, unpack_species_rows
from neoljax.experiment.state import RunState
from neoljax.genome.capacity import choose_capacity
from neoljax.genome.genes import Genome
from neoljax.genome.serialization import serialize_genomes
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.results.audit import Finding
from neoljax.results.collection import Archive, extract_collections
from neoljax.results.records import collect_population
from neoljax.results.run import History, Run, collect_warning_messages, convert_to_history
from neoljax.runner import audit, devices
from neoljax.runner.champion import SCREENING_LIFETIMES, ChampionSelector, ExamSelector, RunMask
from neoljax.runner.compilation import (
    CompilationGroup,
    CompiledPrograms,
    TracedParameters,
)
from neoljax.runner.prefetch import CapacityPrefetcher
from neoljax.runner.tracker import RunTracker
from neoljax.search.strategies.es import ESState
from neoljax.storage.results import flatten_run_states


class BatchMemoryError(Exception):
    """The batch no longer fits in memory, although a smaller one would."""


def _select_run[T](tree: T, run: int) -> T:
    return jax.tree.map(lambda x: x[run], tree)


class RunBatch:
    """The device state of some runs of one group. It lives from `start` to `release_state`.

    Attributes:
        capacity: The node slots and connection slots of each genome.
        needs_resize: Whether the capacity must grow before the next generation.
    """

    # Set between `start` and `release_state`.
    _state: RunState
    _parameters: TracedParameters  # with the final value of each scheduled setting
    _programs: CompiledPrograms

    def __init__(
        self,
        trackers: Sequence[RunTracker],
        group: CompilationGroup,
        placement: devices.Placement,
        capacity: tuple[int, int],
    ) -> None:
        self.trackers, self.group, self.experiment = trackers, group, group.experiment
        self.placement, self.capacity, self.needs_resize = placement, capacity, False
        self._cells = tuple(tracker.cell for tracker in trackers)
        self._put_limits_on_devices = functools.lru_cache(maxsize=1)(placement.put_on_devices)
        self._prefetcher = CapacityPrefetcher(
            self.experiment, placement, group.window, keeps_population=group.keeps_population
        )
        self._last_generation: EvaluatedGeneration | None = None

    @property
    def is_started(self) -> bool:
        """Whether the state is allocated."""
        return hasattr(self, "_state")

    @property
    def is_running(self) -> bool:
        """Whether any run is unfinished."""
        return any(tracker.stopped_by is None for tracker in self.trackers)

    @contextlib.contextmanager
    def _measure_time(self, attribute: str) -> Iterator[None]:
        """Add an equal share of the elapsed seconds to `attribute` of each tracker."""
        start_time = time.perf_counter()
        yield
        seconds = (time.perf_counter() - start_time) / len(self.trackers)
        for tracker in self.trackers:
            setattr(tracker, attribute, getattr(tracker, attribute) + seconds)

    def _fetch_arrays(self, tree: PyTree) -> PyTree:
        return self.placement.to_host(tree, len(self.trackers))

    def get_programs(self, *, needs_init: bool) -> CompiledPrograms:
        """Return the programs for the current capacity, which may still be compiling."""
        return self.group.get_programs(self.capacity, self.placement, needs_init=needs_init)

    def compute_max_runs_per_device(self) -> int:
        """Return how many such runs each device has memory for, or raise `UsageError` if none."""
        return devices.compute_max_runs_per_device(
            self.experiment,
            self.capacity,
            self.placement.executor,
            self.placement.devices,
            shards_lanes=self.placement.batch_size is None,
            keeps_population=self.group.keeps_population,
        )

    def start(self) -> None:
        """Compile, and initialize or restore the state. A batch never mixes the two."""
        self._parameters = self.group.get_parameters(self._cells, self.placement)
        states = []
        if readers := [x.read_checkpoint for x in self.trackers if x.read_checkpoint]:
            template = growth.compute_state_shapes(self.experiment, self.capacity)
            states = [restore_state(template, read().state) for read in readers]
        self._allocate_state(states)

    def _allocate_state(self, states: list[RunState]) -> None:
        """Compile for a capacity that holds `states`, and transfer them. If empty, initialize."""
        if states:
            sizes = np.max([growth.get_max_genome_size(state) for state in states], 0).tolist()
            self.capacity = choose_capacity(self.experiment.schema, tuple(sizes), self.capacity)
        max_run_count = self.compute_max_runs_per_device() * len(self.placement.devices)
        if max_run_count < (self.placement.batch_size or 1):
            raise BatchMemoryError
        with self._measure_time("compile_seconds"):
            self._programs = self.get_programs(needs_init=not states)
            self._programs.wait_until_compiled()
        with self._measure_time("run_seconds"):
            if states:
                self._state = self.placement.put_on_devices(
                    [growth.resize_state(self.experiment, state, self.capacity) for state in states]
                )
            else:
                seeds = self.placement.put_on_devices([np.uint32(x.seed) for x in self.trackers])
                self._state = self._programs.init_state(self._get_parameters(0), seeds)
        if self.placement.executor.is_traceable and self.placement.devices[0].platform != "cpu":
            # Run 0 generations, because a GPU driver compiles each kernel at its first use.
            with self._measure_time("compile_seconds"):
                limits = self.placement.put_on_devices([ChunkLimits.from_budget(0)])
                self._dispatch_chunk(limits).length.block_until_ready()

    def _get_parameters(self, generation: int) -> TracedParameters:
        """Return the parameters with which `generation` trains."""
        if not self._cells[0].schedule:
            return self._parameters
        return self.group.get_parameters(self._cells, self.placement, generation)

    def _dispatch_chunk(self, limits: ChunkLimits) -> Chunk:
        """Run a chunk from the current state, applying the schedules of the runs."""
        parameters, state, window = self._parameters, self._state, None
        schedules = [(y, x.generations) for x in self.trackers if (y := x.cell.resolved_schedule)]
        if self.group.window:
            window = self.placement.put_on_devices(
                [schedule.create_window(generation) for schedule, generation in schedules]
            )
        elif schedules:  # the executor is not traceable: one generation of one run
            ((schedule, generation),) = schedules
            parameters, state = (
                self._get_parameters(generation),
                schedule.begin_generation(state)[1],
            )
        return self._programs.run_chunk(parameters, limits, state, window)

    def release_state(self) -> None:
        """Release the state and the programs."""
        self._prefetcher.cancel_requests()
        self._last_generation = None
        for name in ("_state", "_parameters", "_programs"):
            vars(self).pop(name, None)

    def fetch_states(self) -> list[RunState]:
        """Return the state of each run, on the host."""
        stacked = self._fetch_arrays(self._state)
        return [_select_run(stacked, run) for run in range(len(self.trackers))]

    def fetch_stored_states(self) -> list[NamedArrays]:
        """Return the state of each run, as a checkpoint stores it."""
        return flatten_run_states(self._fetch_arrays(self._state))

    def fetch_last_generation(self, run: int) -> EvaluatedGeneration:
        """Return the last generation of a run that advanced in the last chunk, on the host."""
        return _select_run(self._fetch_arrays(self._last_generation), run)

    def _store_populations(self, runs: Sequence[int]) -> None:
        """Give the trackers of `runs`, which advanced in the last chunk, their last generation."""
        if not runs or self._last_generation is None:
            return
        generations = self._fetch_arrays(self._last_generation)
        for run in runs:
            tracker = self.trackers[run]
            tracker.population = collect_population(
                tracker.cell, _select_run(generations, run), tracker.generations - 1
            )

    def run_chunk(self, max_generations: int) -> list[tuple[RunTracker, History]]:
        """Run up to `max_generations`, and return the new history rows of each run that has any."""
        if self.needs_resize:
            self._allocate_state(self.fetch_states())
        with self._measure_time("run_seconds"):
            padding_count = (self.placement.batch_size or 1) - len(self.trackers)
            is_stepwise = self._cells[0].schedule and not self.group.window
            length = 1 if is_stepwise else max_generations
            limits = self._put_limits_on_devices(
                tuple(tracker.get_chunk_limits(length) for tracker in self.trackers)
                + (ChunkLimits.from_budget(0),) * padding_count
            )
            chunk = self._dispatch_chunk(limits)
            stats, lengths, needs_resize, gene_counts, species = self._fetch_arrays(
                (
                    chunk.stats,
                    chunk.length,
                    chunk.needs_resize,
                    chunk.gene_counts,
                    chunk.species_stats,
                )
            )
            self._last_generation = chunk.last_generation
            self._state, self.needs_resize = chunk.state, bool(needs_resize.any())
            columns = convert_to_history(unpack_stats(self._parameters.search_spec, stats))
            updates, needs_validation = [], np.zeros(len(self.trackers), bool)
            for run in np.flatnonzero(lengths).tolist():
                tracker = self.trackers[run]
                rows = {
                    name: column[run, : lengths[run]].copy() for name, column in columns.items()
                } | tracker.get_scheduled_columns(lengths[run])
                if species is not None:
                    tracker.append_species_rows(
                        unpack_species_rows(species[run, : lengths[run]], tracker.generations)
                    )
                tracker.append_history(rows)
                updates.append((tracker, rows))
                needs_validation[run] = tracker.has_exam_target or tracker.is_target_reached(
                    rows["best"][-1]
                )
            if needs_validation.any():
                scores = self._compute_target_scores(needs_validation)
                for tracker, score in zip(self.trackers, scores, strict=True):
                    if tracker.is_target_reached(score):
                        tracker.stopped_by = "target"
            # The next chunk of the batch has no generation of a run that has stopped.
            self._store_populations(
                [run for run in np.flatnonzero(lengths).tolist() if self.trackers[run].stopped_by]
            )
        self._prefetcher.observe_chunk(self.trackers, self.capacity, gene_counts, max_generations)
        return updates

    def _evaluate_fitness(
        self, parameters: TracedParameters, genomes: Genome, seeds: EpisodeSeeds
    ) -> Float[np.ndarray, "runs lanes"]:
        genomes, seeds = self.placement.pad_to_batch((genomes, seeds))
        return self._fetch_arrays(
            self._programs.evaluate_genomes(parameters, genomes, seeds).fitness
        )

    def create_champion_selector(self) -> ChampionSelector:
        """Return a selector for the current finalists."""
        search = self.experiment.search
        finalists, keys = self._fetch_arrays((self._state.finalists, self._state.episode_keys))
        lifetime_count = self.trackers[0].generations * search.population
        return ChampionSelector(
            finalists,
            keys,
            functools.partial(self._evaluate_fitness, self._parameters),
            self.placement.executor.get_screening_count(lifetime_count, SCREENING_LIFETIMES),
            search.champion_source == "mean",
            not self.experiment.task.agents_per_env,
            np.array(
                [x.cell.require_experiment().task.get_max_fitness() for x in self.trackers], float
            ),
        )

    def _create_exam_selector(self, selector: ChampionSelector) -> ExamSelector | None:
        """Return a selector for the same finalists by the task's exam, if it has one."""
        exams = [exam for x in self.trackers if (exam := x.cell.require_experiment().task.exam)]
        if not exams:
            return None

        def replace_tasks(tasks: list) -> ChampionSelector:
            parameters = self._parameters.with_single_episode(self.placement.put_on_devices(tasks))
            return dataclasses.replace(
                selector, evaluate_fitness=functools.partial(self._evaluate_fitness, parameters)
            )

        return ExamSelector(
            replace_tasks([exam.task for exam in exams]),
            replace_tasks([exam.hurdle for exam in exams]),
            exams[0].episodes,
        )

    def _compute_target_scores(self, run_mask: RunMask) -> Float[np.ndarray, "runs"]:
        """Return each run's validation fitness, or the exam score of its latest first candidate."""
        selector = self.create_champion_selector()
        if not (exam_selector := self._create_exam_selector(selector)):
            return selector.select_champions(run_mask)[1]
        last_generations = np.array([[tracker.generations - 1] for tracker in self.trackers])
        slots = get_first_slot(
            last_generations * (self.experiment.search.champion_source == "recent")
        )
        scores = exam_selector.compute_scores(slots, run_mask, self.trackers[0].budget.target or 0)
        return np.where(run_mask, scores[:, 0], np.nan)

    def _audit_champions(
        self, selector: ChampionSelector, slots: Int[np.ndarray, "runs"], run_mask: RunMask
    ) -> list[tuple[Finding, ...]]:
        """Return each run's findings. Only selected runs that finished without error have any."""
        experiments = {
            run: tracker.cell.require_experiment()
            for run, tracker in enumerate(self.trackers)
            if run_mask[run] and tracker.stopped_by and not tracker.error
        }
        if not experiments or not self.experiment.search.get_audited_genes(self.experiment.schema):
            return [()] * len(slots)
        return audit.ParameterAudit(
            experiments,
            selector.finalists.genomes[np.arange(len(slots)), slots],
            self._fetch_arrays(cast(ESState, self._state.search).template_genome)[:, 0],
            np.asarray(selector.episode_keys.validation),
            functools.partial(self._evaluate_fitness, self._parameters.with_single_episode()),
            selector.screening_count / SCREENING_LIFETIMES,
        ).compute_findings()

    def build_results(self) -> list[RunTracker]:
        """Set `result` on each tracker that has advanced since its last, and return those."""
        run_mask = np.array([x.result is None and x.generations > 0 for x in self.trackers])
        if not run_mask.any():
            return []
        with self._measure_time("run_seconds"):
            selector, search = self.create_champion_selector(), self.experiment.search
            slots, validation_fitness = (
                self._create_exam_selector(selector) or selector
            ).select_champions(run_mask)
            test_fitness = selector.compute_test_fitness(slots, run_mask)
            audits = self._audit_champions(selector, slots, run_mask)
            self._store_populations(
                [
                    run
                    for run, x in enumerate(self.trackers)
                    if run_mask[run] and x.population is None
                ]
            )
            states = self.fetch_states() if search.has_collections else None
            collections = [
                extract_collections(tracker.cell, states[run]) if states else {}
                for run, tracker in enumerate(self.trackers)
            ]
            elites = self._fetch_arrays(self._state.get_archive(search))
        champions = self._create_individuals(selector.finalists, slots)
        record_holders = self._create_individuals(
            selector.finalists, np.full_like(slots, RECORD_SLOT)
        )
        device = devices.format_devices(*self.placement.devices)
        for run in np.flatnonzero(run_mask).tolist():
            tracker = self.trackers[run]
            cell, history = tracker.cell, tracker.history
            tracker.result = Run(
                cell,
                tracker.seed,
                champion=champions[run],
                record_holder=record_holders[run],
                validation_fitness=float(validation_fitness[run]),
                fresh_fitness=float(test_fitness[run]),
                history=history,
                stopped_by=tracker.stopped_by,
                error=tracker.error,
                device=device,
                executor=self.placement.executor.name,
                notes=(
                    *filter(None, [self.group.fallback_note]),
                    *tracker.get_schedule_notes(),
                    *collect_warning_messages(cell.settings, history, audits[run]),
                ),
                audit=audits[run],
                archive=elites and Archive.from_elites(cell, _select_run(elites, run)),
                kept=collections[run],
                compile_seconds=tracker.compile_seconds,
                run_seconds=tracker.run_seconds,
                species_rows=tracker.species_rows,
                stored_population=tracker.population,
            )
        return [self.trackers[run] for run in np.flatnonzero(run_mask).tolist()]

    def _create_individuals(
        self, finalists: Finalists, slots: Int[np.ndarray, "runs"]
    ) -> list[Individual | None]:
        """Return each run's finalist in its slot, or None if the slot is empty."""
        index = np.arange(len(slots)), slots
        return [
            Individual(tracker.cell, genome, generation, fitness) if np.isfinite(fitness) else None
            for tracker, genome, generation, fitness in zip(
                self.trackers,
                serialize_genomes(finalists.genomes[index], self.experiment.schema),
                finalists.generation[index].tolist(),
                finalists.fitness[index].tolist(),
                strict=True,
            )
        ]

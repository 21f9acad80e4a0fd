"""Partitioning of runs into batches that share programs and fit in memory, and their execution."""

import dataclasses
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import jax
import numpy as np
from jaxtyping import ArrayLike

from neoljax.base.cores import count_cores
from neoljax.base.errors import UsageError
from neoljax.base.fan_in import FanInDefault
from neoljax.base.precision import with_single_precision
from neoljax.base.text import StorageError
from neoljax.executors import registry
from neoljax.executors.base import Executor
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.generation import ask
from neoljax.experiment.growth import compute_state_shapes
from neoljax.experiment.plan import Cell, Plan
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.results.run import Run
from neoljax.runner import hosts
from neoljax.runner.batch import BatchMemoryError, RunBatch
from neoljax.runner.compilation import CompilationGroup, TracedParameters
from neoljax.runner.devices import (
    Device,
    Placement,
    compute_max_runs_per_device,
    create_device_spec,
    format_devices,
)
from neoljax.runner.progress import ProgressReporter
from neoljax.runner.tracker import RunTracker
from neoljax.storage.results import to_checkpoint, write_result_files
from neoljax.storage.run_directory import RunDirectory

_MEMORY_HEADROOM = 4  # genomes grow, so a batch starts with at most a quarter of the memory
_CHUNK_SECONDS = 0.25  # the interval of progress updates and signal checks
_MAX_SAVE_TIME_FRACTION = 0.1
# A process has a limited number of memory mappings, and CPU programs use the most.
_MAX_CPU_GROUPS, _MAX_ACCELERATOR_GROUPS = 8, 32
# Python's share of a run on a CPU is tens of milliseconds, which a batch pays once. A run with more
# lifetimes than this hides it, and is faster alone because it keeps its own capacity.
_CPU_BATCH_SIZE, _MAX_SHORT_RUN_LIFETIMES = 64, 20_000


def _describe_leaf(leaf: ArrayLike) -> tuple[tuple[int, ...], np.dtype]:
    return np.shape(leaf), jax.dtypes.result_type(leaf)


# `_describe_leaf` of the commonest leaves, of which each cell has about 200.
_SCALAR_TYPES = {
    **dict.fromkeys((float, FanInDefault), ((), np.dtype(np.float32))),
    int: ((), np.dtype(np.int32)),
}


def group_by_structure(
    trackers: Sequence[RunTracker], saved_runs: Iterable[Run]
) -> list[tuple[list[RunTracker], Run | None]]:
    """Group the runs whose experiments differ only in numeric settings.

    Returns:
        Each group, with the saved run whose executor it continues on: its own first, or else the
        first of `saved_runs` with its structure.
    """

    @functools.cache
    def compute_signature(cell: Cell) -> tuple:
        parameters = TracedParameters.from_components(cell.require_experiment())
        leaves, structure = jax.tree.flatten(parameters)
        types = tuple([_SCALAR_TYPES.get(type(x)) or _describe_leaf(x) for x in leaves])
        return structure, types, tuple(cell.schedule)

    groups: dict[tuple, list[RunTracker]] = {}
    for tracker in trackers:
        groups.setdefault(compute_signature(tracker.cell), []).append(tracker)
    first_runs: dict[tuple, Run] = {}
    for run in itertools.chain((x.result for x in trackers if x.result), saved_runs):
        if len(first_runs) == len(groups):
            break
        if run.cell.experiment and (signature := compute_signature(run.cell)) in groups:
            first_runs.setdefault(signature, run)
    return [(group, first_runs.get(signature)) for signature, group in groups.items()]


def split_into_batches(
    trackers: Sequence[RunTracker],
    executor: Executor,
    devices: tuple[Device, ...],
    capacity: tuple[int, int],
    group: CompilationGroup,
    *,
    is_sequential: bool = False,
) -> list[RunBatch]:
    """Split the runs of one group into batches of equal size that fit in memory.

    Args:
        is_sequential: Whether a batch's program loops over its runs, instead of vectorizing them.
    """
    max_runs = compute_max_runs_per_device(group.experiment, capacity, executor, devices)
    max_batch_size = max(max_runs // _MEMORY_HEADROOM, 1) * len(devices)
    if is_sequential:  # padding is cheap in a loop, so sweeps of any size share one program
        batch_size = min(max_batch_size, _CPU_BATCH_SIZE)
    else:
        batch_count = -(-len(trackers) // max_batch_size)
        batch_size = -(-len(trackers) // (batch_count * len(devices))) * len(devices)
    placement = Placement(executor, devices, batch_size, is_sequential=is_sequential)
    return [
        RunBatch(members, group, placement, capacity)
        for is_resumed in (False, True)
        for members in itertools.batched(
            (x for x in trackers if bool(x.read_checkpoint) == is_resumed), batch_size
        )
    ]


def _has_many_short_runs(trackers: Sequence[RunTracker], experiment: Experiment) -> bool:
    """Return whether Python's time per run would dominate, and every core can have a batch."""
    generations = trackers[0].budget.generations
    return (
        generations is not None
        and generations * experiment.search.population <= _MAX_SHORT_RUN_LIFETIMES
        and len(trackers) >= _CPU_BATCH_SIZE * max(count_cores(), 2)
        and not experiment.task.has_expensive_step
    )


def create_batches(
    trackers: Sequence[RunTracker],
    executor_name: str,
    devices: tuple[Device, ...],
    *,
    shards_lanes: bool,
    timeout: float,
    saved_run: Run | None,
    keeps_population: bool = False,
) -> list[RunBatch]:
    """Select an executor for one group and batch its runs, without compiling.

    Args:
        shards_lanes: Whether the devices split each run's lanes, instead of splitting the runs.
        saved_run: The run whose executor `auto` keeps, if it ran on `devices`.
        keeps_population: Whether the results store their last generation.

    Raises:
        UsageError: If the executor cannot run the experiment, or one run does not fit in memory.
    """
    experiment, platform = trackers[0].cell.require_experiment(), devices[0].platform
    is_one_cpu = platform == "cpu" and len(devices) == 1
    is_batched = not shards_lanes and (not is_one_cpu or _has_many_short_runs(trackers, experiment))
    capacity = choose_initial_capacity(
        experiment.schema,
        experiment.search.population * (len(trackers) if is_batched else 1),
        is_expensive=experiment.task.has_expensive_step or platform != "cpu",
    )
    candidates = registry.create_executors(timeout)
    if experiment.search.is_steady_state:
        if executor_name in candidates and not candidates[executor_name].runs_steady_state:
            raise UsageError(
                f"executor={executor_name!r} cannot run a steady-state search, which has its own "
                "loop on the portable executor. Use executor='auto'."
            )
        candidates = {name: x for name, x in candidates.items() if x.runs_steady_state}
    arguments = (
        TracedParameters.from_experiment(experiment).evaluation_spec,
        ask(compute_state_shapes(experiment, capacity)),
        create_device_spec(devices, shards_lanes=shards_lanes),
    )
    executor, fallback_note = registry.select_executor(executor_name, *arguments, candidates)
    if executor_name == "auto" and saved_run and saved_run.device == format_devices(*devices):
        # Resume on the same executor, because another may round differently.
        saved_executor = candidates.get(saved_run.executor or "", executor)
        if saved_executor is not executor and (
            reason := saved_executor.find_incompatibility(*arguments)
        ):
            raise UsageError(
                f"The run was saved with the {saved_executor.name} executor, which cannot be used: "
                f"{reason}. To continue with other rounding, pass executor={executor.name}."
            )
        executor = saved_executor
    if not executor.is_traceable:
        devices = devices[:1]  # its threads or workers already use every core
    schedule = trackers[0].cell.resolved_schedule if executor.is_traceable else None
    window = schedule.create_window(0) if schedule else None
    group = CompilationGroup(experiment, fallback_note, window, keeps_population=keeps_population)
    if is_batched and executor.is_traceable:
        return split_into_batches(
            trackers, executor, devices, capacity, group, is_sequential=is_one_cpu
        )
    placement = Placement.for_single_run(executor, devices, experiment.search)
    batches = [RunBatch([x], group, placement, capacity) for x in trackers]
    batches[0].compute_max_runs_per_device()  # raises if none fits
    return batches


@dataclasses.dataclass
class Scheduler:
    """Runs the batches of one plan to completion on a thread pool, and saves them periodically.

    Attributes:
        run_directory: The directory that this process saves to, if it saves.
        save_every: The minimum seconds between saves. With 0, it saves after every chunk.
        is_distributed: Whether other processes run the same batch, and need the same chunks.
        stop_event: Once set, every batch saves and stops after its current chunk.
    """

    plan: Plan
    progress: ProgressReporter
    run_directory: RunDirectory | None
    save_every: float
    is_distributed: bool
    stop_event: threading.Event = dataclasses.field(default_factory=threading.Event)
    # The last chunk length of each group of short runs, at which its next batch starts.
    _chunk_lengths: dict[CompilationGroup, int] = dataclasses.field(default_factory=dict)

    def run_groups(self, groups: Sequence[Sequence[RunBatch]]) -> tuple[float, float]:
        """Compile and run a few groups at a time. Return the compile and the run seconds."""
        start_time, compile_seconds = time.perf_counter(), 0.0
        is_cpu = groups[0][0].placement.devices[0].platform == "cpu"
        max_groups = _MAX_CPU_GROUPS if is_cpu else _MAX_ACCELERATOR_GROUPS
        for concurrent_groups in itertools.batched(groups, max_groups):
            compile_seconds += self._run_concurrently(concurrent_groups)
            for batches in concurrent_groups:
                batches[0].group.get_programs.cache_clear()
        return compile_seconds, time.perf_counter() - start_time - compile_seconds

    def _run_concurrently(self, groups: Sequence[Sequence[RunBatch]]) -> float:
        """Run every batch of `groups`, and return the wall seconds spent compiling."""
        start_time, batches = time.perf_counter(), [batch for group in groups for batch in group]
        trackers = [tracker for batch in batches for tracker in batch.trackers]
        self._precompile_groups(groups)
        precompile_seconds, thread_count = time.perf_counter() - start_time, _count_threads(groups)
        for tracker in trackers:
            tracker.compile_seconds += precompile_seconds / len(trackers)
        initial_seconds = sum(tracker.compile_seconds for tracker in trackers)
        self.progress.report_compiled()
        with ThreadPoolExecutor(thread_count, thread_name_prefix="neoljax-run") as pool:
            futures = [pool.submit(self._run_batch, batch) for batch in batches]
            try:
                wait(futures, return_when=FIRST_EXCEPTION)
            finally:
                if not all(future.done() for future in futures):
                    self.stop_event.set()
        for future in futures:
            future.result()
        added_seconds = sum(tracker.compile_seconds for tracker in trackers) - initial_seconds
        return precompile_seconds + added_seconds / thread_count

    def _precompile_groups(self, groups: Sequence[Sequence[RunBatch]]) -> None:
        """Compile for the new runs. A resumed run's capacity is unknown until its state is read."""
        new_groups = [[x for x in group if not x.trackers[0].read_checkpoint] for group in groups]
        pending = [
            (x, self._catch_failure(x, functools.partial(x[0].get_programs, needs_init=True)))
            for x in new_groups
            if x and not self.stop_event.is_set()
        ]
        for batches, programs in pending:
            if programs:
                self._catch_failure(batches, programs.wait_until_compiled)

    def _catch_failure[T](
        self, batches: Sequence[RunBatch], function: Callable[[], T], *, is_final: bool = False
    ) -> T | None:
        """Call `function`. An error fails the runs of `batches`, so that a sweep can continue.

        Args:
            is_final: Whether `function` builds the results, so that finished runs fail too.
        """
        try:
            return function()
        except (BatchMemoryError, StorageError):
            raise
        except Exception as error:
            if self.plan.kind == "run" and not isinstance(error, UsageError):
                raise
            for tracker in (tracker for batch in batches for tracker in batch.trackers):
                if not tracker.stopped_by or (is_final and not (tracker.result or tracker.error)):
                    tracker.record_failure(error)
            return None

    @with_single_precision
    def _run_batch(self, batch: RunBatch) -> None:
        try:
            if batch.is_running and not self._synchronize_values(self.stop_event.is_set())[0]:
                self._catch_failure([batch], batch.start)
                self._run_chunks(batch)
        except BatchMemoryError:
            self._split_batch(batch)
        finally:
            batch.release_state()

    def _synchronize_values(self, *values: int) -> Sequence[int]:
        """Return the maximum of each value over the processes that run this batch."""
        return hosts.all_reduce_max(*values) if self.is_distributed else values

    def _run_chunks(self, batch: RunBatch) -> None:
        """Run chunks of about `_CHUNK_SECONDS` until the batch stops, and then save it."""
        length = self._chunk_lengths.get(batch.group, 1)
        should_stop, next_save_time = 0, time.monotonic() + self.save_every
        try:
            while batch.is_running and not should_stop:
                initial_seconds = sum(tracker.run_seconds for tracker in batch.trackers)
                updates = self._catch_failure([batch], functools.partial(batch.run_chunk, length))
                seconds = sum(tracker.run_seconds for tracker in batch.trackers) - initial_seconds
                for tracker, rows in updates or []:
                    self.progress.report_generations(tracker, rows)
                generation_count = max((len(rows["best"]) for _, rows in updates or []), default=0)
                length, should_stop, should_save = self._synchronize_values(
                    max(1, min(int(_CHUNK_SECONDS * generation_count / (seconds or 1)), 10**6)),
                    self.stop_event.is_set(),
                    self.run_directory is not None and time.monotonic() >= next_save_time,
                )
                if batch.placement.is_sequential:
                    self._chunk_lengths[batch.group] = length
                if should_save:
                    start_time = time.monotonic()
                    self._save_batch(batch)
                    min_interval = (time.monotonic() - start_time) / _MAX_SAVE_TIME_FRACTION
                    interval = max(self.save_every, min_interval) if self.save_every else 0
                    next_save_time = time.monotonic() + interval
        finally:
            self._save_batch(batch)

    def _save_batch(self, batch: RunBatch) -> None:
        """Build the results of the runs that have advanced, and write them to `run_directory`."""
        updated = self._catch_failure([batch], batch.build_results, is_final=True) or []
        is_saved = self._synchronize_values(self.run_directory is not None)[0]
        if updated and is_saved and not self.run_directory:
            batch.fetch_stored_states()  # a collective: it sends shards to the process that saves
        if self.run_directory and (updated_indices := {tracker.index for tracker in updated}):
            for tracker, state in zip(batch.trackers, batch.fetch_stored_states(), strict=True):
                if tracker.index in updated_indices and tracker.result:
                    path = self.run_directory.get_checkpoint_path(self.plan, tracker.index)
                    to_checkpoint(tracker.result, self.plan, state).write_file(path)
            if self.plan.kind == "run" and (run := batch.trackers[0].result):
                write_result_files(self.run_directory, self.plan, [run])

    def _split_batch(self, batch: RunBatch) -> None:
        """Move the states to the host, and continue the unfinished runs in smaller batches."""
        if batch.is_started:
            for tracker, state in zip(batch.trackers, batch.fetch_stored_states(), strict=True):
                assert tracker.result is not None  # `_run_chunks` ends by building the results
                checkpoint = to_checkpoint(tracker.result, self.plan, state)
                tracker.read_checkpoint = functools.partial(lambda x: x, checkpoint)
        batch.release_state()
        trackers, placement = [x for x in batch.trackers if x.stopped_by is None], batch.placement
        for smaller_batch in split_into_batches(
            trackers,
            placement.executor,
            placement.devices,
            batch.capacity,
            batch.group,
            is_sequential=placement.is_sequential,
        ):
            self._run_batch(smaller_batch)


def _count_threads(groups: Sequence[Sequence[RunBatch]]) -> int:
    """Return how many batches run at once: 1 on accelerators, or about one per core if they fit."""
    batches = [group[0] for group in groups]
    if any(
        (x.batch_size and not x.is_sequential) or x.devices[0].platform != "cpu"
        for x in (batch.placement for batch in batches)
    ):
        return 1
    batch_counts = (
        batch.compute_max_runs_per_device() // (batch.placement.batch_size or 1)
        for batch in batches
    )
    # Short runs often wait for the disk or the interpreter lock, which an extra thread hides.
    thread_count = count_cores() + any(batch.placement.is_sequential for batch in batches)
    return max(1, min(thread_count, sum(map(len, groups)), *batch_counts))

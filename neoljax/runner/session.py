"""Execution of a plan, from the start or from a run directory."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax

from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.executors.host.executor import DEFAULT_TIMEOUT
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.plan import Cell, Plan
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.runner import audit, hosts, interrupts, replay, scheduler
from neoljax.runner.batch import RunBatch
from neoljax.runner.devices import Device, find_devices, format_devices
from neoljax.runner.progress import Callback, ProgressReporter
from neoljax.runner.tracker import RunTracker
from neoljax.storage import manifest, result_cache, results
from neoljax.storage.checkpoint import Checkpoint
from neoljax.storage.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The execution options of `evolve`. Only the executor and the device type affect results."""

    executor: str = "auto"
    device: str | Device | Sequence[Device] | None = None
    progress: bool | None = None
    callback: Callback | None = None
    save_every: float = 10.0
    timeout: float = DEFAULT_TIMEOUT
    keep_population: bool | None = None


class RunSession:
    """The runs of a plan. Cells that differ only in keys that they do not have share their runs.

    Attributes:
        trackers: The tracker of each distinct run, by its first index in the plan.
    """

    def __init__(self, plan: Plan, run_directory: RunDirectory | None = None) -> None:
        self.plan, self.run_directory = plan, run_directory
        first_indices: dict[str, int] = {}
        self._tracker_indices = [
            first_indices.setdefault(identity, cell_index) * len(plan.seeds) + seed_index
            for cell_index, identity in enumerate(cell.identity for cell in plan.cells)
            for seed_index in range(len(plan.seeds))
        ]
        self.trackers = {
            index: RunTracker(index, cell, seed, plan.budget)
            for index, (cell, seed) in enumerate(plan.runs)
            if self._tracker_indices[index] == index
        }

    def restore_runs(self, directory: RunDirectory) -> None:
        """Restore the saved results. A state is read again when its batch starts."""
        cached_checkpoints = result_cache.read_result_cache(directory, self.plan)
        for index, tracker in self.trackers.items():
            read_checkpoint: Callable = functools.partial(
                directory.read_checkpoint, self.plan, index
            )
            if checkpoint := cached_checkpoints.get(index) or read_checkpoint():
                tracker.restore_result(
                    results.from_checkpoint(checkpoint, tracker.cell, tracker.seed)
                )
                tracker.read_checkpoint = read_checkpoint

    @property
    def runs(self) -> tuple[Run, ...]:
        """The current result of every run of the plan, finished or not."""
        runs = []
        for index, (cell, seed) in zip(self._tracker_indices, self.plan.runs, strict=True):
            tracker = self.trackers[index]
            run = tracker.result or Run(
                cell,
                seed,
                history=tracker.history,
                stopped_by=tracker.stopped_by,
                error=tracker.error,
            )
            notes = tuple(dict.fromkeys((*cell.notes, *run.notes)))
            runs.append(
                dataclasses.replace(
                    run, cell=cell, notes=notes, recompute_population=replay.recompute_population
                )
            )
        return tuple(runs)

    def create_batches(
        self, options: RunOptions
    ) -> tuple[list[list[RunBatch]], tuple[Device, ...]]:
        """Return this process's unfinished runs as batches by group, and the devices."""
        is_single_run = self.plan.kind == "run"
        devices = find_devices(options.device, across_hosts=is_single_run)
        if (
            is_single_run
            and options.device != "all"
            and not isinstance(options.device, list | tuple)
        ):
            devices = devices[:1]
        pending = [tracker for tracker in self.trackers.values() if tracker.stopped_by is None]
        for tracker in pending:
            _ = tracker.cell.resolved_schedule  # validates it
        if not is_single_run:
            pending = pending[jax.process_index() :: jax.process_count()]
        timeout = validate_number("timeout", options.timeout, float, 0.1, 1e6)
        saved_runs = (tracker.result for tracker in self.trackers.values() if tracker.result)
        groups = [
            scheduler.create_batches(
                trackers,
                options.executor,
                devices,
                shards_lanes=is_single_run,
                timeout=timeout,
                saved_run=saved_run,
                keeps_population=replay.should_keep_population(
                    options.keep_population,
                    trackers[0].cell.require_experiment(),
                    len(self.trackers),
                ),
            )
            for trackers, saved_run in scheduler.group_by_structure(pending, saved_runs)
        ]
        return groups, devices

    def execute_plan(
        self, options: RunOptions, *, is_new: bool, added_cells: Sequence[Cell] = ()
    ) -> Sweep:
        """Finish every run. A new plan locks its directory; otherwise the caller holds the lock.

        Args:
            added_cells: The cells that extend a stored plan, which are checked like a new plan's.
        """
        save_every = validate_number("save_every", options.save_every, float, 0)
        directory, is_sweep = self.run_directory, self.plan.kind == "sweep"
        new_experiments = [
            x.require_experiment() for x in (self.plan.cells if is_new else added_cells)
        ]
        _check_searches(new_experiments)
        if is_new and directory:
            directory.check_empty()
        groups, devices = self.create_batches(options)
        audit.warn_of_low_sensitivity(new_experiments)
        trackers = [tracker for group in groups for batch in group for tracker in batch.trackers]
        is_primary, seconds = jax.process_index() == 0, (0.0, 0.0)
        with contextlib.ExitStack() as stack:
            if directory and is_new:
                stack.enter_context(lock_directory(directory))
                directory.check_empty()
                hosts.all_reduce_max(0)  # a barrier: all processes check before the first writes
            if directory and is_primary:
                directory.write_plan(
                    self.plan, manifest.describe_environment(format_devices(*devices))
                )
            hosts.all_reduce_max(0)
            if trackers:
                progress = ProgressReporter(trackers, options.progress, options.callback)
                stack.callback(progress.bar.close)
                batch_scheduler = scheduler.Scheduler(
                    self.plan,
                    progress,
                    directory if is_primary or is_sweep else None,
                    save_every,
                    is_distributed=len({device.process_index for device in devices}) > 1,
                )
                if directory:
                    stack.enter_context(interrupts.defer_signals(batch_scheduler.stop_event))
                seconds = batch_scheduler.run_groups(groups)
            if is_sweep and jax.process_count() > 1:
                self._gather_results(trackers)
            runs = self.runs
            if directory and is_primary:
                results.write_result_files(directory, self.plan, runs)
                saved_runs = {
                    index: x.result
                    for index, x in self.trackers.items()
                    if x.result and x.result.generations and not x.result.error
                }
                result_cache.write_result_cache(directory, self.plan, saved_runs)
        recompilations = sum(max(len(batches[0].group.capacities) - 1, 0) for batches in groups)
        return Sweep(runs, len(groups), recompilations, *seconds)

    def _gather_results(self, local_trackers: list[RunTracker]) -> None:
        """Send the results of `local_trackers` to every process, and receive theirs."""
        runs, messages = self.runs, []
        for tracker in local_trackers:
            checkpoint = results.to_checkpoint(runs[tracker.index], self.plan)
            metadata = checkpoint.metadata | {"index": tracker.index}
            messages.append(dataclasses.replace(checkpoint, metadata=metadata).to_bytes())
        for message in itertools.chain.from_iterable(hosts.all_gather_messages(messages)):
            checkpoint = Checkpoint.from_bytes(message, Path("a message from another process"))
            tracker = self.trackers[checkpoint.metadata["index"]]
            tracker.result = results.from_checkpoint(checkpoint, tracker.cell, tracker.seed)


def _check_searches(experiments: Sequence[Experiment]) -> None:
    """Raise `UsageError` for search settings that a new run cannot have."""
    for search in (experiment.search for experiment in experiments):
        search.check_new_run()
        if search.minimizes_fitness:
            raise UsageError(
                "search.minimise=true (fitness_criterion = min in a neat-python config) selects "
                "the lowest fitness, but evolve, sweep and the command line maximise a task's "
                "fitness. Make the task return the negated loss, set fitness_criterion = max and "
                "negate fitness_threshold; or use nj.Population, which minimises."
            )


@contextlib.contextmanager
def lock_directory(directory: RunDirectory) -> Iterator[None]:
    """Lock `directory` in process 0. If that fails, every process raises `UsageError`."""
    with contextlib.ExitStack() as stack:
        lock_error = None
        try:
            if jax.process_index() == 0:
                stack.enter_context(directory.acquire_lock())
        except UsageError as error:
            lock_error = error
        if hosts.all_reduce_max(lock_error is not None)[0]:
            raise lock_error or UsageError(f"Process 0 cannot write to {directory.path}.")
        yield

"""The entry points `evolve`, `sweep`, `load` and `resume`."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.precision import with_single_precision
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.extension import extend_plan
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.grid import (
    Grid,
    build_cells,
    expand_grid,
    get_base_settings,
    resolve_seeds,
)
from neoljax.experiment.plan import Budget, Cell, Plan
from neoljax.experiment.schedule import set_final_values
from neoljax.experiment.schedule_syntax import Ranges, normalize_ranges
from neoljax.experiment.sweep_base import describe_base
from neoljax.genome.validation import validate_genome_dict
from neoljax.results.run import Run, RunWarning, collect_warning_messages
from neoljax.results.sweep import Sweep
from neoljax.runner.devices import Device
from neoljax.runner.progress import Callback
from neoljax.runner.session import RunOptions, RunSession, lock_directory
from neoljax.storage.run_directory import RunDirectory


class RunFailed(UsageError):
    """A run stopped with an error after it had started.

    Attributes:
        run: The partial result.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run.error)
        self.run = run


def create_run_plan(
    experiment: Experiment, seed: object, budget: Budget, schedule: Ranges | None = None
) -> Plan:
    """Return the plan of a single run, or raise `UsageError`."""
    ranges = normalize_ranges(schedule, budget.generations)
    cell = Cell.from_experiment(set_final_values(experiment, ranges)).with_schedule(ranges)
    return Plan("run", (cell,), (int(validate_seed(seed)),), budget)


def create_sweep_plan(
    experiment: Experiment | Mapping[str, object],
    grid: Grid,
    seeds: object,
    first_seed: object,
    budget: Budget,
    *,
    preset: str | None = None,
    schedule: Ranges | None = None,
) -> Plan:
    """Return the plan of a sweep, or raise `UsageError`."""
    ranges = normalize_ranges(schedule, budget.generations)
    settings, overrides = {"preset": preset, **get_base_settings(experiment)}, expand_grid(grid)
    cells = build_cells(settings, overrides, schedule=ranges)
    base = describe_base(settings, overrides, cells)
    return Plan("sweep", cells, resolve_seeds(seeds, first_seed, len(cells)), budget, base)


def _finalize_run(run: Run) -> Run:
    """Raise `RunFailed` if `run` failed. Otherwise emit its warnings and return it."""
    if run.error:
        raise RunFailed(run)
    for message in collect_warning_messages(run.cell.settings, run.history, run.audit):
        warnings.warn(message, RunWarning, stacklevel=4)
    return run


def _finalize_sweep(result: Sweep) -> Sweep:
    """Warn once about the failed runs and once about those with warnings, and return `result`."""
    runs_by_status = {
        "failed": [run for run in result.runs if run.error],
        "have notes": [
            run
            for run in result.runs
            if not run.error and collect_warning_messages(run.cell.settings, run.history, run.audit)
        ],
    }
    for status, runs in runs_by_status.items():
        if runs:
            warnings.warn(
                f"{len(runs)} of {len(result.runs)} runs {status}, such as {runs[0].cell.labels} "
                f"with seed {runs[0].seed}: {runs[0].error or runs[0].notes[-1]}",
                RunWarning,
                stacklevel=4,
            )
    return result


@with_single_precision
def evolve(
    experiment: Experiment,
    *,
    generations: int | None = None,
    seed: int = 0,
    target: float | None = None,
    steps: int | None = None,
    schedule: Ranges | None = None,
    out: str | os.PathLike | None = None,
    executor: str = "auto",
    device: str | Device | Sequence[Device] | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    save_every: float = RunOptions.save_every,
    timeout: float = RunOptions.timeout,
    keep_population: bool | None = None,
) -> Run:
    """Evolve networks for a task, and select a champion on validation episodes.

    Args:
        experiment: The task, the learning rule, the search and the encoding.
        generations: The maximum number of generations: by default 100, or no limit if `steps` is
            given.
        seed: The random seed, from 0 to 2**32 - 1. With the settings, it determines the run.
        target: Stop once a champion reaches this fitness on validation episodes.
        steps: Stop after the generation in which the total environment steps reach this number.
        schedule: Numeric settings that change over the generations, such as
            `{"task.force": "lin:10:2"}`. See `Schedule`; COUNT defaults to `generations`.
            Validation, `target` and the fresh fitness use the final values.
        out: A new directory to save to, periodically and at the end.
        executor: `auto`, `cpu`, `portable`, `fused`, `pallas` or `host`.
        device: `cpu`, `gpu`, `tpu`, or one device such as `gpu:1`. `all` or a list of JAX devices
            shards the lifetimes across them.
        progress: Whether to show a progress bar on standard error. By default, only in a terminal.
        callback: Called a few times a second with a `ProgressUpdate` of the new generations.
        save_every: The minimum seconds between saves to `out`.
        timeout: The seconds after which a step of a Gymnasium environment counts as hung.
        keep_population: Whether to store `run.population`. Otherwise, reading it repeats the run.
            By default it is stored unless the populations of the call exceed about 100 MB, or
            a sweep has 256 runs or more. It is always stored by default for a Gymnasium task.

    Returns:
        The run, with its champion and its history.

    Raises:
        UsageError: Before compiling, for an invalid setting, device or directory.
        RunFailed: Later, if a generation has no valid genome, the genomes exceed the memory or a
            worker process dies.

    Examples:
        >>> run = evolve(Experiment("xor"), target=3.9)
        >>> policy = run.champion.start()
        >>> [round(policy.act(bits)[0]) for bits in ([0, 0], [0, 1], [1, 0], [1, 1])]
        [0, 1, 1, 0]
    """
    plan = create_run_plan(
        experiment, seed, Budget.from_limits(generations, target, steps), schedule
    )
    options = RunOptions(executor, device, progress, callback, save_every, timeout, keep_population)
    session = RunSession(plan, None if out is None else RunDirectory(out))
    return _finalize_run(session.execute_plan(options, is_new=True).runs[0])


@with_single_precision
def sweep(
    experiment: Experiment | Mapping[str, object],
    grid: Grid,
    *,
    seeds: int | Iterable[int] = 10,
    seed: int = 0,
    preset: str | None = None,
    generations: int | None = None,
    target: float | None = None,
    steps: int | None = None,
    schedule: Ranges | None = None,
    out: str | os.PathLike | None = None,
    **options: Any,
) -> Sweep:
    """Run every cell of a grid with every seed. Each run equals the same run of `evolve`.

    Args:
        experiment: The base of every cell: an experiment, or settings by dotted key.
        grid: Axes, as `{key: values}`, or a list of cells, each `{key: value}`. A key is a
            setting, `preset`, or `name`, which labels a cell.
        seeds: The number of consecutive seeds, or the seeds themselves.
        seed: The first seed, if `seeds` is a number.
        preset: A preset that supplies each cell's defaults, once its task and rule are known.
        generations: The generation limit of each run, as in `evolve`.
        target: The target fitness of each run.
        steps: The limit on each run's environment steps.
        schedule: As in `evolve`. It applies to each cell that has the setting.
        out: A new directory to save to.
        **options: `executor`, `device`, `progress`, `callback`, `save_every`, `timeout` and
            `keep_population`, as in `evolve`. By default, the runs are distributed over all
            devices.

    Returns:
        Every run. One that fails has its `error` set and causes a warning, and the others finish.

    Raises:
        UsageError: Before compiling, if any cell, the device or the directory is invalid.
    """
    budget = Budget.from_limits(generations, target, steps)
    plan = create_sweep_plan(
        experiment, grid, seeds, seed, budget, preset=preset, schedule=schedule
    )
    session = RunSession(plan, None if out is None else RunDirectory(out))
    return _finalize_sweep(session.execute_plan(RunOptions(**options), is_new=True))


@with_single_precision
def load(path: str | os.PathLike, *, parts: Sequence[object] = ()) -> Run | Sweep:
    """Read a saved run or sweep, finished or not, without compiling or writing anything.

    Args:
        path: The directory that was passed as `out`.
        parts: Custom components or their modules, of which the directory stores only the names.
            The results can be read without them.

    Returns:
        A `Run` if `evolve` wrote the directory, or a `Sweep` if `sweep` did.

    Raises:
        UsageError: If `path` holds no run, or its files are damaged.
    """
    directory = RunDirectory(path)
    session = RunSession(directory.read_plan(parts))
    session.restore_runs(directory)
    return session.runs[0] if session.plan.kind == "run" else Sweep(session.runs)


@with_single_precision
def resume(
    path: str | os.PathLike,
    *,
    generations: int | None = None,
    steps: int | None = None,
    seeds: int | Iterable[int] | None = None,
    grid: Grid | None = None,
    parts: Sequence[object] = (),
    allow_changed_code: bool = False,
    **options: Any,
) -> Run | Sweep:
    """Finish or extend a saved run or sweep. The result equals that of an uninterrupted call.

    Args:
        path: The directory that was passed as `out`. It is updated in place.
        generations: A new total of generations. By default, the saved limit. A schedule keeps its
            saved length.
        steps: A new total of environment steps. By default, the saved limit.
        seeds: A new total of seeds, counting from the lowest saved one, or the seeds to add.
        grid: Values to add, as `{key: values}`, or a list of cells to add. On a new axis, the saved
            runs keep the value that they ran with. New seeds, values and cells follow the saved
            ones, unless all of those are listed too: then the given order applies.
        parts: Custom components or their modules, of which the directory stores only the names.
        allow_changed_code: Continue although their code has changed. `Run.notes` records this.
        **options: `executor`, `device`, `progress`, `callback`, `save_every`, `timeout` and
            `keep_population`, as in `evolve`.

    Returns:
        A `Run` if `evolve` wrote the directory, or a `Sweep` if `sweep` did. With `seeds` or
        `grid`, a run's directory becomes a sweep's.

    Raises:
        UsageError: If the directory is damaged or locked, a custom component is missing or has
            changed, a run has already passed a new limit, or `seeds` or `grid` is invalid or would
            drop a saved run. The directory is then unchanged.
        RunFailed: If a single run fails, as in `evolve`.
    """
    for name in options.keys() - RunOptions.__dataclass_fields__.keys():
        names = ("generations", "steps", "seeds", "grid", "parts", *RunOptions.__dataclass_fields__)
        raise make_unknown_name_error("argument of resume", name, names)
    directory = RunDirectory(path)
    directory.check_manifest_exists()
    with lock_directory(directory):
        plan = directory.read_plan(parts, allow_changed_code=allow_changed_code)
        plan = dataclasses.replace(plan, cells=_record_changed_code(directory, plan))
        budget = Budget.from_limits(
            plan.budget.generations if generations is None else generations,
            plan.budget.target,
            plan.budget.steps if steps is None else steps,
        )
        saved_identities = {cell.identity for cell in plan.cells}
        if seeds is not None or grid is not None:
            plan = extend_plan(plan, seeds, grid)
        added_cells = [cell for cell in plan.cells if cell.identity not in saved_identities]
        session = RunSession(dataclasses.replace(plan, budget=budget), directory)
        session.restore_runs(directory)
        _check_limits_not_passed(session)
        result = session.execute_plan(RunOptions(**options), is_new=False, added_cells=added_cells)
        return _finalize_run(result.runs[0]) if plan.kind == "run" else _finalize_sweep(result)


def _record_changed_code(directory: RunDirectory, plan: Plan) -> tuple[Cell, ...]:
    """Add a note to each cell with changed code, after validating its champions against it."""
    cells = list(plan.cells)
    for index, cell in enumerate(cells):
        if not cell.changed_code:
            continue
        schema, generation_count = cell.require_experiment().schema, 0
        for run_index in range(index * len(plan.seeds), (index + 1) * len(plan.seeds)):
            if checkpoint := directory.read_checkpoint(plan, run_index):
                generation_count = max(generation_count, len(checkpoint.history["best"]))
                if champion := checkpoint.metadata["champion"]:
                    validate_genome_dict(champion["genome"], schema)
        note = (
            f"Resumed after {generation_count:,} generations with changed code for the "
            f"{' and the '.join(cell.changed_code)}. Earlier rows used the former code."
        )
        cells[index] = dataclasses.replace(cell, notes=(*cell.notes, note))
    return tuple(cells)


def _check_limits_not_passed(session: RunSession) -> None:
    """Raise `UsageError` if the budget would have stopped a run before its last generation."""
    for tracker in session.trackers.values():
        if name := tracker.budget.find_passed_limit(tracker.history["env_steps"]):
            raise UsageError(
                f"{name}={getattr(tracker.budget, name):,} is a total, and a run has already "
                f"reached {getattr(tracker, name):,}. Pass a larger value, or omit `{name}`."
            )

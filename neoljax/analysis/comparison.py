"""Compares the cells of a sweep with a baseline cell."""

import collections
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

import numpy as np
import pandas as pd

from neoljax.analysis import statistics
from neoljax.base.errors import UsageError
from neoljax.base.registry import get_registry_entry
from neoljax.experiment.plan import Budget, Cell
from neoljax.results.labels import SWEEP_AXIS, label_with_sweep_name, pool_runs
from neoljax.results.run import Run, RunWarning
from neoljax.results.sweep import Sweep
from neoljax.runner.api import load

Metric = str | Callable[[Run], float]
Sample = dict[int, float]  # one cell's metric, by seed
Source = Run | Sweep | str | os.PathLike
Results = Source | Sequence[Source] | Mapping[str, Source]
CellKey = tuple[str, object]  # the identity, and the label on `SWEEP_AXIS`
_SEPARATION_HINT = "pass the sweeps as a dictionary by name, or with --separate"


def convert_to_sweep(results: Results) -> Sweep:
    """Return the `results` of `compare` as one sweep. A single run has no axes."""
    if isinstance(results, str | os.PathLike):
        results = load(results)
    if isinstance(results, Run | Sweep):
        return results if isinstance(results, Sweep) else Sweep((results,))
    if not isinstance(results, Sequence | Mapping) or not results:
        raise UsageError(
            "results must be a run, a sweep or a directory, or a non-empty list or dictionary of "
            f"them, not {results!r:.80}."
        )
    if isinstance(results, Mapping):
        named = (
            label_with_sweep_name(convert_to_sweep(x).runs, str(k)) for k, x in results.items()
        )
        return Sweep(tuple(run for runs in named for run in runs))
    sweeps = [convert_to_sweep(source) for source in results]
    return sweeps[0] if len(sweeps) == 1 else Sweep(pool_runs([sweep.runs for sweep in sweeps]))


def _get_cell_key(cell: Cell) -> CellKey:
    """Return a key that is equal for the cells whose seeds are pooled."""
    return cell.identity, cell.labels.get(SWEEP_AXIS)


def format_cell_name(labels: Mapping[str, object]) -> str:
    """Return a cell's `name` label if it has one, and otherwise its value on each axis."""
    if "name" in labels:
        return ": ".join(str(labels[key]) for key in (SWEEP_AXIS, "name") if key in labels)
    assignments = (
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in labels.items()
    )
    return ", ".join(assignments) or "run"


def _have_equal_results(first: Run, second: Run) -> bool:
    results = [
        (run.generations, run.env_steps, run.fresh_fitness, is_finished(run))
        for run in (first, second)
    ]
    return np.array_equal(results[0], results[1], equal_nan=True) and all(
        np.array_equal(first.history[name], second.history[name], equal_nan=True)
        for name in ("best", "mean")
    )


def group_runs_by_cell(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs by their cell's identity, with one run for each seed.

    Raises:
        UsageError: If two runs of one cell and seed have different results.
    """
    cells: dict[CellKey, dict[int, Run]] = {}
    for run in runs:
        first = cells.setdefault(_get_cell_key(run.cell), {}).setdefault(run.seed, run)
        if first is not run and not _have_equal_results(first, run):
            raise UsageError(
                f"The cell {format_cell_name(run.cell.labels)!r} has two different runs with seed="
                f"{run.seed}: {first.generations} and {run.generations} generations, fresh_fitness="
                f"{first.fresh_fitness:g} and {run.fresh_fitness:g}. Remove one, or "
                f"{_SEPARATION_HINT}."
            )
    return [list(runs_by_seed.values()) for runs_by_seed in cells.values()]


def _warn_of_unequal_budgets(runs: Sequence[Run]) -> None:
    """Warn if one of a cell's runs continued past the limit that stopped another."""
    generations = min((x.generations for x in runs if x.stopped_by == "generations"), default=None)
    steps = min((x.env_steps for x in runs if x.stopped_by == "steps"), default=None)
    budget = Budget(generations, None, steps)
    for run in filter(is_finished, runs):
        if name := budget.find_passed_limit(run.history["env_steps"]):
            warnings.warn(
                f"The cell {format_cell_name(run.cell.labels)!r} pools runs with different "
                f"budgets: one stopped at {name}={getattr(budget, name):,}, and seed={run.seed} "
                f"continued. Resume them to one budget, or {_SEPARATION_HINT}.",
                RunWarning,
                stacklevel=3,
            )
            return


def is_finished(run: Run) -> bool:
    """Return whether `run` reached its budget or target without an error."""
    return run.stopped_by is not None and run.error is None


def create_metric_function(metric: Metric, runs: Sequence[Run]) -> Callable[[Run], float]:
    """Return `metric` as a function of a run, which is NaN for a failed or unfinished run."""
    if not isinstance(metric, str) and not callable(metric):
        raise UsageError(
            f"metric must be a name or a function of a run, not {metric!r:.80}. Pass several "
            "sweeps as one list: [first, second]."
        )
    # Runs that stopped at their target did not use their budget, so they do not shorten it.
    step_counts = [run.env_steps for run in runs if is_finished(run) and run.stopped_by != "target"]
    budget = min(step_counts, default=max(run.env_steps for run in runs))
    fields = ("fresh_fitness", "validation_fitness", "best_fitness", "generations", "env_steps")
    metrics: dict[str, Callable[[Run], float]] = {name: attrgetter(name) for name in fields}
    metrics["area"] = lambda run: statistics.area_under_curve(
        run.history["best"], run.history["env_steps"], budget
    )
    measure = get_registry_entry("metric", metric, metrics) if isinstance(metric, str) else metric

    def measure_run(run: Run) -> float:
        value = measure(run) if is_finished(run) else np.nan
        # Booleans keep their type, which selects the interval of a proportion.
        return bool(value) if np.asarray(value).dtype == bool else float(value)

    return measure_run


def measure_by_seed(runs: Sequence[Run], measure: Callable[[Run], float]) -> Sample:
    """Return the metric of one cell's runs by seed, without the values that are NaN."""
    return {run.seed: value for run in runs if not math.isnan(value := measure(run))}


def _find_baseline_key(runs: Sequence[Run], baseline: Mapping[str, object]) -> CellKey:
    def is_equal(label: object, value: object) -> bool:  # `value` may be command-line text
        if isinstance(label, float):
            return bool(pd.to_numeric(value, errors="coerce") == label)
        return str(label).lower() == str(value).lower()

    for cell in (run.cell for run in runs):
        if all(key in cell.labels and is_equal(cell.labels[key], x) for key, x in baseline.items()):
            return _get_cell_key(cell)
    raise UsageError(
        f"No cell has the values of baseline={baseline}. The first has {runs[0].cell.labels}."
    )


def select_runs(sweep: Sweep, axis: str, values: Sequence[object]) -> Sweep:
    """Return the runs of `sweep` whose label on `axis` is one of `values`."""
    return Sweep(tuple(run for run in sweep.runs if run.cell.labels.get(axis) in values))


def _summarize_sample(sample: Sample) -> dict[str, float]:
    if not sample:
        return {}
    values = np.array(list(sample.values()))
    is_single = values.size == 1  # NumPy's and SciPy's overhead would dominate a large grid
    row = {"median": float(values[0] if is_single else np.median(values))}
    if np.isfinite(values).all():
        row |= zip(("mean", "mean_low", "mean_high"), statistics.interval(values), strict=True)
        row["iqm"] = (
            row["median"]
            if is_single
            else float(statistics.interquartile_mean(values.astype(float)))
        )
    return row


def select_test_samples(values: Sample, baseline: Sample) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return two samples that are either paired by seed or independent, and whether paired."""
    shared_seeds = values.keys() & baseline.keys()
    paired = 2 * len(shared_seeds) >= min(len(values), len(baseline))

    def select_values(sample: Sample, is_smaller: bool) -> np.ndarray:
        # Runs with one seed are correlated, so only the smaller sample keeps the shared seeds.
        seeds = (x for x in sample if is_smaller or x not in shared_seeds)
        return np.array([sample[seed] for seed in (sorted(shared_seeds) if paired else seeds)])

    is_smaller = len(values) < len(baseline)
    return select_values(values, is_smaller), select_values(baseline, not is_smaller), paired


def _compare_with_baseline(values: Sample, baseline: Sample) -> dict[str, object]:
    first, second, paired = select_test_samples(values, baseline)
    result = statistics.compare_samples(first, second, paired=paired)
    row = result._asdict() | {
        "pairs": first.size if paired else 0,
        "untested": len(values) + len(baseline) - first.size - second.size,
        "effect": statistics.compute_cliffs_delta(first, second),
    }
    estimates = {"difference": result.difference}
    if np.isfinite(first).all() and np.isfinite(second).all():
        estimates["spread_ratio"] = statistics.spread_ratio(first, second)
    for name, estimate in estimates.items():
        row |= zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
    return row


def _count_runs(runs: Sequence[Run]) -> collections.Counter[CellKey]:
    """Count runs by cell. A run that a grid lists under several labels counts once."""
    keys = {
        cell: (_get_cell_key(cell), repr(sorted(cell.labels.items())))
        for cell in {run.cell for run in runs}
    }
    first_labels: dict[tuple[CellKey, int], str] = {}
    counts: collections.Counter[CellKey] = collections.Counter()
    for run in runs:
        key, labels = keys[run.cell]
        counts[key] += first_labels.setdefault((key, run.seed), labels) == labels
    return counts


_STATISTIC_COLUMNS = (
    *("seeds", "left_out", "pairs", "untested"),
    *("mean", "mean_low", "mean_high", "median", "iqm"),
    *("difference", "difference_low", "difference_high", "effect", "p", "p_holm"),
    *("spread_ratio", "spread_ratio_low", "spread_ratio_high"),
)


def compare(
    results: Results,
    metric: Metric = "fresh_fitness",
    *,
    baseline: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """Summarize a metric over the seeds of each cell, and test each cell against a baseline.

    A cell is compared only with the baseline of the same task. Tests are two-sided, paired by seed
    where the cells share seeds, and corrected by Holm's method. Failed and unfinished runs are left
    out, and counted.

    Args:
        results: A run, a sweep or its directory, or several. In a list, equal cells pool their
            seeds, and a setting in which the sweeps differ becomes an axis. In a dictionary, cells
            are not pooled, and its keys become the axis `sweep`.
        metric: `fresh_fitness`, `validation_fitness`, `best_fitness`, `generations`, `env_steps`,
            `area` (under the curve of best fitness against steps), or a function of a `Run`.
        baseline: Values on some axes, such as `{"rule": "none"}`. The first cell that has them is
            the baseline. By default, the first cell.

    Returns:
        One row for each cell, with 95% intervals, p-values and a `verdict`.
        docs/reference/result-columns.md describes the columns.

    Raises:
        UsageError: If `metric` is unknown, if no cell matches `baseline`, or if two runs of one
            cell and seed have different results.
    """
    sweep = convert_to_sweep(results)
    runs_by_task: dict[str, list[Run]] = {}
    for run in sweep.runs:
        runs_by_task.setdefault(run.cell.settings["task"], []).append(run)
    rows = []
    for runs in runs_by_task.values():
        measure = create_metric_function(metric, runs)
        baseline_key, samples = _find_baseline_key(runs, baseline or {}), {}
        for cell_runs in group_runs_by_cell(runs):
            _warn_of_unequal_budgets(cell_runs)
            cell = cell_runs[0].cell
            samples[_get_cell_key(cell)] = cell.labels, measure_by_seed(cell_runs, measure)
        run_counts, baseline_values = _count_runs(runs), samples[baseline_key][1]
        for key, (labels, values) in samples.items():
            row = {
                "cell": format_cell_name(labels),
                **labels,
                "seeds": len(values),
                "left_out": run_counts[key] - len(values),
                "pairs": 0,
                "untested": 0,
                "verdict": "baseline" if key == baseline_key else "no data",
                **_summarize_sample(values),
            }
            if key != baseline_key and values and baseline_values:
                row |= _compare_with_baseline(values, baseline_values)
            rows.append(row)
    tested_rows = [row for row in rows if "p" in row]
    for row, p_holm in zip(
        tested_rows,
        statistics.holm([row["p"] for row in tested_rows]) if tested_rows else (),
        strict=True,
    ):
        row["p_holm"], row["verdict"] = p_holm, "no clear difference"
        if p_holm <= statistics.ALPHA:
            row["verdict"] = "higher" if row["direction"] > 0 else "lower"
        elif row["smallest_p"] * len(tested_rows) > statistics.ALPHA:
            row["verdict"] = "too few seeds"
    columns = ["cell", *sweep.axes, *_STATISTIC_COLUMNS, "verdict"]
    return pd.DataFrame(rows).reindex(columns=columns)

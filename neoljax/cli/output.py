"""Printing the results of a run or a sweep."""

import json
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from neoljax.results.run import Run, RunWarning
from neoljax.results.sweep import Sweep
from neoljax.runner.api import RunFailed

if TYPE_CHECKING:
    import pandas as pd


def print_json(value: object) -> None:
    """Print one strict JSON object."""
    print(json.dumps(value, allow_nan=False))


def print_message(message: object) -> None:
    """Print a note, warning or error to stderr, prefixed with the program name."""
    print(f"neoljax: {message}", file=sys.stderr)


def run_and_print(compute_results: Callable[[], Run | Sweep], *, as_json: bool) -> int:
    """Call `compute_results`, print the results, and return 1 if a run failed, or else 0."""
    try:
        # These warnings repeat the notes, which are printed below.
        with warnings.catch_warnings(action="ignore", category=RunWarning):
            results = compute_results()
    except RunFailed as failure:
        if failure.run.champion:
            _print_results(failure.run, as_json=as_json)
        raise
    return _print_results(results, as_json=as_json)


def _print_results(results: Run | Sweep, *, as_json: bool) -> int:
    runs = results.runs if isinstance(results, Sweep) else (results,)
    _print_notes(runs)
    if as_json:
        print_json(results.to_summary())
    elif isinstance(results, Sweep):
        _print_sweep(results)
    else:
        _print_run(results)
    return int(any(run.error for run in runs))


def _print_notes(runs: tuple[Run, ...]) -> None:
    if len(runs) == 1:
        notes = list(runs[0].notes)
    else:
        failed_runs, runs_with_notes = (
            [run for run in runs if run.error],
            [run for run in runs if run.notes],
        )
        notes = [
            f"{len(failed_runs)} runs failed. The first: {run.error}" for run in failed_runs[:1]
        ]
        notes += [
            f"{len(runs_with_notes)} runs have notes. The first: {run.notes[-1]}"
            for run in runs_with_notes[:1]
        ]
    for note in notes:
        print_message(note)


def _format_durations(results: Run | Sweep) -> str:
    return f"{results.run_seconds:.2f} s, after {results.compile_seconds:.2f} s of compiling"


def _print_run(run: Run) -> None:
    champion, record_holder = run.champion, run.record_holder
    assert champion
    rows = {
        "fresh fitness": f"{run.fresh_fitness:.6g}, the champion's mean on new episodes",
        "exam": run.cell.experiment
        and (exam := run.cell.experiment.task.exam)
        and f"{run.validation_fitness:.0f} of {exam.episodes} episodes passed",
        "best fitness": record_holder
        and f"{run.best_fitness:.6g} in generation {record_holder.generation}",
        "champion": f"{champion.hidden} hidden nodes and {champion.links} links, "
        f"from generation {champion.generation}",
        "parameters": ", ".join(
            f"{name} {value:.3g}" for name, value in champion.parameters.items()
        ),
        "archive": run.archive
        and f"{run.history['coverage'][-1]:.1%} of {run.archive.fitness.size:,} cells filled",
        "Pareto front": (front := run.pareto_front)
        and f"{len(front):,} genomes, non-dominated in {', '.join(front.objectives)}",
        "novelty": (archive := run.novelty_archive)
        and f"{len(archive):,} genomes archived; {run.history['archive_discarded'][-1]:,.0f} "
        "discarded by search.novelty.archive_limit",
        "weight change": run.settings["rule"] != "none"
        and f"{run.history['weight_change'][-1]:.3g}, the maximum in a lifetime, averaged over "
        "the last generation",
        "schedule": ", ".join(
            f"{key} from {run.history[key][0]:g} to {run.history[key][-1]:g}"
            for key in run.schedule
        ),
        "generations": f"{run.generations:,}, stopped by {run.stopped_by}",
        "steps": f"{run.env_steps:,}",
        "time": _format_durations(run),
        "device": f"{run.device}, on the {run.executor} executor",
    }
    if not champion.genome["nodes"]:
        rows["champion"] = f"from generation {champion.generation}"
    for label, text in filter(all, rows.items()):
        print(f"{label:<14} {text}")


def print_comparison(table: "pd.DataFrame", label_columns: Sequence[str]) -> None:
    """Print `label_columns` and the main statistics of a result of `compare`."""
    statistics = ("seeds", "left_out", "mean", "mean_low", "mean_high", "p_holm", "verdict")
    table = table[[*label_columns, *statistics]]
    print(table.to_string(index=False, na_rep="", float_format="{:.4g}".format))


def _print_sweep(sweep: Sweep) -> None:
    from neoljax.analysis.comparison import compare

    print(
        "Fresh fitness: the mean over seeds with its 95% interval, and tests against the first cell"
    )
    print_comparison(compare(sweep), sweep.axes)
    print(f"{len(sweep.runs):,} runs in {_format_durations(sweep)} for {sweep.compilations} groups")

"""A self-contained HTML report of a run or a sweep."""

import base64
import functools
import io
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from neoljax.analysis import maps, plots, portraits, shots
from neoljax.analysis.comparison import (
    Metric,
    compare,
    convert_to_sweep,
    create_metric_function,
    format_cell_name,
    group_runs_by_cell,
    is_finished,
)
from neoljax.analysis.recording import record_episode
from neoljax.analysis.style import FigureDict
from neoljax.base.errors import UsageError
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.storage.files import write_atomically
from neoljax.tasks import Task, Weapons

MAX_CURVE_COUNT, MAX_BOX_COUNT, MAX_HEAT_MAP_COUNT = 10, 40, 10
_GENERATOR_TAG = b'<meta name="generator" content="neoljax">'


def _subsample_cells(sweep: Sweep, metric: Metric, *max_counts: int) -> Iterator[Sweep]:
    """Yield at most each of `max_counts` cells, evenly spaced in the ranking by mean `metric`."""
    cells, measure = group_runs_by_cell(sweep.runs), create_metric_function(metric, sweep.runs)
    samples = ([x for x in map(measure, runs) if math.isfinite(x)] for runs in cells)
    order = np.argsort([-sum(x) / len(x) if x else math.inf for x in samples], stable=True)
    for max_count in max_counts:
        ranks = np.linspace(0, len(cells) - 1, min(max_count, len(cells))).round().astype(int)
        yield Sweep(tuple(run for index in sorted(order[ranks]) for run in cells[index]))


def _find_best_run(runs: Sequence[Run]) -> Run | None:
    scored_runs = [run for run in runs if run.champion and math.isfinite(run.validation_fitness)]
    return max(scored_runs, key=lambda run: run.validation_fitness, default=None)


def _find_best_plastic_run(runs: Sequence[Run]) -> Run | None:
    """Return the best run whose weights change and whose task is available for recording."""
    return _find_best_run(
        [
            run
            for run in runs
            if run.cell.base_experiment
            and run.history["weight_change"].any()
            and run.cell.settings["rule"] != "gradient"
        ]
    )


@functools.singledispatch
def _draw_task_figures(task: Task, run: Run) -> dict[str, Figure]:
    """Draw the figures of `run` that are specific to its task."""
    return {}


@_draw_task_figures.register
def _draw_weapon_figures(task: Weapons, run: Run) -> dict[str, Figure]:
    weapons = run.kept["held"].best(16) if "held" in run.kept else [run.champion]
    return {"weapons": shots.gallery(weapons)}


def _draw_history_figures(sweep: Sweep) -> dict[str, Figure]:
    """Plot each history column that all runs have and that is informative, and each schedule."""
    has_connections = any(run.history["links"].any() for run in sweep.runs)
    is_informative = {
        "weight_change": any(run.cell.settings["rule"] != "none" for run in sweep.runs),
        "hidden": has_connections,
        "links": has_connections,
        "species": any("search.max_species" in run.cell.settings for run in sweep.runs),
    }
    by_name = {"best by steps": plots.curves(sweep, "best", against="steps")} | {
        column: plots.curves(sweep, column)
        for column in plots.COLUMN_TITLES
        if is_informative.get(column, True)
        and all(column in run.history for run in sweep.runs if run.generations)
    }
    for key in dict.fromkeys(key for run in sweep.runs for key in run.cell.schedule):
        scheduled_runs = Sweep(tuple(run for run in sweep.runs if key in run.cell.schedule))
        by_name[f"schedule of {key}"] = plots.curves(scheduled_runs, key)
    return by_name


def figures(results: Run | Sweep, metric: Metric = "fresh_fitness") -> dict[str, Figure]:
    """Draw the figures of a report.

    For a large sweep, there are at most 10 heat maps, and the curves show 10 cells and the box plot
    40, evenly spaced from the best cell to the worst.

    Args:
        results: A run or a sweep.
        metric: Ranks the cells, and is shown in the heat maps and the box plot. As for `compare`.

    Returns:
        The matplotlib figures by name, such as `best by steps` or `network`.

    Raises:
        UsageError: If `metric` is unknown.
    """
    return FigureDict(_iterate_figures(convert_to_sweep(results), metric))


def _iterate_figures(sweep: Sweep, metric: Metric) -> Iterator[tuple[str, Figure]]:
    """Yield the figures by name. The last needs an episode, which compiles in the meantime."""
    plastic_run = _find_best_plastic_run(sweep.runs)
    champion = plastic_run.champion if plastic_run else None
    with ThreadPoolExecutor(1, thread_name_prefix="neoljax-report") as pool:
        recording = pool.submit(record_episode, champion) if champion else None
        yield from _draw_result_figures(sweep, metric).items()
        if champion and recording:
            yield (
                "weight traces",
                portraits.plot_weight_changes(champion, recording.result().weights),
            )


def _draw_result_figures(sweep: Sweep, metric: Metric) -> dict[str, Figure]:
    """Draw the figures of the stored results."""
    axis_pairs = itertools.combinations(plots.find_varying_axes(sweep), 2)
    by_name = {
        f"heat map of {rows} and {columns}": plots.heat_map(sweep, rows, columns, metric)
        for rows, columns in itertools.islice(axis_pairs, MAX_HEAT_MAP_COUNT)
    }
    box_cells, curve_cells = _subsample_cells(sweep, metric, MAX_BOX_COUNT, MAX_CURVE_COUNT)
    if len(sweep.runs) > 1:
        by_name["final scores"] = plots.distributions(box_cells, metric)
    by_name |= _draw_history_figures(curve_cells)
    if (best := _find_best_run(sweep.runs)) and best.champion and best.champion.genome["nodes"]:
        by_name["network"] = portraits.network(best.champion)
    if best and best.species_rows is not None:
        by_name["species sizes"] = plots.species(best)
    if best and best.archive:
        by_name["archive"] = maps.archive(best)
    if best and best.pareto_front:
        by_name["Pareto front"] = plots.pareto_front(best)
    if best and best.novelty_archive:
        by_name["novelty archive"] = plots.novelty_archive(best)
    if best and (experiment := best.cell.experiment):
        if experiment.encoding.has_substrate:
            by_name |= {"substrate": maps.draw_substrate(best), "pattern": maps.pattern(best)}
        by_name |= _draw_task_figures(experiment.task, best)
    return by_name


def encode_data_url(figure: Figure) -> str:
    """Return `figure` as an SVG data URL. Inside an `img`, its text is never parsed as HTML."""
    if layout_engine := figure.get_layout_engine():
        # `savefig` would draw the whole figure once more, only to compute its layout.
        FigureCanvasSVG(figure)
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def format_number(value: float) -> str:
    """Format a table entry: empty for NaN, an integer from 10,000, else 4 significant digits."""
    return "" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def load_template(name: str) -> jinja2.Template:
    """Load an HTML template of this package, with autoescaping."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("neoljax.analysis", "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"format_number": format_number, "format_cell_name": format_cell_name}
    return environment.get_template(name)


def _create_captions(runs: Sequence[Run], cell_count: int) -> dict[str, str]:
    limits = dict.fromkeys(("best by steps", *plots.COLUMN_TITLES), MAX_CURVE_COUNT)
    captions = {
        name: f"{limit} of the {cell_count} cells, evenly from the best to the worst."
        for name, limit in (limits | {"final scores": MAX_BOX_COUNT}).items()
        if cell_count > limit
    }
    for name, run, scope in (
        ("network", _find_best_run(runs), "runs"),
        ("species sizes", _find_best_run(runs), "runs"),
        ("weight traces", _find_best_plastic_run(runs), "runs that learn"),
    ):
        if run and len(runs) > 1:
            captions[name] = (
                f"Of all {scope}, the best: {format_cell_name(run.cell.labels)}, seed {run.seed}."
            )
    legend = "Blue links are positive, and red negative. Diamonds are modulatory."
    return captions | {"network": f"{captions.get('network', '')} {legend}"}


def _is_empty_or_report(path: Path) -> bool:
    with path.open("rb") as file:
        return not (header := file.read(400)) or _GENERATOR_TAG in header


def report(
    results: Run | Sweep,
    path: str | os.PathLike,
    *,
    title: str | None = None,
    metric: Metric = "fresh_fitness",
    baseline: Mapping[str, object] | None = None,
) -> Path:
    """Write one self-contained HTML page with the table of `compare` and all of `figures`.

    Args:
        results: A run or a sweep.
        path: The output file. An earlier report or an empty file is replaced.
        title: The page's heading.
        metric: As for `compare`.
        baseline: As for `compare`.

    Returns:
        The path that was written.

    Raises:
        UsageError: If `path` exists and is not a report, if no run has a generation, or if
            `compare` raises it.
    """
    sweep, path = convert_to_sweep(results), Path(path).expanduser()
    if path.exists() and not (path.is_file() and _is_empty_or_report(path)):
        raise UsageError(f"path={path} exists, and is not a report. Choose another file.")
    if not any(run.generations for run in sweep.runs):
        raise UsageError("No generation has been saved yet. Resume the run first.")
    runs, cells = sweep.runs, group_runs_by_cell(sweep.runs)
    cell_settings = [run.cell.settings | run.cell.schedule for run, *_ in cells]
    page = load_template("report.html").render(
        title=title or "neoljax report",
        tasks=dict.fromkeys(settings["task"] for settings in cell_settings),
        runs=runs,
        cell_count=len(cells),
        steps=sum(run.env_steps for cell_runs in cells for run in cell_runs),
        devices=dict.fromkeys(
            f"{run.device}, {run.executor} executor" for run in runs if run.device
        ),
        unfinished_runs=[run for run in runs if not is_finished(run)],
        runs_with_notes=[run for run in runs if run.notes],
        audited_run=best if (best := _find_best_run(runs)) and best.audit else None,
        metric=plots.format_metric_name(metric),
        table=compare(sweep, metric, baseline=baseline).to_dict("records"),
        figures={name: encode_data_url(figure) for name, figure in _iterate_figures(sweep, metric)},
        captions=_create_captions(runs, len(cells)),
        settings={
            key: value
            for key, value in cell_settings[0].items()
            if all(settings.get(key, value) == value for settings in cell_settings)
        },
    )
    with write_atomically(path) as file:
        file.write(page.encode())
    return path

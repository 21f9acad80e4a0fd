"""Figures of runs and sweeps, as matplotlib objects."""

import textwrap
from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neoljax.analysis.comparison import (
    Metric,
    convert_to_sweep,
    create_metric_function,
    format_cell_name,
    group_runs_by_cell,
)
from neoljax.analysis.novelty_plot import novelty_archive as novelty_archive
from neoljax.analysis.pareto_plot import pareto_front as pareto_front
from neoljax.analysis.species_plot import species as species
from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.registry import get_registry_entry
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep

COLUMN_TITLES = {
    "best": "Best fitness",
    "mean": "Mean fitness",
    "species": "Species",
    "hidden": "Hidden nodes",
    "links": "Enabled links",
    "weight_change": "Weight change in a lifetime",
    "coverage": "Archive coverage",
    "qd_score": "QD score",
    "sample_size": "Sample size of CMA-ES",
    "front_size": "Size of the Pareto front",
    "mean_novelty": "Mean novelty",
    "archive_size": "Size of the novelty archive",
    "complexity": "Mean link genes",
    "energy": "Mean energy",
    "groups": "Groups of robots",
    "replacements": "Replacements",
    "max_q": "Largest |Q| in a lifetime",
}
_CURVE_POINT_COUNT = 300


def format_metric_name(metric: Metric) -> str:
    """Return the name of `metric` for use in a title."""
    return (metric if isinstance(metric, str) else getattr(metric, "__name__", "metric")).replace(
        "_", " "
    )


def find_varying_axes(sweep: Sweep) -> list[str]:
    """Return the axes that have more than one value, except `name`."""
    return [axis for axis in sweep.axes if axis != "name" and sweep.table[axis].nunique() > 1]


def _format_short_name(run: Run, width: int) -> str:
    """Return the cell's name without common key prefixes, wrapped to `width` characters."""
    labels = {
        key.removeprefix("search.").removeprefix("genome."): value
        for key, value in run.cell.labels.items()
    }
    return textwrap.fill(format_cell_name(labels), width)


def _compute_quartiles(
    runs: Sequence[Run], column: str, against: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return common x positions, and the quartiles at each. A shorter run keeps its last value."""
    run_positions = [
        np.cumsum(run.history["env_steps"]) if against == "steps" else np.arange(run.generations)
        for run in runs
    ]
    positions = np.linspace(
        min(x[0] for x in run_positions), max(x[-1] for x in run_positions), _CURVE_POINT_COUNT
    )
    positions = np.unique(positions.round())
    values = [
        run.history[column].take(x.searchsorted(positions), mode="clip")
        for run, x in zip(runs, run_positions, strict=True)
    ]
    table = pd.DataFrame(np.array(values, float)).replace([np.inf, -np.inf], np.nan)
    return positions, table.quantile([0.25, 0.5, 0.75]).to_numpy()


@use_report_style
def curves(results: Run | Sweep, column: str = "best", *, against: str = "generations") -> Figure:
    """Plot a history column for each cell: the median over seeds, and the interquartile range.

    Args:
        results: A run or a sweep.
        column: A key of `run.history`.
        against: The x axis: `generations`, or the cumulative environment `steps`.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If `column` or `against` is unknown.
    """
    label = get_registry_entry(
        "x axis", against, {"generations": "Generation", "steps": "Live steps"}
    )
    runs = convert_to_sweep(results).runs
    for run in (run for run in runs if run.generations and column not in run.history):
        raise make_unknown_name_error("column", column, run.history)
    cells = group_runs_by_cell([run for run in runs if run.generations])
    names = [_format_short_name(cell_runs[0], 60) for cell_runs in cells] if len(cells) > 1 else []
    height = 3.0 + 0.19 * sum(name.count("\n") + 1 for name in names)
    figure, axes = create_figure(COLUMN_TITLES.get(column, column), height=height, xlabel=label)
    lines = []
    for index, cell_runs in enumerate(cells):
        positions, (low, median, high) = _compute_quartiles(cell_runs, column, against)
        color, linestyle = f"C{index % 10}", ("-", "--", ":", "-.")[index // 10 % 4]
        marker = "o" if positions.size == 1 else ""
        lines += axes.plot(positions, median, marker=marker, color=color, linestyle=linestyle)
        axes.fill_between(positions, low, high, color=color, alpha=0.13, linewidth=0)
    if names:
        figure.legend(lines, names, loc="outside lower left")
    return figure


@use_report_style
def heat_map(results: Sweep, rows: str, columns: str, metric: Metric = "fresh_fitness") -> Figure:
    """Plot the mean of a metric over two axes of a sweep, averaged over seeds and other axes.

    The title counts the runs that are left out: failed, unfinished, NaN or listed twice.

    Args:
        results: A sweep.
        rows: The axis shown vertically, such as `rule.rate`.
        columns: The axis shown horizontally.
        metric: As for `compare`.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If an axis or `metric` is unknown, or `rows` equals `columns`.
    """
    for axis in (rows, columns):
        if axis not in results.axes:
            raise make_unknown_name_error("axis", axis, results.axes)
    if rows == columns:
        raise UsageError(f"rows and columns are both {rows!r}. Choose two different axes.")
    measure = create_metric_function(metric, results.runs)
    table = results.table[[rows, columns]].astype(object).fillna("unset")
    codes, axis_values = zip(*(pd.factorize(table[axis]) for axis in (rows, columns)), strict=True)
    group_runs_by_cell(results.runs)  # raises for different results for one cell and seed
    is_duplicate = results.table[[*results.axes, "seed"]].astype(str).duplicated()
    is_duplicate &= pd.Series([(run.cell.identity, run.seed) for run in results.runs]).duplicated()
    scores = pd.Series([measure(run) for run in results.runs], dtype=float).mask(is_duplicate)
    means = scores.groupby(list(codes)).mean().unstack().to_numpy()
    averaged_axes = " and ".join(x for x in find_varying_axes(results) if x not in (rows, columns))
    title = f"Mean {format_metric_name(metric)}" + (averaged_axes and f", over all {averaged_axes}")
    if left_out_count := scores.isna().sum():
        title += f" ({left_out_count} of {scores.size} runs left out)"
    figure, axes = create_figure(
        title, height=min(1.7 + 0.45 * len(means), 6), xlabel=columns, ylabel=rows
    )
    image = axes.imshow(
        means, aspect="auto", cmap=matplotlib.colormaps["viridis"].with_extremes(bad="0.9")
    )
    for plot_axis, values in zip((axes.yaxis, axes.xaxis), axis_values, strict=True):
        tick_labels = [
            textwrap.fill(
                f"{value:.3g}" if isinstance(value, float) and abs(value) < 1e3 else str(value), 14
            )
            for value in values
        ]
        stride = -(-len(tick_labels) // 14)
        plot_axis.set_ticks(range(0, len(tick_labels), stride), tick_labels[::stride])
    if len(axis_values[1]) * max(len(label.get_text()) for label in axes.get_xticklabels()) > 40:
        axes.tick_params("x", labelrotation=90)
    axes.spines[:].set_visible(False)
    if means.shape[0] > 12 or means.shape[1] > 8:
        figure.colorbar(image)
        return figure
    for (row, column), mean in np.ndenumerate(means):
        axes.text(
            column,
            row,
            f"{mean:.4g}" if np.isfinite(mean) else "none",
            ha="center",
            va="center",
            color="white" if np.isfinite(mean) and np.asarray(image.norm(mean)) < 0.55 else "black",
            fontsize=9,
        )
    return figure


@use_report_style
def distributions(results: Run | Sweep, metric: Metric = "fresh_fitness") -> Figure:
    """Plot a metric for each cell: a point for each seed, and a box plot.

    Each label counts the cell's runs that have no finite value.

    Args:
        results: A run or a sweep.
        metric: As for `compare`.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If `metric` is unknown.
    """
    runs = convert_to_sweep(results).runs
    measure, cells = create_metric_function(metric, runs), group_runs_by_cell(runs)
    samples = [np.array([measure(run) for run in cell_runs], float) for cell_runs in cells]
    names = [_format_short_name(cell_runs[0], 24) for cell_runs in cells]
    for index, sample in enumerate(samples):
        if omitted_count := np.sum(~np.isfinite(sample)):
            names[index] += f"\n({omitted_count} of {sample.size} not shown)"
    line_count = max(name.count("\n") + 1 for name in names)
    figure, axes = create_figure(
        f"Final {format_metric_name(metric)}, by seed",
        height=1.2 + len(cells) * (0.14 + 0.16 * line_count),
    )
    for index, sample in enumerate(samples):
        values = sample[np.isfinite(sample)]
        axes.boxplot(
            values,
            positions=[index],
            orientation="horizontal",
            widths=0.7,
            showfliers=False,
            manage_ticks=False,
            medianprops={"color": "black"},
        )
        axes.plot(
            values,
            index + np.linspace(-0.2, 0.2, values.size),
            ".",
            color="C0",
            alpha=0.7,
        )
    axes.set_yticks(range(len(cells)), names, fontsize=9)
    axes.set_ylim(len(cells) - 0.5, -0.5)
    return figure

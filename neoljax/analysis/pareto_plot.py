"""The figure of a Pareto front."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.results.pareto_front import ParetoFront


@use_report_style
def pareto_front(source: object, x: str | None = None, y: str | None = None) -> Figure:
    """Plot a Pareto front. A third objective sets the color of the points.

    With two objectives, a line bounds the region that the front dominates.

    Args:
        source: A `Run` with several `search.objectives`, or its `pareto_front`.
        x: The table's column on the x axis. By default, the first objective that is not `y`.
        y: The column on the y axis. By default, the first objective that is not `x`.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If `source` has no Pareto front, or `x` or `y` is not a column of its table.
    """
    if not isinstance(front := getattr(source, "pareto_front", source), ParetoFront):
        raise UsageError(
            f"source={source!r:.80} has no Pareto front. Pass one run that has several "
            "search.objectives, such as fitness,links."
        )
    table, objectives = front.table, front.objectives
    for name in filter(None, (x, y)):
        if name not in table:
            raise make_unknown_name_error("column", name, list(table))
    remaining_names = (name for name in objectives if name not in (x, y))
    y = y or next(remaining_names)
    x = x or next(remaining_names)
    color = next(remaining_names, None)
    labels = {name: name for name in table} | {
        name: f"{name} ({'minimised' if is_minimized else 'maximised'})"
        for name, is_minimized in objectives.items()
    }
    figure, axes = create_figure(
        f"The Pareto front: {len(front):,} genomes", xlabel=labels[x], ylabel=labels[y]
    )
    if objectives.keys() == {x, y}:
        table = table.sort_values(x, ascending=objectives[x])
        axes.step(table[x], table[y], where="post", color="0.7", zorder=1)
    points = axes.scatter(table[x], table[y], c=table[color] if color else None, zorder=2)
    numeric_axes = {x: axes.xaxis, y: axes.yaxis}
    if color:
        numeric_axes[color] = figure.colorbar(points, label=labels[color]).long_axis
    for name, axis in numeric_axes.items():
        if table[name].dtype.kind == "i":
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure

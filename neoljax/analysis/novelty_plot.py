"""The figure of a novelty archive."""

from matplotlib.figure import Figure

from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.results.novelty_archive import NoveltyArchive


@use_report_style
def novelty_archive(
    source: object, x: str | None = None, y: str | None = None, color: str = "generation"
) -> Figure:
    """Plot each archived genome at its behaviour.

    Args:
        source: A `Run` with the objective `novelty`, or its `novelty_archive`.
        x: The table's column on the x axis. By default, the first descriptor that is not `y`.
        y: The column on the y axis. By default, the next descriptor, or else `fitness`.
        color: The column that sets the color of the points.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If `source` has no novelty archive, or its table lacks a named column.
    """
    if not isinstance(archive := getattr(source, "novelty_archive", source), NoveltyArchive):
        raise UsageError(
            f"source={source!r:.80} has no novelty archive. Pass one run whose search.objectives "
            "include novelty."
        )
    table = archive.table
    remaining_names = (name for name in archive.descriptor_names if name not in (x, y))
    x = x or next(remaining_names, "fitness")
    y = y or next(remaining_names, "fitness")
    for name in (x, y, color):
        if name not in table:
            raise make_unknown_name_error("column", name, list(table))
    figure, axes = create_figure(
        f"The novelty archive: {len(archive):,} genomes", xlabel=x, ylabel=y
    )
    figure.colorbar(axes.scatter(table[x], table[y], c=table[color], s=10), label=color)
    return figure

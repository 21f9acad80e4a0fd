"""The stacked plot of species sizes over the generations."""

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.errors import UsageError
from neoljax.results.run import Run

_MAX_GENERATION_COUNT, _MAX_LABEL_COUNT = 500, 12
_MIN_LABEL_HEIGHT = 0.07  # as a fraction of the population


@use_report_style
def species(run: Run) -> Figure:
    """Plot the size of each species in each generation, stacked with the oldest at the bottom.

    The largest species are labeled with their ids in `run.species_history`. A run of more than 500
    generations is shown at 500 evenly spaced ones.

    Args:
        run: A run of NEAT or rtNEAT.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If `run` is not a single run, or has no `species_history`.
    """
    if not isinstance(run, Run):
        raise UsageError(f"run must be a Run, such as `sweep.runs[0]`, not a {type(run).__name__}.")
    table = run.species_history
    first, last = table["generation"].iloc[[0, -1]]
    generations = np.unique(np.linspace(first, last, _MAX_GENERATION_COUNT).round().astype(int))
    sizes = (
        table[table["generation"].isin(generations)]
        .pivot(index="species", columns="generation", values="size")
        .fillna(0)
    )
    ids, heights = sizes.index.to_numpy(), sizes.to_numpy()
    if first == last:  # a band needs two positions
        generations, heights = first + np.array([-0.5, 0.5]), heights.repeat(2, 1)
    tops = heights.cumsum(0)
    polygons = []
    for top, height in zip(tops, heights, strict=True):
        # `stackplot` would give every species a vertex in every generation, even when extinct.
        present = np.flatnonzero(height)
        span = slice(max(present[0] - 1, 0), present[-1] + 2)
        upper, lower = (np.column_stack([generations, y])[span] for y in (top, top - height))
        polygons.append(np.concatenate([upper, lower[::-1]]))

    figure, axes = create_figure("Species sizes", xlabel="Generation", ylabel="Genomes")
    colors = matplotlib.colormaps["Set3"](ids % 12)
    axes.add_collection(PolyCollection(polygons, facecolors=colors, edgecolors="0.4", lw=0.25))
    axes.set(xlim=generations[[0, -1]], ylim=(0, tops.max()))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for row in np.argsort(-heights.sum(1), stable=True)[:_MAX_LABEL_COUNT]:
        # The generation that divides the species' area in half.
        column = heights[row].cumsum().searchsorted(heights[row].sum() / 2)
        if heights[row, column] >= _MIN_LABEL_HEIGHT * tops.max():
            position = generations[column], tops[row, column] - heights[row, column] / 2
            alignment = "left" if column == 0 else "right" if position[0] >= last else "center"
            axes.annotate(str(ids[row]), position, ha=alignment, va="center", fontsize=8)
    return figure

"""NEOL's heat maps over population and learning rate, and the tests of its claims about them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neoljax.analysis import statistics
from neoljax.analysis.comparison import create_metric_function
from neoljax.analysis.statistics.intervals import fit_margins, invert_interval
from neoljax.analysis.style import NotebookFigure, use_report_style
from neoljax.base.typing import JsonDict
from neoljax.results.sweep import Sweep
from neoljax.studies.neol_claims import HELD, NOT_HELD, RULES, TOO_FEW_SEEDS

_MIN_SEED_COUNT = 3  # two values cannot show their skewness, which widens the interval


def tabulate_scores(sweep: Sweep) -> pd.DataFrame:
    """Return each run's name, rule, rate, population, seed and fresh fitness, NaN if it failed."""
    measure = create_metric_function("fresh_fitness", sweep.runs)
    table = sweep.table.rename(columns={"search.population": "population", "rule.rate": "rate"})
    return table[["name", "rule", "rate", "population", "seed"]].assign(
        rate=table["rate"].astype(float), score=[measure(run) for run in sweep.runs]
    )


def compute_cell_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the mean score of each name (rows, in order of appearance) and population."""
    means = scores.groupby(["name", "population"])["score"].mean().unstack()
    return means.reindex(scores["name"].unique())


def _test_contrast(
    claim: str, contrast: str, first: pd.DataFrame, second: pd.DataFrame
) -> JsonDict:
    """Test whether the mean score of the runs `first` differs from that of `second`.

    Runs with one seed are correlated, so each seed gives one value: the difference of its two
    means. As a mean of many runs it is nearly normal, so the test inverts its t interval. A rank
    test would need six seeds. A seed with a failed run is left out.
    """
    means = [x.groupby("seed")["score"].mean(skipna=False) for x in (first, second)]
    differences = (means[0] - means[1]).dropna().to_numpy()
    row = {"claim": claim, "contrast": contrast, "seeds": differences.size}
    if differences.size < _MIN_SEED_COUNT:
        figure = differences.mean() if differences.size else np.nan
        return row | {"figure": figure, "low": np.nan, "high": np.nan, "p": 1.0}
    figure, low, high = statistics.interval(differences)
    p = invert_interval(figure, fit_margins(differences, np.mean))
    return row | {"figure": figure, "low": low, "high": high, "p": p}


def evaluate_heat_map_claims(scores: pd.DataFrame) -> pd.DataFrame:
    """Test each claim about the heat maps, with Holm's correction over the table.

    Args:
        scores: The result of `tabulate_scores`. A contrast averages over the other axes. Rates
            between the lowest positive one and the highest are the middle ones.
    """
    plastic = scores[scores["rate"] > 0]
    by_rule, by_rate, by_population = (
        dict(iter(plastic.groupby(axis))) for axis in ("rule", "rate", "population")
    )
    (smallest, *_, largest), (lowest, *_, highest) = by_population, by_rate
    middle = plastic[plastic["rate"].between(lowest, highest, inclusive="neither")]
    contrasts = [
        (
            "gains with population",
            f"{largest} - {smallest}",
            by_population[largest],
            by_population[smallest],
        ),
        *(
            ("a ridge at middle rates", f"middle - {rate:g}", middle, by_rate[rate])
            for rate in (lowest, highest)
        ),
        *(
            ("hebb is lowest", f"{rule} - hebb", by_rule[rule], by_rule["hebb"])
            for rule in RULES[1:]
        ),
        ("NEAT is lower", "rules - NEAT", plastic, scores[scores["name"] == "NEAT"]),
    ]
    table = pd.DataFrame([_test_contrast(*contrast) for contrast in contrasts])
    table["p_holm"] = statistics.holm(table["p"].tolist())
    # A claim with two contrasts needs both.
    is_positive = (table["p_holm"] <= statistics.ALPHA) & (table["figure"] > 0)
    verdicts = np.where(is_positive.groupby(table["claim"]).transform("all"), HELD, NOT_HELD)
    return table.assign(verdict=np.where(table["seeds"] < _MIN_SEED_COUNT, TOO_FEW_SEEDS, verdicts))


@use_report_style
def draw_heat_maps(means_by_task: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw each task's result of `compute_cell_means` as a panel with its own color scale."""
    row_count, column_count = next(iter(means_by_task.values())).shape
    size = 1.2 + (0.6 + 0.55 * column_count) * len(means_by_task), 1.2 + 0.23 * row_count
    figure = NotebookFigure(figsize=size, layout="constrained")
    figure.suptitle("Mean fresh fitness", fontsize=11)
    panels = figure.subplots(1, len(means_by_task), sharey=True, squeeze=False)[0]
    for axes, (task, means) in zip(panels, means_by_task.items(), strict=True):
        image = axes.imshow(means, aspect="auto", cmap="viridis")
        axes.set_xticks(range(means.shape[1]), means.columns)
        axes.set_yticks(range(row_count), means.index)
        axes.set(title=task, xlabel="Population")
        axes.spines[:].set_visible(False)
        for (row, column), mean in np.ndenumerate(means):
            color = "white" if np.asarray(image.norm(mean)) < 0.55 else "black"
            axes.text(column, row, f"{mean:.0f}", ha="center", va="center", color=color, fontsize=9)
    return figure

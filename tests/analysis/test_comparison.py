"""`nj.compare` and the plots, on sweeps with synthetic results."""

import dataclasses
import math

import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from neoljax.results.run import make_empty_history

RNG = np.random.default_rng(0)
OTHER, BASELINE = RNG.normal(1, 3, 30), RNG.normal(0, 1, 30)


def create_sweep(samples):
    """Build one cell from each sample: a sequence of scores, or a dictionary of them by seed."""
    history = {name: np.ones(2, column.dtype) for name, column in make_empty_history().items()}
    runs = []
    for index, sample in enumerate(samples):
        labels = {"task.force": float(index), "task.gravity": 1.0}
        cell = Cell.from_experiment(nj.configure({"task": "cartpole"} | labels), labels)
        runs += [
            nj.Run(cell, seed, fresh_fitness=x, history=history, stopped_by="generations")
            for seed, x in (sample.items() if isinstance(sample, dict) else enumerate(sample))
        ]
    return nj.Sweep(tuple(runs))


def test_compare_pairs_by_seed_and_applies_holm():
    table = nj.compare(
        create_sweep([BASELINE, BASELINE + 0.1, BASELINE - 0.1, BASELINE, [9, math.nan]])
    )
    expected = ["baseline", "higher", "lower", "no clear difference", "too few seeds"]
    assert table["verdict"].tolist() == expected
    assert table["p_holm"][1] == pytest.approx(4 * 2 / 2**30)
    assert table.loc[1, ["difference_low", "difference_high"]].tolist() == pytest.approx([0.1] * 2)
    assert table.loc[4, ["seeds", "left_out", "pairs", "untested"]].tolist() == [1, 1, 1, 29]
    table = nj.compare(create_sweep([BASELINE, BASELINE + 5]), baseline={"task.force": "1"})
    assert table["verdict"].tolist() == ["lower", "baseline"]


@pytest.mark.parametrize(("seed_count", "verdict"), [(5, "too few seeds"), (6, "higher")])
def test_compare_needs_six_pairs(seed_count, verdict):
    row = nj.compare(create_sweep([BASELINE[:seed_count], OTHER[:seed_count] + 100])).iloc[1]
    assert (row["verdict"], row["p"]) == (verdict, 2 / 2**seed_count)
    assert (row["difference_low"] > 0) == (verdict == "higher")


def test_compare_finds_no_difference_for_four_failures_at_a_ceiling():
    row = nj.compare(create_sweep([[500] * 30, [500] * 26 + [100] * 4])).iloc[1]
    assert (row["verdict"], row["p"]) == ("no clear difference", pytest.approx(2 / 2**4))
    assert row["difference_high"] >= 0


@pytest.mark.parametrize(
    ("seeds", "pair_count", "untested_count"),
    [(range(9, -1, -1), 10, 0), (range(3, 13), 7, 6), (range(8, 18), 0, 2), (range(10, 20), 0, 0)],
)
def test_compare_counts_partly_shared_seeds(seeds, pair_count, untested_count):
    row = nj.compare(
        create_sweep([BASELINE[:10], {seed: BASELINE[seed] + 9 for seed in seeds}])
    ).iloc[1]
    assert (row["pairs"], row["untested"], row["verdict"]) == (pair_count, untested_count, "higher")
    expected = 9 if pair_count else 9 + BASELINE[10 : seeds.stop].mean() - BASELINE[:10].mean()
    assert row["difference"] == pytest.approx(expected)


def test_compare_accepts_boolean_and_infinite_metrics():
    sweep = create_sweep([-np.ones(10), [*np.arange(1.0, 10), math.nan]])
    runs = [*sweep.runs[:-1], dataclasses.replace(sweep.runs[-1], error="failed")]
    table = nj.compare(nj.Sweep(tuple(runs)), lambda run: run.fresh_fitness > 0)
    assert table.loc[1, ["left_out", "mean_high", "verdict"]].tolist() == [1, 1, "higher"]
    assert table["mean_low"][1] == pytest.approx(0.025 ** (1 / 9))
    table = nj.compare(sweep, lambda run: math.inf if run.fresh_fitness < 0 else run.fresh_fitness)
    assert table.loc[1, ["p", "verdict"]].tolist() == [2 / 2**9, "lower"]


def test_compare_keeps_every_seed_of_merged_sweeps():
    first, second = create_sweep([{0: 1, 1: 2}]), create_sweep([{1: 2, 2: 6, 3: 7}])
    row = nj.compare(nj.Sweep(first.runs + second.runs)).iloc[0]
    assert row[["seeds", "left_out", "mean"]].tolist() == [4, 1, 4]
    with pytest.raises(nj.UsageError, match="two different runs with seed=1"):
        nj.compare(nj.Sweep(first.runs + create_sweep([{1: 3}]).runs))


def test_plots_count_omitted_runs():
    sweep = create_sweep([[1, 2, math.nan], [3, 4, 5]])
    merged = nj.Sweep(sweep.runs + sweep.runs[:1])
    axes = nj.plots.heat_map(merged, "task.force", "task.gravity").axes[0]
    assert axes.images[0].get_array().ravel().tolist() == [1.5, 4]
    assert "2 of 7 runs left out" in " ".join(axes.figure.get_suptitle().split())
    labels = nj.plots.distributions(sweep).axes[0].get_yticklabels()
    assert ["1 of 3 not shown" in label.get_text() for label in labels] == [True, False]


def create_cell_sweep(scores, labels, settings=None, generations=2, **cell_fields):
    """Build one cell with `settings` beside its `labels`, from a dictionary of scores by seed."""
    history = {name: np.ones(generations, x.dtype) for name, x in make_empty_history().items()}
    axes = {key: value for key, value in labels.items() if key != "name"}
    cell = Cell.from_experiment(
        nj.configure({"task": "cartpole"} | axes | (settings or {})), labels
    )
    cell = dataclasses.replace(cell, **cell_fields)
    return nj.Sweep(
        nj.Run(cell, seed, fresh_fitness=x, history=history, stopped_by="generations")
        for seed, x in scores.items()
    )


@pytest.mark.parametrize(
    ("difference", "axis", "expected"),
    [
        ({"settings": {"search.population": 9}}, "search.population", [150, 9]),
        ({"settings": {"rule": "oja"}}, "rule", ["none", "oja"]),
        ({"schedule": {"task.gravity": "1,9.8"}}, "schedule", ["none", "task.gravity=1,9.8"]),
        ({"fingerprints": {"task": "other data"}}, "variant", [1, 2]),
    ],
)
def test_merged_cells_with_equal_labels_gain_an_axis(difference, axis, expected):
    first = create_cell_sweep({0: 1}, {"task.force": 2.0})
    merged = nj.Sweep(
        first.runs + create_cell_sweep({0: 5}, {"task.force": 2.0}, **difference).runs
    )
    assert merged.axes == ["task.force", axis]
    assert nj.compare(merged)[[axis, "mean"]].values.T.tolist() == [expected, [1, 5]]
    heat_map = nj.plots.heat_map(merged, "task.force", axis)
    assert heat_map.axes[0].images[0].get_array().tolist() == [[1, 5]]


def test_merged_cells_have_a_value_on_every_axis():
    first = create_cell_sweep({0: 1}, {"task.force": 2.0})
    merged = nj.Sweep(first.runs + create_cell_sweep({0: 5}, {"task.gravity": 1.0}).runs)
    assert merged.table[merged.axes].values.tolist() == [[2, 9.8], [10, 1]]
    assert nj.compare(merged, baseline={"task.force": 10})["verdict"][1] == "baseline"


def test_compare_pools_a_list_and_shows_the_settings_that_differ():
    sweeps = [
        create_cell_sweep({0: 1, 1: 2}, {"task.force": 2.0}),
        create_cell_sweep({0: 9}, {"task.force": 3.0}, {"search.population": 9}),
        create_cell_sweep({2: 6}, {}, {"task.force": 2.0}).runs[0],
    ]
    table = nj.compare(sweeps)[["task.force", "search.population", "seeds", "left_out", "mean"]]
    assert table.values.tolist() == [[2, 150, 3, 0, 3], [3, 9, 1, 0, 9]]


def test_compare_warns_of_pooled_budgets_and_separates_a_dictionary():
    short = create_cell_sweep({0: 1, 1: 2}, {"name": "plain"})
    with pytest.warns(RuntimeWarning, match="stopped at generations=2, and seed=2 continued"):
        nj.compare([short, create_cell_sweep({2: 4}, {"name": "plain"}, generations=3)])
    long = create_cell_sweep({0: 4, 1: 5}, {"name": "plain"}, generations=3)
    table = nj.compare({"short": short, "long": long}, baseline={"sweep": "long"})
    assert table["cell"].tolist() == ["short: plain", "long: plain"]
    assert table.loc[0, ["pairs", "difference"]].tolist() == [2, -3]


def test_compare_rejects_duplicate_seed_with_another_history():
    (run,) = create_cell_sweep({0: 1}, {}).runs
    other = dataclasses.replace(run, history=run.history | {"mean": run.history["mean"] + 1})
    with pytest.raises(nj.UsageError, match="two different runs with seed=0"):
        nj.compare([run, other])


def test_several_sweeps_in_a_wrong_form_are_rejected():
    sweep = create_sweep([[1]])
    for call, message in [
        (lambda: nj.compare(sweep, sweep), "as one list"),
        (lambda: nj.compare([]), "non-empty list"),
        (lambda: nj.compare([sweep, 3]), "not 3"),
        (lambda: nj.Sweep([sweep, sweep]), r"first\.runs \+ second\.runs"),
    ]:
        with pytest.raises(nj.UsageError, match=message):
            call()


def test_sweep_representations_summarize_runs_and_escape_text():
    runs = create_cell_sweep(dict.fromkeys(range(30), 1), {"name": "<b>", "task.force": 2.5}).runs
    sweep = nj.Sweep((*runs[:-1], dataclasses.replace(runs[-1], error="<script>")))
    assert repr(sweep) == (
        "Sweep(runs: 29 finished, 1 failed; task: [cartpole]; name: [<b>]; task.force: [2.5]; "
        "seeds: [0, 1, ..., 29] (30 values))"
    )
    page = sweep._repr_html_()
    for text in ("b", "script"):
        assert f"<{text}>" not in page
        assert f"&lt;{text}&gt;" in page

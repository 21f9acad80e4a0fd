"""NEOL's claims as statistical tests on the results of sweeps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neoljax.analysis import statistics
from neoljax.analysis.comparison import (
    Metric,
    Sample,
    compare,
    create_metric_function,
    is_finished,
    measure_by_seed,
    select_runs,
    select_test_samples,
)
from neoljax.base.typing import JsonDict
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep

RULES = ("hebb", "oja", "bcm")
HELD, NOT_HELD, NOT_TESTED = "held", "not held", "not tested"
TOO_FEW_SEEDS = "too few seeds"
# The reward thresholds of Gymnasium's environments.
SOLVED_THRESHOLDS = {
    "cartpole": 475,
    "lunarlander": 200,
    "lunarlander-continuous": 200,
    "bipedalwalker": 300,
    "hopper": 3800,
}


def get_final_best_fitness(run: Run) -> float:
    """Return the last generation's best fitness, which is the reference code's measure."""
    return float(run.history["best"][-1])


def _create_steps_metric(sweep: Sweep, threshold: float) -> Metric:
    """Return the metric: minus the steps until a generation's best fitness reaches `threshold`.

    Runs that never reach it are censored at one common budget, so that they tie.
    """
    budget = min((run.env_steps for run in sweep.runs if is_finished(run)), default=0)

    def compute_negative_steps(run: Run) -> float:
        history = run.history
        steps = statistics.steps_to_solve(history["best"], history["env_steps"], threshold)
        return -min(steps, budget)

    return compute_negative_steps


def _compare_with_control(
    sweep: Sweep, arms: Sequence[str], control: str, metric: Metric
) -> list[JsonDict]:
    table = compare(
        select_runs(sweep, "name", [*arms, control]), metric, baseline={"name": control}
    )
    return table[table["verdict"] != "baseline"].to_dict("records")


def _create_claim_row(
    claim: str, row: JsonDict, control: str, statistic: str = "difference"
) -> JsonDict:
    verdicts = {"higher": HELD, TOO_FEW_SEEDS: TOO_FEW_SEEDS, "no data": NOT_TESTED}
    return {
        "claim": claim,
        "arm": row["cell"],
        "against": control,
        **{
            name: row[statistic + suffix]
            for name, suffix in (("figure", ""), ("low", "_low"), ("high", "_high"))
        },
        "effect": row["effect"],
        "pairs": row["pairs"],
        "p": row["p"],
        "p_holm": row["p_holm"],
        "verdict": verdicts.get(row["verdict"], NOT_HELD),
    }


def _measure_arm(sweep: Sweep, arm: str) -> tuple[Sample, int]:
    """Return an arm's fresh fitness by seed, and the count of its runs that have none."""
    runs = select_runs(sweep, "name", [arm]).runs
    values = measure_by_seed(runs, create_metric_function("fresh_fitness", runs))
    return values, len(runs) - len(values)


def _test_spread_claim(sweep: Sweep) -> list[JsonDict]:
    """Test whether each rule's standard deviation is lower than NEAT's."""
    control, rows = _measure_arm(sweep, "NEAT")[0], []
    for comparison in _compare_with_control(sweep, RULES, "NEAT", "fresh_fitness"):
        row = _create_claim_row("lower spread (ratio)", comparison, "NEAT", "spread_ratio")
        row |= {"effect": np.nan, "p": 1.0}
        if np.isfinite(row["low"]):
            values = _measure_arm(sweep, row["arm"])[0]
            row["p"] = statistics.compare_spreads(*select_test_samples(values, control)[:2]).p
        rows.append(row)
    for row, p_holm in zip(rows, statistics.holm([row["p"] for row in rows]), strict=True):
        row["p_holm"] = p_holm
        if row["verdict"] in (HELD, NOT_HELD):
            row["verdict"] = HELD if p_holm <= statistics.ALPHA and row["figure"] < 1 else NOT_HELD
    return rows


def evaluate_arm_claims(task: str, sweep: Sweep) -> pd.DataFrame:
    """Test each claim about the arms, with Holm's correction within each claim.

    A claim is omitted if `sweep` lacks one of its arms.
    """
    mutation_arms = [f"{rule}, NEAT's mutation" for rule in RULES]
    steps_metric = _create_steps_metric(sweep, SOLVED_THRESHOLDS[task])
    tests: list[tuple[str, Sequence[str], str, Metric]] = [
        ("higher fresh fitness", RULES, "NEAT", "fresh_fitness"),
        ("higher last best", RULES, "NEAT", get_final_best_fitness),
        ("more area under the curve", RULES, "NEAT", "area"),
        ("fewer steps to solve", RULES, "NEAT", steps_metric),
        ("plasticity is the cause", RULES, "rate 0", "fresh_fitness"),
        ("plasticity is the cause", mutation_arms, "NEAT", "fresh_fitness"),
        ("beats no weight mutation", RULES, "no weight mutation", "fresh_fitness"),
        ("less mutation alone helps", ["rate 0"], "NEAT", "fresh_fitness"),
        ("inheritance helps", ["bcm"], "bcm, Darwinian", "fresh_fitness"),
        ("inheritance helps", ["fast bcm"], "fast bcm, Darwinian", "fresh_fitness"),
    ]
    rows = [
        _create_claim_row(claim, row, control)
        for claim, arms, control, metric in tests
        if {*arms, control} <= {run.cell.labels["name"] for run in sweep.runs}
        for row in _compare_with_control(sweep, arms, control, metric)
    ]
    return pd.DataFrame(rows + _test_spread_claim(sweep))


def summarize_arms(task: str, sweep: Sweep) -> pd.DataFrame:
    """Return each arm's mean fresh fitness, and the count of its champions that solve `task`."""
    table = compare(sweep)[["name", "seeds", "left_out", "mean", "mean_low", "mean_high"]]
    samples = (_measure_arm(sweep, name)[0].values() for name in table["name"])
    return table.assign(solved=[sum(x >= SOLVED_THRESHOLDS[task] for x in xs) for xs in samples])


def compare_rates(sweep: Sweep) -> pd.DataFrame:
    """Compare each rule and rate with rate 0, all under the same mutation."""
    columns = [
        "name",
        "seeds",
        "left_out",
        "mean",
        "difference",
        "difference_low",
        "difference_high",
    ]
    table = compare(sweep, baseline={"name": "rate 0"})[[*columns, "p", "p_holm", "verdict"]]
    weight_changes = pd.Series([run.history["weight_change"].mean() for run in sweep.runs])
    mean_changes = weight_changes.groupby(sweep.table["name"]).mean()
    return table.assign(weight_change=table["name"].map(mean_changes))


def compare_baselines(sweep: Sweep, results: dict[str, JsonDict]) -> list[JsonDict]:
    """Compare BCM with each baseline. The claim holds if BCM's mean is less than 10% lower."""
    bcm_sample, bcm_left_out_count = _measure_arm(sweep, "bcm")
    bcm_values, rows = pd.Series(bcm_sample, dtype=float), []
    for name, result in results.items():
        values = pd.Series(result["fitness"], dtype=float).dropna()  # JSON stores NaN as null
        row = {
            "baseline": name,
            "steps": result["steps"],
            "its mean": values.mean(),
            "its lowest": values.min(),
            "bcm's mean": bcm_values.mean(),
            "left_out": bcm_left_out_count + len(result["fitness"]) - values.size,
            **dict.fromkeys(("difference", "low", "high"), np.nan),
            "p": 1.0,
            "p_holm": 1.0,
            "verdict": NOT_TESTED,
        }
        if values.size and bcm_values.size:
            test = statistics.compare_samples(bcm_values, values)
            row |= zip(("difference", "low", "high"), test.difference, strict=True)
            row["p"] = test.p
            row["verdict"] = "undecided" if test.smallest_p <= statistics.ALPHA else TOO_FEW_SEEDS
        rows.append(row)
    for row, p_holm in zip(rows, statistics.holm([row["p"] for row in rows]), strict=True):
        row["p_holm"] = p_holm
        if row["verdict"] in (NOT_TESTED, TOO_FEW_SEEDS):
            continue
        if row["low"] > -0.1 * abs(row["its mean"]):
            row["verdict"] = HELD
        elif p_holm <= statistics.ALPHA and row["difference"] < 0:
            row["verdict"] = NOT_HELD
    return rows

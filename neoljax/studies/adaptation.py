"""Plastic, recurrent and feed-forward networks on tasks that change during an episode."""

from collections.abc import Mapping, Sequence

import pandas as pd

from neoljax.analysis import learning, plots
from neoljax.analysis.comparison import Metric, compare, is_finished, select_runs
from neoljax.base.fields import validate_number
from neoljax.base.typing import JsonDict, Settings
from neoljax.interactive.networks import evaluate_lifetimes, score
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.studies.study_directory import Study, parse_names

FEED_FORWARD, RECURRENT = "feed-forward", "recurrent"
# The reference's rate, and 10,000 times that rate.
_NEOL_RATES = (0.0025, 25.0)
_NEOL_SETTINGS = {"rule.reward_scale": 0.001, "rule.weight_limit": 10}
PLASTIC_ARMS: dict[str, Settings] = {
    "abcd": {"rule": "abcd"},
    "modulated": {"rule": "modulated"},
    **{
        f"{rule} {rate:g}": {"rule": rule, "rule.rate": rate} | _NEOL_SETTINGS
        for rate in _NEOL_RATES
        for rule in ("hebb", "oja", "bcm")
    },
}
# Each arm adds either recurrence or a rule to the first.
ARMS: dict[str, Settings] = {
    FEED_FORWARD: {"rule": "none"},
    RECURRENT: {"rule": "none", "genome.recurrent": True},
    **PLASTIC_ARMS,
}
COMMON_SETTINGS: Settings = {
    "genome.recurrent": False,
    "genome.initial_connection": "full_direct",
    "genome.normalize_inputs": "off",
    # With these size limits, a run never recompiles for a larger capacity.
    "genome.max_nodes": 32,
    "genome.max_links": 96,
    "episodes": 4,
}
# Each task's environment steps for one run, and its settings.
TASKS: dict[str, tuple[int, Settings]] = {
    # Two episodes cover the two ends at which the high reward can start.
    "tmaze": (25_000_000, {"episodes": 2}),
    "cartpole-shifting": (10_000_000, {}),
    "lunarlander-shifting": (3_000_000, {"episodes": 2}),
    # The sensor of the pole's angular velocity changes sign at step 166.
    "damaged:cartpole": (3_000_000, {"task.sensor": 3, "task.sensor_gain": -1, "episodes": 2}),
    "tmaze-homing": (200_000_000, {"episodes": 2}),
    "double-tmaze": (1_000_000_000, {}),
    "double-tmaze-homing": (2_000_000_000, {}),
}
DEFAULT_TASKS = tuple(TASKS)[:4]
_QUICK_TASK, _QUICK_STEPS = "cartpole-shifting", 500_000
_SCORE_COLUMNS = ("name", "seeds", "left_out", "mean", "mean_low", "mean_high")
_CHAMPION_COLUMNS = ("name", "seed", "plastic", "frozen", "weight_change")
_TEST_COLUMNS = (
    *("name", "against", "pairs", "difference", "difference_low", "difference_high"),
    *("p", "p_holm", "verdict"),
)


def resolve_step_budgets(
    tasks: str | Sequence[str] | None, steps: int | str | None, *, quick: bool
) -> dict[str, int]:
    """Return the environment steps of one run for each selected task, or raise `UsageError`."""
    names = parse_names("task", tasks or (_QUICK_TASK if quick else DEFAULT_TASKS), TASKS)
    if steps is not None:
        return dict.fromkeys(names, validate_number("steps", steps, int, 1))
    return {name: _QUICK_STEPS if quick else TASKS[name][0] for name in names}


def _measure_champion(run: Run) -> JsonDict:
    """Score a plastic champion with and without learning, on the same episodes."""
    # Each run has its own episodes, so that the differences of several runs are independent.
    outcome = evaluate_lifetimes(run, seed=run.seed)
    return {
        "name": run.cell.labels["name"],
        "seed": run.seed,
        "plastic": float(outcome.fitness.mean()),
        "frozen": float(score(learning.frozen(run), seed=run.seed).mean()),
        "weight_change": float(outcome.max_weight_change.mean()),
    }


def _compare_with_control(
    sweep: Sweep, arms: Sequence[str], control: str, metric: Metric = "fresh_fitness"
) -> pd.DataFrame:
    table = compare(
        select_runs(sweep, "name", [control, *arms]), metric, baseline={"name": control}
    )
    return table[table["name"] != control].assign(against=control)


def compare_arms(sweep: Sweep, champions: pd.DataFrame) -> pd.DataFrame:
    """Test the arms against each control, with Holm's correction for each control separately.

    Args:
        sweep: The runs of `ARMS` on one task.
        champions: The columns `name`, `seed`, `plastic` and `frozen`, for each finished run of
            `PLASTIC_ARMS`.
    """
    scores, arms = champions.set_index(["name", "seed"]), list(PLASTIC_ARMS)
    gains = (scores["plastic"] - scores["frozen"]).to_dict()

    def get_learning_gain(run: Run) -> float:
        name = run.cell.labels["name"]
        return 0.0 if name == FEED_FORWARD else gains[name, run.seed]

    tables = [
        _compare_with_control(sweep, [RECURRENT, *arms], FEED_FORWARD),
        _compare_with_control(sweep, arms, RECURRENT),
        # The baseline's gain is 0, so each paired difference is plastic minus frozen.
        _compare_with_control(sweep, arms, FEED_FORWARD, get_learning_gain).assign(
            against="frozen"
        ),
    ]
    return pd.concat(tables, ignore_index=True)[list(_TEST_COLUMNS)]


def summarize_arms(sweep: Sweep, champions: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """Return each arm's means. `helps` is whether its three verdicts in `tests` are `higher`."""
    table = compare(sweep)[list(_SCORE_COLUMNS)]
    table = table.join(champions.groupby("name")[["frozen", "weight_change"]].mean(), on="name")
    is_higher = tests["verdict"].eq("higher").groupby(tests["name"]).all()
    return table.assign(helps=[name in PLASTIC_ARMS and is_higher[name] for name in table["name"]])


def _run_task(study: Study, task: str, steps: int, seed_count: int) -> None:
    name = f"adaptation-{task.replace(':', '-')}-{steps}"
    base = {"task": task} | COMMON_SETTINGS | TASKS[task][1]
    cells = [{"name": arm} | settings for arm, settings in ARMS.items()]
    sweep = study.run_sweep(name, base, cells, seeds=seed_count, steps=steps)
    plastic_runs = filter(is_finished, select_runs(sweep, "name", list(PLASTIC_ARMS)).runs)
    rows = study.load_or_compute(f"{name}.json", lambda: list(map(_measure_champion, plastic_runs)))
    champions = pd.DataFrame(rows, columns=list(_CHAMPION_COLUMNS))
    tests = compare_arms(sweep, champions)
    study.report.tables |= {
        f"Adaptation on {task}: {steps:,} steps": summarize_arms(sweep, champions, tests),
        f"Adaptation on {task}: tests": tests,
    }
    study.report.figures |= {
        f"Adaptation on {task}: the arms": plots.distributions(sweep),
        f"Adaptation on {task}: learning curves": plots.curves(sweep, "best", against="steps"),
    }


def run_adaptation(study: Study, step_budgets: Mapping[str, int], seed_count: int) -> None:
    """Run `ARMS` on each task of `step_budgets`, and add the results to the study's report."""
    for task, steps in step_budgets.items():
        _run_task(study, task, steps, seed_count)
    study.report.notes.append(
        f"Adaptation: the arms have equal environment steps and the settings {COMMON_SETTINGS}, "
        "except for those of the arm and the task. A rule helps if it is higher than "
        "the feed-forward arm, the recurrent arm and its own frozen champions. Tests are paired by "
        "seed, with Holm's correction for each task and control."
    )

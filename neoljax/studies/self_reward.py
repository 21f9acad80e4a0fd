"""Learning without reward in evolved architectures: a reconstruction from the poster "EitOR"."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from neoljax.analysis import maps, plots
from neoljax.analysis.comparison import compare, group_runs_by_cell, is_finished, select_runs
from neoljax.analysis.study_report import StudyReport
from neoljax.base.stored_keys import stored_keys
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.studies.study_directory import Study, parse_names, parse_seed_count

TASKS = ("shared-grid", "cue-tmaze", "cartpole-steps", "mountaincar-saved")
ARMS = {
    "pha": ("none", "predictive", "self", "extrinsic", "random", "zero"),
    "dqn": ("none", "self", "extrinsic", "random", "zero"),
}
_AVERAGED_GENERATION_COUNT = 10

# Every result on the poster, which defines neither its ± nor the population of its means.
POSTER_RESULTS = {
    "shared-grid": {
        "pha none": "8.1 ± 1.2",
        "pha predictive": "10.2 ± 1.0",
        "pha self": "11.3 ± 0.9",
        "pha extrinsic": "8.1 ± 1.1",
        "pha random": "9.2 ± 0.6",
        "dqn none": "8.2 ± 0.7",
        "dqn self": "12.0 ± 0.8",
        "dqn extrinsic": "9.8 ± 0.8",
        "dqn random": "9.5 ± 0.8",
        "dqn zero": "7.7 ± 0.7",
    },
    "cue-tmaze": {"pha none": "2.6 ± 0.8", "dqn": "about 0"},
    "cartpole-steps": {"pha predictive": "149 ± 1.7", "pha": "140 to 149", "dqn": "121 to 123"},
    "mountaincar-saved": {"dqn none": "178 ± 5.5"},
}


@stored_keys(
    generations="generations", grid_seed_count="grid_seeds", seed_count="seeds", tasks="tasks"
)
@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """The sizes of the study."""

    generations: int = 100
    grid_seed_count: int = 10
    seed_count: int = 5
    tasks: tuple[str, ...] = TASKS


QUICK = StudyConfig(10, 2, 2, TASKS[:2])


def _compute_final_mean(run: Run, column: str = "mean") -> float:
    """Average a history column over the last `_AVERAGED_GENERATION_COUNT` generations."""
    return float(run.history[column][-_AVERAGED_GENERATION_COUNT:].mean())


def _summarize_task(task: str, sweep: Sweep) -> pd.DataFrame:
    """Summarize each arm, and test it against the same agent's arm that does not learn."""
    rows, poster = [], POSTER_RESULTS[task]
    for agent in ARMS:
        agent_sweep = select_runs(sweep, "rule", [agent])
        final, fresh = compare(agent_sweep, _compute_final_mean), compare(agent_sweep)
        for index, cell_runs in enumerate(group_runs_by_cell(agent_sweep.runs)):
            arm, runs = cell_runs[0].cell.labels["rule.arm"], list(filter(is_finished, cell_runs))
            final_means = {
                column: [_compute_final_mean(run, column) for run in runs]
                for column in ("mean", "archive_mean", "max_q", "weight_change")
            }
            rows.append(
                {
                    "agent": agent,
                    "arm": arm,
                    "poster": poster.get(f"{agent} {arm}", poster.get(agent, "")),
                    "left_out": max(final["left_out"][index], fresh["left_out"][index]),
                    "population": np.mean(final_means["mean"]),
                    "sd": np.std(final_means["mean"], ddof=1),
                    "against none": final["verdict"][index],
                    "archive": np.mean(final_means["archive_mean"]),
                    "best archived": np.mean([run.best_fitness for run in runs]),
                    "best, fresh": fresh["mean"][index],
                    "fresh against none": fresh["verdict"][index],
                    "coverage": np.mean([run.history["coverage"][-1] for run in runs]),
                    "max |Q|": np.mean(final_means["max_q"]),
                    "drift": np.mean(final_means["weight_change"]),
                }
            )
    return pd.DataFrame(rows)


def run_study(
    *,
    quick: bool = False,
    tasks: str | Sequence[str] | None = None,
    seeds: int | str | None = None,
    out: str | os.PathLike | None = None,
    **options: object,
) -> StudyReport:
    """Run every agent and arm on the tasks of the poster.

    Args:
        quick: Whether to use the small configuration `QUICK`.
        tasks: Names from `TASKS`. A repeated call may add some.
        seeds: The number of seeds in each arm.
        out: A directory for the runs and the report. A repeated call continues from its contents.
        options: The keyword arguments of `evolve` from `executor` on.
    """
    config = QUICK if quick else StudyConfig()
    config = dataclasses.replace(
        config,
        seed_count=parse_seed_count(seeds, config.seed_count),
        grid_seed_count=parse_seed_count(seeds, config.grid_seed_count),
    )
    tasks = parse_names("task", tasks or config.tasks, TASKS)
    report = StudyReport(
        "Learning without reward: a reconstruction",
        f"{config.generations} generations of 80; {config.grid_seed_count} seeds on the grid and "
        f"{config.seed_count} elsewhere. Means are over the last {_AVERAGED_GENERATION_COUNT} "
        "generations. The best elite is chosen among 30 on validation episodes, and then scored on "
        "fresh ones. Drift is the largest change of a weight. Tests are paired by seed, with "
        "Holm's correction.",
        notes=[
            "The poster omits most settings and its code was not found. Ours are our own, and "
            "were not tuned towards its figures, so agreement would prove as little as difference."
        ],
    )
    study = Study("self-reward", config, report, out, options)
    cells = [{"rule": agent, "rule.arm": arm} for agent, arms in ARMS.items() for arm in arms]
    for task in tasks:
        seed_count = config.grid_seed_count if task == "shared-grid" else config.seed_count
        budget = {"preset": "self-reward", "seeds": seed_count, "generations": config.generations}
        sweep = study.run_sweep(task, {"task": task}, cells, **budget)
        report.tables[task] = _summarize_task(task, sweep)
        report.figures[f"{task}: mean fitness"] = plots.curves(sweep, "mean")
        report.figures[f"{task}: the first run's archive"] = maps.archive(sweep.runs[0])
    return study.finalize_report(tasks, TASKS)

"""The benchmarks and ablations of Stanley and Miikkulainen (2002), with their published results."""

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from neoljax.analysis import plots
from neoljax.analysis.comparison import group_runs_by_cell
from neoljax.analysis.study_report import StudyReport
from neoljax.base.stored_keys import stored_keys
from neoljax.base.typing import JsonDict, Settings
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.studies.study_directory import Study, parse_names, parse_seed_count
from neoljax.tasks.double_pole import ENDURANCE_STEPS


class Benchmark(NamedTuple):
    """A task, its target fitness, the arms to run, and the paper's mean evaluations by arm."""

    settings: Settings
    target: float
    generations: int
    arms: dict[str, Settings]
    published_evaluations: dict[str, int]


_PAPER_SETTINGS: Settings = {"preset": "neat-2002"}
_ARMS: dict[str, Settings] = {
    "neat-2002": _PAPER_SETTINGS,
    "defaults": {},
    "population 64": {"search.population": 64},
}
_RANDOM_START = _PAPER_SETTINGS | {
    "genome.num_hidden": 5,
    "genome.initial_connection": "partial_direct",
}
_ABLATIONS = {
    "no mating": _PAPER_SETTINGS | {"search.crossover.rate": 0},
    "random start": _RANDOM_START,
    "no species": _RANDOM_START | {"search.compatibility_threshold": 1e9},
    "no growth": _PAPER_SETTINGS
    | {"genome.num_hidden": 10, "search.add_node": 0, "search.add_link": 0},
}
# The bonus is first added in a run's last generation, so it does not affect selection.
_BONUS = 100
BENCHMARKS = {
    "xor": Benchmark(
        {"task": "xor", "task.bonus": _BONUS}, _BONUS, 500, _ARMS, {"neat-2002": 4755}
    ),
    "double-pole": Benchmark(
        {"task": "double-pole"}, ENDURANCE_STEPS, 500, _ARMS, {"neat-2002": 3600}
    ),
    "double-pole-no-velocity": Benchmark(
        {"task": "double-pole-no-velocity"}, 200, 500, _ARMS, {"neat-2002": 33_184}
    ),
    "ablations": Benchmark(
        {"task": "double-pole"},
        ENDURANCE_STEPS,
        500,
        _ABLATIONS,
        {"no mating": 5557, "random start": 23_033, "no species": 25_600, "no growth": 30_239},
    ),
}


@stored_keys(seed_count="seeds", generations="generations", parts="parts")
@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """The sizes of the study."""

    seed_count: int = 50
    generations: int | None = None
    parts: tuple[str, ...] = tuple(BENCHMARKS)


QUICK = StudyConfig(5, 100, ("xor", "double-pole", "double-pole-no-velocity"))


def count_evaluations(run: Run) -> int:
    """Count the genomes that were evaluated, including the entire last generation."""
    return run.generations * run.cell.settings["search.population"]


def _summarize_arm(benchmark: Benchmark, runs: list[Run]) -> JsonDict:
    arm, solved_runs = (
        runs[0].cell.labels["name"],
        [run for run in runs if run.stopped_by == "target"],
    )
    evaluation_counts = pd.Series(map(count_evaluations, solved_runs), dtype=float)
    row = {
        "arm": arm,
        "solved": f"{len(solved_runs)}/{len(runs)}",
        "mean": evaluation_counts.mean(),
        "sd": evaluation_counts.std(),
        "median": np.median([*evaluation_counts, *[np.inf] * (len(runs) - len(solved_runs))]),
        "per solution": sum(map(count_evaluations, runs)) / len(solved_runs)
        if solved_runs
        else np.inf,
        "paper's mean": benchmark.published_evaluations.get(arm, ""),
        "hidden": pd.Series(
            [x.champion.hidden for x in solved_runs if x.champion], dtype=float
        ).mean(),
    }
    if runs[0].experiment.task.exam:
        row["starts of 625"] = pd.Series(
            [x.validation_fitness for x in solved_runs], dtype=float
        ).mean()
    return row


def summarize_benchmark(benchmark: Benchmark, sweep: Sweep) -> pd.DataFrame:
    """Return one row for each arm, with the evaluations that it needed to reach the target."""
    return pd.DataFrame(_summarize_arm(benchmark, runs) for runs in group_runs_by_cell(sweep.runs))


def run_study(
    *,
    quick: bool = False,
    parts: str | Sequence[str] | None = None,
    seeds: int | str | None = None,
    out: str | os.PathLike | None = None,
    **options: object,
) -> StudyReport:
    """Run the benchmarks, and compare their evaluation counts with the paper's.

    Args:
        quick: Whether to use the small configuration `QUICK`.
        parts: Names from `BENCHMARKS`. A repeated call may add some.
        seeds: The number of seeds in each arm.
        out: A directory for the runs and the report. A repeated call continues from its contents.
        options: The keyword arguments of `evolve` from `executor` on.
    """
    config = QUICK if quick else StudyConfig()
    config = dataclasses.replace(config, seed_count=parse_seed_count(seeds, config.seed_count))
    parts = parse_names("part", parts or config.parts, BENCHMARKS)
    report = StudyReport(
        "NEAT on the benchmarks of 2002",
        f"Evaluations until solved, over {config.seed_count} seeds, counting the entire last "
        "generation. The mean and sd are of the runs that solved it, as the paper's are. The "
        "median counts the others as infinite, and `per solution` divides all evaluations by the "
        "solutions.",
    )
    study = Study("neat", config, report, out, options)
    for part in parts:
        benchmark = BENCHMARKS[part]
        cells = [{"name": name} | arm for name, arm in benchmark.arms.items()]
        generations = config.generations or benchmark.generations
        budget = {
            "seeds": config.seed_count,
            "generations": generations,
            "target": benchmark.target,
        }
        sweep = study.run_sweep(part, benchmark.settings, cells, **budget)
        report.tables[f"{part}, within {generations} generations"] = summarize_benchmark(
            benchmark, sweep
        )
        report.figures[f"{part}: mean fitness"] = plots.curves(sweep, "mean")
    if "ablations" in parts:
        report.notes.append(
            "The ablations are of neat-2002 on double-pole, and their sizes are our own: a random "
            "start has 5 hidden nodes and half the links, and without growth there are 10 and all. "
            "Of the paper's runs, 0%, 5%, 25% and 80% failed."
        )
    return study.finalize_report(parts, BENCHMARKS)

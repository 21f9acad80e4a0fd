"""Tasks that require learning within a lifetime: T-mazes, the Skinner box and damage."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from neoljax.analysis import learning, plots, portraits
from neoljax.analysis.comparison import compare
from neoljax.analysis.study_report import StudyReport
from neoljax.base.errors import UsageError
from neoljax.base.stored_keys import stored_keys
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.ancestry import starting_from
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.interactive.networks import score
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.studies import adaptation, reference_networks
from neoljax.studies.study_directory import Study, parse_names, parse_seed_count

ARMS = [
    {"name": "fixed", "rule": "none"},
    {"name": "plastic", "rule": "abcd"},
    {"name": "modulated", "rule": "modulated"},
]
DAMAGE_ARMS = [
    {"name": "none", "rule": "none"},
    {"name": "plain-hebb", "rule": "plain-hebb", "rule.rate": "1"},
    {"name": "abcd", "rule": "abcd"},
    {"name": "bounded", "rule": "bounded"},
]
DAMAGES = {"body": {"motor_offset": -0.3}, "both": {"motor_offset": -0.3, "sensor_gain": 0.5}}
RULE_ONLY = {
    "search": "es",
    "search.strategy": "SimpleGA",
    "search.population": 50,
    "search.evolves": "gain,a,b,c,d",
}


@stored_keys(
    seed_count="seeds",
    population="population",
    generations="generations",
    double_generations="double_generations",
    skinner_generations="skinner_generations",
    set_counts="sets",
)
@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """The sizes of the study."""

    seed_count: int = 10
    population: int = 300
    generations: int = 300
    double_generations: int = 300
    skinner_generations: int = 100
    set_counts: tuple[int, ...] = (1, 2, 4, 8, 16)


QUICK = StudyConfig(3, 300, 80, 15, 20, (1, 4))


def create_rule_search(network: Individual, settings: Settings) -> Experiment:
    """Return an experiment that starts from `network`, with random values for its rule genes."""
    wiring = dataclasses.replace(network, genome=network.genome | {"shared": {}})
    return starting_from(network.cell.require_experiment().with_settings(settings), wiring)


def _measure_champions(
    study: Study[StudyConfig], name: str, sweep: Sweep, measure: Callable[[Run], JsonDict]
) -> pd.DataFrame:
    def compute_rows() -> list[JsonDict]:
        return [{"arm": x.cell.labels["name"], "seed": x.seed} | measure(x) for x in sweep.runs]

    return pd.DataFrame(study.load_or_compute(f"{name}.json", compute_rows))


def _run_maze(study: Study[StudyConfig], task: str) -> None:
    is_single, config, report = task == "tmaze", study.config, study.report
    base = {"task": task, "search.population": config.population}
    generations = config.generations if is_single else config.double_generations
    sweep = study.run_sweep(task, base, ARMS, seeds=config.seed_count, generations=generations)

    def measure_champion(run: Run) -> JsonDict:
        assert run.champion
        row = {"fresh": run.fresh_fitness, "frozen": score(learning.frozen(run)).mean()}
        for trial in (20, 80) if is_single else ():
            network = run.champion.with_settings({"task.move_at": trial, "task.move_spread": 0})
            row[f"move at {trial}"] = score(network).mean()
        return row | {"settled": learning.settling(run).settled, "hidden": run.champion.hidden}

    champions = _measure_champions(study, task, sweep, measure_champion)
    arms, threshold = champions.groupby("arm", sort=False), 90 if is_single else 180
    columns = ["name", "seeds", "left_out", "mean", "mean_low", "mean_high", "p_holm", "verdict"]
    table = compare(sweep)[columns].assign(
        **{f"reach {threshold}": arms["fresh"].agg(lambda x: (x >= threshold).sum()).to_numpy()},
        frozen=arms["frozen"].mean().to_numpy(),
        settled=arms["settled"].sum().to_numpy(),
    )
    report.tables |= {
        f"{task}: {generations} generations": table,
        f"{task}: each champion": champions,
    }
    report.figures[task] = plots.curves(sweep, "best")
    if is_single and (champion := sweep.runs[-1].champion):
        report.figures |= {
            "A modulated champion": portraits.network(champion),
            "Its weights": portraits.weight_traces(champion),
        }


def _run_skinner_box(study: Study[StudyConfig], task: str) -> None:
    config, rows = study.config, []
    rule_search = create_rule_search(
        reference_networks.create_skinner_learner(), RULE_ONLY | {"search.audit": False}
    )
    full_search = {"task": task, "rule": "modulated", "rule.shared": False}
    arms: dict[str, tuple[Experiment | Settings, int]] = {
        "rule on a given wiring": (rule_search, 30),
        "rules and wiring": (full_search, config.skinner_generations),
        "static": ({"task": task}, config.skinner_generations),
    }
    results_by_arm: dict[str, list[learning.Learnable]] = {arm: [] for arm in arms}
    for (arm, (base, generations)), set_count in itertools.product(arms.items(), config.set_counts):
        # Each seed draws its own association sets, so each is a separate sweep.
        runs = [
            study.run_sweep(
                f"skinner-{arm.replace(' ', '-')}-{set_count}/{seed}",
                base,
                [{"task.sets": set_count, "task.draw": seed}],
                seeds=[seed],
                generations=generations,
            ).runs[0]
            for seed in range(config.seed_count)
        ]
        results = [learning.learnable(run) for run in runs]
        frozen_results = [learning.learnable(learning.frozen(run)) for run in runs]
        results_by_arm[arm] += results
        rows.append(
            {
                "evolved": arm,
                "sets": set_count,
                "fitness": np.mean([run.fresh_fitness for run in runs]),
                "learnable": np.mean([len(result.learned) for result in results]),
                "GLA score": np.mean([result.gla_score for result in results]),
                "learn all": sum(result.general for result in results),
                "learnable, frozen": np.mean([len(result.learned) for result in frozen_results]),
            }
        )
    levels = [(arm, learning.stla_level(x) or "not reached") for arm, x in results_by_arm.items()]
    study.report.tables |= {
        "Skinner box": pd.DataFrame(rows),
        "sTLA": pd.DataFrame(levels, columns=["evolved", "level"]),
    }


def _run_damage(study: Study[StudyConfig], name: str) -> None:
    sweep = study.run_sweep(
        name, {"task": "heading"}, DAMAGE_ARMS, seeds=study.config.seed_count, generations=30
    )

    def measure_champion(run: Run) -> JsonDict:
        table = learning.robustness(run, DAMAGES, lifetimes=20).set_index("damage")
        errors = {f"{damage}, {arm}": -x for (damage, arm), x in table.stack().items()}
        return errors | {"settled": learning.settling(run).settled}

    champions = _measure_champions(study, name, sweep, measure_champion)
    arms = champions.drop(columns="seed").groupby("arm", sort=False)
    table = arms.median().assign(settled=arms["settled"].sum()).reset_index()
    study.report.tables["Heading error under unseen damage: medians"] = table


# Each function takes the study and the name of its part.
PARTS: dict[str, Callable[[Study[StudyConfig], str], None]] = {
    **dict.fromkeys(("tmaze", "double-tmaze", "double-tmaze-homing"), _run_maze),
    "skinner": _run_skinner_box,
    "damage": _run_damage,
}
_ADAPTATION_PART = "adaptation"
PART_NAMES = (*PARTS, _ADAPTATION_PART)


def run_study(
    *,
    quick: bool = False,
    parts: str | Sequence[str] | None = None,
    seeds: int | str | None = None,
    tasks: str | Sequence[str] | None = None,
    steps: int | str | None = None,
    out: str | os.PathLike | None = None,
    **options: object,
) -> StudyReport:
    """Compare fixed, recurrent, plastic and modulated networks.

    Args:
        quick: Whether to use the small configuration `QUICK`.
        parts: Names from `PART_NAMES`. A repeated call may add some.
        seeds: The number of seeds in each arm.
        tasks: For the part `adaptation`, names from `adaptation.TASKS`.
        steps: For that part, the environment steps of every run. By default, each task's own.
        out: A directory for the runs and the report. A repeated call continues from its contents.
        options: The keyword arguments of `evolve` from `executor` on.
    """
    config = QUICK if quick else StudyConfig()
    default_parts = [part for part in PART_NAMES if not (quick and "homing" in part)]
    parts = parse_names("part", parts or default_parts, PART_NAMES)
    for name, value in (("tasks", tasks), ("steps", steps)):
        if value is not None and _ADAPTATION_PART not in parts:
            raise UsageError(
                f"{name}={value} applies only to the part {_ADAPTATION_PART}, but "
                f"parts={','.join(parts)}. Add that part, or omit `{name}`."
            )
    step_budgets = adaptation.resolve_step_budgets(tasks, steps, quick=quick)
    config = dataclasses.replace(config, seed_count=parse_seed_count(seeds, config.seed_count))
    report = StudyReport(
        "Evolved learning rules",
        f"{config.seed_count} seeds an arm, from minimal genomes. Scores are means on fresh "
        "episodes, with 95% intervals, and frozen is the champion at rate 0. Except in the part "
        f"{_ADAPTATION_PART}, settings are the defaults, the mazes have {config.population} "
        "genomes, and tests are against the fixed arm, paired by seed.",
    )
    study = Study("plasticity", config, report, out, options)
    for part in parts:
        if part == _ADAPTATION_PART:
            adaptation.run_adaptation(study, step_budgets, config.seed_count)
        else:
            PARTS[part](study, part)
    return study.finalize_report(parts, PART_NAMES)

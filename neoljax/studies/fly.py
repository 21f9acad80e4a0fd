"""The mushroom-body study, extended by the audit, an evolved rule form and tuning of the search."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neoljax.analysis import statistics
from neoljax.analysis.study_report import StudyReport
from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.stored_keys import stored_keys
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.presets import configure
from neoljax.experiment.validation import validate_experiment
from neoljax.results.run import Run
from neoljax.studies import fly_published as published
from neoljax.studies.fly_evaluation import (
    CONDITIONS,
    SWEEP_MARGIN,
    classify_difference,
    create_fly,
    estimate_gain,
    evaluate_conditions,
    meets_criterion,
)
from neoljax.studies.study_directory import Study, parse_names, parse_seed_count
from neoljax.studies.tuning import tune

GENERATIONS, STEPS = 25, 25 * 16 * 12 * 6000
INITIAL_SETTINGS: dict[str, Settings] = {
    "blind": {"encoding.forgetting.mean": -6},
    "corrected": {},
}
TUNING_RANGES = {
    "search.noise": (0.1, 3.0),
    "search.step_size": (0.05, 10.0),
    "search.population": (4, 64),
}


@stored_keys(
    wiring="wiring",
    seed_count="seeds",
    controls="controls",
    sweep_episode_count="sweep_worlds",
    tuning_counts="tuning",
)
@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """The sizes of the study."""

    wiring: str = "hemibrain"
    seed_count: int = 30
    controls: tuple[str, ...] = ("none", "shuffled", "random")
    sweep_episode_count: int = 400
    # The rounds, candidates, seeds and final seeds of `tune`.
    tuning_counts: tuple[int, int, int, int] = (5, 6, 2, 10)


QUICK = StudyConfig(
    seed_count=3, controls=("none", "random"), sweep_episode_count=100, tuning_counts=(1, 4, 1, 2)
)


def _format_rewards(values: Iterable[float]) -> str:
    return " / ".join(f"{value:.1f}" for value in values)


def _format_interval(values: np.ndarray) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*statistics.interval(values))


@use_report_style
def _plot_forgetting_curves(means: dict[float, list[float]]) -> Figure:
    figure, axes = create_figure("Reward by forgetting rate", xlabel="Forgetting", xscale="log")
    axes.plot(list(means), list(means.values()), marker="o", label=list(CONDITIONS))
    axes.legend()
    return figure


def _evaluate_search(run: Run) -> JsonDict:
    """Compare the champion with the default fly, and collect the audit's flags."""
    assert run.champion
    default, evolved = (
        evaluate_conditions(fly, seed=run.seed)
        for fly in (create_fly(run.experiment), run.champion)
    )
    missed = {finding.parameter for finding in run.audit if finding.missed}
    return {
        "default": [rewards.mean() for rewards in default.values()],
        "evolved": [rewards.mean() for rewards in evolved.values()],
        "passes": meets_criterion(
            estimate_gain(evolved["in distribution"], default["in distribution"])
        ),
        "stuck": any(finding.stuck for finding in run.audit),
        "missed forgetting": "forgetting" in missed,
        "missed another": bool(missed - {"forgetting"}),
        "parameters": run.champion.parameters,
    }


def _run_searches(
    study: Study[StudyConfig], base: Experiment, name: str, cells: list[Settings]
) -> list[pd.DataFrame]:
    """Return each cell's searches. Each seed has a separate wiring, and so a separate sweep."""

    def evaluate_seed(seed: int) -> list[JsonDict]:
        experiment = base.with_settings({"encoding.draw": seed})
        sweep = study.run_sweep(
            f"{name}/{seed}", experiment, cells, seeds=[seed], generations=GENERATIONS
        )
        return [_evaluate_search(run) for run in sweep.runs]

    # The file stores `passes`, so its name must change whenever the interval's method does.
    rows_by_seed = [
        study.load_or_compute(f"{name}/{seed}-scores.json", functools.partial(evaluate_seed, seed))
        for seed in range(study.config.seed_count)
    ]
    return [pd.DataFrame(rows) for rows in zip(*rows_by_seed, strict=True)]


def _compare_searches(study: Study[StudyConfig], base: Experiment) -> None:
    arms = list(itertools.product(INITIAL_SETTINGS, study.config.controls))
    cells = [
        {"name": f"{start} {control}", "encoding.control": control} | INITIAL_SETTINGS[start]
        for start, control in arms
    ]
    tables = dict(zip(arms, _run_searches(study, base, "searches", cells), strict=True))
    rows, audit_rows = [], []
    for (start, control), table in tables.items():
        default, evolved = np.stack(table["default"]), np.stack(table["evolved"])
        published_default, published_evolved, forgetting = published.SEARCHES[start, control]
        real_gains = (np.stack(tables[start, "none"]["evolved"]) - evolved)[:, 0]
        arm = {"start": start, "wiring": "real" if control == "none" else control}
        rows.append(
            {
                **arm,
                "default": _format_rewards(default.mean(0)),
                "published default": _format_rewards(published_default),
                "evolved": _format_rewards(evolved.mean(0)),
                "published evolved": _format_rewards(published_evolved),
                "gain": _format_interval((evolved - default)[:, 0]),
                "stationary gain": _format_interval((evolved - default)[:, 2]),
                "pass": table["passes"].sum(),
                "criterion held": table["passes"].mean() >= 2 / 3,
                "real minus this": "" if control == "none" else _format_interval(real_gains),
            }
        )
        medians = pd.DataFrame(list(table["parameters"])).median().to_dict()
        flag_counts = table[["stuck", "missed forgetting", "missed another"]].sum().to_dict()
        audit_rows.append(arm | medians | {"published forgetting": forgetting} | flag_counts)
    study.report.tables |= {
        "Searches": pd.DataFrame(rows),
        "Median parameters, and searches that the audit flags": pd.DataFrame(audit_rows),
    }


def _sweep_parameters(study: Study[StudyConfig], base: Experiment) -> None:
    results = [
        evaluate_conditions(create_fly(base, **overrides), study.config.sweep_episode_count)
        for overrides, _ in published.SWEEP
    ]
    rows, means_by_forgetting = [], {}
    for (overrides, published_means), rewards in zip(published.SWEEP, results, strict=True):
        means = [values.mean() for values in rewards.values()]
        name = ", ".join(f"{key} {value:g}" for key, value in overrides.items()) or "default"
        verdicts = {
            condition: classify_difference(estimate_gain(x, results[0][condition]), SWEEP_MARGIN)
            for condition, x in rewards.items()
        }
        rows.append(
            {
                "fly": name,
                "ours": _format_rewards(means),
                "published": _format_rewards(published_means),
                **verdicts,
            }
        )
        if "forgetting" in overrides:
            means_by_forgetting[overrides["forgetting"]] = means
    study.report.tables["One change at a time, against the default"] = pd.DataFrame(rows)
    study.report.figures["The forgetting sweep"] = _plot_forgetting_curves(means_by_forgetting)


def _evolve_rule_form(study: Study[StudyConfig], base: Experiment) -> None:
    cells = [{"rule.evolve_form": evolves, "search.audit": False} for evolves in (False, True)]
    fixed_form, evolved_form = _run_searches(study, base, "form", cells)
    gains = np.stack(evolved_form["evolved"]) - np.stack(fixed_form["evolved"])
    row = {f"gain, {k}": _format_interval(x) for k, x in zip(CONDITIONS, gains.T, strict=True)}
    row |= pd.DataFrame(list(evolved_form["parameters"])).median().to_dict()
    study.report.tables["Evolving the rule's form, against its five numbers alone"] = pd.DataFrame(
        [row]
    )


def _tune_search(study: Study[StudyConfig], base: Experiment) -> None:
    names = "rounds", "candidates", "seeds", "final_seeds"
    options = dict(zip(names, study.config.tuning_counts, strict=True)) | study.options
    directory = study.path and study.path / "tuning"
    result = tune(base, TUNING_RANGES, steps=STEPS, seed=1000, out=directory, **options)
    gain = dict(zip(("gain", "low", "high"), result.gain, strict=True))
    row = result.settings | gain | {"left_out": result.left_out}
    study.report.tables["The search, tuned at equal steps"] = pd.DataFrame([row])


PARTS = {
    "searches": _compare_searches,
    "sweep": _sweep_parameters,
    "form": _evolve_rule_form,
    "tuning": _tune_search,
}


def run_study(
    *,
    quick: bool = False,
    parts: str | Sequence[str] = tuple(PARTS),
    seeds: int | str | None = None,
    wiring: str = StudyConfig.wiring,
    out: str | os.PathLike | None = None,
    **options: object,
) -> StudyReport:
    """Reproduce the searches and the parameter sweep of the mushroom-body study.

    Args:
        quick: Whether to use the small configuration `QUICK`.
        parts: Names from `PARTS`. A repeated call may add some.
        wiring: `hemibrain`, `synthetic`, or the path of a connectome table.
        seeds: The number of seeds in each arm.
        out: A directory for the runs and the report. A repeated call continues from its contents.
        options: The keyword arguments of `evolve` from `executor` on.
    """
    config, parts = QUICK if quick else StudyConfig(), parse_names("part", parts, PARTS)
    base = validate_experiment(
        configure({"task": "forager", "encoding.wiring": str(wiring)}, preset="fly")
    )
    seed_count = parse_seed_count(seeds, config.seed_count)
    config = dataclasses.replace(
        config, seed_count=seed_count, wiring=base.settings["encoding.wiring"]
    )
    report = StudyReport(
        "Evolving the fly's learning rule",
        f"The wiring called real is {config.wiring}; the published one is the MaleCNS. "
        f"{seed_count} searches an arm, of {GENERATIONS} generations. Triples are mean rewards in "
        "distribution, under fast inversions and in stationary environments. Ranges are 95% "
        "intervals over searches.",
    )
    study = Study("fly", config, report, out, options)
    for part in parts:
        PARTS[part](study, base)
    return study.finalize_report(parts, PARTS)

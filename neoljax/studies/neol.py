"""NEOL (Lin and Chen, arXiv:2606.20817): its comparisons, and the controls that it lacks."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence

import pandas as pd

from neoljax.analysis import plots
from neoljax.analysis.comparison import select_runs
from neoljax.analysis.study_report import StudyReport
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.installation import format_install_command
from neoljax.base.stored_keys import stored_keys
from neoljax.base.typing import Settings
from neoljax.experiment.presets import configure
from neoljax.experiment.validation import validate_experiment
from neoljax.studies import baselines, neol_claims, neol_heat_maps
from neoljax.studies.neol_claims import RULES
from neoljax.studies.neol_runs import RunCache
from neoljax.studies.study_directory import Study, parse_names, parse_seed_count
from neoljax.tasks import create_task

# The paper states no budgets, so these are ours.
STEP_BUDGETS = {
    "cartpole": 500_000,
    "cartpole-shifting": 2_000_000,
    "lunarlander": 10_000_000,
    "lunarlander-continuous": 10_000_000,
    "lunarlander-shifting": 10_000_000,
    "bipedalwalker": 30_000_000,
    "hopper": 10_000_000,
}
# The paper's claims are not about changing physics.
_ONLY_PART_BY_TASK = {"cartpole-shifting": "rates", "lunarlander-shifting": "rates"}
_NEAT_MUTATION = {"genome.weight.mutate_rate": 0.8, "genome.weight.replace_rate": 0.1}
_RATE_0 = {"rule": "bcm", "rule.rate": 0}
ARMS: dict[str, Settings] = {
    "NEAT": {"rule": "none"},
    **{rule: {"rule": rule} for rule in RULES},
    "rate 0": _RATE_0,
    "no weight mutation": {"rule": "none"} | dict.fromkeys(_NEAT_MUTATION, 0),
    **{f"{rule}, NEAT's mutation": {"rule": rule} | _NEAT_MUTATION for rule in RULES},
    "bcm, Darwinian": {"rule": "bcm", "write_back": False},
    "fast bcm": {"rule": "bcm", "rule.rate": 2.5},
    "fast bcm, Darwinian": {"rule": "bcm", "rule.rate": 2.5, "write_back": False},
}
_MAIN_ARMS = ("NEAT", *RULES, "rate 0", "no weight mutation")


@stored_keys(
    step_budgets="steps",
    seed_count="seeds",
    rates="rates",
    populations="populations",
    baseline_steps="baseline_steps",
)
@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """The sizes of the study. `step_budgets` holds each task's environment steps."""

    step_budgets: dict[str, int]
    seed_count: int = 30
    rates: tuple[float, ...] = (2.5e-5, 2.5e-4, 2.5e-3, 2.5e-2, 0.25, 2.5, 25.0)
    populations: tuple[int, ...] = (50, 100, 200, 300)
    baseline_steps: int | None = None  # by default, the task's budget


FULL = StudyConfig(STEP_BUDGETS)
QUICK = StudyConfig(
    {"cartpole": 150_000, "cartpole-shifting": 500_000}, 12, (2.5e-3, 0.25, 25.0), (50, 100), 50_000
)


@dataclasses.dataclass
class _TaskStudy:
    """The parts of `study` for one task. The seed counts select runs, and change no result."""

    study: Study[StudyConfig]
    task: str
    grid_seed_count: int
    baseline_seed_count: int
    heat_maps: dict[str, pd.DataFrame]  # the cell means by task, shared by all tasks

    @functools.cached_property
    def runs(self) -> RunCache:
        steps = self.study.config.step_budgets[self.task]
        return RunCache(self.study, self.task, steps, ("arms", "rates", "heat"))

    def _add_table(self, title: str, table: pd.DataFrame) -> None:
        self.study.report.tables[f"{self.task}: {title}"] = table

    def compare_arms(self, names: Sequence[str] = tuple(ARMS)) -> None:
        cells = [{"name": name} | ARMS[name] for name in names]
        sweep = self.runs.run_cells("arms", cells, self.study.config.seed_count)
        self._add_table("claims", neol_claims.evaluate_arm_claims(self.task, sweep))
        self._add_table("fresh fitness", neol_claims.summarize_arms(self.task, sweep))
        main_arms = select_runs(sweep, "name", _MAIN_ARMS)
        self.study.report.figures |= {
            f"{self.task}: the arms": plots.distributions(sweep),
            f"{self.task}: learning curves": plots.curves(main_arms, "best", against="steps"),
        }

    def _create_rate_cells(self) -> list[Settings]:
        """Return one cell for rate 0, at which the rules are equal, and one per rule and rate."""
        return [{"name": "rate 0"} | _RATE_0] + [
            {"name": f"{rule} {rate:g}", "rule": rule, "rule.rate": rate}
            for rule in RULES
            for rate in self.study.config.rates
        ]

    def compare_rates(self) -> None:
        sweep = self.runs.run_cells("rates", self._create_rate_cells(), self.grid_seed_count)
        self._add_table("rates against rate 0", neol_claims.compare_rates(sweep))

    def evaluate_heat_map(self) -> None:
        cells = [
            cell | {"search.population": population}
            for population in self.study.config.populations
            for cell in ({"name": "NEAT"} | ARMS["NEAT"], *self._create_rate_cells())
        ]
        sweep = self.runs.run_cells("heat", cells, self.grid_seed_count)
        scores = neol_heat_maps.tabulate_scores(sweep)
        means = self.heat_maps[self.task] = neol_heat_maps.compute_cell_means(scores)
        left_out = scores["score"].isna().groupby(scores["name"]).sum()
        table = means.rename(columns="population {}".format).assign(left_out=left_out)
        self._add_table("heat map", table.reset_index())
        self._add_table("heat map claims", neol_heat_maps.evaluate_heat_map_claims(scores))

    def compare_baselines(self) -> None:
        config, task, seeds = self.study.config, self.task, range(self.baseline_seed_count)
        steps = config.baseline_steps or config.step_budgets[task]
        results = {
            algorithm: self.study.load_or_compute(
                f"{task}-{algorithm}-{steps}-steps-{len(seeds)}-seeds.json",
                functools.partial(
                    baselines.train_baseline, algorithm, create_task(task), steps, seeds
                ),
            )
            for algorithm in baselines.ALGORITHMS
        }
        is_task_budget = steps == config.step_budgets[task]
        runs = self.runs if is_task_budget else RunCache(self.study, task, steps, ())
        sweep = runs.run_cells(f"bcm-{steps}", [{"name": "bcm"} | ARMS["bcm"]], config.seed_count)
        rows = neol_claims.compare_baselines(sweep, results)
        self._add_table("rivals PPO and SAC", pd.DataFrame(rows))


PARTS: dict[str, Callable[[_TaskStudy], None]] = {
    "main-arms": lambda task_study: task_study.compare_arms(_MAIN_ARMS),
    "arms": _TaskStudy.compare_arms,
    "rates": _TaskStudy.compare_rates,
    "heat": _TaskStudy.evaluate_heat_map,
    "baselines": _TaskStudy.compare_baselines,
}
_DEFAULT_PARTS = tuple(part for part in PARTS if part != "main-arms")  # `arms` includes them


def _parse_axis(
    name: str, values: str | Sequence[float], number_type: type, low: float, min_count: int
) -> tuple:
    """Return the distinct numbers in `values`, which may be comma-separated text, in order."""
    items = values.split(",") if isinstance(values, str) else values
    axis = tuple(sorted({validate_number(name, item, number_type, low) for item in items}))
    if len(axis) < min_count:
        raise UsageError(
            f"{name}={values!r} has too few distinct values for the heat map's tests. "
            f"Give at least {min_count}."
        )
    return axis


def run_study(
    *,
    quick: bool = False,
    tasks: str | Sequence[str] | None = None,
    parts: str | Sequence[str] = _DEFAULT_PARTS,
    seeds: int | str | None = None,
    steps: int | str | None = None,
    grid_seeds: int | str | None = None,
    baseline_seeds: int | str | None = None,
    rates: str | Sequence[float] | None = None,
    populations: str | Sequence[int] | None = None,
    out: str | os.PathLike | None = None,
    **options: object,
) -> StudyReport:
    """Test NEOL's claims against matched controls.

    Args:
        quick: Whether to use the small configuration `QUICK`.
        tasks: Names from `STEP_BUDGETS`.
        parts: Names from `PARTS`. A repeated call may add some.
        steps: One budget of environment steps for every task and baseline.
        seeds: The number of seeds in each arm.
        grid_seeds: The number of seeds in each cell of `rates` and `heat`. By default, `seeds`.
        baseline_seeds: The number of seeds of PPO and of SAC. By default, `seeds`.
        rates: At least three positive learning rates, for `rates` and `heat`.
        populations: At least two population sizes, for `heat`.
        out: A directory for the runs and the report. A repeated call continues from its contents.
        options: The keyword arguments of `evolve` from `executor` on.
    """
    config, parts = QUICK if quick else FULL, parse_names("part", parts, PARTS)
    step_budget = validate_number("steps", steps, int, 1, 2**53) if steps else None
    budgets = {
        task: step_budget or config.step_budgets.get(task, min(config.step_budgets.values()))
        for task in parse_names("task", tasks or list(config.step_budgets), STEP_BUDGETS)
    }
    config = dataclasses.replace(
        config,
        step_budgets=budgets,
        seed_count=parse_seed_count(seeds, config.seed_count),
        baseline_steps=step_budget or config.baseline_steps,
        rates=_parse_axis("rates", config.rates if rates is None else rates, float, 1e-30, 3),
        populations=_parse_axis(
            "populations", config.populations if populations is None else populations, int, 2, 2
        ),
    )
    grid_seed_count, baseline_seed_count = (
        config.seed_count if count is None else validate_number(name, count, int, 1)
        for name, count in (("grid_seeds", grid_seeds), ("baseline_seeds", baseline_seeds))
    )
    for task in budgets:
        validate_experiment(configure({"task": task}))
    budget_text = ", ".join(f"{task} {count:,}" for task, count in budgets.items())
    report = StudyReport(
        "NEOL, with matched controls",
        f"{config.seed_count} seeds an arm, {grid_seed_count} a grid cell and "
        f"{baseline_seed_count} a baseline, under the `neol` preset. Live steps: {budget_text}. "
        "Figures are differences of means with 95% intervals; tests are two-sided at 0.05, and "
        "pair arms by seed.",
    )
    study, selected = Study("neol", config, report, out, options), [*budgets, *parts]
    if "baselines" in parts and not baselines.is_rejax_installed():
        parts.remove("baselines")
        report.notes.append(
            f"Not tested: baselines, which need {format_install_command('baselines')}."
        )
    heat_maps: dict[str, pd.DataFrame] = {}
    for task in budgets:
        task_study = _TaskStudy(study, task, grid_seed_count, baseline_seed_count, heat_maps)
        for part in parts:
            if _ONLY_PART_BY_TASK.get(task, part) == part:
                PARTS[part](task_study)
    if heat_maps:
        report.figures["heat maps"] = neol_heat_maps.draw_heat_maps(heat_maps)
    return study.finalize_report(selected, [*STEP_BUDGETS, *_DEFAULT_PARTS])

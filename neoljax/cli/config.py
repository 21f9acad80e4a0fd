"""Print the settings that a TOML or neat-python file resolves to, as TOML."""

import argparse

import tomli_w

from neoljax.base.errors import UsageError
from neoljax.cli import options, output
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.grid import build_cells
from neoljax.experiment.plan import Budget
from neoljax.experiment.presets import configure
from neoljax.experiment.schedule import Schedule
from neoljax.experiment.schedule_syntax import get_final_values, normalize_ranges
from neoljax.experiment.validation import validate_experiment
from neoljax.tasks import Interface


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="FILE", help="a config file in TOML or from neat-python")
    options.add_json_argument(parser)
    options.add_import_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    config = options.load_config(arguments)
    if config.cells:
        raise UsageError(
            f"{arguments.config} is the manifest of a sweep, and already lists every setting."
        )
    overrides, run_options = config.settings, dict(config.options)
    budget = Budget.from_limits(**{name: run_options.get(name) for name in vars(Budget())})
    run_options |= {name: value for name, value in vars(budget).items() if name in run_options}
    if "seed" in run_options:
        run_options["seed"] = int(validate_seed(run_options["seed"]))
    schedule = run_options.pop("schedule", {})
    ranges = normalize_ranges(schedule, budget.generations)
    if not config.grid:  # in a grid, only some cells may have a scheduled setting
        overrides = overrides | get_final_values(ranges)
    has_task, task_settings = "task" in overrides, {}
    if not has_task:  # the task is named on a later command line, so its keys are not validated
        task_settings = {key: value for key, value in overrides.items() if key.startswith("task.")}
        sizes = (overrides.get(f"genome.num_{side}", 1) for side in ("inputs", "outputs"))
        overrides = {key: value for key, value in overrides.items() if key not in task_settings}
        overrides["task"] = Interface(*sizes)
    experiment = validate_experiment(configure(overrides, preset=config.preset))
    settings = experiment.settings
    if not has_task:
        del settings["task"]
    elif config.grid:
        for cell in build_cells(overrides, config.grid, config.preset, ranges):
            _ = cell.resolved_schedule  # validates it, as `build_cells` does the grid
    elif ranges:
        Schedule(experiment, ranges)  # validates it
    grid = {f"grid.{key}": values for key, values in config.grid.items()}
    schedule = {f"schedule.{key}": values for key, values in schedule.items()}
    document = run_options | settings | task_settings | grid | schedule
    if arguments.json:
        counts = {key: settings[f"genome.{key}"] for key in ("num_inputs", "num_outputs")}
        output.print_json({key: count for key, count in counts.items() if count} | document)
    else:
        document = {key: value for key, value in document.items() if value is not None}
        print(tomli_w.dumps(document), end="")

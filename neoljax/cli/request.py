"""Merging the flags of `run` and `sweep` with their config file."""

import argparse
import dataclasses
from collections.abc import Collection

from neoljax.base.errors import UsageError
from neoljax.base.typing import Settings
from neoljax.cli import options
from neoljax.experiment.ancestry import get_inherited_settings, starting_from
from neoljax.experiment.components import COMPONENT_TYPES, is_import_path, resolve_component
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.grid import get_non_default_settings
from neoljax.experiment.presets import configure
from neoljax.interactive.networks import load_network
from neoljax.storage.configs.config import Config


def _apply_start_network(request: Config, arguments: argparse.Namespace) -> Config:
    """Return `request` with the settings that initialize the population from `--start`."""
    network = load_network(arguments.start, parts=arguments.imports)
    experiment = configure(request.settings, preset=request.preset)
    base_settings = experiment.settings
    for key, required_value in get_inherited_settings(network).items():
        if key in request.settings and base_settings[key] != required_value:
            raise UsageError(
                f"The network in {arguments.start} needs {key}={required_value}, not "
                f"{base_settings[key]}. Remove that setting."
            )
    changes = {
        key: value
        for key, value in starting_from(experiment, network).settings.items()
        if value != base_settings[key]
    }
    return dataclasses.replace(request, settings=request.settings | changes)


def _merge_schedules(
    config_schedule: Settings, arguments: argparse.Namespace, overrides: Settings
) -> Settings:
    """Return the ranges of `--schedule`, and those of the config that no flag replaces."""
    flag_schedule = options.parse_assignments(arguments.schedule, "--schedule")
    for key in flag_schedule.keys() & overrides.keys() - COMPONENT_TYPES.keys():
        raise UsageError(f"{key} is both a scheduled and a fixed setting. Set it once.")
    merged = {key.lower(): text for key, text in config_schedule.items()} | flag_schedule
    return {
        key: text for key, text in merged.items() if key in flag_schedule or key not in overrides
    }


def build_request(arguments: argparse.Namespace, axis_keys: Collection[str] = ()) -> Config:
    """Return the config file overridden by the flags. `axis_keys` are the keys of `--grid`."""
    overrides = options.collect_settings(arguments)
    config = options.load_config(arguments, overridden_keys=[*overrides, *axis_keys])
    # A component that an axis replaces skipped the import check, so it must never be resolved.
    settings = {
        key: value
        for key, value in config.settings.items()
        if key not in COMPONENT_TYPES or key not in axis_keys
    } | overrides
    cells = tuple(
        {key: value for key, value in cell.items() if key not in overrides} for cell in config.cells
    )
    if cells and axis_keys:
        raise UsageError(f"{arguments.config} lists a saved sweep's cells. Remove --grid.")
    if "task" not in (*settings, *axis_keys, *config.grid, *(cells[0] if cells else ())):
        raise UsageError("Name a TASK, such as cartpole, or pass a --config that names one.")
    if is_import_path(settings.get("task")):
        imported = settings["task"] = resolve_component("task", settings["task"])
        if isinstance(imported, Experiment):
            settings = get_non_default_settings(imported) | settings | {"task": imported.task}
    grid = {key: values for key, values in config.grid.items() if key not in overrides}
    run_options = config.options | options.collect_run_options(arguments)
    if schedule := _merge_schedules(run_options.pop("schedule", {}), arguments, overrides):
        run_options["schedule"] = schedule
    request = Config(settings, arguments.preset or config.preset, run_options, grid, cells=cells)
    return _apply_start_network(request, arguments) if arguments.start else request

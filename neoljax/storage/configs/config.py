"""The parsed content of a config file, independent of its format."""

import dataclasses
from collections.abc import Collection, Mapping

from neoljax.base.errors import UsageError
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.components import COMPONENT_TYPES, get_module_name, is_import_path
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.presets import configure
from neoljax.tasks import Interface


class ConfigWarning(UserWarning):
    """A key of a config file was ignored, or a default was applied."""


@dataclasses.dataclass(frozen=True)
class Config:
    """The settings and run options of a config file, as returned by `read_config`.

    Attributes:
        settings: Values by dotted key. They override those of `preset`.
        preset: The name of a preset, or None.
        options: Keyword arguments of `evolve` or `sweep`, such as `seed` and `schedule`.
        grid: The values of each sweep axis, by dotted key.
        key_notes: One message for each key or section that has no effect or needs another setting.
        applied_defaults: neat-python's default for each key that the file omits.
        fitness_criterion: The statistic of a generation's fitness values that neat-python compares
            with the target: "max", "mean" or "min".
        manifest: For a saved settings.toml, the parsed file.
        cells: For a saved sweep's settings.toml, the settings of each cell.
        missing_component_error: For a saved settings.toml, the message that names the custom
            components that it needs, or "".
    """

    settings: Settings
    preset: str | None = None
    options: Settings = dataclasses.field(default_factory=dict)
    grid: Settings = dataclasses.field(default_factory=dict)
    key_notes: tuple[str, ...] = ()
    applied_defaults: dict[str, str] = dataclasses.field(default_factory=dict)
    fitness_criterion: str = "max"
    manifest: JsonDict | None = dataclasses.field(default=None, repr=False)
    cells: tuple[Settings, ...] = ()
    missing_component_error: str = ""

    @property
    def notes(self) -> list[str]:
        """The messages about ignored keys and applied defaults."""
        defaults = ", ".join(f"{key} = {value}" for key, value in self.applied_defaults.items())
        default_notes = [f"Applied neat-python's defaults: {defaults}."] if defaults else []
        return [*self.key_notes, *default_notes]

    def check_imports_allowed(
        self, allowed_modules: Collection[str], overridden_keys: Collection[str] = ()
    ) -> None:
        """Check that building the experiment imports only modules that the user named.

        Args:
            allowed_modules: The names of the modules that may be imported.
            overridden_keys: The keys that the caller replaces. Their values are not checked.

        Raises:
            UsageError: If a component is in another module, or a saved one is unavailable.
        """
        if self.missing_component_error and COMPONENT_TYPES.keys().isdisjoint(overridden_keys):
            raise UsageError(self.missing_component_error)
        for key in COMPONENT_TYPES.keys() - overridden_keys:
            axis_values = [*self.grid.get(key, ()), *(cell.get(key, "") for cell in self.cells)]
            for name in filter(is_import_path, [self.settings.get(key, ""), *axis_values]):
                if (module := get_module_name(name)) not in allowed_modules:
                    raise UsageError(
                        f"The config's {key} {name!r} is an import path, and reading a file runs "
                        f"no code. Add --import {module}, or in Python pass the {key} object."
                    )

    def experiment(
        self, task: object = None, settings: Mapping[str, object] | None = None
    ) -> Experiment:
        """Build the experiment that the file describes.

        Args:
            task: A task, its name or an environment, which replaces the file's task. If there is
                neither, the task is an `Interface` of the file's `num_inputs` and `num_outputs`.
            settings: Values by dotted key, which override the file's.

        Returns:
            The experiment. Pass `options` to `evolve` separately.

        Raises:
            UsageError: If a setting is invalid, there is neither a task nor its sizes, or the file
                names a custom component that the arguments do not replace.
        """
        overrides = dict(settings or {}) | ({} if task is None else {"task": task})
        self.check_imports_allowed((), overrides)
        merged: Settings = self.settings | overrides
        if "task" not in merged:
            sizes: list = [merged.get(f"genome.num_{side}") for side in ("inputs", "outputs")]
            if None in sizes:
                raise UsageError(
                    "The config names no task. Pass one, or set num_inputs and num_outputs."
                )
            merged["task"] = Interface(*sizes)
        return configure(merged, preset=self.preset)

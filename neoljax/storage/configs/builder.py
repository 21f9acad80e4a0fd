"""Converting neat-python's INI entries to a `Config`. Errors name the file's key and section."""

import math
from collections.abc import Mapping

from neoljax.base.errors import UsageError
from neoljax.base.fields import Setting, iterate_settings, parse_setting, validate_number
from neoljax.base.typing import Settings
from neoljax.experiment.experiment import Experiment
from neoljax.storage.configs.config import Config
from neoljax.storage.configs.sections import IniEntries

_SETTINGS = {setting.key: setting for setting in iterate_settings(Experiment(None))}


class ConfigBuilder:
    """Accumulates settings and run options. Each `key` parameter is a key of the INI file."""

    def __init__(self, entries: IniEntries) -> None:
        self.entries = entries
        self.settings: Settings = {}
        self.options: Settings = {}

    def __contains__(self, key: str) -> bool:
        return key in self.entries.values

    def get_text(self, key: str) -> str:
        """Return the lower-case text of an entry."""
        return self.entries.values[key]

    def _get_location(self, key: str) -> str:
        return self.entries.locations.get(key, key)

    def copy_setting(self, key: str, setting_key: str, text: str | None = None) -> None:
        """Set `setting_key` from the entry `key`, or from `text` that was derived from it."""
        setting = _SETTINGS[setting_key]._replace(key=self._get_location(key))
        self.settings[setting_key] = parse_setting(
            setting, self.get_text(key) if text is None else text
        )

    def copy_settings(self, setting_by_key: Mapping[str, str]) -> None:
        """Call `copy_setting` for each key that has an entry."""
        for key in filter(self.__contains__, setting_by_key):
            self.copy_setting(key, setting_by_key[key])

    def parse_number(
        self, key: str, low: float = 0, high: float = 1, number_type: type = float
    ) -> float:
        """Parse an entry as a number in [`low`, `high`]."""
        return validate_number(self._get_location(key), self.get_text(key), number_type, low, high)

    def parse_bool(self, key: str) -> bool:
        """Parse an entry as a boolean."""
        return parse_setting(Setting(self._get_location(key), None, bool, {}), self.get_text(key))

    def parse_choice(self, key: str, *choices: str) -> str:
        """Parse an entry as one of `choices`."""
        return parse_setting(
            Setting(self._get_location(key), None, str, {"choices": choices}), self.get_text(key)
        )

    def copy_initial_connection(self, renamed_modes: Mapping[str, str]) -> None:
        """Copy `initial_connection`, whose partial modes are followed by a fraction."""
        key = "initial_connection"
        mode, _, fraction = self.get_text(key).replace(",", " ").partition(" ")
        self.copy_setting(key, "genome.initial_connection", renamed_modes.get(mode, mode))
        if mode.startswith("partial") != bool(fraction):
            raise UsageError(
                f"{self._get_location(key)} is {self.get_text(key)!r}, but a fraction follows "
                "each `partial` mode and no other."
            )
        if fraction:
            self.copy_setting(key, "genome.connection_fraction", fraction)

    def copy_target(self, key: str) -> None:
        """Set `target` from a threshold, in float64. An unreachable infinity sets no target."""
        if key not in self:
            return
        try:
            threshold = float(self.get_text(key))
        except ValueError:
            threshold = math.nan
        if math.isfinite(threshold):
            self.options["target"] = threshold
        elif threshold != (-math.inf if self.settings.get("search.minimise") else math.inf):
            raise UsageError(
                f"{self._get_location(key)} must be a number, not {self.get_text(key)!r}."
            )

    def copy_species_fitness(self) -> None:
        """Set `search.species_fitness` from `species_fitness_func`."""
        name = self.parse_choice("species_fitness_func", "max", "mean", "median", "median2", "min")
        renamed_functions = {"median": "upper-median", "median2": "median"}
        self.settings["search.species_fitness"] = renamed_functions.get(name, name)

    def ignore_reset_on_extinction(self) -> None:
        """Add a note if `reset_on_extinction` is true."""
        if "reset_on_extinction" in self and self.parse_bool("reset_on_extinction"):
            self.entries.ignore_keys(
                "reset_on_extinction", reason="the best species is never removed"
            )

    def build_config(self, fitness_criterion: str = "max") -> Config:
        """Return the accumulated settings as overrides of the `neat-python` preset."""
        return Config(
            self.settings,
            "neat-python",
            self.options,
            key_notes=tuple(self.entries.key_notes),
            applied_defaults=self.entries.applied_defaults,
            fitness_criterion=fitness_criterion,
        )

"""A study's output directory, which lets a repeated command continue from stored results."""

import json
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from neoljax.analysis.comparison import convert_to_sweep
from neoljax.analysis.study_report import StudyReport
from neoljax.base.fields import validate_number
from neoljax.base.registry import get_registry_entry
from neoljax.base.stored_keys import get_stored_fields
from neoljax.base.text import StorageError, read_text
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.experiment import Experiment
from neoljax.results.run import RunWarning, convert_to_json
from neoljax.results.sweep import Sweep
from neoljax.runner import api
from neoljax.runner.audit import LowSensitivityWarning
from neoljax.storage.files import write_atomically
from neoljax.storage.run_directory import MANIFEST_FILENAME, RunDirectory

_CONFIG_FILENAME = "study.json"


def parse_names(category: str, names: str | Sequence[str], choices: Collection[str]) -> list[str]:
    """Return the distinct `names`, which may be comma-separated text, or raise `UsageError`."""
    registry = {choice: choice for choice in choices}
    items = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(get_registry_entry(category, name, registry) for name in items))


def parse_seed_count(seeds: int | str | None, default: int) -> int:
    """Return `seeds` as an integer of at least 2, or `default` if it is None."""
    return default if seeds is None else validate_number("seeds", seeds, int, 2)


def _read_json(path: Path) -> Any:
    text = read_text(path, 10**8)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise StorageError(f"{path} is damaged: it is not valid JSON. Delete it.") from None


def read_study_config(directory: str | os.PathLike | None) -> JsonDict:
    """Return the configuration of the study in `directory`, or an empty one if there is none."""
    path = None if directory is None else Path(directory).expanduser() / _CONFIG_FILENAME
    return _read_json(path) if path and path.is_file() else {}


class StudyDirectory:
    """Stores sweeps and JSON results under `path`. If `path` is None, nothing is stored.

    Args:
        config: Every value that affects the results.
        options: The keyword arguments of `evolve` from `executor` on.

    Raises:
        StorageError: If `path` holds other files, or a study with another `config`.
    """

    def __init__(self, path: str | os.PathLike | None, config: JsonDict, options: Settings) -> None:
        self.path, self.options = None if path is None else Path(path).expanduser(), options
        if self.path and not (self.path / _CONFIG_FILENAME).exists():
            RunDirectory(self.path).check_empty()
            self.path.mkdir(parents=True, exist_ok=True)
        stored_config = self.load_or_compute(_CONFIG_FILENAME, lambda: config)
        if stored_config != convert_to_json(config):
            raise StorageError(
                f"out={self.path} holds another study: {stored_config}. Choose a new directory."
            )

    def load_or_compute[T](self, filename: str, compute: Callable[[], T]) -> T:
        """Return the JSON value in `filename`, after computing and storing it if it is absent."""
        if self.path and (self.path / filename).exists():
            return _read_json(self.path / filename)
        value = convert_to_json(compute())
        if self.path:
            with write_atomically(self.path / filename) as file:
                file.write(json.dumps(value).encode())
        return value

    def run_sweep(
        self, name: str, base: Experiment | Settings, grid: api.Grid, **options: Any
    ) -> Sweep:
        """Run or resume a sweep in the subdirectory `name`. `options` are those of `sweep`."""
        directory = self.path and self.path / name
        # The study's tables count the failed runs and report the audit.
        with warnings.catch_warnings(action="ignore", category=RunWarning):
            warnings.simplefilter("ignore", LowSensitivityWarning)
            if directory and (directory / MANIFEST_FILENAME).exists():
                return convert_to_sweep(api.resume(directory, parts=[base], **self.options))
            return api.sweep(base, grid, out=directory, **options, **self.options)


class Study[C](StudyDirectory):
    """A study in progress: its directory, its configuration and the report that its parts fill.

    Args:
        config: A dataclass with `@stored_keys`.
    """

    def __init__(
        self,
        name: str,
        config: C,
        report: StudyReport,
        path: str | os.PathLike | None,
        options: Settings,
    ) -> None:
        super().__init__(path, {"study": name} | get_stored_fields(config), options)
        self.config, self.report = config, report

    def finalize_report(self, selected: Collection[str], available: Collection[str]) -> StudyReport:
        """Note the `available` parts that were not `selected`, and write the report."""
        if skipped := [part for part in available if part not in selected]:
            self.report.notes.append(f"Not tested: {', '.join(skipped)}.")
        if self.path:
            self.report.write_files(self.path)
        return self.report

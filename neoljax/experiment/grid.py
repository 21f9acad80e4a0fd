"""Expands the grid and the seeds of a sweep."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import attrgetter

import jax

from neoljax.base.errors import UsageError
from neoljax.base.fan_in import is_default
from neoljax.base.fields import Setting, find_setting, parse_setting, validate_number
from neoljax.base.typing import Settings
from neoljax.experiment.components import (
    COMPONENT_PREFIXES,
    COMPONENT_TYPES,
    is_built_in,
    is_import_path,
)
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.identity import reuse_identities
from neoljax.experiment.plan import MAX_RUNS, Cell
from neoljax.experiment.presets import configure, create_base_experiment
from neoljax.experiment.ranges import MAX_LIST_LENGTH, parse_values
from neoljax.experiment.schedule_syntax import get_final_values
from neoljax.experiment.validation import check_experiment, parse_experiment, validate_experiment

# Either axes, whose Cartesian product gives the cells, or the overrides of each cell.
Grid = Mapping[str, Iterable[object]] | Sequence[Mapping[str, object]]
MAX_CELLS = MAX_LIST_LENGTH
_TEMPLATE_KEYS = (*COMPONENT_TYPES, "preset")
_FAN_IN_PREFIXES = ("task.", "genome.", "encoding.", "search.add_link")


@dataclasses.dataclass(frozen=True, eq=False)
class LabeledComponent:
    """A stored cell's component as a value of a grid, with the label that it keeps."""

    label: str
    component: object


def unwrap_components(settings: Mapping[str, object]) -> Settings:
    """Return `settings` with the component of each `LabeledComponent`."""
    return {k: x.component if isinstance(x, LabeledComponent) else x for k, x in settings.items()}


def expand_grid(grid: Grid) -> list[Settings]:
    """Return the overrides of each cell of `grid`."""
    if isinstance(grid, Mapping):
        axes = [parse_values(f"the axis {key}", axis, MAX_CELLS) for key, axis in grid.items()]
        cell_count = math.prod(map(len, axes))
        cells: Iterable[Mapping[str, object]] = (
            dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)
        )
    elif isinstance(grid, Sequence) and grid and all(isinstance(cell, Mapping) for cell in grid):
        cell_count, cells = len(grid), grid
    else:
        raise UsageError(f"A grid is a dictionary of axes or a list of dictionaries, not {grid!r}.")
    if cell_count > MAX_CELLS:
        raise UsageError(f"The grid has more than {MAX_CELLS:,} cells. Split it into several.")
    return [dict(cell) for cell in cells]


def get_non_default_settings(experiment: Experiment) -> Settings:
    """Return the components of `experiment`, and the settings that differ from their defaults.

    Built-in components are returned by name. If a cell replaces a component, it therefore gets
    that component's defaults, except for the settings that the user changed.
    """
    settings = experiment.settings
    components = {
        role: settings[role]
        if settings[role] in component_type.registry and is_built_in(getattr(experiment, role))
        else getattr(experiment, role)
        for role, component_type in COMPONENT_TYPES.items()
    }
    defaults = Experiment(**components).settings
    return components | {
        key: value
        for key, value in settings.items()
        if not is_default(value) and (value != defaults[key] or is_default(defaults[key]))
    }


class _CellTemplate:
    """Creates the cells that override the same keys, and have the same components and preset.

    Args:
        settings: All that the first such cell requests.
        axis_keys: The keys that the cells override.

    Attributes:
        unused_settings: Those of `settings` that the components do not have.
        experiment: The first cell's experiment, before its defaults and data files are pinned.
    """

    def __init__(self, settings: Settings, axis_keys: Iterable[str]) -> None:
        settings, preset = unwrap_components(settings), settings.get("preset")
        base = create_base_experiment(settings, preset)
        declared_keys = set(map(str.lower, base.settings))
        self.unused_settings = {
            key: value
            for key, value in settings.items()
            if key.startswith(COMPONENT_PREFIXES) and key.lower() not in declared_keys
        }
        self._skipped_keys = {*self.unused_settings, *_TEMPLATE_KEYS, "name"}
        applicable = self._select_applicable(settings) | {
            role: getattr(base, role) for role in COMPONENT_TYPES
        }
        experiment = configure(applicable, preset=None if preset == "none" else preset)
        # Parsing turns these into plain values, which would no longer follow a cell's fan-in.
        varies_fan_in = any(key.lower().startswith(_FAN_IN_PREFIXES) for key in axis_keys)
        self._default_keys = [
            key for key, x in experiment.settings.items() if varies_fan_in and is_default(x)
        ]
        self.experiment = parse_experiment(experiment, self._default_keys)
        self._first_cell = Cell.from_experiment(validate_experiment(self.experiment))
        self._structure: object = jax.tree.structure(self._first_cell.experiment)

    def _select_applicable(self, settings: Settings) -> Settings:
        return {key: value for key, value in settings.items() if key not in self._skipped_keys}

    def create_cell(self, override: Settings) -> Cell:
        """Return the validated cell with `override`, without labels."""
        experiment = self.experiment.with_settings(self._select_applicable(override))
        defaults = {key: attrgetter(key)(experiment) for key in self._default_keys}
        experiment = check_experiment(experiment.with_settings(defaults), self.experiment.task)
        has_digests = self._first_cell.identities or self._first_cell.fingerprints
        if has_digests or jax.tree.structure(experiment) != self._structure:
            return Cell.from_experiment(experiment)
        return Cell({}, experiment.settings, {}, experiment)  # a number adds no code and no data


def _get_template_key(override: Settings) -> Hashable:
    """Return a key that is equal for the overrides that can share a `_CellTemplate`."""
    choices = (override.get(key) for key in _TEMPLATE_KEYS)
    return tuple(override), tuple(x if isinstance(x, str) else id(x) for x in choices)


def _make_label(key: str, override: object, cell: Cell, setting: Setting | None) -> object:
    """Return the label of `cell` on the axis `key`.

    Args:
        override: The value as the user wrote it.
        setting: The setting `key` in any cell, which gives the type if `cell` lacks it.
    """
    if isinstance(override, LabeledComponent):
        return override.label
    if key in ("name", "preset") or is_import_path(override):
        return str(override or "none")
    if setting is None:
        return cell.settings[key]
    if setting.key in cell.settings:
        return format_label(cell.settings[setting.key])
    return format_label(parse_setting(setting, override))


def find_axis_setting(cells: Iterable[Cell], key: str) -> Setting | None:
    """Return the setting `key`, ignoring case, of the first of `cells` that has it."""
    if key in (*_TEMPLATE_KEYS, "name"):
        return None
    for cell in cells:
        if name := next((x for x in cell.settings if x.lower() == key.lower()), None):
            return find_setting(cell.require_experiment(), name)
    return None


def format_label(value: object) -> object:
    """Return a setting's value as a label: a number, a boolean or text."""
    return (
        " ".join(value) if isinstance(value, tuple | list) else "none" if value is None else value
    )


def get_base_settings(base: Experiment | Mapping[str, object]) -> Mapping[str, object]:
    """Return the settings of `base` that every cell of a sweep requests."""
    if isinstance(base, Mapping):
        return base
    validate_experiment(base)
    return get_non_default_settings(base)


def check_distinct_labels(cells: Iterable[Cell]) -> tuple[Cell, ...]:
    """Return `cells`, or raise `UsageError` if two have the same labels."""
    by_labels: dict[str, Cell] = {}
    for cell in cells:
        if by_labels.setdefault(repr(cell.labels), cell) is not cell:
            raise UsageError(
                f"Two cells are both {cell.labels}. Remove one, or list cells with a `name` each."
            )
    return tuple(by_labels.values())


def build_cells(
    base: Experiment | Mapping[str, object],
    grid: Grid,
    preset: str | None = None,
    schedule: Mapping[str, str] | None = None,
) -> tuple[Cell, ...]:
    """Apply each cell of `grid` to `base`. Raise `UsageError` for the first invalid cell.

    Args:
        schedule: The result of `normalize_ranges`. A cell takes the ranges of its own settings.
    """
    return check_distinct_labels(configure_cells(get_base_settings(base), grid, preset, schedule))


@reuse_identities()
def configure_cells(
    base: Mapping[str, object], grid: Grid, preset: str | None, schedule: Mapping[str, str] | None
) -> list[Cell]:
    """Return the cells of `build_cells`, without checking that their labels differ."""
    overrides = expand_grid(grid)
    axis_keys = dict.fromkeys(key for override in overrides for key in override)
    schedule = schedule or {}
    for key in {key.lower() for key in schedule} & {key.lower() for key in axis_keys}:
        raise UsageError(f"{key} is both an axis and a scheduled setting. Remove one of the two.")
    base = {**base, **get_final_values(schedule)}
    requested = [{"preset": preset, **base, **override} for override in overrides]
    templates: dict[Hashable, _CellTemplate] = {}
    configured = []
    for override, settings in zip(overrides, requested, strict=True):
        if (template_key := _get_template_key(override)) not in templates:
            templates[template_key] = _CellTemplate(settings, override)
        configured.append(templates[template_key].create_cell(override))
    declared_keys = {key.lower() for x in templates.values() for key in x.experiment.settings}
    for template in templates.values():
        # Raises the unknown-setting error for a key that no cell declares.
        template.experiment.with_settings(
            {k: x for k, x in template.unused_settings.items() if k.lower() not in declared_keys}
        )
    cells, axis_settings = [], {key: find_axis_setting(configured, key) for key in axis_keys}
    for cell, settings in zip(configured, requested, strict=True):
        # A listed cell that omits an axis is labeled with the value that it runs with.
        labels = {
            key: _make_label(key, settings.get(key), cell, axis_settings[key])
            for key in axis_keys
            if key in settings or key in cell.settings
        }
        cells.append(dataclasses.replace(cell, labels=labels).with_schedule(schedule))
    return cells


def resolve_seeds(seeds: object, first_seed: object, cell_count: int) -> tuple[int, ...]:
    """Return the validated seeds. `seeds` is an iterable, or a count starting at `first_seed`."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        start = int(validate_seed(first_seed))
        seeds = range(start, start + validate_number("seeds", seeds, int, 1))
    elif first_seed != 0:
        raise UsageError(
            f"seed={first_seed!r} is the first of a count of seeds. Omit it when seeds is a list."
        )
    requested = list(itertools.islice(seeds, MAX_RUNS // cell_count + 1))
    if len(requested) * cell_count > MAX_RUNS:
        raise UsageError(f"The sweep has more than {MAX_RUNS:,} runs. Split it into several.")
    validated = tuple(int(validate_seed(seed)) for seed in requested)
    if not validated or len(set(validated)) < len(validated):
        raise UsageError(f"seeds must be a count, or a list of different seeds, not {requested}.")
    return validated

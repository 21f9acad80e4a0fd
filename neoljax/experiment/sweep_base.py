"""Records and recovers the arguments from which a sweep builds further cells."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from neoljax.base.errors import UsageError
from neoljax.base.fan_in import is_default
from neoljax.base.typing import Settings
from neoljax.experiment.components import COMPONENT_PREFIXES, COMPONENT_TYPES, is_import_path
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.grid import LabeledComponent, unwrap_components
from neoljax.experiment.plan import Cell, Plan, SweepBase
from neoljax.experiment.presets import PRESETS, configure


def _wrap_component(role: str, component: object) -> Experiment:
    """Return an experiment through which the name and the settings of `component` are accessed."""
    arguments: Settings = {"task": "xor", role: component}
    return Experiment(**arguments)


def _convert_to_toml(settings: Mapping[str, object]) -> Settings:
    """Return `settings` with plain values. One that no setting accepts is omitted."""
    arrays = {key: np.asarray("none" if x is None else x) for key, x in settings.items()}
    return {key: array.tolist() for key, array in arrays.items() if array.dtype.kind in "biufU"}


def describe_base(
    settings: Mapping[str, object], overrides: Sequence[Settings], cells: Sequence[Cell]
) -> SweepBase:
    """Return the record of the `settings` from which `overrides` built `cells`."""
    names, object_settings = Settings(), Settings()
    for role in COMPONENT_TYPES.keys() & settings.keys():
        if not isinstance(settings[role], str | None):
            values = _wrap_component(role, settings[role]).settings
            names[role] = values[role]
            object_settings |= {
                key: x
                for key, x in values.items()
                if key.startswith(f"{role}.") and not is_default(x)
            }
        elif cell := next(
            (x for x, o in zip(cells, overrides, strict=True) if role not in o), None
        ):
            names[role] = cell.settings[role]
    base = SweepBase(
        _convert_to_toml({**settings, **names}),
        object_settings=_convert_to_toml(dict(sorted(object_settings.items()))),
    )
    return base.with_object_roles([settings, *overrides])


def _get_stored_component(cell: Cell, role: str) -> object:
    """Return a component of `cell`, in which the values that equal a default follow the fan-in."""
    experiment = cell.require_experiment()
    component = getattr(experiment, role)
    defaults = {x.name: x.default for x in dataclasses.fields(component) if is_default(x.default)}
    if not defaults:
        return component
    scaled = getattr(experiment.with_settings({role: component.replace(**defaults)}), role)
    return component.replace(
        **{
            name: x
            for name, x in defaults.items()
            if getattr(scaled, name) == getattr(component, name)
        }
    )


def get_stored_value(cell: Cell, key: str, base: SweepBase) -> object:
    """Return the axis value that gives `cell` its setting `key`. No import path is returned."""
    if key not in COMPONENT_TYPES:
        return cell.labels[key] if key in cell.labels else cell.settings[key]
    name, label = cell.settings[key], cell.labels.get(key, cell.settings[key])
    is_custom = key in cell.identities or key in cell.fingerprints or is_import_path(name)
    if is_custom or key in base.object_roles or label != name:
        return LabeledComponent(str(label), _get_stored_component(cell, key))
    return name


def get_stored_overrides(cell: Cell, base: SweepBase) -> Settings:
    """Return the entry of a list of cells that builds `cell`."""
    return {key: get_stored_value(cell, key, base) for key in cell.labels}


def resolve_base_settings(base: SweepBase, cells: Sequence[Cell]) -> Settings:
    """Return `base.settings` with the components of `cells` in place of their names.

    A custom component that no cell has is omitted, because reading a file must not import it.
    """
    settings = dict(base.settings)
    for role in COMPONENT_TYPES.keys() & settings.keys():
        if cell := next((x for x in cells if x.settings[role] == settings[role]), None):
            settings[role] = value = get_stored_value(cell, role, base)
            if isinstance(value, LabeledComponent):
                overrides = {
                    key: x
                    for key, x in base.object_settings.items()
                    if key.startswith(f"{role}.") and key in cell.settings
                }
                experiment = _wrap_component(role, value.component).with_settings(overrides)
                settings[role] = LabeledComponent(value.label, getattr(experiment, role))
        elif is_import_path(settings[role]):
            del settings[role]
    return settings


def _find_differing_settings(base: SweepBase, cells: Sequence[Cell]) -> Settings:
    """Return the settings of `cells` that `base` and their labels do not reproduce."""
    base_settings, differences = resolve_base_settings(base, cells), Settings()
    for cell in cells:
        declared_keys = set(map(str.lower, cell.settings))
        requested = unwrap_components(base_settings | get_stored_overrides(cell, base))
        preset = requested.pop("preset", "none")
        requested.pop("name", None)
        applicable = {
            key: value
            for key, value in requested.items()
            if key.lower() in declared_keys or not key.startswith(COMPONENT_PREFIXES)
        }
        rebuilt = configure(applicable, preset=None if preset == "none" else preset).settings
        differences |= {
            key: "none" if value is None else value
            for key, value in cell.settings.items()
            if rebuilt.get(key) != value and key not in cell.schedule
        }
    return differences


def _list_candidates(plan: Plan) -> Iterable[SweepBase]:
    """Return the recorded base, or for a plan without one, a base for each possible preset."""
    if plan.base:
        return [plan.base]
    first_cell = plan.cells[0]
    components = {
        role: first_cell.settings[role]
        for role in COMPONENT_TYPES
        if all(cell.settings[role] == first_cell.settings[role] for cell in plan.cells)
    }
    presets = ["none"] if "preset" in first_cell.labels else ["none", *PRESETS]
    return [SweepBase(components | {"preset": preset}) for preset in presets]


def recover_base(plan: Plan) -> SweepBase:
    """Return the base that reproduces the cells of `plan` with the fewest added settings.

    Settings are added for a single run and a sweep of release 0.1.0, which record no base, and
    where a default has changed since the sweep was stored.

    Raises:
        UsageError: If a custom component of a cell is missing.
    """
    representatives: dict[tuple, Cell] = {}
    for cell in plan.cells:
        key = (*(cell.settings[role] for role in COMPONENT_TYPES), cell.labels.get("preset"))
        representatives.setdefault((*key, cell.missing_component_error), cell).require_experiment()
    cells = list(representatives.values())
    first_base, *other_bases = _list_candidates(plan)
    bases = [(first_base, _find_differing_settings(first_base, cells))]
    for base in other_bases:
        with contextlib.suppress(UsageError):  # the preset does not fit these components
            bases.append((base, _find_differing_settings(base, cells)))
    base, differences = min(bases, key=lambda entry: len(entry[1]))
    return dataclasses.replace(base, settings=base.settings | differences)

"""Restoring a saved cell from its settings and the components that the user supplies."""

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import replace

from neoljax.base.component import Component
from neoljax.base.errors import UsageError
from neoljax.base.fields import Setting, find_setting, parse_setting
from neoljax.base.fingerprints import compute_fingerprint
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.components import COMPONENT_TYPES, select_components
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.identity import find_changed_code, identify_component, parse_identities
from neoljax.experiment.plan import Cell
from neoljax.experiment.validation import validate_experiment
from neoljax.lifetime.descriptors import is_known_descriptor
from neoljax.network.activations import ACTIVATIONS
from neoljax.search import NEAT
from neoljax.search.novelty import expand_descriptor_names
from neoljax.search.objectives import Objective, list_descriptor_names
from neoljax.storage.migrations import get_added_settings
from neoljax.tasks import Task

_DESCRIPTOR_KEYS = tuple(f"search.{axis}.name" for axis in "xyz")
_TUPLE_KEYS = "genome.activations", "search.objectives", "search.novelty.descriptors"
# These are read before the components are known, and so before those validate their settings.
_NAME_SETTINGS = {
    key: Setting(key, None, tuple if key in _TUPLE_KEYS else str, {"choices": ()})
    for key in (*COMPONENT_TYPES, *_TUPLE_KEYS, *_DESCRIPTOR_KEYS)
}


def _list_candidates(type_name: str, name: str, components: Sequence[object]) -> list[Component]:
    """Return the `components` called `name`, or else the built-in one. Nothing is imported."""
    component_type = COMPONENT_TYPES[type_name]
    custom_components: list = [
        component
        for component in components
        if isinstance(component, component_type.base_class)
        and component_type.get_name(component) == name
    ]
    try:
        return custom_components or [component_type.create_component(name)]
    except UsageError:
        return []


def _apply_settings(type_name: str, component: Component, settings: Settings) -> Component:
    """Return `component` with the saved `settings` that have its prefix."""
    arguments: Settings = {"task": "xor", type_name: component}
    experiment = Experiment(**arguments)
    overrides = {key: value for key, value in settings.items() if key.startswith(f"{type_name}.")}
    added_settings = get_added_settings(settings, experiment.settings)
    return getattr(experiment.with_settings(added_settings | overrides), type_name)


def _select_component(
    type_name: str,
    cell: Cell,
    components: Sequence[object],
    task: Task | None,
    *,
    allow_changed_code: bool,
) -> Component | None:
    """Return the component that `cell` was saved with, or None if it is not among `components`.

    If none has the saved code but only one has the saved name, that one is returned.

    Raises:
        UsageError: If several different components match equally well.
    """
    name_matches = _list_candidates(type_name, cell.settings[type_name], components)
    saved_fingerprint = cell.fingerprints.get(type_name, "")
    candidates = [x for x in name_matches if compute_fingerprint(x) == saved_fingerprint]
    candidates = candidates or name_matches * allow_changed_code
    if len(candidates) < 2 or (type_name == "encoding" and task is None):
        return next(iter(candidates), None)
    by_identity = {}
    for candidate in candidates:
        with contextlib.suppress(UsageError):  # the candidate rejects one of the saved settings
            component = _apply_settings(type_name, candidate, cell.settings)
            # Only an encoding's identity depends on the task, which is then not None.
            by_identity[identify_component(type_name, component, task)] = candidate  # type: ignore[arg-type]
    saved_identity = cell.identities.get(type_name)
    compatible = {
        identity: candidate
        for identity, candidate in by_identity.items()
        if identity and saved_identity and saved_identity.is_compatible_with(identity)
    }
    identical = {
        identity: candidate
        for identity, candidate in compatible.items()
        if saved_identity and identity.program == saved_identity.program
    }
    by_program = {
        identity and identity.program: candidate
        for identity, candidate in (identical or compatible or by_identity).items()
    }
    if len(by_program) > 1:
        cause = (
            "none has the saved code"
            if saved_identity and not compatible
            else "the file cannot tell which one was saved"
        )
        raise UsageError(
            f"{len(by_program)} different components are called {cell.settings[type_name]!r}, and "
            f"{cause}. Supply only the saved {type_name}, with --import MODULE:OBJECT or "
            "parts=[...]."
        )
    return next(iter(by_program.values()), None)


def restore_cell(
    table: JsonDict,
    shared_settings: Settings,
    components: Sequence[object],
    placeholder_task: Task | None = None,
    *,
    allow_changed_code: bool = False,
) -> Cell:
    """Restore a saved cell.

    Args:
        table: The cell's entry in a manifest, or a network document.
        shared_settings: The settings common to all cells. Those of `table` override them.
        components: The user's tasks, rules, searches and encodings.
        placeholder_task: Set when restoring one network. It replaces an unavailable task.
        allow_changed_code: Whether to accept code or data that differs from the saved one.

    Returns:
        The cell. If a component is unavailable or has changed, the cell has no experiment, and its
        `missing_component_error` gives the reason.
    """
    settings = shared_settings | table.get("settings", {})
    saved_cell = Cell(
        table.get("labels", {}),
        select_components(settings) | settings,
        table.get("fingerprints", {}),
        None,
        identities=parse_identities(table.get("identities", {})),
        notes=tuple(map(str, table.get("notes", ()))),
    )
    for key in _NAME_SETTINGS.keys() & saved_cell.settings.keys():
        parse_setting(_NAME_SETTINGS[key], saved_cell.settings[key])
    selected: Settings = dict.fromkeys(COMPONENT_TYPES)
    for type_name in COMPONENT_TYPES:
        try:
            selected[type_name] = _select_component(
                type_name,
                saved_cell,
                components,
                selected["task"] or placeholder_task,
                allow_changed_code=allow_changed_code,
            )
        except UsageError as error:
            if not (placeholder_task and type_name in ("task", "search")):
                return replace(saved_cell, missing_component_error=str(error))
    cell = _build_cell(saved_cell, selected, placeholder_task)
    if cell.experiment is None:
        return cell
    changed_names = find_changed_code(saved_cell.identities, cell.identities)
    if placeholder_task and selected["task"] and "task" in changed_names:
        cell = _build_cell(saved_cell, selected | {"task": None}, placeholder_task)
    if placeholder_task:  # only these affect what one network computes
        changed_names = [
            name for name in changed_names if name.startswith(("rule", "encoding", "activation"))
        ]
    else:
        changed_names += [
            type_name
            for type_name in COMPONENT_TYPES
            if cell.fingerprints.get(type_name) != saved_cell.fingerprints.get(type_name)
        ]
    changed_code = tuple(dict.fromkeys(changed_names))
    if changed_code and not allow_changed_code:
        message = (
            f"The {' and the '.join(changed_code)} does not compute what it did when this was "
            "saved. Restore its code, globals and data. To resume with the change, pass "
            "--allow-changed-code, or allow_changed_code=True."
        )
        return replace(saved_cell, missing_component_error=message, changed_code=changed_code)
    return replace(cell, notes=saved_cell.notes, changed_code=changed_code)


def restore_cells(
    tables: Sequence[JsonDict],
    shared_settings: Settings,
    components: Sequence[object],
    *,
    allow_changed_code: bool = False,
) -> tuple[Cell, ...]:
    """Apply `restore_cell` to each of `tables`, deriving cells from earlier ones where possible."""
    templates: dict[Hashable, Cell] = {}
    cells = []
    for table in tables:
        settings = table.get("settings", {})
        numbers = {key: value for key, value in settings.items() if type(value) in (int, float)}
        template_key = (
            tuple(numbers),
            repr(
                (
                    [item for item in settings.items() if item[0] not in numbers],
                    [table.get(name) for name in ("fingerprints", "identities", "notes")],
                )
            ),
        )
        template = templates.get(template_key)
        if not (cell := template and _derive_cell(template, table.get("labels", {}), numbers)):
            cell = restore_cell(
                table, shared_settings, components, allow_changed_code=allow_changed_code
            )
            templates.setdefault(template_key, cell)
        cells.append(cell)
    return tuple(cells)


def _derive_cell(template: Cell, labels: Settings, numbers: Settings) -> Cell | None:
    """Return `template` with other `numbers`, or None if they could change a digest of its code."""
    if template.base_experiment is None or template.changed_code:
        return None
    overrides = {}
    for key, value in numbers.items():
        setting = find_setting(template.base_experiment, key)
        if setting is None or key.partition(".")[0] in template.identities:
            return None
        overrides[key] = parse_setting(setting, value)
    settings = template.settings | overrides
    return replace(template, labels=labels, settings=settings, overrides=overrides)


def _build_cell(saved_cell: Cell, components: Settings, placeholder_task: Task | None) -> Cell:
    """Apply the saved settings to `components`, or return `saved_cell` with what is missing."""
    settings, components = saved_cell.settings, dict(components)
    for type_name, placeholder in {"task": placeholder_task, "search": NEAT()}.items():
        component = components[type_name]
        # One network needs no search, and these searches need their task or the user's code.
        if placeholder_task and (
            component is None
            or (type_name == "search" and (component.is_steady_state or component.descriptor_names))
        ):
            components[type_name] = placeholder
            settings = {
                key: value for key, value in settings.items() if not key.startswith(f"{type_name}.")
            }
    if components["task"] is placeholder_task:  # the genome holds its own normalization
        settings = settings | {"genome.normalize_inputs": "off"}
    missing = [f"the {key} {settings[key]!r}" for key, value in components.items() if value is None]
    activation_names = settings.get("genome.activations", ())
    missing += [f"the activation {name!r}" for name in activation_names if name not in ACTIVATIONS]
    objectives = [Objective.parse_text(text) for text in settings.get("search.objectives", ())]
    axis_names = [settings.get(key, "none") for key in _DESCRIPTOR_KEYS]
    novelty_names = expand_descriptor_names(settings.get("search.novelty.descriptors", ()), 0)
    missing += [
        f"the descriptor {name!r}"
        for name in (*axis_names, *list_descriptor_names(objectives), *novelty_names)
        if not placeholder_task and name.lower() != "none" and not is_known_descriptor(name)
    ]
    if missing:
        message = (
            f"The saved experiment needs {' and '.join(missing)}, with the same data, and opening "
            "a file runs no code. Supply it with --import MODULE or MODULE:OBJECT, or in Python as "
            "parts=[...]."
        )
        return replace(saved_cell, missing_component_error=message)
    experiment = Experiment(**components)
    added_settings = get_added_settings(settings, experiment.settings)
    experiment = experiment.with_settings(added_settings | settings | components)
    try:
        experiment.encoding.pin_data_files()
    except UsageError as error:
        return replace(saved_cell, missing_component_error=str(error))
    return Cell.from_experiment(validate_experiment(experiment), saved_cell.labels)

"""Adds seeds and cells to the plan of a stored run or sweep."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from neoljax.base.errors import UsageError
from neoljax.base.fields import Setting, parse_setting, validate_number
from neoljax.base.typing import Settings
from neoljax.experiment.components import COMPONENT_TYPES, is_import_path, resolve_component
from neoljax.experiment.grid import (
    MAX_CELLS,
    Grid,
    LabeledComponent,
    build_cells,
    check_distinct_labels,
    configure_cells,
    expand_grid,
    find_axis_setting,
    resolve_seeds,
)
from neoljax.experiment.identity import reuse_identities
from neoljax.experiment.plan import Cell, Plan, SweepBase
from neoljax.experiment.ranges import parse_values
from neoljax.experiment.sweep_base import (
    get_stored_overrides,
    get_stored_value,
    recover_base,
    resolve_base_settings,
)


def _merge_entries[K, V](stored: dict[K, V], requested: dict[K, V]) -> dict[K, V]:
    """Return the union, in the order of `requested` if it has every stored key, else appended."""
    return requested if stored.keys() <= requested.keys() else stored | requested


def _extend_seeds(stored: Sequence[int], seeds: object, cell_count: int) -> tuple[int, ...]:
    """Return the `stored` seeds with a list of `seeds`, or up to a total count of `seeds`."""
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        requested = resolve_seeds(seeds, 0, cell_count)
        return tuple(_merge_entries(dict.fromkeys(stored), dict.fromkeys(requested)))
    count, first_seed = validate_number("seeds", seeds, int, 1), min(stored)
    if count == len(stored):
        return tuple(stored)
    if first_seed + count <= max(stored):
        raise UsageError(
            f"seeds={count} is a total, the seeds {first_seed} to {first_seed + count - 1}, and "
            f"would drop the stored seed {max(stored)}. Pass at least "
            f"{max(stored) - first_seed + 1}, or a list of the seeds to add."
        )
    return resolve_seeds(count, first_seed, cell_count)


def _normalize_value(key: str, value: object, setting: Setting | None) -> Hashable:
    """Return a key that is equal for the spellings of one value on the axis `key`."""
    if isinstance(value, LabeledComponent):
        return value.label
    if key in COMPONENT_TYPES and not is_import_path(value):
        component, component_type = resolve_component(key, value), COMPONENT_TYPES[key]
        if isinstance(component, component_type.base_class):
            return component_type.get_name(component)
    if key == "preset":
        return str(value or "none").strip().lower()
    if setting is None:
        return str(value)
    parsed = parse_setting(setting, value)
    return float(f"{parsed:.12g}") if isinstance(parsed, float) else parsed  # as in a range


def _extend_axis(plan: Plan, base: SweepBase, key: str, values: Sequence[object]) -> list[object]:
    """Return the stored values on the axis `key`, which may be new, merged with `values`."""
    setting = find_axis_setting(plan.cells, key)
    if is_stored_axis := key in plan.cells[0].labels:
        cells = {cell.labels[key]: cell for cell in plan.cells}.values()
        stored_values = [get_stored_value(cell, key, base) for cell in cells]
    elif key == "preset":
        stored_values = [base.settings.get(key, "none")]
    else:
        setting_key = setting.key if setting else key
        cells = {
            x.settings[setting_key]: x for x in plan.cells if setting_key in x.settings
        }.values()
        stored_values = [get_stored_value(cell, setting_key, base) for cell in cells]
    stored: dict[Hashable, object] = {}
    for value in stored_values:
        stored.setdefault(_normalize_value(key, value, setting), value)
    requested: dict[Hashable, object] = {}
    for value in values:
        if (normalized := _normalize_value(key, value, setting)) in requested:
            raise UsageError(f"grid has {key}={normalized} twice. Remove one.")
        # An object may differ from the stored one of its name, which `_keep_cells` detects.
        is_object = key in COMPONENT_TYPES and not isinstance(value, str)
        requested[normalized] = value if is_object else stored.get(normalized, value)
    if not is_stored_axis and len(stored) > 1 and not stored.keys() <= requested.keys():
        raise UsageError(
            f"The stored cells differ in {key}, with the values {list(stored)}. Include all of "
            "them in the new axis, or pass a list of the cells to add."
        )
    return list(_merge_entries(stored, requested).values())


def _match_key(key: object, known_keys: Iterable[str]) -> str:
    """Return the first of `known_keys` that equals `key` ignoring case, or else `key`."""
    lower_key = str(key).lower()
    return next((x for x in known_keys if x.lower() == lower_key), str(key))


def _is_full_grid(cells: Sequence[Cell]) -> bool:
    """Return whether `cells` are every combination of their labels, in the order of a grid."""
    keys = list(cells[0].labels)
    if any(list(cell.labels) != keys for cell in cells):
        return False
    columns = []
    for key in keys:
        # Release 0.1.0 stored a label as the user wrote it, if the cell lacked the setting.
        setting, labels = find_axis_setting(cells, key), [cell.labels[key] for cell in cells]
        values = {x: parse_setting(setting, x) if setting else x for x in set(labels)}
        columns.append([values[label] for label in labels])
    rows, combinations = zip(*columns, strict=True), itertools.product(*map(dict.fromkeys, columns))
    return not keys or all(a == b for a, b in itertools.zip_longest(rows, combinations))


def _extend_axes(plan: Plan, base: SweepBase, grid: Mapping[str, Iterable[object]]) -> Grid:
    """Return the stored axes with the values of `grid`, followed by its new axes."""
    stored_keys = list(plan.cells[0].labels)
    if not _is_full_grid(plan.cells):
        raise UsageError(
            f"grid={dict(grid)} gives axes, but the stored sweep is a list of chosen cells. Pass "
            "the cells to add as a list of dictionaries, to nj.resume."
        )
    requested: dict[str, Sequence[object]] = {}
    for key, source in grid.items():
        if (matched_key := _match_key(key, [*stored_keys, *requested])) in requested:
            raise UsageError(f"grid has the axis {matched_key} twice. Remove one.")
        requested[matched_key] = parse_values(f"the axis {key}", source, MAX_CELLS)
    return {
        key: _extend_axis(plan, base, key, requested.get(key, ()))
        for key in dict.fromkeys((*stored_keys, *requested))
    }


def _extend_cell_list(
    plan: Plan, base: SweepBase, settings: Settings, overrides: Sequence[Settings]
) -> tuple[Cell, ...]:
    """Return the stored cells merged with those of `overrides`."""
    stored_keys = dict.fromkeys(key for cell in plan.cells for key in cell.labels)
    overrides = [{_match_key(k, stored_keys): x for k, x in cell.items()} for cell in overrides]
    for role in COMPONENT_TYPES.keys() & base.settings.keys() - settings.keys():
        if any(role not in override for override in overrides):
            raise UsageError(
                f"No stored cell has the sweep's {role}={base.settings[role]}. Give each new cell "
                f"its {role}."
            )
    stored_overrides = [get_stored_overrides(cell, base) for cell in plan.cells]
    cells = configure_cells(settings, [*stored_overrides, *overrides], None, plan.schedule)
    stored, requested = (
        {(repr(cell.labels), cell.identity): cell for cell in check_distinct_labels(part)}
        for part in (cells[: len(plan.cells)], cells[len(plan.cells) :])
    )
    return check_distinct_labels(_merge_entries(stored, requested).values())


def _keep_cells(stored_cells: Sequence[Cell], cells: Sequence[Cell]) -> tuple[Cell, ...]:
    """Return `cells` with the notes of `stored_cells`, or raise if they lack one of those."""
    identities = {cell.identity for cell in cells}
    for cell in stored_cells:
        if cell.identity not in identities:
            raise UsageError(
                f"grid would drop the stored cell {cell.labels}: no cell of the extended sweep "
                "has its settings, code and data. Omit the component that replaces it, or run the "
                "new cells in another directory and pass both to nj.compare."
            )
    notes = {cell.identity: cell.notes for cell in stored_cells if cell.notes}
    return tuple(
        dataclasses.replace(cell, notes=notes[cell.identity]) if cell.identity in notes else cell
        for cell in cells
    )


def _extend_cells(plan: Plan, grid: Grid) -> tuple[tuple[Cell, ...], SweepBase]:
    """Return the cells of `plan` merged with `grid`, and the base that builds them."""
    base = recover_base(plan)
    settings = resolve_base_settings(base, plan.cells)
    if isinstance(grid, Mapping):
        grid = _extend_axes(plan, base, grid)
        cells = build_cells(settings, grid, None, plan.schedule)
    else:
        cells = _extend_cell_list(plan, base, settings, expand_grid(grid))
    return _keep_cells(plan.cells, cells), base.with_object_roles(expand_grid(grid))


def _assign_checkpoints(plan: Plan, cells: Sequence[Cell], seeds: Sequence[int]) -> tuple[int, ...]:
    """Return each run's checkpoint number: the one that it has in `plan`, or an unused one."""
    numbers: dict[tuple[str, int], int] = {}
    for index, (cell, seed) in enumerate(plan.runs):  # equal cells share the first one's files
        numbers.setdefault((cell.identity, seed), plan.get_checkpoint_number(index))
    unused_numbers = itertools.count(
        max(map(plan.get_checkpoint_number, range(plan.run_count))) + 1
    )
    keys = [(cell.identity, seed) for cell in cells for seed in seeds]
    numbers |= {key: next(unused_numbers) for key in dict.fromkeys(keys) if key not in numbers}
    return tuple(numbers[key] for key in keys)


@reuse_identities()
def extend_plan(plan: Plan, seeds: object, grid: Grid | None) -> Plan:
    """Return the sweep that has the runs of `plan`, and those that `seeds` and `grid` add.

    Every stored run keeps its checkpoint file, so replacing the manifest is the only write that
    the extension needs. Extending the result with the same arguments changes nothing.

    Args:
        seeds: A total count of seeds, the seeds to add, or None.
        grid: The values to add to each axis, the cells to add, or None.

    Raises:
        UsageError: If `seeds` or `grid` is invalid, or would drop a stored run.
    """
    cells, base = (plan.cells, plan.base) if grid is None else _extend_cells(plan, grid)
    all_seeds = plan.seeds if seeds is None else _extend_seeds(plan.seeds, seeds, len(cells))
    all_seeds = resolve_seeds(all_seeds, 0, len(cells))  # limits the number of runs
    numbers = _assign_checkpoints(plan, cells, all_seeds)
    return Plan("sweep", cells, all_seeds, plan.budget, base, numbers)

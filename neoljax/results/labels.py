"""Labels that tell the cells of pooled sweeps apart."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from neoljax.base.typing import Settings
from neoljax.experiment.grid import format_label
from neoljax.experiment.plan import Cell
from neoljax.results.run import Run

SWEEP_AXIS = "sweep"  # holds the names of sweeps whose cells are not pooled
_SCHEDULE_AXIS, _VARIANT_AXIS = "schedule", "variant"


def _describe_cell(cell: Cell) -> Settings:
    """Return the label that `cell` would have for each fixed setting, and for its schedule."""
    schedule = " ".join(f"{key}={text}" for key, text in sorted(cell.schedule.items()))
    labels = {key: format_label(x) for key, x in cell.settings.items() if key not in cell.schedule}
    return labels | {_SCHEDULE_AXIS: schedule or "none"}


def _collect_values(descriptions: Iterable[Settings]) -> dict[str, set[object]]:
    values: dict[str, set[object]] = {}
    for description in descriptions:
        for key, value in description.items():
            values.setdefault(key, set()).add(value)
    return values


def _find_differing_keys(descriptions: Iterable[Settings]) -> list[str]:
    return [key for key, values in _collect_values(descriptions).items() if len(values) > 1]


def _add_axes(labels: Mapping[Cell, Settings], axes: Sequence[str]) -> dict[Cell, Settings]:
    """Return `labels` in the order of `axes`, with each cell's value on those that it lacks."""
    completed = {}
    for cell, cell_labels in labels.items():
        is_complete = all(axis in cell_labels for axis in axes)
        values = cell_labels if is_complete else _describe_cell(cell) | cell_labels
        completed[cell] = {axis: values[axis] for axis in axes if axis in values}
    return completed


def _find_collisions(labels: Mapping[Cell, Settings]) -> list[list[Cell]]:
    """Return the groups of cells that have equal labels but different identities."""
    groups: dict[str, list[Cell]] = {}
    for cell, cell_labels in labels.items():
        groups.setdefault(repr(cell_labels), []).append(cell)
    return [x for x in groups.values() if len(x) > 1 and len({cell.identity for cell in x}) > 1]


def _apply_labels(runs: Sequence[Run], labels: Mapping[Cell, Settings]) -> tuple[Run, ...]:
    cells = {
        cell: dataclasses.replace(cell, labels=cell_labels)
        for cell, cell_labels in labels.items()
        if cell_labels != cell.labels
    }
    return tuple(
        dataclasses.replace(run, cell=cells[run.cell]) if run.cell in cells else run for run in runs
    )


def complete_labels(runs: Sequence[Run], extra_axes: Sequence[str] = ()) -> tuple[Run, ...]:
    """Return `runs` with a value on every axis, and with equal labels only for equal cells.

    Cells with equal labels gain an axis for each setting in which they differ. If only their code
    or data differs, they are numbered on the axis `variant`. One sweep's runs are unchanged.
    """
    labels = {run.cell: run.cell.labels for run in runs}
    axes = list(dict.fromkeys((*(key for x in labels.values() for key in x), *extra_axes)))
    labels = _add_axes(labels, axes)
    if collisions := _find_collisions(labels):
        keys = (key for x in collisions for key in _find_differing_keys(map(_describe_cell, x)))
        labels = _add_axes(labels, list(dict.fromkeys((*axes, *keys))))
        for cells in _find_collisions(labels):
            identities = list(dict.fromkeys(cell.identity for cell in cells))
            for cell in cells:
                labels[cell][_VARIANT_AXIS] = identities.index(cell.identity) + 1
    return _apply_labels(runs, labels)


def pool_runs(sweeps: Sequence[Sequence[Run]]) -> tuple[Run, ...]:
    """Concatenate sweeps, with an axis for each setting that is fixed in each but differs."""
    fixed_settings = []
    for runs in sweeps:
        values = _collect_values(map(_describe_cell, dict.fromkeys(run.cell for run in runs)))
        fixed_settings.append({key: x.pop() for key, x in values.items() if len(x) == 1})
    pooled_runs = [run for runs in sweeps for run in runs]
    return complete_labels(pooled_runs, _find_differing_keys(fixed_settings))


def label_with_sweep_name(runs: Sequence[Run], name: str) -> tuple[Run, ...]:
    """Return `runs` with `name` on the axis `sweep`."""
    labels = {run.cell: {SWEEP_AXIS: name} | run.cell.labels | {SWEEP_AXIS: name} for run in runs}
    return _apply_labels(runs, labels)

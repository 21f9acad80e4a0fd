"""The manifest (settings.toml): a plan's resolved settings, and the environments that ran it."""

import dataclasses
import importlib.metadata
import platform
import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec
import tomli_w

from neoljax.base.fields import validate_number
from neoljax.base.text import StorageError
from neoljax.base.typing import JsonDict, Settings
from neoljax.base.version import __version__
from neoljax.experiment.components import iterate_components
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.identity import format_identities, reuse_identities
from neoljax.experiment.plan import SINGLE_RUN_CHECKPOINT, Budget, Plan, SweepBase
from neoljax.storage.files import write_atomically
from neoljax.storage.migrations import MANIFEST_MIGRATIONS, apply_migrations, get_current_format
from neoljax.storage.saved_cells import restore_cells


def describe_environment(device: str) -> dict[str, str]:
    """Return the library versions, the platform and `device`."""
    return {
        "neoljax": __version__,
        **{name: importlib.metadata.version(name) for name in ("jax", "jaxlib")},
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": device,
    }


def _drop_none_values(values: Settings) -> Settings:
    """Omit None, which TOML cannot represent. Every optional setting defaults to None."""
    return {key: value for key, value in values.items() if value is not None}


def write_manifest(path: Path, plan: Plan, environments: list[dict[str, str]]) -> None:
    """Write `plan` to `path`. Settings common to all cells are written once."""
    first_settings = plan.cells[0].settings
    varying_keys: set[str] = set()
    for cell in plan.cells:
        varying_keys |= cell.settings.keys() - first_settings.keys()
        varying_keys |= {key for key, x in first_settings.items() if cell.settings.get(key) != x}
    shared_settings = _drop_none_values(
        {key: value for key, value in first_settings.items() if key not in varying_keys}
    )
    seed_count = len(plan.seeds)
    cells = [
        {
            "labels": cell.labels,
            "settings": _drop_none_values(
                {key: value for key, value in cell.settings.items() if key in varying_keys}
            ),
            "fingerprints": cell.fingerprints,
            "identities": format_identities(cell.identities),
            "notes": cell.notes,
            "checkpoints": plan.checkpoint_numbers[index * seed_count : (index + 1) * seed_count],
        }
        for index, cell in enumerate(plan.cells)
    ]
    document = {
        "format": get_current_format(MANIFEST_MIGRATIONS),
        "kind": plan.kind,
        "seeds": plan.seeds,
        "budget": _drop_none_values(dataclasses.asdict(plan.budget)),
        **({"schedule": schedule} if (schedule := plan.schedule) else {}),
        "environments": environments,
        **({"base": dataclasses.asdict(plan.base)} if plan.base else {}),
        "settings": shared_settings,
        "cells": [{name: table for name, table in cell.items() if table} for cell in cells],
    }
    with write_atomically(path) as file:
        tomli_w.dump(document, file)


def _parse_checkpoint_numbers(document: JsonDict) -> tuple[int, ...]:
    """Return the checkpoint number of each run of an extended sweep, or raise `ValueError`."""
    rows = [cell.get("checkpoints", ()) for cell in document["cells"]]
    for row in rows if any(rows) else ():
        if len(row) != len(document["seeds"]):
            raise ValueError(f"checkpoints={row} must have one number for each of the seeds")
    return tuple(
        validate_number("checkpoints", x, int, SINGLE_RUN_CHECKPOINT) for row in rows for x in row
    )


@reuse_identities()
def read_manifest(
    path: Path, parts: Iterable[object], *, allow_changed_code: bool = False
) -> tuple[Plan, list[dict[str, str]]]:
    """Return the saved plan and environments, or raise `StorageError` naming `path`."""
    components = list(iterate_components(parts))
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        document = apply_migrations(path, document, document["format"], MANIFEST_MIGRATIONS)
        cells = restore_cells(
            document["cells"],
            document["settings"],
            components,
            allow_changed_code=allow_changed_code,
        )
        schedule = dict(document.get("schedule", {}))
        cells = tuple(cell.with_schedule(schedule) for cell in cells)
        seeds = tuple(int(validate_seed(seed)) for seed in document["seeds"])
        budget, base = Budget.from_limits(**document["budget"]), None
        if table := document.get("base"):
            base = msgspec.convert(table, SweepBase)
        numbers = _parse_checkpoint_numbers(document)
        plan = Plan(document["kind"], cells, seeds, budget, base, numbers)
        return plan, document["environments"]
    except StorageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"key {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise StorageError(f"Cannot read {path}: {cause}. Restore the original file.") from None

"""Upgrading stored files of an older format when they are read.

Checkpoints, manifests and network files are versioned separately, and each file is migrated on its
own: `resume` rewrites the manifest but not the checkpoints of finished runs, so one directory can
hold several formats. Entry `n` of a table converts format `n` to `n + 1`, and adding an entry is
what raises the format that is written.

Renaming a field needs no migration (see `stored_keys`). Changing the structure of a state does. A
new setting whose default changes results goes in `ADDED_SETTINGS`.
"""

import dataclasses
import json
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neoljax.base.text import StorageError
from neoljax.base.typing import JsonDict, Settings

if TYPE_CHECKING:
    from neoljax.storage.checkpoint import Checkpoint


def _add_species_ids(checkpoint: "Checkpoint") -> "Checkpoint":
    """Use the current slots of NEAT's or rtNEAT's species as their ids."""
    state, metadata = checkpoint.state, checkpoint.metadata
    if "search.species_progress.record" in state:  # NEAT, where `species` is their count
        max_species = state["search.species_progress.record"].size
        next_id = state["search.species"]
    elif "search.waited" in state:  # rtNEAT, where `species` is each individual's slot
        settings = metadata.get("made_with") or json.loads(metadata["team"])[0]
        max_species, next_id = settings["search.max_species"], state["search.species"].max() + 1
    else:
        return checkpoint
    species_ids = {
        "search.species_ids.by_slot": np.arange(max_species, dtype=np.int32),
        "search.species_ids.next": np.array(next_id, np.int32),
    }
    return dataclasses.replace(checkpoint, state=state | species_ids)


CHECKPOINT_MIGRATIONS: dict[int, Callable[["Checkpoint"], "Checkpoint"]] = {1: _add_species_ids}
MANIFEST_MIGRATIONS: dict[int, Callable[[JsonDict], JsonDict]] = {}
NETWORK_MIGRATIONS: dict[int, Callable[[JsonDict], JsonDict]] = {}
# Settings whose default changes a result, with the value that a file without them was made with.
ADDED_SETTINGS = {
    "genome.action_mapping": "unit",
    "genome.normalize_inputs": "off",
    "search.limit_size": False,
    **{
        f"task.{prefix}{name}": False
        for prefix in ("", "base.")
        for name in ("box2d_start", "centre", "extend_limit", "one_hot")
    },
}


def get_added_settings(saved_keys: Container[str], current_keys: Container[str]) -> Settings:
    """Return the entries of `ADDED_SETTINGS` that are in `current_keys` but not in `saved_keys`."""
    return {
        key: value
        for key, value in ADDED_SETTINGS.items()
        if key in current_keys and key not in saved_keys
    }


def get_current_format(migrations: Mapping[int, object]) -> int:
    """Return the format that the last of `migrations` produces, which is the one written."""
    return max(migrations, default=0) + 1


def check_format(path: Path, file_format: object, migrations: Mapping[int, object]) -> None:
    """Raise `StorageError` unless `file_format` is the current format or an older one."""
    current_format = get_current_format(migrations)
    if file_format not in range(1, current_format + 1):
        is_newer = isinstance(file_format, int) and file_format > current_format
        advice = "Upgrade neoljax to open it." if is_newer else "Restore the original file."
        raise StorageError(
            f"{path} has format {file_format!r}, and this neoljax reads formats up to "
            f"{current_format}. {advice}"
        )


def apply_migrations[T](
    path: Path, content: T, file_format: int, migrations: Mapping[int, Callable[[T], T]]
) -> T:
    """Convert the `content` of the file at `path` from `file_format` to the current format.

    Raises:
        StorageError: If `file_format` is newer than the current format, or is not a format.
    """
    check_format(path, file_format, migrations)
    for source_format in range(int(file_format), get_current_format(migrations)):
        content = migrations[source_format](content)
    return content

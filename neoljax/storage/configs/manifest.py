"""Converting a saved settings.toml to a config that repeats its run or sweep."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from neoljax.base.errors import UsageError
from neoljax.base.typing import JsonDict
from neoljax.experiment.components import COMPONENT_TYPES
from neoljax.experiment.identity import reuse_identities
from neoljax.storage.configs.config import Config
from neoljax.storage.migrations import MANIFEST_MIGRATIONS, apply_migrations
from neoljax.storage.saved_cells import restore_cell

_LABEL_ONLY_KEYS = ("name", "preset")


def translate_manifest(document: JsonDict) -> Config:
    """Return the config of a parsed manifest, resolved against the built-in components."""
    try:
        # The caller prefixes error messages with the path.
        document = apply_migrations(
            Path("The file"), document, document["format"], MANIFEST_MIGRATIONS
        )
        seeds, is_run = list(document["seeds"]), document["kind"] == "run"
        options = dict(document["budget"]) | ({"seed": seeds[0]} if is_run else {"seeds": seeds})
        options |= {"schedule": {**document["schedule"]}} if "schedule" in document else {}
        return resolve_manifest(Config({}, options=options, manifest=document), ())
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise UsageError(f"The saved settings.toml is corrupt ({error!r}). Restore it.") from None


@reuse_identities()
def resolve_manifest(config: Config, components: Sequence[object]) -> Config:
    """Return `config` with its manifest's settings, taking custom objects from `components`."""
    document, cell_settings, error_message = config.manifest, [], ""
    assert document
    for table in document["cells"]:
        cell = restore_cell(table, document["settings"], components)
        custom_components = {
            key: getattr(cell.experiment, key)
            for key in COMPONENT_TYPES
            if cell.experiment and key in cell.identities
        }
        labels = {key: value for key, value in cell.labels.items() if key in _LABEL_ONLY_KEYS}
        settings = {key: value for key, value in cell.settings.items() if value is not None}
        cell_settings.append(labels | settings | custom_components)
        error_message = error_message or cell.missing_component_error
    is_run = document["kind"] == "run"
    shared_settings = {
        key: value
        for key, value in cell_settings[0].items()
        if all(_is_same_value(settings.get(key), value) for settings in cell_settings)
        and (is_run or key not in _LABEL_ONLY_KEYS)
    }
    # An axis is kept even if every cell has the same value, or if this cell lacks the setting.
    cells = tuple(
        {key: settings.get(key, label) for key, label in table.get("labels", {}).items()}
        | {
            key: value
            for key, value in settings.items()
            if key not in shared_settings and key not in config.options.get("schedule", ())
        }
        for settings, table in zip(cell_settings, document["cells"], strict=True)
        if not is_run
    )
    return dataclasses.replace(
        config, settings=shared_settings, cells=cells, missing_component_error=error_message
    )


def _is_same_value(first: object, second: object) -> bool:
    """Compare components by identity, and other values by equality."""
    return first is second or (not dataclasses.is_dataclass(first) and first == second)

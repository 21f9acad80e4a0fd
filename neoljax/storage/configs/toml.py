"""TOML config files: settings by dotted key, run options, sweep axes and schedules."""

import re
import tomllib
from collections.abc import Iterator

from neoljax.base.errors import UsageError
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.components import COMPONENT_TYPES
from neoljax.storage.configs.config import Config
from neoljax.storage.configs.manifest import translate_manifest

RUN_OPTION_NAMES = ("seed", "seeds", "generations", "target", "steps")
_ALIASES = {f"{key}.name": key for key in COMPONENT_TYPES} | {
    "population": "search.population",
    "num_inputs": "genome.num_inputs",
    "num_outputs": "genome.num_outputs",
}
# Strings and comments are matched only to be skipped.
_TOKEN_PATTERN = re.compile(
    r"""(?P<text>"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\#[^\n]*)"""
    r"|(?<=[=\[,\s])(?:true|false)(?=[\s,\]}#]|$)|[\xa0\x85\u2028\u2029\f\v]",
    re.IGNORECASE | re.DOTALL,
)


def _normalize_token(match: re.Match[str]) -> str:
    """Lower-case a boolean, and replace the whitespace that TOML does not allow."""
    token = match[0]
    return token if match["text"] else token.lower().strip() or (" " if token == "\xa0" else "\n")


def _flatten_table(table: JsonDict, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the leaves of nested tables, by lower-case dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".strip().lower(), value


def translate_toml(text: str) -> Config:
    """Parse the text of a TOML config. Its keys are validated when an experiment is built."""
    text = _TOKEN_PATTERN.sub(_normalize_token, re.sub("\r\n?", "\n", text))
    try:
        document = tomllib.loads(text)
        repr(document)  # raises for an integer that is too long to format in an error message
        entries = list(_flatten_table(document))
    except (ValueError, RecursionError) as error:
        hint = ' For a rule with settings, write rule.name = "bcm" and rule.rate = 0.01.'
        raise UsageError(f"Invalid TOML: {error}.{hint * ('overwrite' in str(error))}") from None
    if {"format", "kind", "cells"} <= document.keys():
        return translate_manifest(document)
    if not entries:
        raise UsageError("The file contains no settings. Check its path.")
    settings, grid, schedule = Settings(), Settings(), Settings()
    tables = {"grid": grid, "schedule": schedule}
    for raw_key, value in entries:
        prefix, _, suffix = raw_key.partition(".")
        table, key = (
            (tables[prefix], suffix) if prefix in tables and suffix else (settings, raw_key)
        )
        key = _ALIASES.get(key, key)
        if key in table:
            raise UsageError(f"{key} is set twice. Remove one entry.")
        table[key] = value
    for name in (*COMPONENT_TYPES, "preset"):
        if not isinstance(settings.get(name, ""), str):
            raise UsageError(f"{name} must be a name in quotes, not {settings[name]!r}.")
    for prefix, table in tables.items():
        for key, values in table.items():
            if not isinstance(values, list | str):
                raise UsageError(
                    f"{prefix}.{key} must be a list of values or a range, not {values!r}."
                )
    options = {name: settings.pop(name) for name in RUN_OPTION_NAMES if name in settings}
    options |= {"schedule": schedule} if schedule else {}
    return Config(settings, settings.pop("preset", None), options, grid)

"""Parsing an INI file, and matching its sections and keys to a neat-python schema."""

import configparser
import dataclasses
import difflib
import re
from collections.abc import Mapping

from neoljax.base.errors import UsageError

Sections = dict[str, dict[str, str]]
# The keys of each section, with their defaults. None marks a required key.
IniSchema = Mapping[str, Mapping[str, str | None]]
OPTIONAL = ""  # marks an optional key without a default
# The similarity from which an unknown key is a typo of a key that the file omits, or contains.
_OMITTED_KEY_CUTOFF, _PRESENT_KEY_CUTOFF = 0.78, 0.87


def parse_sections(text: str) -> Sections:
    """Parse INI text, preserving the case of section names and keys."""
    raw_lines = (re.split("[#;]", line)[0].rstrip() for line in text.splitlines())
    # configparser would treat an indented key or section header as a continuation line.
    lines = [line.lstrip() if re.search(r"[=:\[]", line) else line for line in raw_lines]
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_file(lines, source="the file")
    except configparser.Error as error:
        raise UsageError(
            f"{' '.join(str(error).split())[:200]}. The file is parsed as neat-python's INI "
            "because its name does not end in .toml."
        ) from None
    return {name.strip(): dict(parser[name]) for name in parser.sections()}


@dataclasses.dataclass
class IniEntries:
    """The entries of an INI file, by lower-case key.

    Attributes:
        values: The lower-case text of each value, defaults included.
        locations: Each key as spelled in the file, with its section, for messages.
        applied_defaults: The default of each omitted key.
        key_notes: One message for each key or section that has no effect or needs another setting.
    """

    values: dict[str, str] = dataclasses.field(default_factory=dict)
    locations: dict[str, str] = dataclasses.field(default_factory=dict)
    applied_defaults: dict[str, str] = dataclasses.field(default_factory=dict)
    key_notes: list[str] = dataclasses.field(default_factory=list)

    def ignore_keys(self, *keys: str, reason: str) -> None:
        """Add a note for each of `keys` that the file contains."""
        self.key_notes += [
            f"Ignored {self.locations[key]}: {reason}." for key in keys if key in self.locations
        ]


def _find_section(schema_name: str, keys: Mapping[str, object], sections: Sections) -> str | None:
    """Return the file's name for section `schema_name`. A subclass's section has its own name."""
    keyword, match_counts = schema_name.removeprefix("Default").removesuffix("Set").lower(), {}
    for name, table in sections.items():
        match_count = sum(key.lower() in keys for key in table)
        is_subclass_section = schema_name.startswith("Default") and (
            2 * match_count > len(table) or keyword in name.lower()
        )
        if name.lower() == schema_name.lower() or (match_count and is_subclass_section):
            match_counts[name] = match_count
    candidates = [
        name for name, count in match_counts.items() if 2 * count >= max(match_counts.values())
    ]
    if len(candidates) > 1:
        raise UsageError(
            f"Both [{candidates[0]}] and [{candidates[1]}] contain the keys of [{schema_name}]. "
            "Remove one."
        )
    return next(iter(candidates), None)


def _check_unknown_key(key: str, location: str, schema: IniSchema, entries: IniEntries) -> None:
    """Raise `UsageError` if `key` is in the wrong section, or is a typo of a key of `schema`."""
    section_by_key = {known_key: name for name, keys in schema.items() for known_key in keys}
    if key in section_by_key:
        if key not in entries.values:
            raise UsageError(f"{location} belongs in [{section_by_key[key]}]. Move it there.")
        return
    for match in difflib.get_close_matches(key, section_by_key, 1, _OMITTED_KEY_CUTOFF):
        if match not in entries.values or difflib.get_close_matches(
            key, [match], 1, _PRESENT_KEY_CUTOFF
        ):
            raise UsageError(f"Unknown key {location}. Did you mean {match}? Correct or remove it.")


def collect_entries(sections: Sections, schema: IniSchema) -> IniEntries:
    """Return the entries that `schema` defines, with its defaults applied.

    Raises:
        UsageError: If a key is duplicated, misspelled, misplaced, or required and absent.
    """
    entries, unknown_keys = IniEntries(), []
    section_names = {name: _find_section(name, keys, sections) for name, keys in schema.items()}
    for schema_name, name in section_names.items():
        for raw_key, value in sections.get(name or "", {}).items():
            key, location = raw_key.lower(), f"{raw_key} in [{name}]"
            if key not in schema[schema_name]:
                unknown_keys.append((key, location))
            elif key in entries.values:
                raise UsageError(f"{location} is set twice. Remove one entry.")
            else:
                entries.values[key] = " ".join(re.sub("[\"']", "", value).lower().split())
                entries.locations[key] = location
    for key, location in unknown_keys:
        _check_unknown_key(key, location, schema, entries)
        entries.key_notes.append(f"Ignored {location}: that section has no such key.")
    entries.key_notes += [
        f"Ignored [{name}]: neat-python has no such section."
        for name in sections
        if name not in section_names.values()
    ]
    for schema_name, keys in schema.items():
        for key, default in keys.items():
            if key not in entries.values and default is None:
                name = section_names[schema_name]
                section = f"[{name}]" if name else f"[{schema_name}], which the file lacks"
                raise UsageError(f"{key} is missing from {section}. Add it.")
            if key not in entries.values and default:
                entries.values[key] = entries.applied_defaults[key] = default
    return entries

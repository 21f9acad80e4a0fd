"""Converts the `schedule` argument to the text that a run stores, and that text to values."""

import functools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.typing import Settings
from neoljax.experiment.components import COMPONENT_TYPES
from neoljax.experiment.ranges import MAX_LIST_LENGTH, parse_values, split_list

# For each dotted key, `lin:START:STOP[:COUNT]`, `log:START:STOP[:COUNT]` or a list of values.
Ranges = Mapping[str, object]
MAX_SCHEDULE_GENERATIONS = 1_000_000


@functools.lru_cache(maxsize=32)
def expand_range(key: str, text: str) -> Float[np.ndarray, "generations"]:
    """Return the value of each generation, from a text that `normalize_ranges` returned."""
    name = f"the schedule of {key}"
    values = np.array(parse_values(name, split_list(text), MAX_SCHEDULE_GENERATIONS), float)
    values.flags.writeable = False
    return values


def _normalize_range(key: str, source: object, generations: int | None) -> str:
    name = f"the schedule of {key}"
    if isinstance(source, str) and isinstance(source := split_list(source.strip()), str):
        if source.count(":") == 2 and generations is None:
            raise UsageError(
                f"The schedule {key}={source} has no length, because `generations` is not given. "
                f"Append its number of generations, as in {source}:100, or give `generations`."
            )
        text = f"{source}:{max(generations or 0, 2)}" if source.count(":") == 2 else source
        expand_range(key, text)
        return text
    values = parse_values(name, source, MAX_SCHEDULE_GENERATIONS)
    if isinstance(source, Mapping) or not 2 <= len(values) <= MAX_LIST_LENGTH:
        raise UsageError(
            f"The schedule of {key} needs lin:START:STOP, log:START:STOP or a list of 2 to "
            f"{MAX_LIST_LENGTH:,} values, not {source!r:.80}."
        )
    return ",".join(f"{validate_number(f'A value in {name}', x, float):.12g}" for x in values)


def normalize_ranges(ranges: Ranges | None, generations: int | None) -> dict[str, str]:
    """Return each range as text with its length, or raise `UsageError` if one is malformed.

    Args:
        generations: The length of a range that has no COUNT.
    """
    if ranges is None:
        return {}
    if not isinstance(ranges, Mapping) or not all(isinstance(key, str) for key in ranges):
        raise UsageError(
            f'schedule must be a dictionary such as {{"task.force": "lin:10:2"}}, not {ranges!r}.'
        )
    keys = [key.lower() for key in ranges]
    for key in keys:
        if keys.count(key) > 1:
            raise UsageError(f"{key} is scheduled twice. Remove one entry.")
        if key in (*COMPONENT_TYPES, "preset", "name"):
            raise UsageError(f"{key} cannot be scheduled, because it is not a numeric setting.")
    return {key: _normalize_range(key, source, generations) for key, source in ranges.items()}


def get_final_values(ranges: Mapping[str, str]) -> Settings:
    """Return the last value of each range that `normalize_ranges` returned."""
    return {key: expand_range(key, text)[-1].item() for key, text in ranges.items()}

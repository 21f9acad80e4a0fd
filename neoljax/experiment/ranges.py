"""The syntax of a sequence of values, which the axes of a grid and schedules share."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number

MAX_LIST_LENGTH = 10_000
_RANGE_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {"lin": np.linspace, "log": np.geomspace}


def split_list(text: str) -> str | list[str]:
    """Split a comma-separated list. A range is returned unchanged."""
    is_range = text.partition(":")[0] in _RANGE_FUNCTIONS
    return text if is_range else [value.strip() for value in text.split(",")]


def parse_values(name: str, source: object, max_count: int) -> Sequence[object]:
    """Return the values of an iterable, or of a `SCALE:START:STOP:COUNT` string.

    Args:
        name: Describes `source` in error messages.
        source: An iterable is read up to one value past `MAX_LIST_LENGTH`.
        max_count: The largest accepted COUNT.
    """
    if isinstance(source, str):
        scale, *arguments = source.split(":")
        if scale in _RANGE_FUNCTIONS and len(arguments) == 3:
            low = 1e-30 if scale == "log" else -math.inf
            values = _RANGE_FUNCTIONS[scale](
                validate_number(f"START of a {scale} range in {name}", arguments[0], float, low),
                validate_number(f"STOP of a {scale} range in {name}", arguments[1], float, low),
                validate_number(
                    f"COUNT of a {scale} range in {name}", arguments[2], int, 2, max_count
                ),
            )
            return [float(f"{x:.12g}") for x in values]  # 0.001, and not 0.0010000000000000002
    elif isinstance(source, Iterable) and (
        items := list(itertools.islice(source, MAX_LIST_LENGTH + 1))
    ):
        return items
    raise UsageError(
        f"{name[0].upper()}{name[1:]} needs a list of values, lin:START:STOP:COUNT or "
        f"log:START:STOP:COUNT, not {source!r}."
    )

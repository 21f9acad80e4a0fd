"""Declaration, parsing and validation of a component's settings.

A `number` is a pytree leaf, so changing it never recompiles. A `fixed` setting is static.
"""

import contextlib
import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, NamedTuple, get_args

import jax
from flax import struct

from neoljax.base.errors import UsageError, make_unknown_name_error

INT_MAX = 2**31 - 1
FLOAT_MAX = 3e38
_PLAIN_TYPES: dict[object, Any] = {x.__name__: x for x in (int, float, bool, str)}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def _declare_setting[T](default: T, is_traced: bool, **metadata: object) -> T:
    return struct.field(pytree_node=is_traced, default=default, metadata=metadata)


def number[T](default: T, doc: str, *, low: float = -math.inf, high: float = math.inf) -> T:
    """Declare a traced setting: a pytree leaf, so that changing its value does not recompile.

    Args:
        default: The default value.
        doc: The description that `neoljax list` and the settings reference show.
        low: The smallest accepted value.
        high: The largest accepted value.

    Returns:
        A dataclass field, to assign in the body of a task, rule or search.
    """
    return _declare_setting(default, True, doc=doc, low=low, high=high)


def positive(default: float, doc: str) -> float:
    """Declare a traced setting above zero."""
    return number(default, doc, low=1e-30)


def probability(default: float, doc: str) -> float:
    """Declare a traced setting between 0 and 1."""
    return number(default, doc, low=0, high=1)


def fixed[T](
    default: T,
    doc: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Sequence[str] = (),
) -> T:
    """Declare a static setting, such as an array size or a switch. Changing it recompiles.

    Args:
        default: The default value. It must be hashable.
        doc: The description that `neoljax list` and the settings reference show.
        low: The smallest accepted value of a numeric setting.
        high: The largest accepted value of a numeric setting.
        choices: The accepted values of a string setting, in lower case. Empty accepts any string.

    Returns:
        A dataclass field, to assign in the body of a task, rule or search.
    """
    return _declare_setting(default, False, doc=doc, low=low, high=high, choices=choices)


def subcomponent[T](default: T) -> T:
    """Declare a nested component. The keys of its settings have the field name as a prefix."""
    return struct.field(default=default, metadata={"part": True})


class Setting(NamedTuple):
    """One setting of a component: its dotted key, current value, type and field metadata."""

    key: str
    value: Any
    annotation: type | UnionType
    metadata: Mapping[str, Any]


@functools.lru_cache(maxsize=1024)
def _get_declarations(cls: type, prefix: str) -> dict[str, Setting]:
    """Return the settings and the subcomponents of `cls` by field name, without their values."""
    return {
        # With `from __future__ import annotations`, `field.type` is a string.
        field.name: Setting(
            prefix + field.name, None, _PLAIN_TYPES.get(field.type, field.type), field.metadata
        )
        for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
        if "part" in field.metadata or "doc" in field.metadata
    }


@functools.lru_cache(maxsize=1024)
def _list_fields(cls: type, prefix: str) -> tuple[tuple[str, str, bool], ...]:
    """Return each declaration's field name, dotted key, and whether it is a subcomponent."""
    declarations = _get_declarations(cls, prefix)
    return tuple((name, x.key, "part" in x.metadata) for name, x in declarations.items())


def iterate_settings(component: object, prefix: str = "") -> Iterator[Setting]:
    """Yield the settings of `component` and of its subcomponents, with `prefix` on each key."""
    cls: type = type(component)
    for name, (key, _, annotation, metadata) in _get_declarations(cls, prefix).items():
        if "part" in metadata:
            yield from iterate_settings(getattr(component, name), key + ".")
        else:
            yield Setting(key, getattr(component, name), annotation, metadata)


def get_setting_values(component: object, prefix: str = "") -> dict[str, Any]:
    """Return the keys and values of `iterate_settings`, several times faster."""
    cls: type = type(component)
    values: dict[str, Any] = {}
    for name, key, is_subcomponent in _list_fields(cls, prefix):
        if is_subcomponent:
            values |= get_setting_values(getattr(component, name), key + ".")
        else:
            values[key] = getattr(component, name)
    return values


def iterate_subcomponents(component: object, prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    """Yield the field name, the dotted key and the value of each direct subcomponent."""
    cls: type = type(component)
    for name, key, is_subcomponent in _list_fields(cls, prefix):
        if is_subcomponent:
            yield name, key, getattr(component, name)


def find_setting(component: object, key: str, prefix: str = "") -> Setting | None:
    """Return the setting of `component` that has exactly the dotted `key`, if there is one."""
    cls: type = type(component)
    name, dot, nested_key = key.partition(".")
    declaration = _get_declarations(cls, prefix).get(name)
    if declaration is None or bool(dot) != ("part" in declaration.metadata):
        return None
    value = getattr(component, name)
    if dot:
        return find_setting(value, nested_key, declaration.key + ".")
    return Setting(declaration.key, value, declaration.annotation, declaration.metadata)


def replace_setting[T](component: T, key: str, value: object) -> T:
    """Return a copy of a component with the setting at a dotted key replaced."""
    name, _, nested_key = key.partition(".")
    if nested_key:
        value = replace_setting(getattr(component, name), nested_key, value)
    return dataclasses.replace(component, **{name: value})  # type: ignore[type-var]


def parse_setting(setting: Setting, value: object) -> Any:
    """Convert a value, or its text, to the setting's type, or raise `UsageError`."""
    value_type, is_optional = setting.annotation, False
    if isinstance(value_type, UnionType):
        value_type, is_optional = get_args(value_type)[0], True
    if isinstance(value, str) and (value_type is not str or setting.metadata["choices"]):
        value = value.strip()
    if is_optional and (value is None or str(value).strip().lower() == "none"):
        return None
    if value_type is bool:
        return _parse_boolean(setting, value)
    if value_type in (int, float):
        return validate_number(
            setting.key, value, value_type, setting.metadata["low"], setting.metadata["high"]
        )
    if value_type is str:
        return _parse_name(setting, value)
    names = re.findall(r"[^\s,+]+", value) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names:
        raise UsageError(f"{setting.key} needs one or more names, not {value!r}.")
    return tuple(dict.fromkeys(_parse_name(setting, name).lower() for name in names))


def _parse_boolean(setting: Setting, value: object) -> bool:
    try:
        return _BOOLEANS[str(value).lower()]
    except KeyError:
        raise UsageError(f"{setting.key} must be true or false, not {value!r}.") from None


def _parse_name(setting: Setting, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{setting.key} needs a name, not {value!r}.")
    choices = setting.metadata["choices"]
    if choices and value.lower() not in choices:
        raise make_unknown_name_error(setting.key, value, choices)
    return value.lower() if choices else value


def validate_number[N: (int, float)](
    name: str, value: Any, value_type: type[N], low: float = -math.inf, high: float = math.inf
) -> N:
    """Convert a value, or its text, to `int` or `float` within a range, or raise `UsageError`."""
    expected = "a whole number" if value_type is int else "a number"
    parsed = math.nan
    if getattr(value, "shape", None) == () and not jax.dtypes.issubdtype(
        value.dtype, jax.dtypes.prng_key
    ):
        value = value.item()
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            parsed = float(value)
    if not math.isfinite(parsed) or (value_type is int and not parsed.is_integer()):
        raise UsageError(f"{name} must be {expected}, not {value!r}.")
    limit = INT_MAX if value_type is int else FLOAT_MAX
    minimum, maximum = max(low, -limit), limit if high == math.inf else high
    if not minimum <= parsed <= maximum:
        if high == math.inf and parsed < minimum:
            expected_range = "above 0" if 0 < minimum < 1e-20 else f"at least {minimum:,}"
        else:
            expected_range = f"between {minimum:,} and {maximum:,}"
        raise UsageError(f"{name} must be {expected_range}, not {value}.")
    return value_type(parsed)

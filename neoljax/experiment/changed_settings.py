"""Finds the settings of a component that differ from their defaults."""

import dataclasses
from typing import Any

from neoljax.base.fan_in import is_default
from neoljax.base.typing import Settings


def find_changed_settings(component: Any, default: object = None, prefix: str = "") -> Settings:
    """Return the settings that differ from their defaults, by dotted key.

    An array or a tracer always counts as changed, and a default that follows the task never does.

    Args:
        component: An experiment, or one of its components.
        default: For a nested component, the default value of its parent's field.
        prefix: The start of each key.
    """
    changed: Settings = {}
    for field in dataclasses.fields(component) if dataclasses.is_dataclass(component) else ():
        key, value = prefix + field.name, getattr(component, field.name)
        is_same_class = type(default) is type(component)
        expected = getattr(default, field.name) if is_same_class else field.default
        if "part" in field.metadata:
            changed |= find_changed_settings(value, expected, f"{key}.")
        elif "doc" in field.metadata and not is_default(value):
            changed |= {key: value} if hasattr(value, "shape") or value != expected else {}
    return changed

"""Defaults that depend on the number of inputs: the initial connections and the weight scales."""

import dataclasses
import enum
from typing import Self

_MAX_UNSCALED_FAN_IN = 25
MAX_DENSE_INPUT_COUNT = 128  # above it, a search that adds connections starts sparse
DEFAULT_SPARSE_FAN_IN = 16


class ConnectionDefault(enum.StrEnum):
    """The defaults of `genome.initial_connection`. A mode set by the user is a plain string."""

    FULL = "full_direct"
    SPARSE = "sparse"

    __repr__ = str.__repr__


class FanInDefault(float):
    """A setting's default: `base` times the task's scale. A value set by the user is not scaled."""

    base: float

    def __new__(cls, base: float, scale: float = 1.0) -> Self:
        value = super().__new__(cls, base if scale == 1 else float(f"{base * scale:.3g}"))
        value.base = base
        return value


def is_default(value: object) -> bool:
    """Return whether `value` is a default that follows the task, as opposed to a user's value."""
    return isinstance(value, FanInDefault | ConnectionDefault)


def compute_scale(fan_in: float) -> float:
    """Return the factor for the defaults of a node with `fan_in` incoming weights."""
    return min(1.0, _MAX_UNSCALED_FAN_IN / max(fan_in, 1))


def has_defaults(component: object) -> bool:
    """Return whether any field of `component` is a `FanInDefault`."""
    return FanInDefault in map(type, vars(component).values())


def scale_defaults[T](component: T, scale: float, unscaled: tuple[str, ...] = ()) -> T:
    """Apply `scale` to each `FanInDefault` field, and 1 to those named in `unscaled`."""
    changes = {
        name: scaled
        for name, value in vars(component).items()
        if isinstance(value, FanInDefault)
        and (scaled := FanInDefault(value.base, 1 if name in unscaled else scale)) != value
    }
    return dataclasses.replace(component, **changes) if changes else component  # type: ignore[type-var]

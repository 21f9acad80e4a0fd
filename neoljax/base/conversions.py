"""Conversions between an environment's values and a network's. Exported files embed this source."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

# `xp` is `numpy` or `jax.numpy`. A `space` is a description as in docs/reference/file-formats.md.
Space = dict[str, Any]
_EPSILON = 2.0**-23


def _expand_unit_interval(position: np.ndarray, xp: ModuleType) -> np.ndarray:
    """Map [-1, 1] monotonically to about ±2,900, with slope 1 at 0."""
    return position / xp.sqrt(xp.maximum((1 - position) * (1 + position), _EPSILON))


def map_output(
    output: Any,
    output_range: tuple[float, float],
    bounds: tuple[float, float],
    mapping: str,
    xp: Any,
) -> Any:
    """Map an output node's value from its activation's `output_range` to an action in `bounds`.

    Args:
        mapping: A resolved value of `genome.action_mapping`.
    """
    (output_min, output_max), (low, high) = output_range, bounds
    is_unbounded = math.isinf(low) and math.isinf(high)
    if math.isfinite(high - low):
        start, stop = max(output_min, -1.0), 1.0
        if output_min > 0 or output_max < 1:  # the activation does not cover [0, 1]
            start = output_min if math.isfinite(output_min) else output_max - 1
            stop = output_max if math.isfinite(output_max) else output_min + 1
        action = low + (output - start) * ((high - low) / (stop - start))
    elif (
        mapping == "unit"
        or (is_unbounded and mapping == "bounded")
        or output_min <= low <= high <= output_max
    ):
        action = output
    elif math.isfinite(output_max - output_min):
        position = (output - output_min) / (output_max - output_min)
        action = _expand_unit_interval(2 * position - 1 if is_unbounded else position, xp)
        action = action if is_unbounded else low + action if math.isfinite(low) else high - action
    else:
        distance = output - output_min if math.isfinite(output_min) else output_max - output
        if is_unbounded:
            action = (distance - 1) / (2 * xp.sqrt(xp.maximum(distance, _EPSILON / 4)))
        else:
            action = low + distance if math.isfinite(low) else high - distance
    return xp.clip(action, low, high)


def count_values(space: Space) -> int:
    """Return the length of the vector that encodes a member of `space`."""
    space_type = space["type"]
    if space_type in ("tuple", "dict"):
        return sum(map(count_values, space["members"]))
    if space_type == "one_of":
        return 1 + max(map(count_values, space["members"]))
    return sum(space["sizes"]) if space_type == "discrete" else math.prod(space["shape"])


def remove_offset[T](space: Space | None, values: T, xp: ModuleType = np) -> T:
    """Apply the `offset` and `scale` of a box, if it has them, along the last axis."""
    if not space or "offset" not in space:
        return values
    return (values - xp.asarray(space["offset"])) / xp.asarray(space["scale"])


def restore_offset[T](space: Space | None, values: T, xp: ModuleType = np) -> T:
    """Undo `remove_offset`."""
    if not space or "offset" not in space:
        return values
    return values * xp.asarray(space["scale"]) + xp.asarray(space["offset"])


def _is_encoded(space: Space, value: object) -> bool:
    """Return whether `value` is already a flat vector, and not a member of `space`."""
    size = count_values(space)
    if space["type"] == "box" or (space["type"] == "discrete" and space["shape"] == [size]):
        return False
    if isinstance(value, list) and len(value) == size:
        return all(np.isscalar(item) for item in value)
    return getattr(value, "shape", None) == (size,)


def _encode_member(space: Space, value: Any, xp: ModuleType) -> np.ndarray:
    space_type, size = space["type"], count_values(space)
    if space_type in ("tuple", "dict"):
        if space_type == "dict":
            keys = space["keys"]
            value = [value[k] if isinstance(value, Mapping) else getattr(value, k) for k in keys]
        pairs = zip(space["members"], value, strict=True)
        return xp.concatenate([_encode_member(member, item, xp) for member, item in pairs])
    if space_type == "one_of":
        values = _encode_member(space["members"][int(value[0])], value[1], np)
        return np.concatenate([[value[0]], values, np.full(size - 1 - len(values), values[0])])
    if space_type == "text":
        indices = [space["characters"].index(character) for character in value]
        return np.array(indices + [len(space["characters"])] * (size - len(indices)), float)
    if space_type == "discrete" and not space["shape"] and isinstance(value, int | np.integer):
        index = int(value) - space["starts"][0]  # fast path: workers run it at every step
        if 0 <= index < size:
            one_hot = np.zeros(size)
            one_hot[index] = 1
            return one_hot
    values = xp.ravel(xp.asarray(value, float))
    if len(values) != math.prod(space["shape"]):
        raise ValueError(f"expected shape {tuple(space['shape'])}, got {np.shape(value)}")
    if space_type == "box":
        return remove_offset(space, values, xp)
    choices = zip(values, space["starts"], space["sizes"], strict=True)
    one_hot = xp.concatenate([xp.arange(count) == x - start for x, start, count in choices])
    if xp is np and one_hot.sum() != len(values):
        raise ValueError(f"{value!r} is outside starts={space['starts']}, sizes={space['sizes']}")
    return one_hot.astype(float)


def encode_observation(space: Space, observation: object, xp: ModuleType = np) -> Any:
    """Flatten a member of `space` as Gymnasium does. An already flattened one is returned as is."""
    if _is_encoded(space, observation):
        return xp.asarray(observation, float)
    try:
        return _encode_member(space, observation, xp)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(
            f"The observation {observation!r:.80} is not in the task's {space['type']} "
            f"observation space: {error}."
        ) from None


def decode_action(space: Space, action: Any, xp: ModuleType = np) -> Any:
    """Return the member of `space` that an action index or a vector of action values encodes."""
    space_type = space["type"]
    if space_type in ("tuple", "dict"):
        split_indices = np.cumsum([count_values(member) for member in space["members"]])[:-1]
        pairs = zip(space["members"], xp.split(action, split_indices), strict=True)
        members = tuple(decode_action(member, values, xp) for member, values in pairs)
        return dict(zip(space["keys"], members, strict=True)) if space_type == "dict" else members
    dtype = np.dtype(space["dtype"])
    if space_type == "discrete":
        if np.ndim(action):
            groups = xp.split(action, np.cumsum(space["sizes"])[:-1])
            action = xp.stack([values.argmax() for values in groups])
        action = action + xp.asarray(space["starts"])
    else:
        action = restore_offset(space, xp.asarray(action, float), xp)
        if "low" in space:  # float32 rounding can exceed a bound of another dtype
            action = xp.clip(action, xp.asarray(space["low"]), xp.asarray(space["high"]))
        action = action if dtype.kind == "f" else xp.round(action)
    if xp is not np and dtype.itemsize == 8:  # JAX computes in 32 bits
        dtype = np.dtype(f"{dtype.kind}4")
    action = action.astype(dtype).reshape(space["shape"])
    return int(action) if xp is np and space_type == "discrete" and not space["shape"] else action

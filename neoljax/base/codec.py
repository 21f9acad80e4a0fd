"""Codecs for observation and action spaces that are not flat float32 vectors."""

import dataclasses
import json
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike, DTypeLike

from neoljax.base import conversions
from neoljax.base.conversions import Space
from neoljax.base.errors import UsageError


def _select_namespace(value: PyTree) -> ModuleType:
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    return jnp if is_traced else np


@dataclasses.dataclass(frozen=True)
class Codec:
    """Converts observations to network inputs, and network actions to the task's actions.

    Concrete values are converted in float64. A space is None if it needs no conversion.
    """

    observations: Space | None = None
    actions: Space | None = None

    def __hash__(self) -> int:
        return hash(json.dumps([self.observations, self.actions]))

    def check_sizes(self, input_count: int, output_count: int) -> None:
        """Raise `UsageError` unless the spaces, as read from a file, have these sizes."""
        for space, count in ((self.observations, input_count), (self.actions, output_count)):
            if space and (size := conversions.count_values(space)) != count:
                raise UsageError(f"`spaces` has {size} values where the network has {count}")

    def encode_observation(self, observation: PyTree) -> PyTree:
        """Return the flat vector for one observation, or raise `UsageError`."""
        if self.observations is None:
            return observation
        try:
            xp = _select_namespace(observation)
            return conversions.encode_observation(self.observations, observation, xp)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def encode_batch(self, observations: PyTree) -> PyTree:
        """Encode an array of observations with any leading axes, unless its rows are flat."""
        space = self.observations
        if space is None or "shape" not in space:
            return observations
        xp = _select_namespace(observations)
        batch, size = xp.asarray(observations), conversions.count_values(space)
        rank = batch.ndim - len(space["shape"])
        is_flat = batch.shape[-1:] == (size,) and (space["shape"] or batch.dtype.kind == "f")
        if is_flat and space["shape"] != [size]:
            return conversions.remove_offset(space, batch, xp)
        if list(batch.shape[rank:]) != space["shape"]:
            raise UsageError(f"Expected rows of shape {space['shape']}, got shape {batch.shape}.")
        if space["type"] == "box":
            return conversions.remove_offset(space, batch.reshape(*batch.shape[:rank], size), xp)
        rows = batch.reshape(-1, *space["shape"])
        encode = self.encode_observation
        rows = np.array(list(map(encode, rows))) if xp is np else jax.vmap(encode)(rows)
        return rows.reshape(*batch.shape[:rank], size)

    def decode_action(self, action: PyTree) -> PyTree:
        """Return the member of the action space for one action index or vector."""
        if self.actions is None:
            return action
        xp = _select_namespace(action)
        return conversions.decode_action(self.actions, xp.asarray(action), xp)


def describe_discrete(
    sizes: ArrayLike, starts: ArrayLike = 0, dtype: DTypeLike = np.int64
) -> Space:
    """Describe an array of integers, each of which takes `size` values from its `start`."""
    return {
        "type": "discrete",
        "shape": list(np.shape(sizes)),
        "dtype": np.dtype(dtype).name,
        "sizes": np.ravel(sizes).tolist(),
        "starts": np.broadcast_to(starts, np.shape(sizes)).ravel().tolist(),
    }


def describe_box(
    shape: Sequence[int], dtype: DTypeLike = np.float32, bounds: Sequence[ArrayLike] | None = None
) -> Space:
    """Describe an array. `bounds` is the low and the high of an action space."""
    space = {"type": "box", "shape": [int(x) for x in shape], "dtype": np.dtype(dtype).name}
    if bounds is not None and space["dtype"] != "float32":
        # Strict JSON has no infinity, and float64 cannot hold the extremes of int64.
        limit = 3e38 if np.dtype(dtype).kind == "f" else 2.0**62
        for name, values in zip(("low", "high"), bounds, strict=True):
            values = np.broadcast_to(np.asarray(values, float), shape)
            space[name] = values.clip(-limit, limit).ravel().tolist()
    return space


def create_codec(observations: Space, actions: Space) -> Codec:
    """Return the codec for two spaces, omitting each that needs no conversion."""
    is_vector = observations["type"] == "box" and len(observations["shape"]) == 1
    is_index = actions.get("starts") == [0] and not actions["shape"]
    is_float_vector = actions == describe_box([conversions.count_values(actions)])
    return Codec(
        None if is_vector and "offset" not in observations else observations,
        None if is_index or is_float_vector else actions,
    )

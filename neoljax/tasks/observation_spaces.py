"""The spaces and the flat form of a JAX environment's observations, which may be any pytree."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from neoljax.base.codec import describe_box, describe_discrete
from neoljax.base.conversions import Space
from neoljax.base.fields import validate_number
from neoljax.base.spaces import MAX_SPACE_SIZE, Box


def flatten_observation(observation: PyTree) -> Float[Array, "size"]:
    """Concatenate the arrays of `observation`, in the order of `describe_observation`."""
    return jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(observation)])


def get_bounds(space: Any, size: int) -> Box:
    """Return the bounds of `space` if it is a box of `size` values, or else infinite bounds."""
    is_bounded = hasattr(space, "low") and np.prod(space.shape) == size
    return Box.from_space(space) if is_bounded else Box.create_unbounded(size)


def describe_observation(observation: PyTree, space: Any) -> tuple[Space, Box]:
    """Return the description and the bounds of an observation, given its shapes.

    Args:
        space: Its gymnax space, or None if it is unbounded.
    """
    if isinstance(observation, jax.ShapeDtypeStruct):
        if hasattr(space, "n") and observation.size == 1:
            count = validate_number("The observation space's n", space.n, int, 1, MAX_SPACE_SIZE)
            return describe_discrete(count), Box((0.0,) * count, (1.0,) * count)
        return describe_box(observation.shape), get_bounds(space, observation.size)
    children = jax.tree.leaves_with_path(observation, is_leaf=lambda x: x is not observation)
    is_sequence = isinstance(observation, tuple | list)
    keys = (
        range(len(children))
        if is_sequence
        else [path[0].key if hasattr(path[0], "key") else path[0].name for path, _ in children]
    )
    spaces = getattr(space, "spaces", {})
    spaces = spaces if isinstance(spaces, Mapping) else dict(enumerate(spaces))
    members, boxes = zip(
        *(
            describe_observation(child, spaces.get(key))
            for key, (_, child) in zip(keys, children, strict=True)
        ),
        strict=True,
    )
    description = {"type": "tuple"} if is_sequence else {"type": "dict", "keys": keys}
    bounds = Box(sum((box.low for box in boxes), ()), sum((box.high for box in boxes), ()))
    return description | {"members": list(members)}, bounds

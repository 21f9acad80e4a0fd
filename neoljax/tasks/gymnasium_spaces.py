"""Gymnasium's spaces as the flat vectors that a network takes and returns."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from neoljax.base.codec import Codec, create_codec, describe_box, describe_discrete
from neoljax.base.conversions import Space, count_values, decode_action, encode_observation
from neoljax.base.errors import UsageError
from neoljax.base.spaces import MAX_SPACE_SIZE, Box, Discrete

if TYPE_CHECKING:
    import gymnasium  # which is slow to import

type Env = gymnasium.Env


def _describe_space(space: "gymnasium.Space", *, is_action: bool) -> Space:
    from gymnasium import spaces

    describe_member = functools.partial(_describe_space, is_action=is_action)
    match space:
        case spaces.Box():
            bounds = (space.low, space.high) if is_action else None
            return describe_box(space.shape, space.dtype, bounds)
        case spaces.MultiBinary():
            return describe_box(space.shape, np.int8)
        case spaces.Discrete():
            return describe_discrete(space.n, space.start)
        case spaces.MultiDiscrete():
            return describe_discrete(space.nvec, space.start, space.dtype)
        case spaces.Tuple():
            return {"type": "tuple", "members": [describe_member(member) for member in space]}
        case spaces.Dict():
            members = [describe_member(member) for member in space.values()]
            return {"type": "dict", "keys": list(space), "members": members}
        case spaces.OneOf() if not is_action:
            return {
                "type": "one_of",
                "members": [describe_member(member) for member in space.spaces],
            }
        case spaces.Text() if not is_action:
            # Gymnasium's order is that of a set, which differs between processes.
            characters = "".join(sorted(space.character_set))
            return {"type": "text", "shape": [space.max_length], "characters": characters}
    raise UsageError(
        f"A network cannot use the {'action' if is_action else 'observation'} space {space}. Wrap "
        "the environment so that it has Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
    )


def read_spaces(env: Env) -> tuple[Box, Box | Discrete, Codec]:
    """Return the flattened observation and action spaces of `env`, and their codec."""
    from gymnasium import spaces

    observations = _describe_space(env.observation_space, is_action=False)
    actions = _describe_space(env.action_space, is_action=True)
    if (size := max(count_values(observations), count_values(actions))) > MAX_SPACE_SIZE:
        raise UsageError(
            f"A space of the environment flattens to {size:,} values, above the limit of "
            f"{MAX_SPACE_SIZE:,}. Wrap it so that the space is smaller."
        )
    is_discrete = isinstance(env.action_space, spaces.Discrete)
    return (
        Box.from_space(spaces.flatten_space(env.observation_space)),
        Discrete(count_values(actions))
        if is_discrete
        else Box.from_space(spaces.flatten_space(env.action_space)),
        create_codec(observations, actions),
    )


def flatten_spaces(env: Env, codec: Codec) -> Env:
    """Wrap `env`, where `codec` requires it, so that its observations and actions are flat."""
    from gymnasium import wrappers

    if codec.observations:
        env = wrappers.TransformObservation(
            env, functools.partial(encode_observation, codec.observations), None
        )
    if codec.actions:
        env = wrappers.TransformAction(env, functools.partial(decode_action, codec.actions), None)
    return env

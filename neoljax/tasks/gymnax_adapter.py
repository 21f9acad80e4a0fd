"""An adapter from any gymnax environment to a task."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PyTree

from neoljax.base import random
from neoljax.base.codec import Codec, create_codec, describe_box, describe_discrete
from neoljax.base.conversions import decode_action, encode_observation
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.registry import get_registry_entry, get_stored_class_name
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.tracing import wrap_user_errors
from neoljax.tasks.base import EnvState, MaxStepsMixin, Task, TruncatableStepResult
from neoljax.tasks.observation_spaces import describe_observation, flatten_observation, get_bounds

if TYPE_CHECKING:
    from gymnax.environments.environment import Environment, EnvParams

GymnaxState = tuple[Array, EnvState]  # the flat observation, and the environment's state


class Gymnax(MaxStepsMixin, Task[GymnaxState]):
    """A gymnax environment, with flattened observations and no automatic reset."""

    has_raw_actions = False

    name: str = struct.field(pytree_node=False)
    env: "Environment" = struct.field(pytree_node=False)
    params: "EnvParams"
    observation_space: Box = struct.field(pytree_node=False)
    action_space: Box | Discrete = struct.field(pytree_node=False)
    spaces: Codec = struct.field(pytree_node=False)
    encoded_space: Box = struct.field(pytree_node=False)
    state_dtypes: tuple[np.dtype, ...] = struct.field(pytree_node=False)
    max_steps: int = number(1, "Steps in an episode.", low=1)
    extend_limit: bool = fixed(True, "Raise the environment's own time limit to `max_steps`.")
    one_hot: bool = fixed(True, "Encode Discrete and compound observations as Gymnasium does.")

    @classmethod
    def from_env(cls, env: "Environment", params: "EnvParams | None" = None) -> Self:
        """Create the task for a gymnax environment.

        Args:
            env: The environment, whose `step` may return five values or six.
            params: Its parameters. By default, `env.default_params`.

        Returns:
            A task whose `max_steps` is `params.max_steps_in_episode`.

        Raises:
            UsageError: If `env` cannot be traced, or its actions are not `Discrete` or `Box`.
        """
        with wrap_user_errors(f"The gymnax environment {type(env).__name__}"):
            params = env.default_params if params is None else params
            observation, state = jax.eval_shape(lambda: _reset_env(env, jax.random.key(0), params))
            space, action_space = env.observation_space(params), env.action_space(params)
            if not hasattr(action_space, "n") and not hasattr(action_space, "low"):
                raise UsageError(
                    f"{type(env).__name__} has a {type(action_space).__name__} action space. "
                    "Wrap it so that its actions are Discrete or Box."
                )
            description, encoded_space = describe_observation(observation, space)
            if hasattr(action_space, "n"):
                actions, action = describe_discrete(int(action_space.n)), np.zeros((), np.int32)
            else:
                bounds = action_space.low, action_space.high
                dtype = jax.dtypes.canonicalize_dtype(getattr(action_space, "dtype", np.float32))
                actions = describe_box(action_space.shape, dtype, bounds)
                action = np.zeros(action_space.shape, dtype)
            size = sum(leaf.size for leaf in jax.tree.leaves(observation))
            return cls(
                name=type(env).__name__,
                env=env,
                params=params,
                observation_space=get_bounds(space, size),
                action_space=Discrete(int(action_space.n))
                if hasattr(action_space, "n")
                else Box.from_space(action_space),
                spaces=create_codec(description, actions),
                encoded_space=encoded_space,
                state_dtypes=_infer_state_dtypes(env, params, state, action),
                max_steps=int(params.max_steps_in_episode),
            )

    @property
    def observations(self) -> Box:
        return self.encoded_space if self.one_hot else self.observation_space

    @property
    def actions(self) -> Box | Discrete:
        return self.action_space

    @property
    def codec(self) -> Codec:
        if self.one_hot or self.encoded_space.size == self.observation_space.size:
            return self.spaces
        return dataclasses.replace(self.spaces, observations=None)

    def _get_params(self) -> "EnvParams":
        paths = (path for path, _ in jax.tree.leaves_with_path(self.params))
        is_traced = ".max_steps_in_episode" in map(jax.tree_util.keystr, paths)
        if not self.extend_limit or not is_traced or not hasattr(self.params, "replace"):
            return self.params
        limit = jnp.maximum(self.params.max_steps_in_episode, self.max_steps)
        return self.params.replace(max_steps_in_episode=limit)

    def _create_state(self, observation: PyTree, env_state: EnvState) -> GymnaxState:
        leaves, structure = jax.tree.flatten(env_state)
        leaves = [jnp.asarray(x, dtype) for x, dtype in zip(leaves, self.state_dtypes, strict=True)]
        if space := self.codec.observations:
            observation = encode_observation(space, observation, jnp)
        return flatten_observation(observation), jax.tree.unflatten(structure, leaves)

    def reset(self, key: Key, episode: Array) -> GymnaxState:
        return self._create_state(*_reset_env(self.env, random.for_jax(key), self._get_params()))

    def observe(self, state: GymnaxState) -> Array:
        return state[0]

    def step(
        self, state: GymnaxState, action: Vector, key: Key
    ) -> TruncatableStepResult[GymnaxState]:
        if isinstance(action, tuple):
            action = jnp.stack(action)
            action = decode_action(space, action, jnp) if (space := self.codec.actions) else action
        observation, env_state, *results = _step_env(
            self.env, random.for_jax(key), state[1], action, self._get_params()
        )
        next_state = self._create_state(observation, env_state)
        reward, terminated, truncated = (jnp.reshape(x, ()) for x in results)
        return next_state, reward, terminated, truncated


def _is_inherited(env: "Environment", method: str) -> bool:
    """Return whether `env` has gymnax's own jitted `reset` or `step`."""
    from gymnax.environments.environment import Environment

    is_inherited = getattr(type(env), method, None) is getattr(Environment, method)
    return is_inherited and method not in vars(env)


def _reset_env(env: "Environment", key: Array, params: "EnvParams") -> tuple[PyTree, EnvState]:
    return (env.reset_env if _is_inherited(env, "reset") else env.reset)(key, params)


def _step_env(
    env: "Environment", key: Array, state: EnvState, action: PyTree, params: "EnvParams"
) -> tuple:
    """Return the observation, the state, the reward, and the termination and truncation flags."""
    if _is_inherited(env, "step"):  # which would also compute an unused reset
        observation, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return observation, state, reward, jnp.bool_(terminated), env.is_truncated(state, params)
    time = getattr(state, "time", None)
    observation, state, reward, done, *truncated, info = env.step(key, state, action, params)
    if not truncated and {"terminated", "truncated"} <= info.keys():
        done, truncated = info["terminated"], [info["truncated"]]
    elif not truncated:  # one flag covers both, and only the time distinguishes them
        is_last_step = time is not None and time + 1 >= params.max_steps_in_episode
        done, truncated = (
            jnp.bool_(done) & ~jnp.bool_(is_last_step),
            [jnp.bool_(done) & is_last_step],
        )
    # A wrapper that transforms observations may leave the final one in its original form.
    final_observation = info.get("final_observation")
    if jax.tree.map(jnp.shape, final_observation) == jax.tree.map(jnp.shape, observation):
        has_ended = jnp.logical_or(done, truncated[0])
        observation = jax.tree.map(
            functools.partial(jnp.where, has_ended), final_observation, observation
        )
    return observation, state, reward, jnp.bool_(done), jnp.bool_(truncated[0])


def _infer_state_dtypes(
    env: "Environment", params: "EnvParams", state: EnvState, action: PyTree
) -> tuple[np.dtype, ...]:
    """Promote each field until `step` keeps its dtype: a float may start as an integer."""

    def promote_state(state: EnvState) -> EnvState:
        next_state = _step_env(env, jax.random.key(0), state, action, params)[1]
        return jax.tree.map(
            lambda old, new: (
                old
                if jnp.result_type(new) == old.dtype
                else old.astype(jnp.result_type(old.dtype, new))
            ),
            state,
            next_state,
        )

    while True:
        dtypes = tuple(leaf.dtype for leaf in jax.tree.leaves(state))
        state = jax.eval_shape(promote_state, state)
        if dtypes == tuple(leaf.dtype for leaf in jax.tree.leaves(state)):
            return dtypes


@functools.cache  # each new environment object would be compiled again
def create_gymnax_task(name: str) -> Gymnax:
    """Create the task for the environment that gymnax registers under `name`."""
    import gymnax

    name = get_registry_entry(
        "gymnax environment", name, {env_id: env_id for env_id in gymnax.registered_envs}
    )
    return Gymnax.from_env(*gymnax.make(name)).replace(name=name)


@get_stored_class_name.register
def _get_gymnax_name(task: Gymnax, registry: Mapping[str, type]) -> str:
    return f"gymnax:{task.name}"

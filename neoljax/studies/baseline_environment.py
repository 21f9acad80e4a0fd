"""A batch of a task's episodes with automatic resets, for the gradient-based baselines."""

import types
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from neoljax.base import random
from neoljax.base.spaces import Discrete
from neoljax.base.streams import Stream
from neoljax.executors.blocks import merge_blocks, split_lanes
from neoljax.kernels.mapping import map_threads
from neoljax.kernels.simd import map_simd
from neoljax.tasks import Task

BLOCK_SIZE = 8  # the SIMD lanes of a kernel thread; a batch is a whole number of blocks
_INITIAL_STATE_COUNT = 4096


class BatchState(NamedTuple):
    """The state of each environment, and the outcome of its last step before any reset."""

    env_state: PyTree
    step_count: Array
    final_observation: Float[Array, "envs observations"]
    is_terminated: Bool[Array, " envs"]  # false after a truncation, whose value is bootstrapped


class BatchedEnvironment:
    """A task with the spaces of a gymnax environment, whose methods take a batch of raw keys.

    Initial states are precomputed, because automatic resets would compute one at every step.
    """

    default_params = None

    def __init__(self, task: Task, stream: Stream) -> None:
        episode_indices = np.arange(_INITIAL_STATE_COUNT, dtype=np.int32)
        self._task = task
        self._initial_states = jax.jit(jax.vmap(task.init_state))(
            random.fold(np.uint32(0), stream, episode_indices), episode_indices
        )
        self._kernel = map_threads(map_simd(self._step_lane), 0)

    def __deepcopy__(self, _: object) -> "BatchedEnvironment":
        return self

    def observation_space(self, _: object) -> object:
        return types.SimpleNamespace(shape=(self._task.observations.size,), dtype=jnp.float32)

    def action_space(self, _: object) -> object:
        from gymnax.environments import spaces

        actions = self._task.actions
        if isinstance(actions, Discrete):
            return spaces.Discrete(actions.size)
        return spaces.Box(np.float32(actions.low), np.float32(actions.high), (actions.size,))

    def _compute_observation(self, env_state: PyTree) -> Array:
        return jnp.asarray(self._task.observe(env_state), jnp.float32)

    def _step_lane(self, env_state: PyTree, action: Array, key: Array) -> tuple:
        task = self._task
        env_state, reward, is_terminated, is_truncated = task.compute_transition(
            env_state, action if isinstance(task.actions, Discrete) else tuple(action), key
        )
        is_truncated = jnp.asarray(False if is_truncated is None else is_truncated)
        return env_state, self._compute_observation(env_state), reward, is_terminated, is_truncated

    def _step_lanes(self, *lanes: PyTree) -> tuple:
        # XLA's code for the rigid-body solver is many times slower than the generated kernel.
        if not (self._task.is_batched and jax.default_backend() == "cpu"):
            return jax.vmap(self._step_lane)(*lanes)
        blocks = jax.tree.map(lambda x: jnp.moveaxis(x, 1, -1), split_lanes(lanes, BLOCK_SIZE))
        return merge_blocks(jax.tree.map(lambda x: jnp.moveaxis(x, -1, 1), self._kernel(*blocks)))

    def reset(self, keys: Array, _: object = None) -> tuple[Array, BatchState]:
        """Return the first observations and the state of one environment for each key."""
        indices = keys[:, 0] % _INITIAL_STATE_COUNT
        env_state = jax.tree.map(lambda x: x[indices], self._initial_states)
        observation = jax.vmap(self._compute_observation)(env_state)
        step_count = jnp.zeros(len(keys), jnp.int32)
        return observation, BatchState(env_state, step_count, observation, step_count > 0)

    def step(self, keys: Array, state: BatchState, actions: Array) -> tuple:
        """Return the observations, the state, the rewards and which environments were reset."""
        env_state, final_observation, reward, is_terminated, is_truncated = self._step_lanes(
            state.env_state, actions, keys[:, 1]
        )
        step_count = state.step_count + 1
        is_done = is_terminated | is_truncated | (step_count >= self._task.step_limit)
        first_observation, first_state = self.reset(keys)
        observation, env_state, step_count = jax.tree.map(
            lambda first, current: jax.vmap(jnp.where)(is_done, first, current),
            (first_observation, first_state.env_state, first_state.step_count),
            (final_observation, env_state, step_count),
        )
        state = BatchState(env_state, step_count, final_observation, is_terminated)
        return observation, state, reward, is_done

    def compute_returns(
        self, select_actions: Callable[[Array], Array], key: Array, episode_count: int
    ) -> Float[Array, " episodes"]:
        """Return the undiscounted returns of `episode_count` episodes of a deterministic policy."""
        env_count = -(-episode_count // BLOCK_SIZE) * BLOCK_SIZE

        def step_episodes(carry: tuple) -> tuple:
            key, observation, state, returns, is_active = carry
            keys = jax.random.split(key, env_count + 1)
            observation, state, reward, is_done = self.step(
                keys[1:], state, select_actions(observation)
            )
            returns += jnp.where(is_active, reward, 0)
            return keys[0], observation, state, returns, is_active & ~is_done

        keys = jax.random.split(key, env_count + 1)
        carry = keys[0], *self.reset(keys[1:]), jnp.zeros(env_count), jnp.ones(env_count, bool)
        return lax.while_loop(lambda x: x[-1].any(), step_episodes, carry)[-2][:episode_count]

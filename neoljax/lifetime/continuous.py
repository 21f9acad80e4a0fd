"""Lanes that reset independently and never stop, for steady-state searches."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.agents.base import Agent, select_by_lane
from neoljax.agents.policy import derive_agent_key
from neoljax.base import random
from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.lifetime.episode import EpisodeState, step_episode, vectorize_method
from neoljax.tasks.base import EnvState, Task


def _derive_env_keys(task: Task, key: Key, lane_count: int) -> Key:
    """Return one key per lane. The keys are equal if the lanes share an environment."""
    return random.fold(key, jnp.arange(lane_count) * (not task.agents_per_env))


def _init_env_states(task: Task, key: Key, episode_index: Int[Array, "lanes"]) -> EnvState:
    if task.execution_mode != "jax":
        return ()  # the user's own loop holds the environment
    keys = _derive_env_keys(task, random.fold(key, Stream.RESET), episode_index.size)
    return vectorize_method(task, task.init_state)(keys, episode_index)


@stored_keys(state="now", episode_index="episode", agent_key="birth")
class ContinuousEpisodes(NamedTuple):
    """The current episode of each lane.

    Attributes:
        state: Its `time` has a lane axis, because lanes reset at different steps.
        agent_key: The key from which each lane's agent state was initialized.
    """

    state: EpisodeState
    episode_index: Int[Array, "lanes"]
    agent_key: Key

    @classmethod
    def init(cls, agent: Agent, task: Task, key: Key, lane_count: int) -> "ContinuousEpisodes":
        """Start the first episode of every lane."""
        int_zeros, zeros = jnp.zeros(lane_count, jnp.int32), jnp.zeros(lane_count, jnp.float32)
        agent_key = derive_agent_key(random.fold(key, jnp.arange(lane_count)))
        state = EpisodeState(
            time=int_zeros,
            agent_state=agent.init_state(agent_key),
            env_state=_init_env_states(task, key, int_zeros),
            reward=zeros,
            alive=int_zeros + 1,
            episode_return=zeros,
            steps=int_zeros,
            terminated=None,
        )
        return cls(state, int_zeros, agent_key)

    def step(self, agent: Agent, task: Task, key: Key) -> "ContinuousEpisodes":
        """Advance every lane by one step. `state.alive` becomes 0 where an episode ends."""
        keys = _derive_env_keys(task, key, self.episode_index.size)
        state = step_episode(agent, task, keys, self.state)
        return self._replace(state=state._replace(steps=self.state.steps))

    def reset_episodes(
        self, agent: Agent, task: Task, key: Key, mask: Bool[Array, "lanes"]
    ) -> "ContinuousEpisodes":
        """Start new episodes where `mask` is True. A shared environment resets on timeout."""
        state, agent_key = self.state, derive_agent_key(random.fold(key, jnp.arange(mask.size)))
        resets_env = state.time >= task.step_limit if task.agents_per_env else mask
        episode_index = self.episode_index + resets_env
        state = state._replace(
            time=jnp.where(resets_env, 0, state.time),
            agent_state=select_by_lane(mask, agent.init_state(agent_key), state.agent_state),
            env_state=select_by_lane(
                resets_env[0] if task.agents_per_env else resets_env,
                _init_env_states(task, key, episode_index),
                state.env_state,
            ),
            reward=jnp.where(mask, 0.0, state.reward),
            alive=jnp.where(mask, 1, state.alive),
            episode_return=jnp.where(mask, 0.0, state.episode_return),
        )
        return ContinuousEpisodes(state, episode_index, jnp.where(mask, agent_key, self.agent_key))

    def reset_finished_episodes(self, agent: Agent, task: Task, key: Key) -> "ContinuousEpisodes":
        """Start a new episode in each lane whose episode has ended."""
        is_finished = self.state.alive == 0
        return lax.cond(
            reduce_max_over_batch(is_finished.any()),
            lambda: self.reset_episodes(agent, task, key, is_finished),
            lambda: self,
        )

    def compute_max_weight_change(self, agent: Agent) -> Float[Array, "lanes"]:
        """Return each lane's largest absolute weight change in its current episode."""
        return agent.compute_max_weight_change(
            self.state.agent_state, agent.init_state(self.agent_key)
        )

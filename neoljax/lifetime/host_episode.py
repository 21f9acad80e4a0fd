"""One episode of Python environments, one for each lane, around a compiled agent step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neoljax.agents.base import Agent, AgentState
from neoljax.base.spaces import Discrete
from neoljax.lifetime.episode import EpisodeResult, select_action

# One row for each lane: the observation, the previous reward, and 1 while the lane is alive.
type StepBuffer = Float[Array | np.ndarray, "lanes fields"]


def compute_host_actions(
    agent: Agent, agent_state: AgentState, step_buffer: StepBuffer
) -> tuple[AgentState, Array]:
    """Return the next state and a row of actions for each lane: -1 or NaN where it is invalid."""
    buffer = jnp.asarray(step_buffer)
    agent_state, action, is_valid = select_action(
        agent, agent_state, buffer[:, :-2].T, buffer[:, -2], buffer[:, -1] > 0
    )
    if isinstance(agent.actions, Discrete):
        return agent_state, jnp.where(is_valid, jnp.asarray(action), -1)[:, None]
    return agent_state, jnp.where(is_valid[:, None], jnp.stack(action, 1), jnp.nan)


def _write_observation(observation: np.ndarray, row: np.ndarray) -> None:
    if len(observation) != len(row):  # a single value would be broadcast
        raise ValueError(
            f"it declares {len(row)} observations, but gives shape {np.shape(observation)}"
        )
    row[:] = observation


class HostEpisode:
    """The lanes of one episode. Rewards are summed in float64.

    Args:
        agent_state: The state of the agent at the start of the episode.
        lane_count: The number of lanes, including inactive ones.
        observation_size: The length of a flattened observation.
        report_progress: Called before each call of an environment.
    """

    def __init__(
        self,
        agent_state: AgentState,
        lane_count: int,
        observation_size: int,
        report_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.agent_state, self._report_progress = agent_state, report_progress
        self.step_buffer = np.zeros((lane_count, observation_size + 2), np.float32)
        self._returns, self._steps = [0.0] * lane_count, np.zeros(lane_count, np.int32)
        self._terminated = np.zeros(lane_count, bool)

    def iterate_steps(
        self,
        envs: Mapping[int, Any],
        seeds: Mapping[int, int],
        compute_actions: Callable[[AgentState, StepBuffer], tuple[AgentState, Array]],
        step_limit: int,
    ) -> Iterator[None]:
        """Yield after the reset and after each step, until every lane has ended.

        Args:
            envs: The flattened Gymnasium environment of each active lane.
            seeds: The seed of each active lane.
            compute_actions: `compute_host_actions`, bound to one agent.
            step_limit: The number of steps after which an episode is truncated.
        """
        buffer, returns, report_progress = self.step_buffer, self._returns, self._report_progress
        observations, rewards, alive = list(buffer[:, :-2]), buffer[:, -2], buffer[:, -1]
        for lane, env in envs.items():
            report_progress()
            _write_observation(env.reset(seed=seeds[lane])[0], observations[lane])
            alive[lane] = 1
        step_functions, time = {lane: env.step for lane, env in envs.items()}, 0
        yield
        while step_functions:
            self.agent_state, device_actions = compute_actions(self.agent_state, buffer)
            action_rows, time = np.asarray(device_actions), time + 1
            is_discrete = action_rows.dtype.kind == "i"
            actions = action_rows[:, 0].tolist() if is_discrete else action_rows.copy()
            for lane, step_env in list(step_functions.items()):
                report_progress()
                action = actions[lane]
                if action < 0 if is_discrete else action[0] != action[0]:
                    returns[lane], terminated = np.nan, True
                else:
                    observation, reward, terminated, truncated, _ = step_env(action)
                    _write_observation(observation, observations[lane])
                    rewards[lane] = reward = float(reward)
                    returns[lane] += reward
                if terminated or truncated or time == step_limit:
                    del step_functions[lane]
                    alive[lane], self._steps[lane], self._terminated[lane] = 0, time, terminated
            yield

    def get_result(self) -> EpisodeResult:
        """Return the result as NumPy arrays, once `iterate_steps` is exhausted."""
        transition = self.step_buffer[:, :-2].T, self.step_buffer[:, -2], self._terminated
        return EpisodeResult._make(
            (self.agent_state, np.array(self._returns, np.float32), self._steps, transition, ())
        )

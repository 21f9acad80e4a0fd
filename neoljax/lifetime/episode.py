"""One episode of a task in JAX, for a block of lanes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from neoljax.agents.base import Action, Agent, AgentState, select_by_lane
from neoljax.base import random
from neoljax.base.batching import map_lanes, reduce_max_over_batch
from neoljax.base.precision import with_full_precision
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.kernels.mapping import is_tracing_thread
from neoljax.lifetime.spec import LifetimeConfig
from neoljax.tasks.base import EnvState, Task


@stored_keys(
    time="time",
    agent_state="memory",
    env_state="world",
    reward="reward",
    alive="alive",
    episode_return="score",
    steps="steps",
    terminated="terminated",
)
class EpisodeState(NamedTuple):
    """The state of all lanes between two steps.

    Attributes:
        time: The steps since the reset.
        reward: The reward for the previous action.
        alive: 1 until the lane's episode ends, then 0.
        episode_return: The sum of the rewards, or NaN after an invalid observation or action.
        steps: The steps taken while alive.
        terminated: Whether the task, and not a time limit, ended the episode. None unless the
            agent `has_terminal_update`.
    """

    time: Int[Array, "*lanes"]
    agent_state: AgentState
    env_state: EnvState
    reward: Float[Array, "lanes"]
    alive: Int[Array, "lanes"]
    episode_return: Float[Array, "lanes"]
    steps: Int[Array, "lanes"]
    terminated: Bool[Array, "lanes"] | None


class EpisodeStart(NamedTuple):
    """The inputs of each lane's episode. `episode_index` keeps counting across lifetimes."""

    key: Key
    episode_index: Int[Array, "lanes"]
    agent_state: AgentState
    is_active: Bool[Array, "lanes"]

    @property
    def reset_key(self) -> Key:
        """The key, or the seed, with which the environment is reset."""
        return random.fold(self.key, Stream.RESET)


class EpisodeResult(NamedTuple):
    """The result of each lane's episode.

    Attributes:
        last_transition: The observation, the reward and whether the episode terminated. It may be
            None unless the agent `has_terminal_update`.
        behaviour: `Task.behaviour` of the final state.
    """

    agent_state: AgentState
    episode_return: Float[Array, "lanes"]
    steps: Int[Array, "lanes"]
    last_transition: tuple[Vector, Array, Array] | None
    behaviour: tuple[Array, ...] = ()


def vectorize_method[T](task: Task, method: Callable[..., T]) -> Callable[..., T]:
    """Return `method` of `task` as a function of all lanes, with the lanes on the last axis."""
    method = with_full_precision(method)
    return method if task.agents_per_env else map_lanes(method, is_batched=task.is_batched)


def get_observation(task: Task, env_state: EnvState) -> Vector:
    """Return each lane's observation as float32."""
    observation = vectorize_method(task, task.observe)(env_state)
    observation = tuple(observation) if isinstance(observation, list | tuple) else observation
    return jax.tree.map(lambda x: x.astype(jnp.float32), observation)


def select_action(
    agent: Agent, agent_state: AgentState, observation: Vector, reward: Array, is_alive: Array
) -> tuple[AgentState, Action, Bool[Array, "*lanes"]]:
    """Step the agent, and report the lanes whose observation is finite and action is not NaN."""
    agent_state, action, is_valid = agent.step(agent_state, observation, reward, is_alive)
    for values in jax.tree.leaves(observation):
        is_finite = jnp.abs(values) < jnp.inf
        is_valid &= is_finite.all(0) if values.ndim > 1 else is_finite
    return agent_state, action, is_valid


def reset_episode(
    agent: Agent, task: Task, start: EpisodeStart, env_state: EnvState = None
) -> EpisodeState:
    """Return the state before the first step, by default with the task's initial `env_state`."""
    if env_state is None:
        env_state = vectorize_method(task, task.init_state)(start.reset_key, start.episode_index)
    zeros = jnp.zeros_like(start.episode_index, jnp.float32)
    return EpisodeState(
        time=jnp.int32(0),
        agent_state=start.agent_state,
        env_state=env_state,
        reward=zeros,
        alive=start.is_active.astype(jnp.int32),
        episode_return=zeros,
        steps=jnp.zeros_like(start.episode_index),
        terminated=zeros > 0 if agent.has_terminal_update else None,
    )


def step_episode(
    agent: Agent, task: Task, key: Key, state: EpisodeState, is_resetting: Array | None = None
) -> EpisodeState:
    """Advance each lane by one observation, action and reward. `is_resetting` zeroes the action."""
    is_alive, observation = state.alive > 0, get_observation(task, state.env_state)

    def step_env(agent: Agent, agent_state: AgentState) -> tuple[AgentState, Array, PyTree]:
        if task.resets_activations:
            agent_state = agent.reset_activations(
                agent_state, vectorize_method(task, task.should_reset_activations)(state.env_state)
            )
        agent_state, action, is_valid = select_action(
            agent, agent_state, observation, state.reward, is_alive
        )
        if is_resetting is not None:
            action = jax.tree.map(lambda x: jnp.where(is_resetting, 0, x), action)
        env_state, reward, is_terminated, is_truncated = vectorize_method(
            task, task.compute_transition
        )(state.env_state, action, random.fold(key, state.time))
        return agent_state, reward, (is_valid, env_state, is_terminated, is_truncated)

    agent_state, reward, (is_valid, env_state, is_terminated, is_truncated) = agent.run_env_step(
        state.agent_state, is_alive, step_env
    )
    is_done = is_terminated if is_truncated is None else is_terminated | is_truncated
    if agent.has_terminal_update:
        reward, is_terminated = select_by_lane(
            is_alive, (reward, is_terminated), (state.reward, state.terminated)
        )
    # Keep the final state of a finished lane if it is read later. Shared environments end at once.
    if (task.behaviour_size or agent.has_terminal_update) and not task.agents_per_env:
        env_state = select_by_lane(is_alive, env_state, state.env_state)
    is_within_limit = jnp.where(state.time + 1 < task.step_limit, 1, 0)
    return EpisodeState(
        time=state.time + 1,
        agent_state=agent_state,
        env_state=env_state,
        reward=reward,
        alive=jnp.where(is_done, 0, jnp.where(is_valid, state.alive * is_within_limit, 0)),
        episode_return=jnp.where(
            is_alive,
            jnp.where(is_valid, state.episode_return + reward, jnp.nan),
            state.episode_return,
        ),
        steps=state.steps + state.alive,
        terminated=is_terminated if agent.has_terminal_update else None,
    )


def _is_any_lane_alive(alive: Int[Array, "lanes"]) -> Bool[Array, ""]:
    # A kernel masks a finished SIMD lane, which then does not prolong the loops within a step.
    return (alive.max() if is_tracing_thread.value else reduce_max_over_batch(alive.max())) > 0


def finish_episode(task: Task, state: EpisodeState) -> EpisodeResult:
    """Return the result of an episode, given the `state` in which every lane has ended."""
    return EpisodeResult(
        agent_state=state.agent_state,
        episode_return=state.episode_return,
        steps=state.steps,
        last_transition=None
        if state.terminated is None
        else (get_observation(task, state.env_state), state.reward, state.terminated),
        behaviour=vectorize_method(task, task.behaviour)(state.env_state),
    )


def run_episode(
    agent: Agent,
    config: LifetimeConfig,
    start: EpisodeStart,
    should_continue: Callable[[Array], Array] = _is_any_lane_alive,
) -> EpisodeResult:
    """Step until every lane has ended, which `should_continue(state.alive)` determines."""
    task = config.task
    step = functools.partial(step_episode, agent, task, start.key)

    def run_phase(phase: Array, previous: EpisodeState) -> EpisodeState:
        """Run the step that ends the reset in phase 0, and the episode in phase 1."""
        return lax.while_loop(
            lambda state: jnp.where(phase == 0, state.time == 0, should_continue(state.alive)),
            functools.partial(step, is_resetting=phase == 0),
            reset_episode(agent, task, start, previous.env_state),
        )

    create_unstepped_state = vectorize_method(task, task.create_unstepped_state)
    unstepped = create_unstepped_state(start.reset_key, start.episode_index)
    state = reset_episode(agent, task, start, unstepped)
    if unstepped is None:
        state = lax.while_loop(lambda state: should_continue(state.alive), step, state)
    else:
        state = lax.fori_loop(0, 2, run_phase, state)
    return finish_episode(task, state)

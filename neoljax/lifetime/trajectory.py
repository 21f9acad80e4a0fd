"""An episode, step by step, for recordings, for replays and for checking a task."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from neoljax.agents.base import Agent, AgentState
from neoljax.base.random import Key
from neoljax.kernels.errors import KernelError
from neoljax.kernels.rows import run_as_thread
from neoljax.lifetime.episode import (
    EpisodeResult,
    EpisodeStart,
    EpisodeState,
    finish_episode,
    get_observation,
    reset_episode,
    step_episode,
)
from neoljax.lifetime.host_episode import HostEpisode, compute_host_actions
from neoljax.lifetime.lifetime import start_episode
from neoljax.lifetime.spec import EpisodeSeeds, LifetimeConfig
from neoljax.tasks import Gymnasium, Task


class TrajectoryStep(NamedTuple):
    """The lanes after the reset or after a step. Arrays have the lanes last.

    Attributes:
        scene: The environment state of a JAX task. For Gymnasium, the first lane's frame or None.
        reward: The reward for the preceding step. Like `observation`, it is valid only for lanes
            that were alive before that step.
        get_result: Returns the result of the episode, in the last step.
    """

    scene: PyTree
    observation: Float[np.ndarray, "observations lanes"]
    reward: Float[np.ndarray, "lanes"]
    is_alive: Bool[np.ndarray, "lanes"]
    agent_state: AgentState
    get_result: Callable[[], EpisodeResult]


_MAX_CHUNK_STEPS, _MAX_CHUNK_BYTES = 128, 2**23  # of the states that one call returns
_jit_compute_actions, _jit_finish_episode = jax.jit(compute_host_actions), jax.jit(finish_episode)


def _call_as_thread[T](function: Callable[..., T], *arguments: PyTree) -> T:
    """Call `function`, under `enable_kernels(True)` as a kernel, to round as an executor does."""
    try:
        return run_as_thread(function)(*arguments)
    except KernelError:  # the state has a typed key, or more arrays than a kernel can return
        return function(*arguments)


jit_start_episode = jax.jit(functools.partial(_call_as_thread, start_episode))
_jit_reset_episode = jax.jit(functools.partial(_call_as_thread, reset_episode))


@jax.jit
def _run_chunk(
    agent: Agent, task: Task, key: Key, state: EpisodeState
) -> tuple[EpisodeState, tuple[EpisodeState, Array]]:
    """Return the state after some steps, and the stacked states and observations before each."""

    def run_step(state: EpisodeState, _: None) -> tuple[EpisodeState, tuple[EpisodeState, Array]]:
        step = functools.partial(_call_as_thread, step_episode, agent, task, key)
        observation = jnp.asarray(get_observation(task, state.env_state))
        return lax.cond(state.alive.any(), step, lambda x: x, state), (state, observation)

    state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    length = min(_MAX_CHUNK_STEPS, 1 + _MAX_CHUNK_BYTES // state_bytes)
    return lax.scan(run_step, state, length=length)


def _iterate_in_jax(agent: Agent, task: Task, start: EpisodeStart) -> Iterator[TrajectoryStep]:
    next_state = _jit_reset_episode(agent, task, start)
    while True:
        next_state, chunk = _run_chunk(agent, task, start.key, next_state)
        leaves, structure = jax.tree.flatten(jax.device_get(chunk))
        for row in zip(*leaves, strict=True):
            state, observation = jax.tree.unflatten(structure, row)
            is_alive = state.alive > 0
            get_result = functools.partial(_jit_finish_episode, task, state)
            yield TrajectoryStep(
                state.env_state, observation, state.reward, is_alive, state.agent_state, get_result
            )
            if not is_alive.any():
                return


def _iterate_on_host(
    agent: Agent, task: Gymnasium, start: EpisodeStart, render_every: int
) -> Iterator[TrajectoryStep]:
    options = {"render_mode": "rgb_array"} if render_every else {}
    seeds = dict(enumerate(start.reset_key.tolist()))
    episode = HostEpisode(start.agent_state, len(seeds), task.observations.size)
    with contextlib.ExitStack() as stack:
        build_env = task.create_flat_factory()
        envs = {lane: stack.enter_context(build_env(**options)) for lane in seeds}
        steps = episode.iterate_steps(
            envs, seeds, functools.partial(_jit_compute_actions, agent), task.step_limit
        )
        for time, _ in enumerate(steps):
            frame = envs[0].render() if render_every and time % render_every == 0 else None
            fields = episode.step_buffer.T.copy()
            observation, reward, is_alive = fields[:-2], fields[-2], fields[-1] > 0
            yield TrajectoryStep(
                frame, observation, reward, is_alive, episode.agent_state, episode.get_result
            )


def iterate_episode(
    agent: Agent, task: Task, start: EpisodeStart, *, render_every: int = 0
) -> Iterator[TrajectoryStep]:
    """Yield the states of the episode that begins with `start`. See `iterate_trajectory`."""
    agent, device_task = jax.device_put((agent, task))
    if task.execution_mode == "host":
        return _iterate_on_host(agent, cast(Gymnasium, task), start, render_every)
    return _iterate_in_jax(agent, device_task, start)


def iterate_trajectory(
    agent: Agent, task: Task, seeds: EpisodeSeeds, *, render_every: int = 0
) -> Iterator[TrajectoryStep]:
    """Yield the states of the first episode that training would run, until every lane has ended.

    Args:
        agent: One individual per lane.
        task: A JAX task or a Gymnasium task.
        seeds: Determines each lane's episode.
        render_every: For Gymnasium, the steps between frames, or 0 for no frames.
    """
    start = jit_start_episode(agent, LifetimeConfig(task, 1, False), seeds, 0)
    return iterate_episode(agent, task, start, render_every=render_every)

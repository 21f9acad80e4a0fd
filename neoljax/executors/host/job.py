"""One episode of a block of Python environments, as a worker process runs it."""

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from neoljax.executors.host.native import COMPILER_OPTIONS
from neoljax.executors.host.payload import Payload
from neoljax.executors.host.workers import Watchdog
from neoljax.lifetime.episode import EpisodeResult
from neoljax.lifetime.host_episode import HostEpisode


class Job(NamedTuple):
    """What a worker needs for one episode.

    Attributes:
        program_digest: Identifies the exported `compute_host_actions`.
        serialized_program: That program, or None if the worker already has it.
        payload: The pickled function that builds an environment.
        seeds: The seed of each active lane.
    """

    program_digest: str
    serialized_program: bytes | None
    payload: Payload
    reuses_envs: bool
    lane_count: int
    observation_size: int
    step_limit: int
    timeout: float
    agent_leaves: list[np.ndarray]
    agent_state_leaves: list[np.ndarray]
    seeds: dict[int, int]


_programs: dict[str, Callable] = {}


# Loading a payload assigns globals that another may share, so only the latest stays valid.
_load_factory = functools.lru_cache(maxsize=1)(Payload.load_factory)


@functools.lru_cache(maxsize=4)
def _get_idle_envs(payload: Payload) -> list:
    return []


def run_job(job: Job) -> EpisodeResult:
    """Run the episode. The result's `agent_state` is a list of leaves."""
    if job.serialized_program:
        _programs[job.program_digest] = jax.jit(
            jax.export.deserialize(bytearray(job.serialized_program)).call,
            donate_argnums=1,
            compiler_options=COMPILER_OPTIONS,
        )
    agent, agent_state = jax.device_put((job.agent_leaves, job.agent_state_leaves))
    compute_actions = functools.partial(_programs[job.program_digest], agent)
    report_progress = Watchdog(job.timeout).reset_timer
    episode = HostEpisode(agent_state, job.lane_count, job.observation_size, report_progress)
    if job.serialized_program:  # compile before the watchdog starts
        compute_actions([jnp.array(x) for x in job.agent_state_leaves], episode.step_buffer)
    build_env, idle_envs, envs = _load_factory(job.payload), _get_idle_envs(job.payload), {}
    for lane in job.seeds:
        report_progress()
        envs[lane] = idle_envs.pop() if idle_envs else build_env()
    collections.deque(
        episode.iterate_steps(envs, job.seeds, compute_actions, job.step_limit), maxlen=0
    )
    for env in envs.values():
        report_progress()
        idle_envs.append(env) if job.reuses_envs else env.close()
    return jax.device_get(episode.get_result())

"""Validation of a task's array shapes against its declared spaces, without compiling."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.precision import with_full_precision
from neoljax.base.random import Key
from neoljax.base.spaces import MAX_SPACE_SIZE, Box, Discrete, Vector
from neoljax.base.tracing import wrap_user_errors
from neoljax.kernels.mapping import is_tracing_thread
from neoljax.tasks.base import Task

_MAX_AGENT_COUNT = 1024
_FirstStep = tuple[Vector, Array, Array, tuple[Array, ...]]


def run_first_step(task: Task, actions: Box | Discrete, key: Key, episode: Array) -> _FirstStep:
    """Reset and step `task`, and return the observation, reward, done flag and descriptors."""
    name = type(task).__name__
    action = episode if isinstance(actions, Discrete) else (jnp.float32(episode),) * actions.size
    with wrap_user_errors(f"{name}.reset"):
        state = task.init_state(key, episode)
    with wrap_user_errors(f"{name}.step"):
        state, reward, done = task.advance_state(state, action, key)
    with wrap_user_errors(f"{name}.observe"):
        observation = task.observe(state)
    with wrap_user_errors(f"{name}.behaviour"):
        return observation, reward, done, task.behaviour(state)


def _get_agent_shape(task: Task) -> tuple[int, ...]:
    return (task.agents_per_env,) if task.agents_per_env else ()


@jax.jit(static_argnames="actions")  # only so that `eval_shape` caches the trace
def _trace_first_step(task: Task, actions: Box | Discrete) -> _FirstStep:
    # These settings are part of jit's cache key, so a kernel reuses the traces of jitted functions.
    key, episode = (jnp.zeros(_get_agent_shape(task), x) for x in (jnp.uint32, jnp.int32))
    with is_tracing_thread(True):
        return with_full_precision(run_first_step)(task, actions, key, episode)


def _check_spaces(task: Task) -> None:
    name = type(task).__name__
    for attribute, allowed_types in (("observations", (Box,)), ("actions", (Box, Discrete))):
        with wrap_user_errors(f"{name}.{attribute}"):
            space = getattr(task, attribute)
        if not isinstance(space, allowed_types) or space.size < 1:
            expected = " or ".join(f"nj.tasks.{cls.__name__}" for cls in allowed_types)
            raise UsageError(f"{name}.{attribute} must be a non-empty {expected}, not {space!r}.")
        validate_number(f"The size of {name}.{attribute}", space.size, int, 1, MAX_SPACE_SIZE)
    with wrap_user_errors(f"{name}.step_limit"):
        validate_number(f"{name}.step_limit", task.step_limit, int, 1)
    if task.match_count:
        validate_number(f"{name}.agents_per_env", task.agents_per_env, int, 2, _MAX_AGENT_COUNT)


def _check_agent_axes(name: str, agent_shape: tuple[int, ...], step: _FirstStep) -> None:
    roles = "an observation", "a reward", "a done flag", "a descriptor"
    for role, values in zip(roles, step, strict=True):
        for value in jax.tree.leaves(values):
            if value.shape[-1:] != agent_shape:
                raise UsageError(
                    f"{name} has agents_per_env={agent_shape[0]}, but returns {role} of shape "
                    f"{value.shape}. Give it a last axis with one entry for each agent."
                )


def check_task_shapes(task: Task) -> None:
    """Raise `UsageError` unless `task` has valid spaces and settings, and results that match."""
    _check_spaces(task)
    task.check()
    if task.resolve_for_platform("cpu").execution_mode != "jax":
        return
    name, expected_size = type(task).__name__, task.observations.size
    with wrap_user_errors(name):
        observation, reward, done, descriptors = _trace_first_step.eval_shape(task, task.actions)
    if isinstance(observation, tuple | list):
        shape = (len(observation), *max(map(np.shape, observation), default=()))
    else:
        shape = np.shape(observation)
    if agent_shape := _get_agent_shape(task):
        _check_agent_axes(name, agent_shape, (observation, reward, done, descriptors))
    if shape != (expected_size, *agent_shape):
        raise UsageError(
            f"{name} declares {expected_size} observations, but `observe` returns shape {shape}. "
            f"Return {expected_size} {'arrays' if agent_shape else 'scalars'}, or change "
            "`observations`."
        )
    if reward.shape != agent_shape or done.shape != agent_shape or done.dtype != bool:
        raise UsageError(
            f"{name}.step must return a scalar reward and a scalar boolean done flag, not a reward "
            f"of shape {reward.shape} and a {done.dtype} flag of shape {done.shape}."
        )
    if len(descriptors) != task.behaviour_size:
        raise UsageError(
            f"{name} has behaviour_size {task.behaviour_size}, but `behaviour` returns "
            f"{len(descriptors)} values. Make them equal."
        )

"""Diagnosis of a task by running it with random actions."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np

from neoljax.agents.random_agent import RandomAgent
from neoljax.base.errors import UsageError
from neoljax.base.platforms import get_default_platform
from neoljax.base.precision import with_single_precision
from neoljax.base.spaces import OutputMap
from neoljax.base.tracing import wrap_user_errors
from neoljax.executors import registry
from neoljax.executors.base import DeviceSpec
from neoljax.experiment import generation
from neoljax.experiment.components import resolve_component
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.growth import compute_state_shapes
from neoljax.experiment.identity import compute_identities
from neoljax.experiment.normalized_inputs import select_normalized_inputs
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.lifetime.trajectory import iterate_trajectory
from neoljax.rules import Static
from neoljax.tasks import Task, get_task_name

_EPISODE_COUNT, _MAX_STEPS = 8, 1000
_SATURATION_THRESHOLD = 20  # an input of larger magnitude saturates an initial network


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """The result of `check_task` for a task that can run.

    Attributes:
        executor: The name of the executor that `auto` selects.
        remarks: Problems that may slow a run down or prevent progress.
    """

    executor: str
    remarks: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join([f"The task runs, on the {self.executor} executor.", *self.remarks])


def _run_random_episodes(task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the observations and rewards of all steps taken, and the return of each episode."""
    agent = RandomAgent(Static(), task.observations, task.actions, False, OutputMap())
    seeds = EpisodeSeeds.broadcast_seeds(task.agents_per_env or _EPISODE_COUNT, 0, 0)
    if not task.agents_per_env:
        seeds = seeds._replace(lifetime_index=jnp.arange(_EPISODE_COUNT))
    with wrap_user_errors(f"The task {get_task_name(task)}"):
        snapshots = list(itertools.islice(iterate_trajectory(agent, task, seeds), _MAX_STEPS + 1))
    is_alive = np.array([x.is_alive for x in snapshots[:-1]])
    observations = np.array([x.observation.T for x in snapshots[:-1]])
    rewards = np.where(is_alive, [x.reward for x in snapshots[1:]], 0)
    return observations[is_alive], rewards[is_alive], rewards.sum(0)


def _collect_remarks(experiment: Experiment) -> list[str]:
    """Return the problems that random episodes show. Raise `UsageError` for non-finite values."""
    task, space = experiment.task.resolve_for_platform(None), experiment.task.observations
    (observations, rewards, returns), remarks = _run_random_episodes(task), []
    for _, index in np.argwhere(~np.isfinite(observations))[:1]:
        raise UsageError(
            f"Observation {index} becomes NaN or infinite under random actions. Check the "
            "task for division by zero and overflow."
        )
    if not np.isfinite(rewards).all():
        raise UsageError(
            "The reward becomes NaN or infinite under random actions. Check the task for "
            "division by zero and overflow."
        )
    if task.execution_mode == "host" and not np.array_equal(
        observations, _run_random_episodes(task)[0]
    ):
        remarks.append(
            "The same seed and actions produced a different episode, so runs cannot be repeated."
        )
    low, high = observations.min(0), observations.max(0)
    tolerance = 1e-5 * np.maximum(np.abs(low), np.abs(high))
    is_outside = (low + tolerance < space.low) | (high - tolerance > space.high)
    for index in np.flatnonzero(is_outside)[:3]:
        remarks.append(
            f"Observation {index} spans {low[index]:.4g} to {high[index]:.4g}, outside its "
            f"declared {space.low[index]:.4g} to {space.high[index]:.4g}."
        )
    inputs = (
        space.normalize_values(jnp.asarray(observations.T))
        if experiment.schema.spec.scale_inputs
        else observations.T
    )
    is_saturating = np.abs(np.asarray(inputs)).max(1) > _SATURATION_THRESHOLD
    is_saturating[list(select_normalized_inputs(experiment))] = False
    for index in np.flatnonzero(is_saturating)[:3]:
        remarks.append(
            f"Input {index} exceeds ±{_SATURATION_THRESHOLD}, which saturates nodes. "
            "Declare its bounds in `observations`."
        )
    if np.ptp(returns) == 0:
        remarks.append(
            f"{len(returns)} random episodes all returned {returns[0]:.4g}, so early "
            "generations may have nothing to select on."
        )
    return remarks


@with_single_precision
def check_task(task: object) -> Diagnosis:
    """Validate a task, and run 8 episodes of up to 1,000 steps with random actions.

    For a `Fitness` task, evaluate the first generation instead.

    Args:
        task: A task, its name, a gymnax or Gymnasium environment, or an `Experiment`.

    Returns:
        The executor that a run would use, and remarks on likely problems.

    Raises:
        UsageError: If the task cannot run, or its observations or rewards are not finite.
    """
    task = resolve_component("task", task)
    experiment = validate_experiment(task if isinstance(task, Experiment) else Experiment(task))
    compute_identities(experiment)  # which discards stale programs
    genomes = generation.ask(
        compute_state_shapes(experiment, choose_initial_capacity(experiment.schema, 1))
    )
    devices = DeviceSpec(get_default_platform())
    executor, note = registry.select_executor("auto", experiment.evaluation_spec, genomes, devices)
    remarks = [note] if note else []
    if experiment.task.execution_mode != "function":
        return Diagnosis(executor.name, (*remarks, *_collect_remarks(experiment)))
    fitness = np.asarray(generation.evaluate(experiment, generation.init(experiment)).fitness)
    if not np.isfinite(fitness).any():
        raise generation.make_invalid_generation_error(0)
    if np.nanmin(fitness) == np.nanmax(fitness):
        remarks.append("Every initial genome has the same fitness.")
    return Diagnosis(executor.name, tuple(remarks))

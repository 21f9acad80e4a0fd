"""Records the states, rewards and weights of one episode."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.base.streams import Stream
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.individual import Individual
from neoljax.interactive.matches import stack_genomes
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.lifetime.trajectory import iterate_trajectory

MAX_RECORDED_STEPS = 2000
_MAX_RECORDED_WEIGHTS = 256  # for an indirect encoding, whose network may have a million


class Recording(NamedTuple):
    """An episode, with one entry for the initial state and one after each step.

    Attributes:
        scenes: Environment states, or Gymnasium frames, which are None at unrendered steps.
        returns: The cumulative reward, of shape (steps + 1,). In a match, the first agent's.
        weights: Shape (steps + 1, connections). Empty for a shared environment.
        is_complete: Whether the episode ended within the recording.
    """

    scenes: tuple[object, ...]
    returns: np.ndarray
    weights: np.ndarray
    is_complete: bool


def _create_seeds(seed: int, lane_count: int) -> EpisodeSeeds:
    return EpisodeSeeds.broadcast_seeds(
        lane_count, random.fold(validate_seed(seed), Stream.TRAJECTORY), 0
    )


@with_single_precision
def record_shared_episode(individuals: Sequence[Individual], seed: int = 0) -> Recording:
    """Record a shared environment whose agents cycle through `individuals`, without evolution."""
    spec = individuals[0].cell.require_experiment().evaluation_spec
    task, stacked = spec.lifetime.task, stack_genomes(individuals, spec)
    express = jax.jit(lambda decoder, genomes: decoder.express_genomes(genomes, unroll_factor=1)[0])
    agent = express(spec.decoder, stacked[np.arange(task.agents_per_env) % len(individuals)])
    snapshots = iterate_trajectory(agent, task, _create_seeds(seed, task.agents_per_env))
    rows = [
        (
            snapshot.scene,
            snapshot.reward[0] if task.match_count else snapshot.reward.mean(),
            snapshot.is_alive,
        )
        for snapshot in itertools.islice(snapshots, MAX_RECORDED_STEPS + 1)
    ]
    scenes, rewards, is_alive = zip(*rows, strict=True)
    return Recording(scenes, np.cumsum(rewards), np.zeros(0), not is_alive[-1].any())


@with_single_precision
def record_episode(
    individual: Individual,
    seed: int = 0,
    *,
    render_every: int = 0,
    max_steps: int = MAX_RECORDED_STEPS,
) -> Recording:
    """Record at most `max_steps` steps. Gymnasium renders every `render_every` steps, if not 0."""
    task = individual.cell.require_experiment().task.resolve_for_platform(None)
    policy, settings, rows = individual.start(seed), individual.cell.settings, []
    if task.execution_mode not in ("jax", "host"):
        raise UsageError(
            f"task={settings['task']} has no episodes to record. For a custom task, name its "
            "module with --import, or in Python pass parts=[...]."
        )
    is_direct = settings["encoding"] == "direct"
    stride = 1 if is_direct else 1 + policy.weights.size // _MAX_RECORDED_WEIGHTS
    # In a match, the network plays its copies, and the first lane is recorded.
    agent, lane_count = individual.as_jax().agent, task.agents_per_env if task.match_count else 1
    if task.match_count:
        lane_arrays = jax.tree.map(lambda x: x.repeat(lane_count, -1), agent.lane_arrays)
        agent = agent.replace_lane_arrays(lane_arrays)
    seeds = _create_seeds(seed, lane_count)
    snapshots = iterate_trajectory(agent, task, seeds, render_every=render_every)
    for snapshot in itertools.islice(snapshots, max_steps + 1):
        scene = snapshot.scene
        if task.execution_mode != "host" and not task.agents_per_env:
            scene = jax.tree.map(lambda x: x[..., 0], scene)
        agent_state = snapshot.agent_state
        if task.match_count:
            agent_state = jax.tree.map(lambda x: x[..., :1], agent_state)
        weights = policy.read_weights(agent_state)[::stride].copy()
        rows.append((scene, float(snapshot.reward[0]), weights))
    scenes, rewards, weights = zip(*rows, strict=True)
    return Recording(scenes, np.cumsum(rewards), np.array(weights), not snapshot.is_alive[0])

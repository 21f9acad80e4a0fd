"""Particle trajectories and figures for the task `weapons`."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from matplotlib.figure import Figure

from neoljax.agents.policy import Policy
from neoljax.analysis.style import NotebookFigure, use_report_style
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.experiment.individual import express_genome
from neoljax.genome.capacity import choose_capacity
from neoljax.interactive.networks import resolve_network
from neoljax.tasks.weapons import FRAME_COUNT, MAX_DISPLACEMENT, PARTICLE_COUNT, Weapons

MAX_GALLERY_SIZE, _MAX_COLUMN_COUNT = 64, 4


@jax.jit
def _simulate_shot(task: Weapons, policy: Policy) -> Array:
    def step_particle(carry: tuple, _: None) -> tuple[tuple, Array]:
        agent_state, action = policy.step(carry[0], jnp.stack(task.observe(carry[1])))
        particle = task.step(carry[1], action, jnp.uint32(0))[0]
        return (agent_state, particle), jnp.stack(particle)

    def simulate_particle(episode_index: Array) -> Array:
        initial_carry = policy.init(), task.init_state(jnp.uint32(0), episode_index)
        return jax.lax.scan(step_particle, initial_carry, length=FRAME_COUNT)[1]

    return jax.vmap(simulate_particle)(jnp.arange(PARTICLE_COUNT))


@with_single_precision
def trails(weapon: object) -> Float[np.ndarray, "particles frames 5"]:
    """Simulate one shot of a weapon.

    Args:
        weapon: An item of `nj.Content`, an `Individual`, or a `Run` (its champion).

    Returns:
        Each particle's x, z, red, green and blue in each frame, of shape (particles, frames, 5).

    Raises:
        UsageError: If the network's task is not `weapons`.
    """
    network = resolve_network(getattr(weapon, "network", weapon))
    experiment, genome = network.cell.require_experiment(), network.to_arrays()
    if not isinstance(experiment.task, Weapons):
        raise UsageError(
            "Only a network of the task weapons can be fired, but "
            f"task={network.cell.settings['task']}."
        )
    # Genomes of similar size get the same capacity, and share one compiled program.
    genome = genome.resize(choose_capacity(experiment.schema, genome.capacity, (0, 0)))
    policy = express_genome(experiment.evaluation_spec.decoder, genome)[0]
    return np.asarray(_simulate_shot(experiment.task, policy))


@use_report_style
def gallery(weapons: Iterable[object]) -> Figure:
    """Draw one shot of each weapon, in a grid of at most 4 columns.

    Args:
        weapons: From 1 to 64 weapons, each as for `trails`.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If the number of weapons is out of range, or one has another task.
    """
    if not 0 < len(weapons := list(weapons)) <= MAX_GALLERY_SIZE:
        raise UsageError(f"A gallery shows 1 to {MAX_GALLERY_SIZE} weapons, not {len(weapons)}.")
    column_count = min(len(weapons), _MAX_COLUMN_COUNT)
    row_count = -(-len(weapons) // column_count)
    figure = NotebookFigure(figsize=(5, 5 * row_count / column_count), layout="constrained")
    for index, weapon in enumerate(weapons, 1):
        points, limits = trails(weapon).reshape(-1, 5), (-MAX_DISPLACEMENT, MAX_DISPLACEMENT)
        axes = figure.add_subplot(row_count, column_count, index, facecolor="0.15", aspect="equal")
        axes.scatter(points[:, 0], points[:, 1], c=points[:, 2:], s=24 / column_count, linewidths=0)
        axes.set(xlim=limits, ylim=limits, xticks=[], yticks=[])
    return figure

"""Changes the genome capacity of a run's state on the host, without changing any result."""

import functools
from dataclasses import replace
from typing import cast

import jax
import numpy as np
from jaxtyping import Array, Bool

from neoljax.base.code_caches import register_cache
from neoljax.base.precision import with_single_precision
from neoljax.executors.base import configure_default_reproduction
from neoljax.executors.compilation import convert_leaves_to_arrays, describe_shapes
from neoljax.executors.program_cache import cache_trace_result
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.generation import ask, initialize_state
from neoljax.experiment.state import RunState, SearchSpec
from neoljax.genome.capacity import choose_capacity
from neoljax.search import growth as search_growth
from neoljax.search.steady_state.rounds import SteadyStateSearchState


@with_single_precision
def needs_growth(experiment: Experiment, state: RunState) -> Bool[Array, ""]:
    """Return whether `grow` must be called before the next generation.

    It can be traced. If growth is skipped, `stats.blocked` counts the mutations that are dropped.

    Args:
        experiment: The experiment that `state` belongs to.
        state: The current state.

    Returns:
        A boolean scalar: true if a genome is near capacity, or the gene ids need renumbering.
    """
    return search_growth.needs_growth(state.search, experiment.schema)


def _trace_state_shapes(search_spec: SearchSpec, capacity: tuple[int, int]) -> RunState:
    with configure_default_reproduction():  # so that most runs reuse this trace
        return initialize_state.eval_shape(search_spec, np.uint32(0), gene_capacity=capacity)


@register_cache
@functools.lru_cache(maxsize=64)
def _load_state_shapes(
    structure: jax.tree_util.PyTreeDef, leaves: tuple, capacity: tuple[int, int]
) -> RunState:
    return cache_trace_result(_trace_state_shapes, structure.unflatten(leaves), capacity=capacity)


def compute_state_shapes(experiment: Experiment, capacity: tuple[int, int]) -> RunState:
    """Return the shapes and dtypes of a state at `capacity`, without allocating it."""
    search_spec = convert_leaves_to_arrays(SearchSpec.from_experiment(experiment))
    leaves, structure = jax.tree.flatten(describe_shapes(search_spec, None))
    return _load_state_shapes(structure, tuple(leaves), capacity)


def resize_genomes(state: RunState, capacity: tuple[int, int]) -> RunState:
    """Return `state` on the host, with every genome at `capacity`. All genes must fit."""
    state = search_growth.map_genome_batches(
        lambda genomes: genomes.resize(capacity), jax.device_get(state)
    )
    return replace(state, search=search_growth.renumber_ids(state.search))


def get_max_genome_size(state: RunState) -> tuple[int, int]:
    """Return the largest node count and connection count of any genome in a state on the host."""
    batches = search_growth.find_genome_batches(state)
    return (
        max(int(genomes.nodes.count.max()) for genomes in batches),
        max(int(genomes.links.count.max()) for genomes in batches),
    )


def _resize_array(array: np.ndarray, template: jax.ShapeDtypeStruct) -> np.ndarray:
    """Truncate or zero-pad each axis to the shape of `template`. Only padding is truncated."""
    array = array[tuple(map(slice, template.shape))]
    return np.pad(array, [(0, width) for width in np.subtract(template.shape, array.shape)])


def resize_state(experiment: Experiment, state: RunState, capacity: tuple[int, int]) -> RunState:
    """Apply `resize_genomes`, and also resize the agent states of a steady-state search."""
    state = resize_genomes(state, capacity)
    if not experiment.search.is_steady_state:
        return state
    episodes = cast(SteadyStateSearchState, state.search).episodes
    shapes = cast(SteadyStateSearchState, compute_state_shapes(experiment, capacity).search)
    agent_state = jax.tree.map(
        _resize_array, episodes.state.agent_state, shapes.episodes.state.agent_state
    )
    episodes = episodes._replace(state=episodes.state._replace(agent_state=agent_state))
    return replace(state, search=state.search.replace(episodes=episodes))


@with_single_precision
def grow(experiment: Experiment, state: RunState) -> RunState:
    """Enlarge the genome arrays of a run. It runs outside `jit`, and changes no result.

    Args:
        experiment: The experiment that `state` belongs to.
        state: The state of a single run, normally one for which `needs_growth` is true.

    Returns:
        The same state in NumPy arrays with spare capacity. A new capacity recompiles each
        jitted function that takes the state.
    """
    state = jax.device_get(state)
    capacity = choose_capacity(experiment.schema, get_max_genome_size(state), ask(state).capacity)
    return resize_state(experiment, state, capacity)

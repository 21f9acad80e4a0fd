"""Finds the traced settings that a generation reads, from the data flow of its jaxpr."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from neoljax.base.code_caches import register_cache
from neoljax.base.random import Key
from neoljax.executors.compilation import convert_leaves_to_arrays, describe_shapes
from neoljax.executors.portable import PortableExecutor
from neoljax.executors.program_cache import cache_trace_result
from neoljax.experiment import generation
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.growth import compute_state_shapes
from neoljax.experiment.schedule_window import Specs
from neoljax.experiment.state import RunState
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.kernels.ir import flatten_jaxpr
from neoljax.kernels.mapping import enable_kernels
from neoljax.lifetime.spec import Outcome
from neoljax.search.steady_state import rounds
from neoljax.tasks import Interface
from neoljax.tasks.base import ExecutionMode, StepResult


class LeafUsage(NamedTuple):
    """Indices into the leaves of `Specs`. A task counts as read only in a steady-state search.

    Attributes:
        generation: The leaves that a generation reads.
        fitness: The leaves on which a genome's fitness depends.
    """

    generation: tuple[int, ...]
    fitness: tuple[int, ...]


class _ProbeTask(Interface):
    """Replaces a task that may be slow or impossible to trace. Its reward reads every action."""

    execution_mode: ClassVar[ExecutionMode] = "jax"
    is_differentiable = True

    def reset(self, key: Key, episode: Array) -> Array:
        return jnp.float32(episode)

    def observe(self, state: Array) -> Array:
        return jnp.full(self.observations.size, state)

    def step(self, state: Array, action: Any, key: Key) -> StepResult[Array]:
        state += jnp.asarray(action, jnp.float32).sum()
        return state, state, state > 0


def _evaluate_probe(specs: Specs, state: RunState) -> Outcome:
    spec = specs[1]
    task = _ProbeTask(spec.decoder.observations, spec.decoder.actions)
    probe_spec = replace(spec, lifetime=replace(spec.lifetime, task=task), descriptors=())
    genomes, seeds = generation.ask(state), generation.get_training_seeds(state)
    outcome = PortableExecutor().evaluate(probe_spec, genomes, seeds, "cpu")
    return outcome._replace(
        behaviour=(outcome.fitness,) * spec.lifetime.task.behaviour_size,
        descriptors=(outcome.fitness,) * len(spec.descriptors),
    )


def _run_probe_generation(specs: Specs, state: RunState) -> PyTree:
    search_spec = specs[0]
    if spec := search_spec.evaluation_spec:
        search = search_spec.steady_state_search
        population = rounds.run_round(search, state.key, spec, state.search, may_pause=False)
        return rounds.finish_round(search, spec, population)
    return generation.advance_generation(search_spec, state, _evaluate_probe(specs, state))[:2]


def _find_read_leaves(function: Callable, specs: Specs, state: RunState) -> tuple[int, ...]:
    with enable_kernels(False):  # a kernel's call would read all its operands
        block = flatten_jaxpr(jax.make_jaxpr(function)(specs, state))
    inputs, uses = block.inputs[: len(jax.tree.leaves(specs))], set(block.uses)
    return tuple(index for index, variable in enumerate(inputs) if variable in uses)


def _trace_leaf_usage(specs: Specs, state: RunState) -> LeafUsage:
    return LeafUsage(
        _find_read_leaves(_run_probe_generation, specs, state),
        _find_read_leaves(lambda *x: _evaluate_probe(*x).fitness, specs, state),
    )


@register_cache
@functools.lru_cache(maxsize=64)
def _get_usage_slot(structure: jax.tree_util.PyTreeDef) -> list[LeafUsage]:
    """Return the list that holds the usage of the specs with `structure`, once it is known."""
    return []


def find_leaf_usage(experiment: Experiment, specs: Specs) -> LeafUsage:
    """Trace one generation of `experiment`, whose specs are `specs`, without compiling."""
    if not (slot := _get_usage_slot(jax.tree.structure(specs))):
        capacity = choose_initial_capacity(experiment.schema, experiment.search.population)
        shapes = describe_shapes(convert_leaves_to_arrays(specs), None)
        state = compute_state_shapes(experiment, capacity)
        slot.append(cache_trace_result(_trace_leaf_usage, shapes, state))
    return slot[0]

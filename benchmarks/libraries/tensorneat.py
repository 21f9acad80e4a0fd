"""Runs a case in TensorNEAT, through its public classes and with its defaults."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tensorneat.algorithm.hyperneat import FullSubstrate, HyperNEAT
from tensorneat.algorithm.hyperneat.hyperneat import HyperNEATNode
from tensorneat.algorithm.neat import NEAT
from tensorneat.common import ACT
from tensorneat.genome import BiasNode, DefaultGenome
from tensorneat.pipeline import Pipeline
from tensorneat.problem.func_fit import XOR
from tensorneat.problem.rl import GymNaxEnv

from benchmarks.libraries import EPISODE_STEPS, TASKS, TEST_EPISODE_COUNT, Case, Trace
from neoljax import tasks
from neoljax.encodings.hyperneat.substrate import make_row_coordinates


class _SingleDoneFlagEnv(GymNaxEnv):
    """gymnax 1.1 reports termination and truncation separately; TensorNEAT expects one flag."""

    def env_step(self, *arguments: Any) -> tuple:
        observation, state, reward, terminated, truncated, info = super().env_step(*arguments)
        return observation, state, reward, terminated | truncated, info


def _create_problem(task_name: str) -> tuple[Any, int, int, Any]:
    """Return a task's problem, its input and output counts, and the map from outputs to action."""
    task = tasks.create_task(task_name)
    sizes = task.observations.size, task.actions.size
    if task_name == "xor":
        return XOR(), *sizes, lambda y: (y + 1) / 2
    problem = _SingleDoneFlagEnv(env_name=TASKS[task_name], max_step=task.step_limit)
    is_discrete = isinstance(task.actions, tasks.Discrete)
    return problem, *sizes, jnp.argmax if is_discrete else lambda y: y * task.actions.high[0]


def measure_case(
    case: Case, wait_for_exclusive_use: Callable[[], None] = lambda: None
) -> tuple[float, list[Trace]]:
    """Return the compile time, and a trace for each seed, timed after `wait_for_exclusive_use`."""
    problem, input_count, output_count, output_transform = _create_problem(case.task)
    genome = DefaultGenome(
        num_inputs=input_count,
        num_outputs=output_count,
        max_nodes=case.max_nodes,
        max_conns=case.max_links,
        node_gene=BiasNode(activation_options=ACT.tanh),
        output_transform=output_transform,
    )
    algorithm = NEAT(genome=genome, pop_size=case.population)
    pipeline = Pipeline(algorithm=algorithm, problem=problem)
    state, start_time = pipeline.setup(), time.perf_counter()
    step = jax.jit(pipeline.step).lower(state).compile()
    compile_seconds = time.perf_counter() - start_time

    @jax.jit
    def compute_test_fitness(state: Any, population: Any, best_index: int) -> jax.Array:
        network = algorithm.transform(state, jax.tree.map(lambda x: x[best_index], population))
        keys = jax.random.split(jax.random.PRNGKey(2**31 - 1), TEST_EPISODE_COUNT)
        return jax.vmap(lambda key: problem.evaluate(state, key, algorithm.forward, network))(
            keys
        ).mean()

    traces = [Trace() for _ in range(case.seeds)]
    for pipeline.seed, trace in enumerate(traces):
        state = pipeline.setup()
        wait_for_exclusive_use()
        for _ in range(case.generations + 1):
            start_time = time.perf_counter()
            state, population, fitness = jax.block_until_ready(step(state))
            fitness = np.asarray(fitness)
            test_best = functools.partial(compute_test_fitness, state, population, fitness.argmax())
            trace.record_generation(
                start_time, fitness.mean(), test_best if case.task == "cartpole" else float
            )
    return compile_seconds, traces


class _MaskedNode(HyperNEATNode):
    """Accepts the input mask that TensorNEAT's genomes pass and its `HyperNEATNode` lacks."""

    def forward(self, state: Any, attrs: Any, inputs: Any, is_output: Any, mask: Any) -> Any:
        return super().forward(state, attrs, jnp.where(mask, inputs, 0.0), is_output)


def time_hyperneat_generation(
    population: int, width: int, capacity: tuple[int, int], generation_count: int
) -> float:
    """Return the seconds per generation of TensorNEAT's HyperNEAT, with an input for the bias."""
    sizes = {"max_nodes": capacity[0], "max_conns": capacity[1]}
    genome = DefaultGenome(num_inputs=4, num_outputs=1, output_transform=ACT.tanh, **sizes)
    algorithm = HyperNEAT(
        substrate=FullSubstrate(
            make_row_coordinates(5, -1), make_row_coordinates(width, 0), make_row_coordinates(2, 1)
        ),
        activate_time=2,  # the fewest ticks in which an input reaches an output
        neat=NEAT(genome=genome, pop_size=population),
        activation=ACT.tanh,
        output_transform=jnp.argmax,
    )
    algorithm.hyper_genome.node_gene = _MaskedNode(jnp.sum, ACT.tanh)
    problem = _SingleDoneFlagEnv(env_name="CartPole-v1", max_step=EPISODE_STEPS)
    pipeline = Pipeline(algorithm=algorithm, problem=problem)
    step = jax.jit(pipeline.step)
    state = jax.block_until_ready(step(step(pipeline.setup())[0]))[0]
    start_time = time.perf_counter()
    for _ in range(generation_count):
        state = jax.block_until_ready(step(state))[0]
    return (time.perf_counter() - start_time) / generation_count

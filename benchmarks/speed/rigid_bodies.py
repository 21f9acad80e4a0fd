"""Time three generations on the lander and the walker, beside the tasks' own steps.

python -m benchmarks.rigid_bodies [--tasks NAME...] [--populations N...] [--without-floor]

A rate counts the training steps, and the time of the whole call with the champion's selection.
"""

import argparse
import os
import tempfile
import time

from benchmarks.matrix import SEED, time_command

from benchmarks.harness import describe_machine, measure_min_seconds, print_table, run_isolated

TASKS = "lunarlander", "bipedalwalker"
GENERATIONS = 3
_BLOCK_COUNT, _BLOCK_SIZE, _STEP_COUNT = 32, 8, 60


def _time_evolve(task: str, population: int, cache_directory: str) -> tuple[float, float, int]:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["NEOLJAX_CACHE_DIR"] = cache_directory
    import neoljax as nj

    experiment, seconds = nj.configure({"task": task, "search.population": population}), []
    for _ in range(2):
        start_time = time.perf_counter()
        run = nj.evolve(experiment, generations=GENERATIONS, seed=SEED, progress=False)
        seconds.append(time.perf_counter() - start_time)
    return seconds[0], seconds[1], run.env_steps


def _measure_step_rate(name: str) -> float:
    """Return the steps per second of random actions, with no network and no idle lane.

    The lander is in free flight for most of these steps, so its rate is an upper bound.
    """
    import jax
    import numpy as np

    import neoljax as nj
    from neoljax.kernels.mapping import map_threads
    from neoljax.kernels.simd import map_simd

    task = nj.tasks.create_task(name)

    def run_lane(key: jax.Array) -> jax.Array:
        def step_task(index: jax.Array, carry: tuple) -> tuple:
            keys = nj.random.fold(key, index, np.arange(task.actions.size))
            action = nj.random.uniform(keys, -1, 1)
            action = action.argmax() if isinstance(task.actions, nj.tasks.Discrete) else action
            state, reward, _ = task.step(carry[0], action, keys[0])
            return state, carry[1] + reward + sum(task.observe(state))

        return jax.lax.fori_loop(0, _STEP_COUNT, step_task, (task.reset(key, 0), np.float32(0)))[1]

    keys = np.arange(_BLOCK_COUNT * _BLOCK_SIZE, dtype=np.uint32).reshape(-1, _BLOCK_SIZE)
    run_blocks = jax.jit(map_threads(map_simd(run_lane), 0))
    return keys.size * _STEP_COUNT / measure_min_seconds(run_blocks, keys)


def measure_evolution(task: str, population: int) -> dict[str, str]:
    """Time a run twice in one process, and then by command with the programs cached."""
    with tempfile.TemporaryDirectory() as cache_directory:
        (first_seconds, repeat_seconds, steps), _ = run_isolated(
            _time_evolve, task, population, cache_directory
        )
        flags = f"--population={population}", f"--generations={GENERATIONS}", f"--seed={SEED}"
        command_seconds = time_command("run", task, *flags, cache_directory=cache_directory)
    return {
        "Task": task,
        "Population": f"{population:,}",
        "First s": f"{first_seconds:.1f}",
        "Again s": f"{repeat_seconds:.2f}",
        "Command s": f"{command_seconds:.1f}",
        "M steps/s": f"{steps / repeat_seconds / 1e6:.2g}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--populations", nargs="*", default=(90, 1500), type=int)
    parser.add_argument("--without-floor", action="store_true", help="required for release 0.1.0")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(
        measure_evolution(task, population)
        for task in arguments.tasks
        for population in arguments.populations
    )
    if not arguments.without_floor:
        rates = ((task, run_isolated(_measure_step_rate, task)[0]) for task in arguments.tasks)
        print_table({"Task alone": task, "M steps/s": f"{x / 1e6:.2g}"} for task, x in rates)

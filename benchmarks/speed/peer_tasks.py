"""Time generations against TensorNEAT on the tasks other than CartPole that both can run."""

import argparse

from benchmarks.peers import measure_library

from benchmarks.harness import describe_machine, measure_min_seconds, print_table, run_isolated
from benchmarks.libraries import TASKS, Case

POPULATION = 1024


def _time_task_alone(name: str) -> float:
    """Time one episode for each genome, without a network, in blocks on all cores."""
    import jax
    import numpy as np

    import neoljax as nj
    from neoljax.executors.cpu import BLOCK_SIZE
    from neoljax.kernels.mapping import map_threads
    from neoljax.kernels.simd import map_simd

    task = nj.tasks.create_task(name)

    def run_episode(key: jax.Array) -> object:
        def step(step_index: jax.Array, carry: tuple) -> tuple:
            env_state, observation, total = carry
            # Push along the last velocity, as solutions do.
            force = jax.numpy.tanh(observation[-1] * 100)
            action = task.actions.decode_outputs((-force, 0 * force, force)[-task.actions.size :])
            step_key = nj.random.fold(key, step_index)
            env_state, reward, is_done = task.advance_state(env_state, action, step_key)
            return env_state, task.observe(env_state), total + reward + is_done

        env_state = task.init_state(key, np.int32(0))
        carry = env_state, task.observe(env_state), np.float32(0)
        return jax.lax.fori_loop(0, task.step_limit, step, carry)

    run_blocks = jax.jit(map_threads(map_simd(run_episode), 0))
    keys = nj.random.fold(np.uint32(0), np.arange(POPULATION).reshape(-1, BLOCK_SIZE))
    return measure_min_seconds(run_blocks, keys)


def compare_libraries(task: str, capacities: list[str]) -> dict[str, str]:
    """Compare generations 1 to 5 of one seed, as TensorNEAT takes seconds for each."""
    cells = {"Task": task}
    for capacity in capacities:
        max_nodes, max_connections = map(int, capacity.split("/"))
        case = Case(POPULATION, max_nodes, max_connections, seeds=1, generations=5, task=task)
        peer_seconds, neoljax_seconds = (
            measure_library(x, case)["seconds_per_generation"] for x in ("tensorneat", "neoljax")
        )
        cells[f"{max_nodes}/{max_connections}: TensorNEAT, neoljax ms"] = (
            f"{1e3 * peer_seconds:,.0f}, {1e3 * neoljax_seconds:.1f}"
        )
        cells[f"Speed-up at {max_nodes}/{max_connections}"] = (
            f"{peer_seconds / neoljax_seconds:.0f}x"
        )
    return cells | {
        "The task's own steps, ms": f"{1e3 * run_isolated(_time_task_alone, task)[0]:.1f}"
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS)[1:], metavar="TASK")
    parser.add_argument("--capacity", nargs="+", default=["16/32", "50/100"], metavar="NODES/LINKS")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(compare_libraries(task, arguments.capacity) for task in arguments.tasks)

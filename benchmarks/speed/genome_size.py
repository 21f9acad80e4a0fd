"""Measure genome size and time per generation in long runs, with and without the size limit."""

import argparse

import numpy as np

import neoljax as nj
from benchmarks.harness import describe_machine, print_table

# Fitness ties exactly on CartPole, nearly on XOR, and is noisy on MountainCar.
TASKS = ("cartpole", "xor", "mountaincar")


def measure_case(task: str, is_limited: bool, generations: int, seeds: range) -> dict[str, str]:
    """Run each seed, and report the last generation's mean sizes."""
    experiment = nj.configure({"task": task})
    if not is_limited and "search.limit_size" in experiment.settings:
        experiment = experiment.with_settings({"search.limit_size": False})
    runs = [nj.evolve(experiment, generations=generations, seed=seed) for seed in seeds]
    hidden_counts, connection_counts = (
        [run.history[name][-1] for run in runs] for name in ("hidden", "links")
    )
    return {
        "Task": task,
        "Generations": f"{generations:,}",
        "Size limit": "on" if experiment.settings.get("search.limit_size") else "off",
        "Hidden nodes: median, max": f"{np.median(hidden_counts):.0f}, {max(hidden_counts):.0f}",
        "Enabled links: median": f"{np.median(connection_counts):.0f}",
        "Fresh fitness: median": f"{np.median([run.fresh_fitness for run in runs]):.5g}",
        "ms/generation": f"{1e3 * np.median([run.run_seconds for run in runs]) / generations:.2f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--generations", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--limit", nargs="+", choices=("on", "off"), default=["on", "off"])
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(
        measure_case(task, limit == "on", generations, range(arguments.seeds))
        for task in arguments.tasks
        for generations in arguments.generations
        for limit in arguments.limit
    )

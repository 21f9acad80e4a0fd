"""Measure how reliably and how early the defaults and the presets solve each task."""

import argparse

import numpy as np

import neoljax as nj
from benchmarks.harness import describe_machine, print_table

# Task, preset, target and the generation limit.
CASES = [
    ("xor", None, 3.9, 300),
    ("xor", "neat-python", 3.9, 300),
    (
        "xor",
        "neat-2002",
        12.25,
        300,
    ),  # errors that sum to under 0.5 are each below the decision threshold
    ("cartpole", None, 475, 100),
    ("cartpole-no-velocity", None, 475, 100),
    ("mountaincar", None, -110, 100),
    ("mountaincar-continuous", None, 90, 100),
    ("gymnax:Acrobot-v1", None, -100, 100),
]


def measure_case(
    task: str, preset: str | None, target: float, generations: int, seed_count: int, settings: dict
) -> dict[str, str]:
    """Run each seed to the target, and again for a default run's 100 generations."""
    experiment = nj.configure({"task": task, **settings}, preset=preset)
    target_runs = [
        nj.evolve(experiment, generations=generations, target=target, seed=seed)
        for seed in range(seed_count)
    ]
    test_fitness = np.array(
        [nj.evolve(experiment, seed=seed).fresh_fitness for seed in range(seed_count)]
    )
    evaluations = np.median([run.generations for run in target_runs]) * experiment.search.population
    solved_count = sum(run.stopped_by == "target" for run in target_runs)
    return {
        "Task": task,
        "Settings": ", ".join([preset or "defaults", *(f"{x}={settings[x]}" for x in settings)]),
        "Target": f"{target:g}",
        "Reached": f"{solved_count}/{seed_count} in {generations}",
        "Median evaluations": f"{evaluations:,.0f}",
        "Fresh at 100: median, worst": f"{np.median(test_fitness):.4g}, {test_fitness.min():.4g}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--tasks", nargs="+", default=[task for task, *_ in CASES])
    parser.add_argument(
        "--compare-size-limit",
        action="store_true",
        help="run the defaults with and without search.limit_size, and skip the presets",
    )
    arguments = parser.parse_args()
    variants = [{}, {"search.limit_size": False}] if arguments.compare_size_limit else [{}]
    print(f"{describe_machine()}\n")
    print_table(
        measure_case(task, preset, *budget, arguments.seeds, settings)
        for task, preset, *budget in CASES
        if task in arguments.tasks and not (preset and arguments.compare_size_limit)
        for settings in variants
    )

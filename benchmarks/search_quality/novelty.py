"""Solve the deceptive maze by fitness, by novelty and by both, with the default NEAT."""

import argparse

import numpy as np

import neoljax as nj
from benchmarks.harness import print_table

OBJECTIVES = "fitness", "novelty", "fitness,novelty"


def measure_solve_rate(objectives: str, seed_count: int, generations: int) -> dict[str, str]:
    """Count the runs whose champion reaches the goal when it is tested again."""
    settings = {"task": "maze", "search.objectives": objectives}
    runs = nj.sweep(settings, {}, seeds=seed_count, generations=generations, target=1).runs
    fitness = np.array([run.champion.fitness for run in runs])
    lengths = np.array([len(run.history["best"]) for run in runs])[fitness == 1]
    return {
        "`search.objectives`": f"`{objectives}`",
        "Solved": f"{lengths.size} of {seed_count}",
        "Median generations to solve": f"{np.median(lengths):g}" if lengths.size else "",
        "Most": f"{lengths.max()}" if lengths.size else "",
        "Median champion fitness": f"{np.median(fitness):.3f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--generations", type=int, default=500)
    arguments = parser.parse_args()
    print_table(measure_solve_rate(x, arguments.seeds, arguments.generations) for x in OBJECTIVES)

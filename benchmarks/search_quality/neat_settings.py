"""Search at random for NEAT settings that solve the benchmarks of 2002 in fewer evaluations."""

import argparse
import itertools

import numpy as np
import pandas as pd

import neoljax as nj
from neoljax.studies.neat import BENCHMARKS, count_evaluations

CHOICES = {
    "search.add_node": (0.01, 0.03, 0.06, 0.15, 0.3),
    "search.add_link": (0.1, 0.35, 0.7),
    "search.survival": (0.03, 0.07, 0.15, 0.3),
    "search.target_species": (1, 3, 8, 16),
    "search.max_stagnation": (5, 15, 40),
    "search.new_link_scale": (0.1, 0.25, 1.0),
    "search.crossover.rate": (0.25, 0.75, 1.0),
    "genome.weight.stdev": (0.5, 1.0, 2.0),
    "genome.weight.mutate_power": (0.1, 0.3, 0.6, 1.2),
    "genome.weight.mutate_rate": (0.25, 0.5, 0.9),
    "genome.bias.stdev": (0.0, 0.1, 0.5),
    "genome.bias.mutate_power": (0.0, 0.02, 0.2),
}
# The settings that the random stage favored, also with smaller populations.
_CONNECTION_SETTINGS = {"search.add_link": 0.7, "search.new_link_scale": 1.0}
_WEIGHT_SETTINGS = _CONNECTION_SETTINGS | {
    "search.survival": 0.07,
    "genome.weight.mutate_rate": 0.25,
    "genome.weight.mutate_power": 0.8,
}
SHORTLIST = [
    {"search.population": size} | overrides
    for size, overrides in (
        (150, _CONNECTION_SETTINGS),
        (64, {}),
        (64, _CONNECTION_SETTINGS),
        (64, _WEIGHT_SETTINGS),
        (32, _WEIGHT_SETTINGS),
    )
]
TASKS = ("xor", "double-pole", "double-pole-no-velocity")
FIRST_SEED = 1000  # the study confirms on seeds from 0


def measure_evaluations(cells: list[dict], seed_count: int, max_evaluations: int) -> pd.DataFrame:
    """Return each cell's evaluations per solution on each task, with `max_evaluations` per run."""
    table = pd.DataFrame(cells)
    for task, (row, cell) in itertools.product(TASKS, enumerate(cells)):
        benchmark = BENCHMARKS[task]
        generations = max_evaluations // cell.get("search.population", 150)
        budget = {"seeds": seed_count, "generations": generations, "target": benchmark.target}
        runs = nj.sweep(benchmark.settings, [cell], seed=FIRST_SEED, **budget).runs
        solved_count = sum(run.stopped_by == "target" for run in runs)
        table.loc[row, task] = round(sum(map(count_evaluations, runs)) / max(solved_count, 0.5))
    return table


def compare_on_other_tasks(seed_count: int = 20) -> pd.DataFrame:
    """Compare the populations of 150 and 64 on other tasks, after a default run's generations."""
    other_tasks = [
        {"task": "cartpole-no-velocity"},
        {"task": "mountaincar"},
        {"task": "skinner", "rule": "abcd"},
        {"task": "tmaze", "rule": "modulated"},
    ]
    sweeps = (
        nj.sweep(settings, {"search.population": [150, 64]}, seeds=seed_count)
        for settings in other_tasks
    )
    tables = {
        settings["task"]: nj.compare(sweep)
        for settings, sweep in zip(other_tasks, sweeps, strict=True)
    }
    return pd.concat(tables)[["search.population", "left_out", "mean", "p", "verdict"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("random", "shortlist", "harm"))
    stage = parser.parse_args().stage
    if stage == "harm":
        print(compare_on_other_tasks().to_string())
    elif stage == "shortlist":
        print(
            measure_evaluations(SHORTLIST, seed_count=16, max_evaluations=24_000).to_csv(
                index=False
            )
        )
    else:
        rng = np.random.default_rng(0)
        sampled_cells = [
            {key: rng.choice(values).item() for key, values in CHOICES.items()} for _ in range(48)
        ]
        results = measure_evaluations(sampled_cells, seed_count=4, max_evaluations=9000)
        for key in CHOICES:
            print(np.exp(np.log(results[list(TASKS)]).groupby(results[key]).mean()).round(), "\n")

"""Measure the champion's test fitness and the weight change at each learning rate."""

import argparse

import numpy as np

import neoljax as nj
from benchmarks.harness import describe_machine, print_table

TASKS = ("cartpole", "cartpole-no-velocity", "mountaincar", "tmaze")
RATES = (0, 2.5e-6, 1e-4, 1e-3, 1e-2, 1e-1)


def measure_rates(task: str, rule: str, seed_count: int) -> dict[str, str]:
    """Return each rate's mean test fitness after 50 generations, and its median weight change."""
    runs = nj.sweep(
        {"task": task, "rule": rule}, {"rule.rate": RATES}, seeds=seed_count, generations=50
    ).runs
    test_fitness, weight_changes = np.reshape(
        [(run.fresh_fitness, run.history["weight_change"][-1]) for run in runs], (-1, seed_count, 2)
    ).T
    cells = zip(RATES, test_fitness.mean(0), np.median(weight_changes, 0), strict=True)
    return {"Task": task, "Rule": rule} | {
        f"{rate:g}": f"{fitness:.0f} ({float(f'{change:.1g}'):g})"
        for rate, fitness, change in cells
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seed_count = parser.parse_args().seeds
    print(f"{describe_machine()}\n")
    print_table(
        [measure_rates(task, rule, seed_count) for task in TASKS for rule in ("hebb", "oja", "bcm")]
    )

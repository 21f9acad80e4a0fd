"""The speed of the tasks that need learning, and a rule evolved on a fixed topology.

python -m benchmarks.learning
"""

import argparse
import warnings

import numpy as np

import neoljax as nj
from benchmarks.harness import describe_machine, print_table
from neoljax.runner import timing
from neoljax.studies import plasticity, reference_networks

# Five inputs, four nodes and up to 6,000 steps in a lifetime.
EQUAL_SIZE_SETTINGS = {
    "cartpole": {"genome.bias_input": True, "genome.num_hidden": 2, "episodes": 12},
    "tmaze": {"genome.num_hidden": 3},
}
FIXED_TOPOLOGY_SETTINGS = {
    f"search.{x}_{y}": 0 for x in ("add", "delete") for y in ("node", "link")
}


def measure_maze_speed() -> list[dict[str, str]]:
    """Time recurrent networks of five inputs and four nodes."""
    rows = []
    for rule in ("none", "abcd", "modulated"):
        speeds = {}
        for task, size_settings in EQUAL_SIZE_SETTINGS.items():
            common_settings = {"rule": rule, "search.population": 1024, "genome.recurrent": True}
            experiment = nj.configure(
                {"task": task} | common_settings | size_settings | FIXED_TOPOLOGY_SETTINGS
            )
            throughput = timing.measure_throughput(timing.prepare_benchmark(experiment, 100))
            speeds[task] = throughput["steps_per_second"] / 1e6
        ratio = f"{speeds['tmaze'] / speeds['cartpole']:.2f}"
        rows.append({"rule": rule} | {k: f"{x:.1f}" for k, x in speeds.items()} | {"ratio": ratio})
    return rows


def main() -> None:
    print(describe_machine(), "\nMillions of environment steps per second")
    print_table(measure_maze_speed())
    fly_experiment = nj.configure({"task": "forager"}, preset="fly")
    for audit in (True, False):
        experiment = fly_experiment.with_settings({"search.audit": audit})
        times = [nj.evolve(experiment, generations=25, seed=seed).run_seconds for seed in range(5)]
        print(f"A fly search, audit {audit}: {np.median(times):.2f} s, at most {max(times):.2f}")
    settings = plasticity.RULE_ONLY | {"search.audit": False}
    experiment = plasticity.create_rule_search(reference_networks.create_maze_learner(), settings)
    table = nj.sweep(experiment, [{}], seeds=10, generations=50).table
    print("Five genes on the wired maze learner:", table["fresh_fitness"].round(1).tolist())


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with warnings.catch_warnings(action="ignore"):
        main()

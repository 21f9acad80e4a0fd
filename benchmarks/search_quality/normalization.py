"""Compare the search quality and the speed with and without running normalization."""

import argparse
import time

import numpy as np

import neoljax as nj
from benchmarks.harness import describe_machine, print_table


class UnscaledCartPole(nj.tasks.CartPole):
    """CartPole in other units, without bounds: millimeters from 10 m away, and degrees."""

    observations = nj.tasks.Box.create_unbounded(4)

    def observe(self, state: nj.tasks.cartpole.CartPoleState) -> tuple:
        position, velocity, angle, angular_velocity = super().observe(state)
        return 1e4 + 1e3 * position, 1e3 * velocity, 57.3 * angle, 57.3 * angular_velocity


# The settings, and the fitness at which a run stops.
CASES = {
    "cartpole": ({"task": "cartpole"}, 475),
    "cartpole-es": ({"task": "cartpole", "search": "es"}, 475),
    "cartpole-unscaled": ({"task": UnscaledCartPole()}, 475),
    "cartpole-shifting": ({"task": "cartpole-shifting"}, 475),
    "double-pole": ({"task": "double-pole", "task.max_steps": 1000}, 1000),
    "tmaze": ({"task": "tmaze", "rule": "modulated"}, None),
}
GENERATIONS = 50


def measure_case(name: str, mode: str, seed_count: int) -> dict[str, str]:
    """Return medians over the seeds, and the CPU time per step of a run that has no target."""
    settings, target = CASES[name]
    experiment = nj.configure(settings | {"genome.normalize_inputs": mode})
    options = {"generations": GENERATIONS, "progress": False}
    runs = [nj.evolve(experiment, seed=x, target=target, **options) for x in range(seed_count)]
    durations = []
    for _ in range(3):
        start_time = time.process_time()
        step_count = nj.evolve(experiment, **options).env_steps
        durations.append((time.process_time() - start_time) / step_count)
    return {
        "Case": name,
        "Normalization": mode,
        "Solved": str(sum(run.stopped_by == "target" for run in runs)),
        "Generations": f"{np.median([run.generations for run in runs]):g}",
        "Test fitness": f"{np.median([run.fresh_fitness for run in runs]):.4g}",
        "CPU ns per step": f"{1e9 * min(durations):.0f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(
        measure_case(name, mode, arguments.seeds)
        for name in arguments.cases
        for mode in ("off", "unbounded")
    )

"""Network size with and without a `links` objective, and the speed of the ranking beside pymoo's.

python -m benchmarks.search_quality.multi_objective
"""

import argparse
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

import neoljax as nj
from benchmarks.harness import describe_machine, print_table
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.serial import run_as_cpu_thread
from neoljax.search.nondominated import compute_pareto_ranking

SEED_COUNT = 10
# The settings, the generations and the fitness that solves each task.
TASKS = {"xor": ({}, 150, 3.9), "double-pole": ({"task.max_steps": 1000}, 40, 1000.0)}


def compare_sizes() -> Iterator[dict[str, str]]:
    """Yield the median sizes for each task and each choice of objectives."""
    for task, (settings, generations, target) in TASKS.items():
        for objectives in ("fitness", "fitness,links"):
            experiment = settings | {"task": task, "search.objectives": objectives}
            runs = nj.sweep(experiment, {}, seeds=SEED_COUNT, generations=generations).runs
            tables = [run.population.table for run in runs]
            smallest_links = [table.links[table.fitness >= target].min() for table in tables]
            yield {
                "task": task,
                "objectives": objectives,
                "solved": f"{sum(run.fresh_fitness >= target for run in runs)} of {len(runs)}",
                "champion's links": f"{np.median([run.champion.links for run in runs]):g}",
                "smallest solution's links": f"{np.nanmedian(smallest_links):g}",
            }


def measure_cpu_time[T](function: Callable[[np.ndarray], T], costs: np.ndarray) -> tuple[T, str]:
    """Return the result of one call, and its CPU time as text."""
    start_time = time.process_time()
    result = jax.block_until_ready(function(costs))
    return result, f"{time.process_time() - start_time:.3f}"


def compare_speeds() -> Iterator[dict[str, str]]:
    """Yield the time to rank uniform points. pymoo sorts only the smaller size."""
    for shape in ((size, count) for size in (10_000, 100_000) for count in (2, 3, 5)):
        costs = np.random.default_rng(0).random(shape, np.float32)
        with enable_kernels(True):
            program = jax.jit(run_as_cpu_thread(compute_pareto_ranking)).lower(costs).compile()
        ranking, seconds = measure_cpu_time(program, costs)
        pymoo_seconds = "-"
        if len(costs) <= 10_000:
            fronts, pymoo_seconds = measure_cpu_time(NonDominatedSorting().do, np.float64(costs))
            for index, members in enumerate(fronts):
                np.testing.assert_array_equal(np.asarray(ranking.front)[members], index)
        yield {
            "points": f"{shape[0]:,}",
            "objectives": str(shape[1]),
            "fronts and crowding, s": seconds,
            "pymoo's fronts, s": pymoo_seconds,
        }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(describe_machine())
    print_table(compare_sizes())
    print_table(compare_speeds())


if __name__ == "__main__":
    main()

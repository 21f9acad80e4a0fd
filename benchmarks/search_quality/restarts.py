"""IPOP-CMA-ES and plain CMA-ES on the 10-dimensional Rastrigin function, beside pycma.

python -m benchmarks.restarts [--library pycma]

pycma is `pip install cma`. Every descent starts at a normal sample around (3, ..., 3), away from
the optimum at 0. Times are CPU seconds.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import print_table

SIZE, SEEDS, MAX_EVALUATIONS, TARGET = 10, range(20), 200_000, 1e-6
START_MEAN, START_STDEV, NOISE, MAX_DOUBLINGS = 3.0, 1.0, 2.0, 7
CASES = (10, False), (640, False), (10, True)  # the population, and whether it restarts


def compute_rastrigin(points: Any) -> Any:
    """Return the function of NumPy or JAX points, in a form without cancellation near 0."""
    xp = points.__array_namespace__()
    return (points**2 + 20 * xp.sin(xp.pi * points) ** 2).sum(-1)


def score_network(network: Any) -> Any:
    """Return the fitness of a genome of the encoding `vector`."""
    return -compute_rastrigin(network(np.zeros(1, np.float32)))


def run_neoljax(population: int, has_restarts: bool, seed: int) -> tuple[float, int]:
    """Return the lowest value, and the evaluations until `TARGET` or the end of the budget."""
    import neoljax as nj

    settings = {
        "task": nj.tasks.Fitness(1, SIZE, score_network),
        "encoding": "vector",
        "encoding.values.mean": START_MEAN,
        "encoding.values.stdev": START_STDEV,
        "search": "ipop-cma-es" if has_restarts else "es",
        "search.population": population,
        "search.noise": NOISE,
    }
    if has_restarts:
        settings["search.max_doublings"] = MAX_DOUBLINGS
    generations = MAX_EVALUATIONS // population
    run = nj.evolve(nj.configure(settings), generations=generations, target=-TARGET, seed=seed)
    return -run.best_fitness, run.env_steps


def run_pycma(population: int, has_restarts: bool, seed: int) -> tuple[float, int]:
    """Return the same for pycma, which stops a descent by its default criteria."""
    import cma

    generator = np.random.default_rng(seed)
    options = {"popsize": population, "ftarget": TARGET, "maxfevals": MAX_EVALUATIONS}
    _, strategy = cma.fmin2(
        None,
        lambda: generator.normal(START_MEAN, START_STDEV, SIZE),
        NOISE,
        options | {"seed": 100 * seed + 1, "verbose": -9},
        restarts=100 * has_restarts,
        parallel_objective=lambda points: compute_rastrigin(np.array(points)).tolist(),
    )
    return strategy.result.fbest, strategy.countevals


LIBRARIES = {"neoljax": run_neoljax, "pycma": run_pycma}


def measure_rows(library: str) -> Iterator[dict[str, str]]:
    """Yield a row for each of `CASES`."""
    for population, has_restarts in CASES:
        results = []
        for seed in (100, *SEEDS):  # the first run compiles
            start_time = time.process_time()
            result = LIBRARIES[library](population, has_restarts, seed)
            results.append((*result, time.process_time() - start_time))
        best, evaluations, seconds = np.transpose(results[1:])
        solved = evaluations[best <= TARGET]
        yield {
            "Search": "IPOP" if has_restarts else "CMA-ES",
            "Population": str(population),
            "Library": library,
            "Solved": f"{solved.size} of {best.size}",
            "Median best": f"{np.median(best):.2g}",
            "Median evaluations to solve": f"{np.median(solved):,.0f}" if solved.size else "",
            "Microseconds an evaluation": f"{1e6 * seconds.sum() / evaluations.sum():.1f}",
            "First run": f"{results[0][-1]:.1f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=LIBRARIES, default="neoljax")
    print_table(measure_rows(parser.parse_args().library))


if __name__ == "__main__":
    main()

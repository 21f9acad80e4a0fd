"""MAP-Elites, CMA-ME and CMA-MAE on the sphere, with a grid and a CVT, beside pyribs.

python -m benchmarks.diversity [--library pyribs] [--large]

pyribs (`pip install ribs`) needs an older NumPy, so it has an environment of its own. Times are
CPU seconds.
"""

import argparse
import functools
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.harness import print_table

LEARNING_RATE, NOISE = 0.01, 0.5


class Problem(NamedTuple):
    """The settings that both libraries run with."""

    size: int
    bins: int
    emitters: int
    batch_size: int
    generations: int
    seeds: range
    searches: tuple[str, ...]

    @property
    def limit(self) -> float:
        """The largest magnitude of a descriptor."""
        return 5.12 * self.size / 2


SMALL = Problem(20, 50, 4, 20, 2000, range(5), ("map-elites", "cma-me", "cma-mae"))
LARGE = Problem(100, 100, 15, 36, 200, range(1), ("map-elites", "cma-mae"))


def run_neoljax(problem: Problem, search: str, is_cvt: bool, seed: int) -> tuple[float, ...]:
    """Return the QD score for each cell, the coverage and the best fitness."""
    import neoljax as nj

    axis = {"low": -problem.limit, "high": problem.limit, "bins": problem.bins}
    settings = {
        "task": "sphere",
        "task.size": problem.size,
        "search": search,
        "search.population": problem.emitters * problem.batch_size,
        "search.cvt.cells": is_cvt * problem.bins**2,
        **{f"search.{name}.{key}": value for name in "xy" for key, value in axis.items()},
    }
    if search != "map-elites":
        settings |= {"search.emitters": problem.emitters, "search.noise": NOISE}
    if search == "cma-mae":
        settings["search.learning_rate"] = LEARNING_RATE
    experiment = nj.configure(settings, preset="sphere")
    run = nj.evolve(experiment, generations=problem.generations, seed=seed)
    qd_score, coverage = (run.history[name][-1] for name in ("qd_score", "coverage"))
    return qd_score / problem.bins**2, coverage, run.best_fitness


@functools.cache
def compute_pyribs_centroids(cell_count: int, limit: float) -> np.ndarray:
    """Return pyribs's default centroids, which all runs share as neoljax's do."""
    from ribs.archives import k_means_centroids

    return k_means_centroids(centroids=cell_count, ranges=[(-limit, limit)] * 2, seed=0)[0]


def run_pyribs(problem: Problem, search: str, is_cvt: bool, seed: int) -> tuple[float, ...]:
    """Return the same for pyribs, configured as in its examples of each algorithm."""
    from ribs import archives, emitters, schedulers

    def create_archive(**options: float) -> archives.ArchiveBase:
        ranges = [(-problem.limit, problem.limit)] * 2
        common = {"solution_dim": problem.size, "ranges": ranges, "seed": seed} | options
        if not is_cvt:
            return archives.GridArchive(dims=(problem.bins,) * 2, **common)
        centroids = compute_pyribs_centroids(problem.bins**2, problem.limit)
        return archives.CVTArchive(centroids=centroids, **common)

    archive = result_archive = create_archive()
    options = {"x0": np.zeros(problem.size), "sigma0": NOISE, "ranker": "2imp"}
    if search == "cma-mae":
        archive = create_archive(learning_rate=LEARNING_RATE, threshold_min=0.0)
        options |= {"ranker": "imp", "selection_rule": "mu", "restart_rule": "basic"}
    if search == "map-elites":
        population = problem.emitters * problem.batch_size
        emitter_list = [
            emitters.GaussianEmitter(
                archive, sigma=NOISE, x0=options["x0"], batch_size=population, seed=seed
            )
        ]
    else:
        emitter_list = [
            emitters.EvolutionStrategyEmitter(
                archive, batch_size=problem.batch_size, seed=problem.emitters * seed + i, **options
            )
            for i in range(problem.emitters)
        ]
    scheduler = schedulers.Scheduler(
        archive, emitter_list, result_archive=result_archive if search == "cma-mae" else None
    )
    for _ in range(problem.generations):
        solutions = scheduler.ask()
        fitness = 100 * (1 - np.square(solutions - 2.048).mean(1) / 7.168**2)
        clipped = np.where(np.abs(solutions) > 5.12, 5.12 / solutions, solutions)
        scheduler.tell(fitness, clipped.reshape(len(solutions), 2, -1).sum(2))
    stats = result_archive.stats
    return stats.norm_qd_score, stats.coverage, stats.obj_max


LIBRARIES = {"neoljax": run_neoljax, "pyribs": run_pyribs}


def measure_rows(problem: Problem, library: str) -> Iterator[dict[str, str]]:
    """Yield a row for each search and archive."""
    for search in problem.searches:
        for is_cvt in (False, True):
            results = []
            for seed in (100, *problem.seeds):  # the first run compiles
                start_time = time.process_time()
                scores = LIBRARIES[library](problem, search, is_cvt, seed)
                results.append((*scores, time.process_time() - start_time))
            qd_score, coverage, best, seconds = np.transpose(results[1:])
            yield {
                "Search": search,
                "Archive": "CVT" if is_cvt else "grid",
                "Library": library,
                "QD score a cell": f"{qd_score.mean():.1f} "
                f"({qd_score.min():.1f} to {qd_score.max():.1f})",
                "Coverage": f"{coverage.mean():.1%}",
                "Best": f"{best.mean():.2f}",
                "Seconds": f"{np.median(seconds):.2f}",
                "First run": f"{results[0][-1]:.1f}",
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="the CMA-MAE paper's sizes")
    parser.add_argument("--library", choices=LIBRARIES, default="neoljax")
    arguments = parser.parse_args()
    print_table(measure_rows(LARGE if arguments.large else SMALL, arguments.library))


if __name__ == "__main__":
    main()

"""Time the novelty of uniform behaviours beside SciPy's cKDTree. Pin it to one core."""

import argparse
import time
import timeit
from collections.abc import Callable

import jax
import numpy as np
from scipy.spatial import cKDTree

from benchmarks.harness import print_table
from neoljax.search.neighbors import compute_mean_neighbor_distances
from neoljax.search.novelty import Novelty

SIZES = (150, 2), (10_000, 2), (10_000, 8), (100_000, 2)


def _measure_milliseconds(function: Callable[[], object]) -> str:
    """Return the CPU time of the fastest of three calls, which excludes compilation."""
    return (
        f"{1000 * min(timeit.repeat(function, timer=time.process_time, repeat=3, number=1)):,.0f}"
    )


def measure_size(population: int, dimensions: int) -> dict[str, str]:
    """Time one generation with the default number of neighbors and a full archive."""
    shape, count = (population + Novelty.archive_limit, dimensions), Novelty.neighbors
    points = np.random.default_rng(0).random(shape, np.float32)
    compute = jax.jit(compute_mean_neighbor_distances, static_argnums=(1, 2))
    return {
        "Population": f"{population:,}",
        "Descriptors": f"{dimensions}",
        "neoljax": _measure_milliseconds(lambda: np.asarray(compute(points, population, count))),
        "SciPy's cKDTree": _measure_milliseconds(
            lambda: cKDTree(points).query(points[:population], count + 1)
        ),
    }


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_table(measure_size(*size) for size in SIZES)

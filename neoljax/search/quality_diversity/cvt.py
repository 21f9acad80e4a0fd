"""Centroidal Voronoi tessellations (CVT), whose cell count does not grow with the dimension."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, validate_number

MAX_CVT_CELLS = 2**16
_ITERATION_COUNT, _SAMPLES_PER_CELL, _MIN_SAMPLE_COUNT = 12, 8, 8192
_MAX_TREE_DIMENSION = 8  # above it, a k-d tree is slower than all the distances
_MAX_DISTANCE_COUNT = 2**18  # in memory at once


@struct.dataclass
class CVT:
    """Replaces an archive's grid with the Voronoi cells of evenly spread centroids.

    Each descriptor is clipped to its range and scaled to the unit interval, and a genome falls
    into the cell of the nearest centroid.

    Attributes:
        cells: The number of cells. With 0, the archive is a grid.
        descriptors: Any number of descriptors, each as `name` or `name:low:high`. By default, the
            names and ranges of the search's axes `x`, `y` and `z`.
        low: The lower bound of each of `descriptors` that has no range of its own.
        high: The upper bound of the same.
    """

    cells: int = fixed(
        0, "Voronoi cells that replace the axes' bins. 0 keeps the grid.", low=0, high=MAX_CVT_CELLS
    )
    descriptors: tuple[str, ...] | None = fixed(
        None, "Any number of descriptors that replace the axes, each as name or name:low:high."
    )
    low: float = number(0.0, "Lower bound of each of `descriptors` that has no range.")
    high: float = number(1.0, "Upper bound of each of `descriptors` that has no range.")

    def parse_descriptors(self) -> list[tuple[str, float, float]]:
        """Return the name and the bounds of each of `descriptors`.

        Raises:
            UsageError: If an entry is neither `name` nor `name:low:high`.
        """
        descriptors = []
        for entry in self.descriptors or ():
            name, *bounds = entry.split(":")
            if len(bounds) not in (0, 2):
                raise UsageError(
                    f"search.cvt.descriptors has the entry {entry!r}. Write each as name or "
                    "name:low:high, such as behaviour0:-1:1."
                )
            label = f"A bound of {entry!r} in search.cvt.descriptors"
            low, high = [validate_number(label, x, float) for x in bounds] or (self.low, self.high)
            descriptors.append((name, low, high))
        return descriptors


def _assign_samples(centroids: np.ndarray, samples: np.ndarray) -> Int[np.ndarray, "samples"]:
    """Return the index of each sample's nearest centroid, on the host."""
    from scipy.cluster.vq import vq  # slow to import
    from scipy.spatial import KDTree

    if centroids.shape[1] <= _MAX_TREE_DIMENSION:
        return KDTree(centroids).query(samples)[1]
    batches = np.array_split(samples, 1 + len(samples) * len(centroids) // _MAX_DISTANCE_COUNT)
    return np.concatenate([vq(batch, centroids, check_finite=False)[0] for batch in batches])


@functools.lru_cache(maxsize=16)
def compute_centroids(cell_count: int, dimension: int) -> Float[np.ndarray, "cells dimension"]:
    """Return the centroids of a CVT of the unit cube. They are equal for every seed of a run.

    This is Lloyd's algorithm with new samples in each iteration, so that the centroids do not
    fit one sample's noise. A centroid moves to a running mean, in which older samples decay.
    """
    generator = np.random.default_rng(0)
    # An additive recurrence with the powers of a generalized golden ratio is evenly spread.
    ratio = 2.0
    for _ in range(64):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    steps = ratio ** -np.arange(1.0, dimension + 1)
    centroids = (0.5 + np.outer(np.arange(1, cell_count + 1), steps)) % 1
    sample_count = max(_SAMPLES_PER_CELL * cell_count, _MIN_SAMPLE_COUNT)
    weights = np.ones(cell_count)
    for _ in range(_ITERATION_COUNT):
        samples = generator.random((sample_count, dimension))
        cells = _assign_samples(centroids, samples)
        totals = np.stack([np.bincount(cells, x, cell_count) for x in samples.T], 1)
        new_weights = weights + np.bincount(cells, minlength=cell_count)
        centroids = (weights[:, None] * centroids + totals) / new_weights[:, None]
        weights = new_weights / 2
    return centroids.astype(np.float32)


def find_nearest_centroids(
    centroids: Float[Array, "cells dimension"], points: Float[Array, "batch dimension"]
) -> Int[Array, "batch"]:
    """Return the index of the centroid nearest to each point. A tie favors the lower index."""
    # A CPU vectorizes `min` and not `argmin`, so the nearest block of centroids is found first.
    cell_count, dimension = centroids.shape
    block_size = math.isqrt(cell_count - 1) + 1
    padded = jnp.pad(centroids, ((0, -cell_count % block_size), (0, 0)), mode="edge")
    blocks = padded.T.reshape(dimension, -1, block_size)

    def compute_squared_distances(coordinates: Array, point: Array) -> Array:
        return functools.reduce(
            jnp.add, (jnp.square(coordinates[i] - point[i]) for i in range(dimension))
        )

    def find_nearest(point: Float[Array, "dimension"]) -> Int[Array, ""]:
        block = compute_squared_distances(blocks, point).min(1).argmin()
        return block * block_size + compute_squared_distances(blocks[:, block], point).argmin()

    indices = jax.lax.map(find_nearest, points, batch_size=_MAX_DISTANCE_COUNT // cell_count)
    return jnp.minimum(indices, cell_count - 1)

"""Nearest-neighbor distances against SciPy's cKDTree."""

import re

import jax
import numpy as np
import pytest
from scipy.spatial import cKDTree

from neoljax.search.neighbors import compute_mean_neighbor_distances

compute_distances = jax.jit(compute_mean_neighbor_distances, static_argnums=(1, 2))


def create_points(kind, shape):
    rng = np.random.default_rng(0)
    points = rng.normal(size=shape).astype(np.float32)
    if kind == "duplicates":
        points = np.round(2 * points)
    elif kind == "clusters":
        points = points * 10 ** rng.integers(-4, 3, (len(points), 1)).astype(np.float32) + 100
    elif kind == "line":
        points[:, 0] = 1
    elif kind != "normal":
        fraction = {"missing": 0.4, "sparse": 1 - 8 / len(points)}[kind]
        is_absent = rng.random(len(points)) < fraction
        points[is_absent, -1] = rng.choice([np.nan, np.inf, -np.inf], is_absent.sum())
    return points


@pytest.mark.parametrize("kind", ["normal", "duplicates", "clusters", "line", "missing", "sparse"])
@pytest.mark.parametrize(
    ("query_count", "shape", "count"),
    [
        (40, (61, 2), 15),
        (1001, (1333, 3), 15),
        pytest.param(900, (900, 1), 100, marks=pytest.mark.slow),
        pytest.param(20_000, (21_000, 2), 1, marks=pytest.mark.slow),
    ],
)
def test_distances_equal_scipy(kind, query_count, shape, count):
    points = create_points(kind, shape)
    is_present = np.isfinite(points).all(1)
    is_query, tree = is_present[:query_count], cKDTree(points[is_present])
    distances, _ = tree.query(points[:query_count][is_query], min(count + 1, tree.n))
    expected = np.full(query_count, np.nan)
    expected[is_query] = distances[:, 1:].mean(1)
    np.testing.assert_allclose(compute_distances(points, query_count, count), expected, rtol=1e-5)


def test_single_point_has_distance_zero():
    points = np.full((61, 2), np.nan, np.float32)
    points[0] = 3
    np.testing.assert_equal(np.array(compute_distances(points, 40, 15)), [0] + [np.nan] * 39)


def test_arrays_are_linear_in_the_population():
    points = jax.ShapeDtypeStruct((100_000, 2), np.float32)
    jaxpr = str(compute_distances.trace(points, 100_000, 15).jaxpr)
    shapes = re.findall(r":\w+\[([\d,]+)\]", jaxpr)
    assert max(np.prod([int(x) for x in shape.split(",")]) for shape in shapes) < 20 * 100_000

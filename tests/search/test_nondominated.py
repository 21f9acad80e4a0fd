"""Non-dominated sorting and crowding distance, against pymoo."""

import jax
import numpy as np
import pytest
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from neoljax.kernels.mapping import enable_kernels
from neoljax.search.nondominated import compute_pareto_ranking

POINT_COUNT = 300
rank_points = jax.jit(compute_pareto_ranking)


def sample_cases(objective_count: int) -> dict[str, np.ndarray]:
    generator, shape = np.random.default_rng(0), (POINT_COUNT, objective_count)
    uniform, integers = generator.normal(size=shape), generator.integers(-3, 4, shape)
    non_finite = generator.choice([np.nan, np.inf, -np.inf], shape)
    return {
        "continuous": uniform,
        "duplicates": integers,
        "signed zeros": integers * generator.choice([-1.0, 1.0], shape),
        "ties": np.c_[uniform[:, 0], integers[:, 1:]],
        "constant objective": np.c_[uniform[:, 1:], np.ones(POINT_COUNT)],
        "one front": generator.dirichlet(np.ones(objective_count), POINT_COUNT),
        "chain": np.broadcast_to(uniform[:, :1], shape),
        "equal": np.ones(shape),
        "near overflow": generator.uniform(-3e38, 3e38, shape),
        "some invalid": np.where(generator.random(shape) < 0.1, non_finite, uniform),
        "all invalid": non_finite,
    }


def rank_with_pymoo(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fronts, and the crowding of the last of each set of equal points."""
    fronts, crowding = np.full(len(costs), len(costs)), np.zeros(len(costs))
    valid = np.flatnonzero(np.isfinite(costs).all(1))
    for index, members in enumerate(NonDominatedSorting().do(costs[valid]) if valid.size else ()):
        rows = np.sort(valid[members])
        fronts[rows] = index
        distinct = sorted({tuple(costs[row]): row for row in rows}.values())
        crowding[distinct] = calc_crowding_distance(costs[distinct]) if distinct[2:] else np.inf
    return fronts, crowding


@pytest.mark.parametrize(
    ("objective_count", "uses_kernels"),
    [
        (2, False),
        (3, False),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [(5, False), (2, True), (4, True)]),
    ],
)
def test_fronts_and_crowding_equal_pymoo(objective_count, uses_kernels):
    for name, points in sample_cases(objective_count).items():
        costs = points.astype(np.float32)
        with enable_kernels(uses_kernels):
            ranking = rank_points(costs)
        fronts, crowding = rank_with_pymoo(costs.astype(np.float64))
        np.testing.assert_array_equal(ranking.front, fronts, err_msg=name)
        np.testing.assert_allclose(ranking.crowding, crowding, rtol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(400, 250), (50, 50, 40)])
def test_lattice_of_100000_points_has_closed_form_fronts_in_linear_memory(shape):
    points = np.random.default_rng(0).permutation(np.indices(shape).reshape(len(shape), -1).T)
    program = rank_points.lower(points.astype(np.float32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 200 * len(points)
    np.testing.assert_array_equal(program(points.astype(np.float32)).front, points.sum(1))

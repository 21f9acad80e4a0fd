"""Matrix factorizations and solves in a kernel, against SciPy."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax

from neoljax.kernels.mapping import map_threads, scalarize

SIZE = 5
TRIANGULAR_OPTIONS = list(itertools.product((False, True), repeat=4))


def apply_linear_algebra(matrix, definite, target):
    triangular_solutions = [
        lax.linalg.triangular_solve(
            matrix,
            target if is_left else target.T,
            left_side=is_left,
            lower=is_lower,
            transpose_a=is_transposed,
            unit_diagonal=has_unit_diagonal,
        )
        for is_left, is_lower, is_transposed, has_unit_diagonal in TRIANGULAR_OPTIONS
    ]
    return {
        "cholesky": jnp.linalg.cholesky(jnp.stack([definite, -definite])),
        "cho_solve": jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(definite), target),
        "lu": [jax.scipy.linalg.lu_factor(x) for x in (target, target.T, matrix.at[:, 1].set(0))],
        "solve": jnp.linalg.solve(matrix, target),
        "triangular": triangular_solutions,
    }


def compute_with_scipy(matrix, definite, target):
    triangular_solutions = []
    for is_left, is_lower, is_transposed, has_unit_diagonal in TRIANGULAR_OPTIONS:
        solution = scipy.linalg.solve_triangular(
            matrix, target, int(is_transposed == is_left), is_lower, has_unit_diagonal
        )
        triangular_solutions.append(solution if is_left else solution.T)
    singular = matrix * (np.arange(SIZE) != 1)
    with pytest.warns(scipy.linalg.LinAlgWarning, match="Singular"):
        lu_factors = [scipy.linalg.lu_factor(x) for x in (target, target.T, singular)]
    failed_factor = np.tril(np.full_like(definite, np.nan))
    return {
        "cholesky": np.stack([scipy.linalg.cholesky(definite, lower=True), failed_factor]),
        "cho_solve": scipy.linalg.solve(definite, target),
        "lu": lu_factors,
        "solve": scipy.linalg.solve(matrix, target),
        "triangular": triangular_solutions,
    }


@pytest.mark.parametrize("is_scalarized", [False, True])
def test_factorizations_and_solves_match_scipy(is_scalarized):
    rng = np.random.default_rng(0)
    matrices, targets = rng.normal(size=(4, SIZE, SIZE)), rng.normal(size=(4, SIZE, 2))
    arguments = matrices, matrices @ matrices.mT + np.eye(SIZE), targets
    function = scalarize(apply_linear_algebra) if is_scalarized else apply_linear_algebra
    actual = jax.jit(map_threads(function, 0))(*map(np.float32, arguments))
    expected = jax.tree.map(lambda *x: np.stack(x), *map(compute_with_scipy, *arguments))
    chex.assert_trees_all_close(actual, expected, rtol=1e-3, atol=1e-4)

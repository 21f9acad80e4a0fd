"""Matrix factorizations and solves in simpler primitives, for `decompositions.py`.

Each is a loop over columns that masks the finished part, so its code does not grow with the matrix.
Under `scalarize` the loop is unrolled, and the masked elements are never computed.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, PyTree

_read = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_write = functools.partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def _map_matrices(function: Callable[..., PyTree], *matrices: Array) -> PyTree:
    """Apply a function of single matrices over their leading batch axes."""
    for _ in matrices[0].shape[:-2]:
        function = jax.vmap(function)
    return function(*matrices)


def factor_cholesky(matrices: Array) -> Array:
    """Return the lower factors, from the lower triangles. One is NaN unless positive definite."""
    rows = jnp.arange(matrices.shape[-1])

    def factor_matrix(matrix: Array) -> Array:
        def compute_column(index: Array, factor: Array) -> Array:
            column = _read(matrix, index, 1) - factor @ _read(factor, index, 0)
            column /= jnp.sqrt(_read(column, index, 0))
            return _write(factor, jnp.where(rows >= index, column, 0), index, 1)

        factor = lax.fori_loop(0, len(rows), compute_column, jnp.zeros_like(matrix))
        # Unlike a `where`, a product keeps the zeros of a sparse factor constant.
        return factor * jnp.where((factor[rows, rows] > 0).all(), 1, jnp.nan)

    return _map_matrices(factor_matrix, matrices)


def solve_triangular(
    matrices: Array,
    targets: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: object,
) -> Array:
    """Solve `matrices @ x = targets`, or `x @ matrices = targets` unless `left_side`."""
    if transpose_a == left_side:
        matrices, lower = matrices.mT, not lower
    size = matrices.shape[-1]
    rows = jnp.arange(size)[:, None]

    def solve_system(matrix: Array, target: Array) -> Array:
        def eliminate_row(step: Array, solution: Array) -> Array:
            index = step if lower else size - 1 - step
            column, row = _read(matrix, index, 1), _read(solution, index, 0)
            row = row if unit_diagonal else row / _read(column, index, 0)
            is_pending = rows > index if lower else rows < index
            solution = jnp.where(is_pending, solution - column[:, None] * row, solution)
            return _write(solution, row, index, 0)

        return lax.fori_loop(0, size, eliminate_row, target)

    if left_side:
        return _map_matrices(solve_system, matrices, targets)
    return _map_matrices(solve_system, matrices, targets.mT).mT


def _swap_rows(array: Array, first: Array, second: Array) -> Array:
    first_row, second_row = _read(array, first, 0), _read(array, second, 0)
    return _write(_write(array, first_row, second, 0), second_row, first, 0)


def factor_lu(matrices: Array) -> tuple[Array, Array, Array]:
    """Return both factors in one matrix, the pivots and the permutation, as `lax.linalg.lu`."""
    rows, columns = map(jnp.arange, matrices.shape[-2:])

    def eliminate_column(state: tuple[Array, Array], index: Array) -> tuple[PyTree, Array]:
        magnitudes = jnp.where(rows >= index, jnp.abs(_read(state[0], index, 1)), -1)
        pivot = magnitudes.argmax()
        matrix, permutation = (_swap_rows(x, index, pivot) for x in state)
        row, column = _read(matrix, index, 0), _read(matrix, index, 1)
        divisor = _read(row, index, 0)
        ratios = (column / jnp.where(divisor == 0, 1, divisor))[:, None]
        updated = jnp.where(columns > index, matrix - ratios * row, ratios)
        is_updated = (rows[:, None] > index) & (columns >= index)
        return (jnp.where(is_updated, updated, matrix), permutation), pivot

    def factor_matrix(matrix: Array) -> tuple[Array, Array, Array]:
        indices = jnp.arange(min(matrix.shape))
        (factors, permutation), pivots = lax.scan(eliminate_column, (matrix, rows), indices)
        return factors, pivots, permutation

    return _map_matrices(factor_matrix, matrices)


def call_linear_solver(*operands: Array, const_lengths: Any, jaxprs: Any) -> list[Array]:
    """Compute `custom_linear_solve`, whose operands are each function's constants and a target."""
    start = const_lengths.matvec + const_lengths.vecmat
    constants = operands[start : start + const_lengths.solve]
    return jaxpr_as_fun(jaxprs.solve)(*constants, *operands[sum(const_lengths) :])

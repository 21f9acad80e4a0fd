"""neat-python's 7 aggregations, as folds over a node's incoming connections.

An empty aggregation is 0, except the product, which is 1.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, PyTree

# fold(visit, initial) applies `visit(carry, is_present, term)` to each connection, where `term` is
# weight times source, or 0 for an absent connection.
Fold = Callable[[Callable[[PyTree, Array, Array], PyTree], PyTree], PyTree]
Aggregation = Callable[[Fold, Array], Array]  # the array holds a zero for each lane


def _count_terms(
    fold: Fold, zero: Array, predicate: Callable[[Array], Array] | None = None
) -> Array:
    def visit_term(count: Array, is_present: Array, term: Array) -> Array:
        return jnp.where(
            is_present if predicate is None else is_present & predicate(term), count + 1, count
        )

    return fold(visit_term, zero)


def _sum_terms(fold: Fold, zero: Array) -> Array:
    return fold(lambda total, is_present, term: total + term, zero)


def _multiply_terms(fold: Fold, zero: Array) -> Array:
    return fold(
        lambda total, is_present, term: jnp.where(is_present, total * term, total), zero + 1
    )


def _compute_mean(fold: Fold, zero: Array) -> Array:
    return _sum_terms(fold, zero) / jnp.maximum(_count_terms(fold, zero), 1.0)


def _create_extremum(select: Callable[[Array, Array], Array], initial_value: float) -> Aggregation:
    def aggregate_terms(fold: Fold, zero: Array) -> Array:
        extremum = fold(
            lambda extremum, is_present, x: jnp.where(is_present, select(extremum, x), extremum),
            zero + initial_value,
        )
        return jnp.where(_count_terms(fold, zero) > 0, extremum, 0.0)

    return aggregate_terms


def _select_larger_magnitude(extremum: Array, term: Array) -> Array:
    return jnp.where((jnp.abs(term) > jnp.abs(extremum)) | jnp.isnan(term), term, extremum)


def _compute_median(fold: Fold, zero: Array) -> Array:
    half_count = _count_terms(fold, zero) / 2

    # The lower median is the largest term with fewer than half of the terms below it. The upper
    # median is the largest with at most half below it.
    def visit_term(
        medians: tuple[Array, Array], is_present: Array, term: Array
    ) -> tuple[Array, Array]:
        smaller_count = _count_terms(fold, zero, lambda other: other < term)
        lower, upper = medians
        return (
            jnp.where(is_present & (smaller_count < half_count), jnp.maximum(lower, term), lower),
            jnp.where(is_present & (smaller_count <= half_count), jnp.maximum(upper, term), upper),
        )

    lower, upper = fold(visit_term, (zero - jnp.inf, zero - jnp.inf))
    return jnp.where(half_count > 0, (lower + upper) / 2, 0.0)


AGGREGATIONS: dict[str, Aggregation] = {
    "sum": _sum_terms,
    "product": _multiply_terms,
    "max": _create_extremum(jnp.maximum, -jnp.inf),
    "min": _create_extremum(jnp.minimum, jnp.inf),
    "maxabs": _create_extremum(_select_larger_magnitude, 0.0),
    "median": _compute_median,
    "mean": _compute_mean,
}

"""Non-dominated sorting and crowding distance, as NSGA-II defines them (Deb et al., 2002).

Every array has one row for each point, so memory is linear in the population.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.genome.slots import read_slots
from neoljax.kernels.rows import run_as_thread

Costs = Float[Array, "points objectives"]
Indices = Int[Array, "points"]

_END = -1  # terminates a linked list


class ParetoRanking(NamedTuple):
    """NSGA-II's ranking of points whose objectives are all minimized.

    Attributes:
        front: The index of each point's front, from 0. It is the number of points for an invalid
            point, which is one with a cost that is not finite.
        crowding: The crowding distance among the distinct points of that front, or 0.
        is_distinct: Whether the point is valid, and has the highest index of those equal to it.
    """

    front: Indices
    crowding: Float[Array, "points"]
    is_distinct: Bool[Array, "points"]


def sort_indices(*keys: Array) -> Indices:
    """Return the indices that sort by `keys`, of which the first is the most significant."""
    return lax.sort((*keys, jnp.arange(keys[0].size)), num_keys=len(keys), is_stable=True)[-1]


@run_as_thread
def _assign_sorted_fronts(
    costs: Costs, is_distinct: Bool[Array, "points"], valid_count: Int[Array, ""]
) -> Indices:
    """Return the fronts of the first `valid_count` points, which are in lexicographic order.

    Only an earlier point can dominate a point, and the fronts that dominate it are consecutive
    from 0, so a binary search finds its front. An earlier distinct point dominates exactly if it
    covers the point: no cost after the first is higher. Each front is a linked list of its members
    that no later member covers. With two objectives that is one member, so the time is O(n log n).
    """
    size, trailing_costs = len(costs), costs[:, 1:]

    def is_covered_by(point: Array, other: Array) -> Array:
        return (read_slots(trailing_costs, other) <= read_slots(trailing_costs, point)).all()

    # The list of front `k` starts at `successors[size + k]`.
    def is_dominated(successors: Array, front: Array, point: Array) -> Array:
        member = lax.while_loop(
            lambda member: (member != _END) & ~is_covered_by(point, member),
            lambda member: read_slots(successors, member),
            read_slots(successors, size + front),
        )
        return member != _END

    def find_front(successors: Array, low: Array, high: Array, point: Array) -> Array:
        def halve_interval(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bounds
            middle = (low + high) >> 1
            is_later = is_dominated(successors, middle, point)
            return jnp.where(is_later, middle + 1, low), jnp.where(is_later, high, middle)

        return lax.while_loop(lambda x: x[0] < x[1], halve_interval, (low, high))[0]

    # Each read follows the writes, or feeds them. Otherwise XLA copies `successors` at each write.
    def insert_member(successors: Array, front: Array, point: Array) -> Array:
        def unlink_if_covered(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            successors, previous, member = carry
            is_covered = is_covered_by(member, point)
            following = jnp.where(is_covered, read_slots(successors, member), member)
            successors = successors.at[previous].set(following)
            previous = jnp.where(is_covered, previous, member)
            return successors, previous, read_slots(successors, previous)

        successors = successors.at[point].set(read_slots(successors, size + front))
        successors = successors.at[size + front].set(point)
        carry = successors, point, read_slots(successors, point)
        return lax.while_loop(lambda x: x[2] != _END, unlink_if_covered, carry)[0]

    def add_point(point: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        fronts, successors, front_count, previous_front = carry
        is_new = read_slots(is_distinct, point)  # a duplicate replaces the point before it
        low, high = (jnp.where(is_new, bound, previous_front) for bound in (0, front_count))
        front = find_front(successors, low, high, point)
        successors = insert_member(successors, front, point)
        return fronts.at[point].set(front), successors, jnp.maximum(front_count, front + 1), front

    zero = jnp.int32(0)
    carry = jnp.full(size, size, jnp.int32), jnp.full(2 * size, _END, jnp.int32), zero, zero
    return lax.fori_loop(zero, valid_count, add_point, carry)[0]


def _compute_crowding(costs: Costs, front: Indices) -> Float[Array, "points"]:
    """Return the mean, over the objectives, of the normalized gap between each point's neighbors.

    The two extremes of an objective get infinity, unless it is constant in their front.
    """
    size, objective_count = costs.shape
    member_counts = jnp.zeros(size + 1, jnp.int32).at[front].add(1)
    member_count, end = read_slots((member_counts, jnp.cumsum(member_counts)), front)
    start = end - member_count

    def add_objective(total: Array, values: Array) -> tuple[Array, None]:
        order = sort_indices(front, values)
        position = jnp.zeros_like(order).at[order].set(jnp.arange(size))
        halves = read_slots(values, order) / 2  # so that differences are finite
        extent = read_slots(halves, end - 1) - read_slots(halves, start)
        gap = read_slots(halves, position + 1) - read_slots(halves, position - 1)
        is_extreme = (position == start) | (position == end - 1)
        return total + jnp.where(extent > 0, jnp.where(is_extreme, jnp.inf, gap / extent), 0), None

    total, _ = lax.scan(add_objective, jnp.zeros(size, jnp.float32), costs.T)
    return jnp.where(member_count <= 2, jnp.inf, total / objective_count)


def compute_pareto_ranking(costs: Costs) -> ParetoRanking:
    """Rank points with two or more objectives. Equal points share a front."""
    size, is_valid = len(costs), jnp.isfinite(costs).all(1)
    costs = jnp.where(is_valid[:, None], costs, jnp.inf)
    order = sort_indices(*costs.T, -jnp.arange(size))
    sorted_costs = read_slots(costs, order)
    differs = (sorted_costs != read_slots(sorted_costs, jnp.arange(size) - 1)).any(1)
    is_first = differs | (jnp.arange(size) == 0)
    sorted_fronts = _assign_sorted_fronts(sorted_costs, is_first, is_valid.sum())
    position = jnp.zeros_like(order).at[order].set(jnp.arange(size))
    front, is_first = read_slots((sorted_fronts, is_first), position)
    is_distinct = is_first & is_valid
    crowding = _compute_crowding(costs, jnp.where(is_distinct, front, size))
    return ParetoRanking(front, jnp.where(is_distinct, crowding, 0.0), is_distinct)

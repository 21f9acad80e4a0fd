"""Comparators and regret bounds for online convex optimization."""

import math

import numpy as np
from jaxtyping import ArrayLike
from scipy import linalg, optimize

from neoljax.analysis import statistics
from neoljax.tasks.convex import INPUT_COUNT


def compute_comparator_loss(
    totals: ArrayLike, weight_limit: float, input_indices: ArrayLike | range = range(INPUT_COUNT)
) -> float:
    """Return the total loss of the best fixed weights within ±`weight_limit`.

    Args:
        totals: The `behaviour` of the task `convex`: the coefficients of its summed quadratic loss.
        input_indices: The inputs whose weights may be nonzero.
    """
    quadratic, linear, (constant,) = np.split(
        np.asarray(totals, float), [INPUT_COUNT**2, INPUT_COUNT**2 + INPUT_COUNT]
    )
    input_indices = np.asarray(input_indices)
    quadratic, linear = (
        quadratic.reshape(INPUT_COUNT, INPUT_COUNT)[np.ix_(input_indices, input_indices)],
        linear[input_indices],
    )
    if not quadratic.any():
        return constant - weight_limit * np.abs(linear).sum()
    cholesky_factor = linalg.cholesky(quadratic)
    weights = optimize.lsq_linear(
        cholesky_factor,
        linalg.solve(cholesky_factor.T, linear),
        (-weight_limit, weight_limit),
        method="bvls",
    ).x
    return weights @ quadratic @ weights / 2 - linear @ weights + constant


def compute_gradient_descent_bound(
    diameter: float, max_gradient_norm: float, rate: float, round_count: int
) -> float:
    """Return the regret bound of projected gradient descent on a domain of this `diameter`."""
    return diameter**2 / (2 * rate) + rate * max_gradient_norm**2 * round_count / 2


def compute_exponential_weights_bound(
    loss_range: float, architecture_count: int, round_count: int
) -> float:
    """Return the regret bound of exponential weights at the optimal rate."""
    return loss_range * math.sqrt(round_count * math.log(architecture_count) / 2)


def estimate_growth_exponent(horizons: list[int], regrets: ArrayLike) -> statistics.Interval:
    """Estimate the log-log slope of mean regret, from `regrets` of shape (seeds, horizons)."""
    table = np.asarray(regrets, float)
    centered_logs = np.log(horizons) - np.log(horizons).mean()
    coefficients, means = centered_logs / (centered_logs @ centered_logs), table.mean(0)
    # The delta method: to first order, the slope is the mean of one value for each seed.
    return statistics.interval((np.log(means) + table / means - 1) @ coefficients)

"""Summaries of a learning curve."""

import math

import numpy as np
from numpy.typing import ArrayLike

from neoljax.analysis.statistics.samples import validate_sample


def area_under_curve(fitness: ArrayLike, steps: ArrayLike, budget: float | None = None) -> float:
    """Return the mean of a learning curve, with each generation weighted by its environment steps.

    Args:
        fitness: Each generation's fitness, of shape (generations,).
        steps: Each generation's steps (not cumulative), of the same shape.
        budget: The step at which the curve is truncated, or up to which its last value is
            extended. By default, the sum of `steps`.

    Raises:
        UsageError: If an argument is empty, is not one-dimensional or contains NaN.

    Examples:
        >>> area_under_curve([1, 3], steps=[10, 30], budget=20)
        2.0
    """
    values, cumulative_steps = validate_sample(fitness), np.cumsum(validate_sample(steps))
    budget = cumulative_steps[-1] if budget is None else budget
    widths = np.diff(np.minimum([0, *cumulative_steps[:-1], budget], budget))
    return float(values[widths > 0] @ widths[widths > 0] / budget)


def steps_to_solve(fitness: ArrayLike, steps: ArrayLike, threshold: float) -> float:
    """Count the environment steps until the fitness reaches a threshold.

    Args:
        fitness: Each generation's fitness, of shape (generations,).
        steps: Each generation's steps (not cumulative), of the same shape.
        threshold: The lowest fitness that counts as solved.

    Returns:
        The steps to the end of the first generation that reaches `threshold`, or infinity.

    Raises:
        UsageError: If an argument is empty, is not one-dimensional or contains NaN.
    """
    solved_indices = np.flatnonzero(validate_sample(fitness) >= threshold)
    return (
        float(np.cumsum(validate_sample(steps))[solved_indices[0]])
        if solved_indices.size
        else math.inf
    )

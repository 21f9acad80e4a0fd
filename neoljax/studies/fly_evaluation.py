"""Paired evaluation of flies on held-out episodes, as the mushroom-body study preregistered it."""

import numpy as np

from neoljax.analysis import statistics
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.interactive.networks import score

CONDITIONS: dict[str, dict[str, int]] = {
    "in distribution": {},
    "fast": {"task.period": 500, "task.periods": 1},
    "stationary": {"task.period": 10**8, "task.periods": 1},
}
SEARCH_MARGIN, SWEEP_MARGIN = 6, 4
_MAX_PERIOD = 2**31 - 1


def create_fly(experiment: Experiment, forgetting: float = 0.0, **parameters: float) -> Individual:
    """Return the initial individual of a search, with `forgetting` and `parameters` overridden."""
    experiment = experiment.with_settings(
        {} if forgetting else {"encoding.forgetting_period": _MAX_PERIOD}
    )
    schema = experiment.schema
    global_genes = {name: float(gene.mean) for name, gene in schema.gene_specs.items()}
    sizes = {"num_inputs": schema.input_count, "num_outputs": schema.output_count}
    genome = sizes | {"nodes": [], "connections": [], "shared": global_genes}
    parameters |= {"forgetting": forgetting} if forgetting else {}
    return Individual(Cell.from_experiment(experiment), genome, 0, np.nan).with_parameters(
        parameters
    )


def evaluate_conditions(
    network: Individual, episode_count: int = 100, seed: int = 0
) -> dict[str, np.ndarray]:
    """Return the reward in each episode of each condition. An equal `seed` gives equal episodes."""
    return {
        name: score(
            network.with_settings(settings | {"episodes": 1}), lifetimes=episode_count, seed=seed
        )
        for name, settings in CONDITIONS.items()
    }


def estimate_gain(first: np.ndarray, second: np.ndarray) -> statistics.Interval:
    """Estimate the mean of `first - second`, paired by episode."""
    return statistics.compare_samples(first, second, paired=True).difference


def meets_criterion(difference: statistics.Interval) -> bool:
    """Return whether one search's gain meets the preregistered criterion."""
    return difference.low > 0 and difference.estimate >= SEARCH_MARGIN


def classify_difference(difference: statistics.Interval, margin: float) -> str:
    """Return `equivalent`, `better`, `worse` or `uncertain`, for an equivalence `margin`."""
    mean, low, high = difference
    if -margin < low and high < margin:
        return "equivalent"
    if abs(mean) >= margin and (low > 0 or high < 0):
        return "better" if mean > 0 else "worse"
    return "uncertain"

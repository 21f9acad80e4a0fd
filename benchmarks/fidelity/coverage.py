"""Measure the coverage of the 95% intervals and the level of the tests, by seeded simulation."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import neoljax as nj
from benchmarks.harness import print_table

SEED_COUNTS = (2, 3, 5, 10, 20, 30)


class Distribution(NamedTuple):
    """A function that draws a sample of a given size, and the distribution's mean."""

    draw_sample: Callable[[np.random.Generator, int], np.ndarray]
    mean: float


DISTRIBUTIONS = {
    "normal": Distribution(lambda rng, n: rng.normal(size=n), 0),
    "exponential": Distribution(lambda rng, n: rng.exponential(size=n), 1),
    "log-normal": Distribution(lambda rng, n: rng.lognormal(size=n), np.exp(0.5)),
    "ceiling": Distribution(
        lambda rng, n: np.where(rng.random(n) < 0.8, 500, rng.uniform(0, 500, n)), 450
    ),
    "binary": Distribution(lambda rng, n: rng.random(n) < 0.8, 0.8),
    "bimodal": Distribution(lambda rng, n: (rng.random(n) < 0.7) + rng.normal(0, 0.02, n), 0.7),
}


def is_covered(interval: nj.stats.Interval, true_value: float) -> bool:
    """Return whether `true_value` lies within the bounds."""
    return interval.low <= true_value <= interval.high


# Each takes two samples of one distribution and its mean, and returns whether the event occurred.
EVENTS: dict[str, Callable[[np.ndarray, np.ndarray, float], bool]] = {
    "mean": lambda x, _, mean: is_covered(nj.stats.interval(x), mean),
    "paired-difference": lambda x, y, mean: is_covered(
        nj.stats.difference(2.0 * x, y, paired=True), mean
    ),
    "unpaired-difference": lambda x, y, mean: is_covered(nj.stats.difference(2.0 * x, y), mean),
    "spread-ratio": lambda x, y, _: is_covered(nj.stats.spread_ratio(2.0 * x, y), 2),
    "paired-level": lambda x, y, _: nj.stats.compare_samples(x, y, paired=True).p <= 0.05,
    "unpaired-level": lambda x, y, _: nj.stats.compare_samples(x, y).p <= 0.05,
}


def measure_rate(event: str, distribution: str, seed_count: int, trial_count: int) -> float:
    """Return the share of trials in which an interval covers, or a test rejects a true null."""
    rng, (draw_sample, mean) = np.random.default_rng(0), DISTRIBUTIONS[distribution]
    outcomes = [
        EVENTS[event](draw_sample(rng, seed_count), draw_sample(rng, seed_count), mean)
        for _ in range(trial_count)
    ]
    return float(np.mean(outcomes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="*", metavar="EVENT", help=", ".join(EVENTS))
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    for event in arguments.events or EVENTS:
        rows = [
            {event: name}
            | {
                f"{n} seeds": f"{100 * measure_rate(event, name, n, arguments.trials):.1f}"
                for n in SEED_COUNTS
            }
            for name in DISTRIBUTIONS
        ]
        print_table(rows)

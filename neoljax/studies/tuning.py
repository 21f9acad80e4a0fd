"""Hyperparameter tuning: CMA-ES over an experiment's settings, validated on held-out episodes."""

import dataclasses
import json
import os
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from neoljax.analysis import statistics
from neoljax.analysis.comparison import create_metric_function
from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.precision import with_single_precision
from neoljax.base.streams import Stream
from neoljax.base.typing import Settings
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.plan import Cell
from neoljax.experiment.validation import validate_experiment
from neoljax.search.strategies.evosax_strategy import EvosaxStrategy
from neoljax.studies.study_directory import StudyDirectory, read_study_config


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes:
        settings: The tuned values by key: the final mean of CMA-ES.
        gain: The tuned minus the initial `fresh_fitness`, with its 95% interval, paired over seeds
            that took no part in the tuning.
        trials: Each candidate's round, settings and mean validation fitness.
        left_out: The number of final seeds that `gain` omits, because one of their two runs failed.
    """

    settings: Settings
    gain: statistics.Interval
    trials: pd.DataFrame = dataclasses.field(repr=False)
    left_out: int = 0


@dataclasses.dataclass(frozen=True)
class _SettingRange:
    """Maps an unbounded gene to a setting's range, on a logarithmic scale if `low` is positive.

    Attributes:
        multiple: An integer setting is rounded to a multiple of it, which is 2 for a population.
    """

    low: float
    high: float
    multiple: int | None

    @classmethod
    def from_bounds(
        cls, experiment: Experiment, key: str, bounds: tuple[float, float]
    ) -> "_SettingRange":
        is_pair = isinstance(bounds, list | tuple) and len(bounds) == 2
        values: list = [
            validate_experiment(experiment.with_settings({key: x})).settings.get(key)
            for x in bounds
            if is_pair
        ]
        if not is_pair or type(values[0]) not in (int, float) or not values[0] < values[1]:
            raise UsageError(
                f"ranges[{key!r}]={bounds!r} must be two numbers: the lowest and a higher one."
            )
        multiple = 2 if key == "search.population" else 1
        return cls(values[0], values[1], multiple if isinstance(values[0], int) else None)

    def decode_value(self, gene: float) -> float:
        fraction, low, high = float(special.expit(gene)), self.low, self.high
        value = low * (high / low) ** fraction if low > 0 else low + fraction * (high - low)
        if self.multiple:
            return int(np.clip(self.multiple * round(value / self.multiple), low, high))
        return float(f"{value:.4g}")

    def encode_value(self, value: float | None) -> float:
        scale = np.log if self.low > 0 else float
        if value is None or not self.low < value < self.high:
            return 0.0
        return float(np.log((scale(value) - scale(self.low)) / (scale(self.high) - scale(value))))


@with_single_precision
def _describe_experiment(experiment: Experiment, output_directory: str | os.PathLike | None) -> str:
    """Return the settings as text: the saved text, if it only lacks settings added since."""
    cell = Cell.from_experiment(experiment)
    if saved_text := read_study_config(output_directory).get("tune"):
        settings, fingerprints = json.loads(saved_text)
        if fingerprints == cell.fingerprints and not cell.find_changed_settings(settings):
            return saved_text
    return cell.settings_text


def tune(
    experiment: Experiment,
    ranges: Mapping[str, tuple[float, float]],
    *,
    rounds: int = 6,
    candidates: int = 8,
    seeds: int = 3,
    final_seeds: int = 10,
    seed: int = 0,
    generations: int | None = None,
    steps: int | None = None,
    out: str | os.PathLike | None = None,
    **options: object,
) -> Tuning:
    """Tune numeric settings with CMA-ES. Each round is one sweep, with new seeds.

    Args:
        experiment: Provides the initial values and all other settings.
        ranges: The lowest and the highest value of each setting, by key. A positive range is
            searched on a logarithmic scale.
        rounds: The generations of CMA-ES.
        candidates: The settings tried in each round, at least 4.
        seeds: The runs of each candidate.
        final_seeds: The runs that compare the result with `experiment`, at least 2.
        seed: The first seed. It also seeds CMA-ES.
        generations: As for `evolve`. To tune the population size fairly, pass `steps` instead.
        steps: As for `evolve`.
        out: A directory for the sweeps. A repeated call continues from its contents.
        **options: The keyword arguments of `evolve` from `executor` on.

    Returns:
        The tuned settings, their gain, and every candidate that was tried.

    Raises:
        UsageError: If `ranges` is empty or has an invalid key or range, if a count is out of
            range, or if `out` holds other results.
    """
    experiment = validate_experiment(experiment)
    if not ranges:
        raise UsageError('ranges is empty. Name a setting, as in {"search.noise": (0.05, 2)}.')
    setting_ranges = {
        key: _SettingRange.from_bounds(experiment, key, bounds) for key, bounds in ranges.items()
    }
    counts = {
        "rounds": rounds,
        "candidates": candidates,
        "seeds": seeds,
        "final_seeds": final_seeds,
    }
    minimums = {"candidates": 4, "final_seeds": 2}
    counts = {
        name: validate_number(name, x, int, minimums.get(name, 1), 1000)
        for name, x in counts.items()
    }
    (rounds, candidates, seeds, final_seeds), seed = counts.values(), int(validate_seed(seed))
    budget = {"generations": generations, "steps": steps}
    config = {"tune": _describe_experiment(experiment, out), "ranges": dict(ranges), "seed": seed}
    directory = StudyDirectory(out, config | counts | budget, options)
    if "search.audit" in experiment.settings:
        experiment = experiment.with_settings({"search.audit": False})

    def decode_settings(genes: np.ndarray) -> Settings:
        return {
            key: setting_ranges[key].decode_value(x)
            for key, x in zip(setting_ranges, genes.tolist(), strict=True)
        }

    def evaluate_cells(
        name: str, cells: list[Settings], first_seed: int, count: int, metric: str
    ) -> np.ndarray:
        named_cells = [{"name": str(index)} | cell for index, cell in enumerate(cells)]
        runs = directory.run_sweep(
            name, experiment, named_cells, seed=first_seed, seeds=count, **budget
        ).runs
        return np.reshape(
            list(map(create_metric_function(metric, runs), runs)), (len(cells), count)
        )

    initial_genes = [
        setting_range.encode_value(experiment.settings[key])
        for key, setting_range in setting_ranges.items()
    ]
    strategy, key = (
        EvosaxStrategy("CMA_ES", candidates, jnp.array(initial_genes), noise=1.0),
        np.uint32(seed),
    )
    sample, trials = strategy.init(random.fold(key, Stream.TUNING)), []
    for round_index in range(rounds):
        cells = [decode_settings(genes) for genes in np.asarray(sample.candidates)]
        first_seed = seed + round_index * seeds
        means = evaluate_cells(
            f"round-{round_index}", cells, first_seed, seeds, "validation_fitness"
        ).mean(1)
        trials += [
            {"round": round_index, **cell, "fitness": x}
            for cell, x in zip(cells, means, strict=True)
        ]
        sample = strategy.step(
            random.fold(key, round_index), sample, jnp.asarray(means, jnp.float32)
        )
    tuned_settings = decode_settings(np.asarray(sample.evosax_state.mean))
    tuned_scores, initial_scores = evaluate_cells(
        "final", [tuned_settings, {}], seed + rounds * seeds, final_seeds, "fresh_fitness"
    )
    is_valid = np.isfinite(tuned_scores) & np.isfinite(initial_scores)
    gain = statistics.Interval(np.nan, np.nan, np.nan)
    if is_valid.any():
        gain = statistics.difference(tuned_scores[is_valid], initial_scores[is_valid], paired=True)
    return Tuning(tuned_settings, gain, pd.DataFrame(trials), int(np.sum(~is_valid)))

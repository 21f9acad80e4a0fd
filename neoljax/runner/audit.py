"""Sensitivity audit of a strategy's scalar parameters: immobile ones, and missed better values."""

import dataclasses
import statistics
import warnings
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from neoljax.base import random
from neoljax.base.streams import Stream
from neoljax.executors.base import EVALUATOR_LANE_COUNT
from neoljax.experiment.experiment import Experiment
from neoljax.genome.attributes import Gene
from neoljax.genome.genes import Genome
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.results.audit import MIN_REACH, Finding
from neoljax.runner.champion import FitnessEvaluator
from neoljax.search import ES

_UNIT_GRID = (np.arange(8, dtype=np.float32) + 0.5) / 8  # the tested points of a gene's range


class LowSensitivityWarning(RuntimeWarning):
    """`search.noise` spans less than 1% of a parameter's range at its initial value."""


def _compute_reach(gene: Gene, start: float, noise: float) -> float:
    """Return the fraction of the gene's range that `start` plus or minus `noise` spans."""
    if gene.mutate_rate + gene.replace_rate == 0:
        return np.nan  # the gene is deliberately constant
    bounds = gene.to_unit_interval(np.float32([start - noise, start + noise]))
    return float(np.ptp(np.asarray(bounds)))


def warn_of_low_sensitivity(experiments: Sequence[Experiment]) -> None:
    """Emit one `LowSensitivityWarning` per audited gene whose reach is below `MIN_REACH`."""
    reaches = {
        name: reach
        for experiment in experiments
        for name, gene in experiment.search.get_audited_genes(experiment.schema).items()
        if not experiment.genome.ancestor
        and (reach := _compute_reach(gene, gene.mean, cast(ES, experiment.search).noise))
        < MIN_REACH
    }
    for name, reach in reaches.items():
        warnings.warn(
            f"At its start, search.noise spans {reach:.2%} of the range of {name}, so the search "
            "may never change it. Choose another initial value, or raise search.noise.",
            LowSensitivityWarning,
            stacklevel=5,
        )


@dataclasses.dataclass(frozen=True)
class ParameterAudit:
    """Audits the champions of a batch. Every array is on the host, with a leading axis of runs.

    Attributes:
        experiments: The experiment of each run to audit, by its index in the batch.
        template_genomes: The genomes that the strategies started from.
        keys: The validation keys.
        evaluate_fitness: Evaluates lifetimes of one episode.
        lane_fraction: The fraction of the evaluator's lanes to use.
    """

    experiments: dict[int, Experiment]
    champions: Genome
    template_genomes: Genome
    keys: np.ndarray
    evaluate_fitness: FitnessEvaluator
    lane_fraction: float

    def _evaluate_values(
        self, name: str, values: Float[np.ndarray, "runs values"], stream: Stream
    ) -> Float[np.ndarray, "runs values episodes"]:
        """Evaluate the champions with each of the `values` of gene `name`, on equal episodes."""
        run_count, lanes_per_value = len(values), EVALUATOR_LANE_COUNT // values.shape[1]
        run, lane = np.indices((run_count, EVALUATOR_LANE_COUNT), np.int32)
        value_index, episode_index = np.divmod(lane, lanes_per_value)
        episode_count = max(int(lanes_per_value * self.lane_fraction), 2)
        is_active = np.isin(run, list(self.experiments)) & (episode_index < episode_count)
        keys = np.asarray(random.fold(self.keys, Stream.AUDIT, stream))
        genomes = self.champions[run]
        genes: dict = genomes.global_genes | {name: values[run, value_index]}
        genomes = dataclasses.replace(genomes, global_genes=genes)
        seeds = EpisodeSeeds._make((keys[run], episode_index, is_active))
        fitness = np.asarray(self.evaluate_fitness(genomes, seeds), np.float64)
        return fitness.reshape(run_count, -1, lanes_per_value)[..., :episode_count]

    def compute_findings(self) -> list[tuple[Finding, ...]]:
        """Screen each gene across its range, and test its best value on separate episodes."""
        genes = {
            run: experiment.search.get_audited_genes(experiment.schema)
            for run, experiment in self.experiments.items()
        }
        findings: list[tuple[Finding, ...]] = [()] * len(self.keys)
        for name in next(iter(genes.values())):
            grid = np.zeros((len(findings), _UNIT_GRID.size), np.float32)
            for run in genes:
                gene = genes[run][name]
                grid[run] = np.clip(
                    jax.device_get(gene.from_unit_interval(_UNIT_GRID)), gene.low, gene.high
                )
            returns = self._evaluate_values(name, grid, Stream.AUDIT_SCREENING)
            means = np.nan_to_num(returns.mean(-1), nan=-np.inf)
            best, end = (
                grid[np.arange(len(grid)), means.argmax(1)],
                self.champions.global_genes[name],
            )
            pairs = self._evaluate_values(name, np.stack([best, end], 1), Stream.AUDIT_CONFIRMATION)
            for run, experiment in self.experiments.items():
                values = self.template_genomes.global_genes[name][run], end[run], best[run]
                gene, search = genes[run][name], cast(ES, experiment.search)
                finding = _create_finding(name, gene, search, values, pairs[run], len(genes[run]))
                findings[run] += (finding,) * bool(np.isfinite(finding.reach))
        return findings


def _compute_quantile(probability: float, episode_count: int) -> float:
    """Return Student's t quantile, or the normal one for a full audit's 128 episodes.

    At 128 episodes they differ by 1%, and stored runs must repeat bit for bit.
    """
    if episode_count >= EVALUATOR_LANE_COUNT // 2:
        return statistics.NormalDist().inv_cdf(probability)
    from scipy import special

    return float(special.stdtrit(episode_count - 1, probability))


def _create_finding(
    name: str,
    gene: Gene,
    search: ES,
    values: Sequence,
    paired_returns: Float[np.ndarray, "2 episodes"],
    test_count: int,
) -> Finding:
    """Run a paired test of a gene's best value against its final value.

    Args:
        values: The gene's encoded initial, final and best values.
        paired_returns: The returns at the best value and at the final value.
        test_count: The number of audited genes, for Bonferroni's correction.
    """
    gains = paired_returns[0] - paired_returns[1]
    gain, standard_error = float(gains.mean()), float(gains.std(ddof=1)) / gains.size**0.5
    margin = _compute_quantile(1 - 0.025 / test_count, gains.size) * standard_error
    is_missed = bool(gain > margin and gain >= search.audit_margin * abs(paired_returns[1].mean()))
    start, end, best = (float(gene.decode_value(value)) for value in values)
    reach = _compute_reach(gene, values[0], search.noise)
    return Finding(name, start, end, reach, best, gain, gain - margin, gain + margin, is_missed)

"""Champion selection, with a fitness in closed form."""

import numpy as np
import pytest

from neoljax.experiment.finalists import SLOT_COUNT, Finalists
from neoljax.experiment.state import EpisodeKeys
from neoljax.genome.genes import ConnectionGenes, Genes, Genome
from neoljax.runner.champion import SCREENING_LIFETIMES, VALIDATION_LIFETIMES, ChampionSelector


def create_selector(values, fitness, compute_fitness, active_counts, **options):
    """Return a selector whose genomes are `values`, and that records each call's active lanes."""
    ids = np.zeros((*values.shape, 1), np.int32)
    genomes = Genome(Genes(ids, {}), ConnectionGenes(ids, {}, ids, ids), {"value": values})

    def evaluate_fitness(genomes, seeds):
        active_counts.append(seeds.is_active.sum())
        lane_fitness = compute_fitness(genomes.global_genes["value"], seeds.lifetime_index)
        return np.where(seeds.is_active, lane_fitness, 1e9)

    return ChampionSelector(
        Finalists(genomes, fitness, ids[..., 0]),
        EpisodeKeys(*np.zeros((3, len(values)), np.uint32)),
        evaluate_fitness,
        SCREENING_LIFETIMES,
        uses_distribution_mean=False,
        **{"has_independent_lanes": True, "max_fitness": np.full(len(values), np.inf)} | options,
    )


@pytest.mark.parametrize("has_independent_lanes", [False, True])
def test_equal_finalists_are_evaluated_once_with_same_champion(has_independent_lanes):
    values, fitness = np.zeros((2, SLOT_COUNT), np.float32), np.full((2, SLOT_COUNT), -np.inf)
    values[:, :5], fitness[:, :4] = [[7, 7, 2, 7, 9], [1, 2, 3, 3, 3]], [4, 3, 2, 1]
    active_counts = []
    selector = create_selector(
        values, fitness, np.add, active_counts, has_independent_lanes=has_independent_lanes
    )
    slots, means = selector.select_champions(np.ones(2, bool))
    assert slots.tolist() == [0, 2]
    assert (means - SCREENING_LIFETIMES - (VALIDATION_LIFETIMES - 1) / 2).tolist() == [7, 3]
    genome_count = 5 if has_independent_lanes else 8
    assert active_counts == [genome_count * x for x in (SCREENING_LIFETIMES, VALIDATION_LIFETIMES)]


def test_max_fitness_saves_lifetimes_and_selects_same_champions():
    rng, run_count = np.random.default_rng(0), 200
    values = np.arange(run_count * SLOT_COUNT).reshape(run_count, -1)
    table = np.where(rng.random((values.size, 64)) < 0.98, 9.0, rng.random((values.size, 64)))
    fitness, run_mask = rng.choice([9, 5, -np.inf], values.shape), rng.random(run_count) < 0.9
    results, lane_counts = [], []
    for max_fitness in (np.inf, 9.0):
        lane_counts.append([])
        selector = create_selector(
            values,
            fitness,
            lambda value, lifetime: table[value, lifetime],
            lane_counts[-1],
            max_fitness=np.full(run_count, max_fitness),
        )
        results.append(selector.select_champions(run_mask))
    np.testing.assert_equal(*results)
    assert sum(lane_counts[1]) < 0.6 * sum(lane_counts[0])

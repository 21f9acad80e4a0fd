"""`Pedigree`, against a table that holds the parents of every genome."""

import numpy as np
import pytest

from neoljax.experiment.records import NO_PARENT, EvaluatedGeneration
from neoljax.genome.genes import ConnectionGenes, Genes, Genome
from neoljax.results.lineage import Pedigree
from neoljax.search.base import SearchState

POPULATION, GENERATION_COUNT, CELL_COUNT = 40, 300, 12


def make_generation(generation, parents, cell_sources):
    """Return genomes whose fitness and only weight are `generation * POPULATION + index`."""
    labels = np.float32(generation * POPULATION + np.arange(POPULATION))
    zeros = np.zeros((POPULATION, 1), np.int32)
    genomes = Genome(
        Genes(zeros, {}), ConnectionGenes(zeros, {"weight": labels[:, None]}, zeros, zeros)
    )
    return EvaluatedGeneration(SearchState(genomes, None), labels, None, parents, cell_sources)


@pytest.mark.parametrize("has_archive", [False, True])
@pytest.mark.parametrize("parent_count", [1, 2])
def test_pedigree_returns_all_ancestors(parent_count, has_archive):
    rng, pedigree = np.random.default_rng(0), Pedigree(POPULATION, parent_count)
    parents_by_label, cell_labels = {}, {}
    for generation in range(GENERATION_COUNT):
        pool, sources = range(generation * POPULATION, (generation + 1) * POPULATION), None
        if has_archive:
            sources = rng.integers(-POPULATION * bool(generation), POPULATION, CELL_COUNT).clip(-1)
            cell_labels |= {cell: pool[x] for cell, x in enumerate(sources) if x >= 0}
            pool = cell_labels
        parents = rng.integers(len(pool), size=(POPULATION, 2))
        parents[rng.random(POPULATION) < 0.5, 1] = NO_PARENT
        pedigree.add_generation(make_generation(generation, parents, sources))
        for label, row in enumerate(parents, (generation + 1) * POPULATION):
            parents_by_label[label] = [pool[x] for x in row[:parent_count] if x != NO_PARENT]
    if parent_count == 1:  # the lines coalesce, so that most genomes are discarded
        assert len(pedigree) < GENERATION_COUNT * POPULATION / 8

    expected, pending = set(), {GENERATION_COUNT * POPULATION + 7}
    while pending:
        expected |= pending
        pending = {x for label in pending for x in parents_by_label.get(label, ())} - expected
    lineage = pedigree.extract_lineage(None, make_generation(GENERATION_COUNT, None, None), 7)
    labels, columns = lineage.arrays["fitness"], lineage.columns
    assert labels.tolist() == sorted(expected)
    np.testing.assert_array_equal(lineage.arrays["genomes.links.traits.weight"][:, 0], labels)
    np.testing.assert_array_equal(
        lineage.arrays["generation"] * POPULATION + columns["index"], labels
    )
    parent_rows = np.stack([columns[x] for x in ("parent", "other_parent")[:parent_count]], 1)
    for label, rows in zip(labels, parent_rows, strict=True):
        assert labels[rows[rows >= 0]].tolist() == parents_by_label.get(label, [])

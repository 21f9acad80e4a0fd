"""CMA-MAE's thresholds and CVT archives, against the values that pyribs computed."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.genome.genes import ConnectionGenes, Genes, Genome
from neoljax.lifetime.spec import Outcome
from neoljax.search.quality_diversity.cvt import compute_centroids
from tests.oracles.record_archives import BINS, MIN_THRESHOLD, compute_quantization_error
from tests.search.compilation import jit_unoptimized

pytestmark = pytest.mark.oracle("archives")
IDS = np.zeros((24, 1), np.int32)
GENOMES = Genome(Genes(IDS, {}), ConnectionGenes(IDS, {}, IDS, IDS))


@jit_unoptimized
def add_batch(search, elites, thresholds, outcome):
    insertion = search.add_to_archive(elites, jax.device_put(GENOMES), outcome)
    thresholds, improvement = search.update_thresholds(
        thresholds, insertion.cells, insertion.fitness
    )
    metrics = search.compute_archive_metrics(insertion.elites)
    return insertion.elites, thresholds, insertion.cells, improvement, metrics["qd_score"]


def test_thresholds_and_elites_match_pyribs(case):
    axes = {name: nj.Axis(name, -2.0, 2.0, bins) for name, bins in zip("xyz", BINS, strict=True)}
    search = nj.CMAMAE(**axes, learning_rate=case["learning_rate"], min_threshold=MIN_THRESHOLD)
    if centroids := case["centroids"]:
        search = search.replace(cvt=nj.CVT(len(centroids), (*"abcd", "e:-2:2"), -2.0, 2.0))
    elites = jit_unoptimized(nj.CMAMAE.init_archive)(search, GENOMES)
    if centroids:
        elites = elites.replace(centroids=(np.float32(centroids) + 2) / 4)
    elites, thresholds = jax.device_put((elites, elites.fitness))
    for batch in case["batches"]:
        outcome = Outcome.from_fitness(batch["fitness"])
        outcome = outcome._replace(descriptors=tuple(np.float32(batch["descriptors"]).T))
        elites, thresholds, cells, improvement, qd_score = add_batch(
            search, elites, thresholds, outcome
        )
        assert cells.tolist() == batch["cells"]
        np.testing.assert_allclose(improvement, batch["improvement"], atol=1e-5)
    for actual, name in ((thresholds, "thresholds"), (elites.fitness, "elite_fitness")):
        expected = [-np.inf if value is None else value for value in case[name]]
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert float(qd_score) == pytest.approx(case["qd_score"], abs=1e-4)


def test_centroids_quantize_within_5_percent_of_pyribs(oracle):
    for cell_count, dimension, expected in oracle["quantization_errors"]:
        error = compute_quantization_error(compute_centroids(cell_count, dimension))
        assert error <= 1.05 * expected

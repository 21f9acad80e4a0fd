"""Records `data/archives.json` from pyribs. Run it as a script, where `ribs` is installed."""

import json
from pathlib import Path

import numpy as np

RANGES, BINS, MIN_THRESHOLD = [(-2, 2)] * 3, (3, 2, 2), -1.0


def compute_quantization_error(centroids):
    """Return the mean squared distance from a point of the unit cube to its nearest centroid."""
    points = np.random.default_rng(1).random((20_000, 1, centroids.shape[1]))
    return float(np.square(points - centroids[None]).sum(-1).min(-1).mean())


def record_case(name, learning_rate, centroids=None):
    """Add random batches to a CMA-MAE archive and to its result archive."""
    from ribs.archives import CVTArchive, GridArchive

    def create_archive(**options):
        if centroids is None:
            return GridArchive(solution_dim=1, dims=BINS, ranges=RANGES, **options)
        ranges = RANGES[:1] * centroids.shape[1]
        return CVTArchive(solution_dim=1, centroids=centroids, ranges=ranges, **options)

    def read_field(archive, field):
        data = archive.data()
        values = dict(zip(data["index"].tolist(), data[field].tolist(), strict=True))
        return [values.get(cell) for cell in range(archive.cells)]

    archive = create_archive(learning_rate=learning_rate, threshold_min=MIN_THRESHOLD)
    result_archive, generator, batches = create_archive(), np.random.default_rng(0), []
    for _ in range(4):
        fitness = generator.normal(0, 2, 24).round(3)
        descriptors = generator.uniform(-2, 2, (24, archive.measure_dim)).round(3)
        result_archive.add(fitness[:, None], fitness, descriptors)
        improvement = archive.add(fitness[:, None], fitness, descriptors)["value"]
        batches.append(
            {
                "fitness": fitness.tolist(),
                "descriptors": descriptors.tolist(),
                "cells": archive.index_of(descriptors).tolist(),
                "improvement": improvement.round(7).tolist(),
            }
        )
    return {
        "name": name,
        "learning_rate": learning_rate,
        "centroids": None if centroids is None else centroids.tolist(),
        "batches": batches,
        "thresholds": read_field(archive, "threshold"),
        "elite_fitness": read_field(result_archive, "objective"),
        "qd_score": float(result_archive.stats.qd_score),
    }


def main():
    from ribs.archives import k_means_centroids

    def compute_centroids(cell_count, ranges):
        return k_means_centroids(centroids=cell_count, ranges=ranges, seed=0)[0]

    cases = [record_case(f"grid-{rate}", rate) for rate in (0.0, 0.1, 1.0)]
    cases.append(record_case("cvt-0.1", 0.1, compute_centroids(23, RANGES[:1] * 5).round(3)))
    errors = [
        [100, dimension, compute_quantization_error(compute_centroids(100, [(0, 1)] * dimension))]
        for dimension in (2, 8, 12)
    ]
    oracle = {"cases": cases, "quantization_errors": errors}
    (Path(__file__).parent / "data" / "archives.json").write_text(json.dumps(oracle) + "\n")


if __name__ == "__main__":
    main()

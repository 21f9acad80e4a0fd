"""Saving and restoring a `Population`."""

import numpy as np
import pytest

import neoljax as nj


def test_restored_population_matches_uninterrupted_run(tmp_path):
    def run_generations(population, generations):
        for _ in range(generations):
            population.tell(
                [np.nan] + [genome.activate([1, 0.5])[0] for genome in population.ask()[1:]]
            )
        return population

    experiment = nj.Experiment(nj.tasks.Interface(2, 1))
    run_generations(nj.Population(experiment, seed=1), 3).save(tmp_path / "saved")
    resumed = run_generations(nj.Population(experiment).restore(tmp_path / "saved"), 3)
    expected = run_generations(nj.Population(experiment, seed=1), 6)
    np.testing.assert_equal(resumed.history, expected.history)
    assert str(resumed.best) == str(expected.best)
    assert resumed.history["invalid"].tolist() == [1] * 6
    with pytest.raises(nj.UsageError, match="150 of the 150 genomes have no fitness"):
        resumed.tell()
    with pytest.raises(ValueError, match="has 2 inputs, but was given 1"):
        resumed.best.activate([1])

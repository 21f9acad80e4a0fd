"""The statistics of each species, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neoljax.experiment.records import summarize_species, unpack_species_rows
from neoljax.results.records import create_species_table
from neoljax.search.base import SpeciesMembership


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_species_statistics_skip_invalid_fitness_and_padding(platform, monkeypatch):
    monkeypatch.setattr("neoljax.base.sums.get_default_platform", lambda: platform)
    fitness = jnp.array([-3, -1, np.inf, np.nan, -np.inf, 2, -4, 0, np.nan], jnp.float32)
    membership = SpeciesMembership(jnp.array([0, 0, 0, 1, 1, 3, 3, 4, 5]), jnp.arange(10, 15))
    words = jax.jit(lambda *arguments: summarize_species(*arguments))(fitness, membership)
    np.testing.assert_array_equal(
        create_species_table(unpack_species_rows(np.asarray(words)[None], 7)),
        [[7, 10, 3, -1, -2], [7, 11, 2, np.nan, np.nan], [7, 13, 2, 2, -1], [7, 14, 1, 0, 0]],
    )

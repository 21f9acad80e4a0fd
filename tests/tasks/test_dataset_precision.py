"""Dataset columns keep their precision through float32 networks."""

import runpy

import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from tests.helpers import make_connection, make_genome_dict, make_node


def make_identity_network(task, **settings):
    experiment = nj.configure({"task": task, "genome.activations": "identity"} | settings)
    genome = make_genome_dict(
        1, 1, [make_node(0, activation="identity")], [make_connection(-1, 0, 1.0)]
    )
    return nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0)


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1.0), (0.0, 1e-60), (0.0, 1e60)])
def test_dataset_resolves_columns_that_float32_cannot(offset, unit, tmp_path):
    steps = np.arange(60.0)
    inputs, targets = offset + unit * steps, 1e10 + steps
    network = make_identity_network(nj.tasks.Dataset.of(inputs, targets))
    restored = nj.load_network(nj.export(network, tmp_path / "network.json"))
    exported = runpy.run_path(str(nj.export(restored, tmp_path / "network.py")))["Network"]()
    for act in (network.start().act, exported.act):
        np.testing.assert_allclose(act([inputs[17]]), [targets[17]], rtol=0, atol=1e-3)
    np.testing.assert_allclose(network.as_jax()(inputs[:, None])[:, 0], steps / 29.5 - 1, atol=1e-5)
    if offset:
        held_out = nj.tasks.Dataset.of(inputs[40:], targets[40:] + 2)
        assert nj.score(restored, held_out, lifetimes=1)[0] == pytest.approx(-4, abs=1e-3)


def test_dataset_centers_constant_column_unless_disabled():
    task = nj.tasks.Dataset.of(np.full(4, 2024.0), np.arange(4.0))
    assert make_identity_network(task).as_jax()([2024.0]) == 0
    assert make_identity_network(task, **{"task.centre": False}).as_jax()([2024.0]) == 2024


def test_dataset_rejects_targets_that_custom_loss_cannot_resolve():
    with pytest.raises(nj.UsageError, match="Column 0 of targets"):
        nj.tasks.Dataset.of(np.arange(4.0), 1e10 + np.arange(4.0), lambda a, b: (a / b).sum())

"""The losses and the input validation of `Dataset`."""

import numpy as np
import pytest
from scipy import special

import neoljax as nj
from neoljax.experiment.plan import Cell
from tests.helpers import (
    make_connection,
    make_genome_dict,
    make_node,
)


def create_linear_network(task, weights):
    settings = {"task": task, "genome.activations": "identity", "genome.scale_inputs": False}
    connections = [
        make_connection(-1 - input_index, output_index, float(weight))
        for (input_index, output_index), weight in np.ndenumerate(weights)
    ]
    nodes = [
        make_node(output_index, activation="identity") for output_index in range(weights.shape[1])
    ]
    genome = make_genome_dict(*weights.shape, nodes, connections)
    return nj.Individual(Cell.from_experiment(nj.configure(settings)), genome, 0, 0)


@pytest.mark.parametrize(
    "loss",
    [
        "mse",
        pytest.param("cross_entropy", marks=pytest.mark.slow),
        pytest.param("error_rate", marks=pytest.mark.slow),
    ],
)
def test_dataset_fitness_equals_negative_mean_loss(loss):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (30, 2))
    weights = rng.uniform(-0.5, 0.5, (2, 3))
    labels = np.arange(30) % 3
    outputs, targets = inputs @ weights, 10.0 * np.eye(3)[labels]
    expected = {
        "mse": np.mean((5 + 5 * outputs - targets) ** 2),
        "cross_entropy": -special.log_softmax(5 * outputs, 1)[np.arange(30), labels].mean(),
        "error_rate": np.mean(outputs.argmax(1) != labels),
    }
    task = nj.tasks.Dataset.of(inputs, targets if loss == "mse" else labels, loss)
    np.testing.assert_allclose(
        nj.score(create_linear_network(task, weights), lifetimes=8), -expected[loss], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1], [2]], [1]), "2 rows, but targets has 1"),
        (([[1, np.nan]], [1]), "row 0, column 1"),
        (([["a"]], [1]), "table of numbers"),
        (([[1]], [0.5], "error_rate"), "class numbers"),
    ],
)
def test_dataset_of_rejects_invalid_data(arguments, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.tasks.Dataset.of(*arguments)

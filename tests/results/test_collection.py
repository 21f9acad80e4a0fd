"""Collections as sequences and tables."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from neoljax.genome.serialization import deserialize_genome
from neoljax.results.collection import Collection


@pytest.fixture(scope="module")
def collection() -> Collection:
    """The last two of three genomes. Genome `i` has `i` hidden nodes and `i` enabled links."""
    experiment = nj.Experiment("xor")
    schema = experiment.schema
    node = dict.fromkeys(schema.node_attributes, 0) | {
        "activation": schema.spec.activations[0],
        "aggregation": schema.spec.aggregations[0],
    }
    genomes = []
    for count in range(3):
        connections = [
            {"from": -1 - i, "to": 0, "innovation": i, "weight": 1.0, "enabled": i < count}
            for i in range(2)
        ]
        nodes = [node | {"id": i} for i in range(count + 1)]
        genomes.append(
            deserialize_genome({"nodes": nodes, "connections": connections}, schema, (8, 8))
        )
    return Collection.from_genomes(
        Cell.from_experiment(experiment),
        np.array([False, True, True]),
        jax.tree.map(lambda *arrays: np.stack(arrays), *genomes),
        np.array([9, np.nan, 2.5], np.float32),
        7,
        {"species": np.array([4, 5, 6]), "behaviour": np.arange(6).reshape(3, 2)},
    )


def test_table_has_a_row_per_individual(collection: Collection) -> None:
    expected = {
        "fitness": [np.nan, 2.5],
        "generation": [7, 7],
        "hidden": [1, 2],
        "links": [1, 2],
        "behaviour0": [2, 4],
        "behaviour1": [3, 5],
        "species": [5, 6],
    }
    np.testing.assert_equal(collection.table.to_dict("list"), expected)
    assert [(x.hidden, x.links) for x in collection] == [(1, 1), (2, 2)]


def test_indexing_follows_lists(collection: Collection) -> None:
    assert (collection[0].hidden, collection[-1].hidden) == (1, 2)
    with pytest.raises(IndexError, match="index=2"):
        collection[2]


def test_representations_ignore_invalid_fitness(collection: Collection) -> None:
    assert repr(collection) == "Collection(size=2, best_fitness=2.5)"
    assert "behaviour1" in collection._repr_html_()

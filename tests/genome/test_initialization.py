"""Initial genomes, in each connection mode."""

import jax
import pytest

import neoljax as nj
from neoljax.genome.initialization import count_initial_genes, create_initial_genomes
from neoljax.genome.spec import GenomeSchema
from tests.genome.builders import KEYS
from tests.helpers import (
    list_genome_dicts,
)


# With 3 inputs, 2 outputs and 4 hidden nodes.
@pytest.mark.parametrize(
    ("mode", "is_recurrent", "expected_count"),
    [
        ("unconnected", False, 0),
        ("fs_neat_nohidden", False, 2),
        ("fs_neat_hidden", False, 6),
        ("full_nodirect", False, 20),
        ("full_direct", False, 26),
        ("full_direct", True, 32),
        ("partial_nodirect", False, 10),
        ("partial_direct", False, 13),
    ],
)
def test_initial_connection_mode_creates_expected_connections(mode, is_recurrent, expected_count):
    schema = GenomeSchema(
        nj.GenomeSpec(num_hidden=4, initial_connection=mode), {}, 3, 2, is_recurrent
    )
    genomes, _ = jax.jit(
        lambda: create_initial_genomes(KEYS[:30], schema, (8, 32), shared_ids=True)
    )()
    assert count_initial_genes(schema) == (6, expected_count)
    pair_sets = [
        frozenset((c["from"], c["to"]) for c in genome["connections"])
        for genome in list_genome_dicts(genomes, schema)
    ]
    assert set(map(len, pair_sets)) == {expected_count}
    assert (len(set(pair_sets)) > 1) == mode.startswith(("fs_neat", "partial"))
    if mode.startswith("fs_neat"):
        assert all(len({source for source, _ in pairs}) == 1 for pairs in pair_sets)
    if mode.endswith("nodirect"):
        assert not any(source < 0 and target < 2 for pairs in pair_sets for source, target in pairs)

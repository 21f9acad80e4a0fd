"""Structural and value mutations, on hand-computed cases."""

import functools

import jax
import numpy as np
import pytest

from neoljax.genome import mutation
from neoljax.genome.attributes import FloatAttribute
from neoljax.genome.innovation import Addition, NextIds, assign_ids
from neoljax.genome.slots import Graph
from tests.genome.builders import KEYS, SCHEMA, make_genome_with_innovations, replicate_genome
from tests.helpers import (
    list_genome_dicts,
)

NEXT_IDS = NextIds(np.int32(50), np.int32(9000))


def add_genes(operator, genome_dict, count, schema=SCHEMA, *, shared_ids=True, **options):
    """Apply `add_node` or `add_connection` to `count` copies. Return the genomes and next ids."""

    def mutate_genome(key, genome):
        graph, addition = operator(key, Graph.from_genome(genome), np.True_, schema, **options)
        additions = [addition, Addition.create_empty()]
        return graph.to_genome(), *(additions if operator is mutation.add_node else additions[::-1])

    results = jax.jit(jax.vmap(mutate_genome))(
        KEYS[:count], replicate_genome(genome_dict, count, schema)
    )
    return jax.jit(functools.partial(assign_ids, shared_ids=shared_ids))(*results, NEXT_IDS)


@pytest.mark.parametrize("shared_ids", [True, False])
def test_add_node_keeps_path_and_shares_ids_between_equal_splits(shared_ids):
    parent = make_genome_with_innovations([1, 2], 0.5)
    genomes, next_ids = add_genes(
        mutation.add_node, parent, 40, shared_ids=shared_ids, split_disabled=False
    )
    id_tuples = set()
    for child in list_genome_dicts(genomes, SCHEMA):
        *original_genes, incoming, outgoing = child["connections"]
        (disabled,) = [gene for gene in original_genes if not gene["enabled"]]
        node_id = child["nodes"][1]["id"]
        assert (incoming["from"], incoming["to"], incoming["weight"]) == (
            disabled["from"],
            node_id,
            1,
        )
        assert (outgoing["from"], outgoing["to"], outgoing["weight"]) == (node_id, 0, 0.5)
        id_tuples.add((incoming["from"], node_id, incoming["innovation"], outgoing["innovation"]))
    assert len(id_tuples) == (2 if shared_ids else 40) == next_ids.node - NEXT_IDS.node
    assert len({n for id_tuple in id_tuples for n in id_tuple[2:]}) == 2 * len(id_tuples)


def test_add_connection_shares_innovation_number_only_between_equal_pairs():
    genomes, _ = add_genes(
        mutation.add_connection,
        make_genome_with_innovations([1, 2], 0.5),
        200,
        attempts=20,
        from_outputs=True,
        reenable_disabled=False,
        weight_scale=1.0,
    )
    new_genes = [child["connections"][2] for child in list_genome_dicts(genomes, SCHEMA)]
    assert {gene["from"] for gene in new_genes} == set(range(-10, -2))
    assert sorted({(gene["innovation"], gene["from"]) for gene in new_genes}) == list(
        zip(range(9000, 9008), range(-10, -2), strict=True)
    )


def test_float_attribute_is_perturbed_and_replaced_at_configured_rates():
    attribute = FloatAttribute(
        mean=0.0, stdev=1.0, mutate_rate=0.6, mutate_power=0.5, replace_rate=0.1
    )
    values = np.asarray(attribute.mutate_values(KEYS, np.full(KEYS.size, 20, np.float32)))
    perturbed = values[(values > 10) & (values != 20)]
    assert [perturbed.size / KEYS.size, np.mean(values < 10)] == pytest.approx([0.6, 0.1], abs=0.02)
    assert [perturbed.mean(), perturbed.std(), values[values < 10].std()] == pytest.approx(
        [20, 0.5, 1], abs=0.06
    )
    assert attribute.replace(high=20.0).mutate_values(KEYS, np.float32(20)).max() == 20


def test_add_node_keeps_original_connection_enabled_for_modulatory_node():
    schema = SCHEMA.replace(modulatory_probability=0.5)
    genome_dict = make_genome_with_innovations([1], 0.5)
    genome_dict["nodes"][0]["modulatory"] = False
    genomes, _ = add_genes(mutation.add_node, genome_dict, 40, schema, split_disabled=False)
    actual = {
        (
            child["nodes"][1]["id"],
            child["nodes"][1]["modulatory"],
            child["connections"][0]["enabled"],
        )
        for child in list_genome_dicts(genomes, schema)
    }
    assert actual == {(50, False, False), (51, True, True)}

"""ABCD and its modulated form: formulas, inheritance, and an independent reference loop."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.genome.distance import Distance
from neoljax.genome.innovation import NextIds
from neoljax.genome.serialization import find_live_connections, get_modulatory_node_ids
from neoljax.kernels.mapping import enable_kernels
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.rules import Synapse
from neoljax.search.genetic import create_offspring
from tests.helpers import (
    evaluate_on,
    list_genome_dicts,
    make_connection,
    make_genome_dict,
    make_node,
    stack_genomes,
)
from tests.rules.builders import (
    OBSERVATIONS,
    collect_outputs,
    load_exported_network,
    make_individual,
)

GENES = {"gain": 1.0, "a": 0.5, "b": 0.2, "c": -0.3, "d": 0.1}


def test_update_matches_hand_computed_values():
    synapse = Synapse(0.0, 0.0, 0.8, -0.5, 0.0, GENES)
    assert nj.rules.PlainHebb(rate=0.1).update(synapse)[0] == pytest.approx(-0.04)
    assert nj.rules.ABCD(rate=0.1).update(synapse)[0] == pytest.approx(0.021)
    rule = nj.rules.Modulated(rate=0.1)
    weights = [
        rule.update(synapse._replace(modulation=rule.compute_modulation(z)))[0]
        for z in (1.0, -1.0, 0.0)
    ]
    assert weights == [pytest.approx(0.0097045, abs=1e-7), pytest.approx(-0.0097045, abs=1e-7), 0]


def make_modulated_genome(seed, **genes):
    """Return a recurrent network of six nodes, the last two modulatory."""
    rng = np.random.default_rng(seed)
    pairs = [(a, b) for a in range(-3, 6) for b in range(6) if a == -1 or rng.random() < 0.5]
    rule_genes = [
        genes or dict(zip(GENES, rng.uniform(-1, 1, 5).tolist(), strict=True)) for _ in pairs
    ]
    connections = [
        make_connection(*pair, rng.normal(), **x) for pair, x in zip(pairs, rule_genes, strict=True)
    ]
    nodes = [make_node(n, response=0.2, modulatory=n >= 4) for n in range(6)]
    return make_genome_dict(3, 2, nodes, connections) | {"shared": genes}


def compute_reference_outputs(genome, rate):
    weights = {(c["from"], c["to"]): c["weight"] for c in genome["connections"]}
    values, rows = dict.fromkeys(range(6), 0.0), []
    for observation in OBSERVATIONS:
        pre = values | {-1 - index: x for index, x in enumerate(observation)}
        sums = np.zeros((6, 2))
        for (source, target), weight in weights.items():
            sums[target, int(source >= 4)] += weight * pre[source]
        values = dict(enumerate(np.tanh(sums[:, 0] / 2)))
        for c in (c for c in genome["connections"] if c["from"] < 4):
            x, y, gate = pre[c["from"]], values[c["to"]], np.tanh(sums[c["to"], 1] / 2)
            change = gate * rate * c["gain"] * (c["a"] * x * y + c["b"] * x + c["c"] * y + c["d"])
            weights[c["from"], c["to"]] = np.clip(weights[c["from"], c["to"]] + change, -10, 10)
        rows.append([values[0], values[1]])
    return np.array(rows)


PER_CONNECTION_SETTINGS = {
    "rule": "modulated",
    "rule.shared": False,
    "rule.rate": 0.5,
    "genome.recurrent": True,
}


@pytest.mark.parametrize("seed", range(2))
def test_modulated_network_and_export_match_reference_loop(seed):
    network = make_individual(make_modulated_genome(seed), **PER_CONNECTION_SETTINGS)
    expected = compute_reference_outputs(network.genome, 0.5)
    assert np.abs(expected - compute_reference_outputs(network.genome, 0)).max() > 0.01
    np.testing.assert_allclose(collect_outputs(network.start()), expected, atol=2e-5)
    np.testing.assert_allclose(collect_outputs(load_exported_network(network)), expected, atol=1e-6)


def test_equal_connection_genes_match_shared_genes_and_frozen_network_is_static():
    network = make_individual(make_modulated_genome(0, **GENES), **PER_CONNECTION_SETTINGS)
    shared = network.with_settings({"rule.shared": True})
    np.testing.assert_allclose(
        collect_outputs(shared.start()), collect_outputs(network.start()), atol=1e-6
    )
    policy = nj.learning.frozen(network).start()
    initial_weights = policy.weights
    np.testing.assert_allclose(
        collect_outputs(policy), compute_reference_outputs(network.genome, 0), atol=1e-6
    )
    assert (policy.weights == initial_weights).all()


def test_modulated_updates_only_inputs_of_modulated_nodes():
    nodes = [make_node(n, modulatory=n == 2) for n in range(3)]
    connections = [
        make_connection(-1, 0, 0.1),
        make_connection(-1, 1, 0.1),
        make_connection(-1, 2),
        make_connection(2, 1),
    ]
    policy = make_individual(
        make_genome_dict(3, 2, nodes, connections) | {"shared": GENES}, rule="modulated"
    ).start()
    initial_weights = policy.weights
    collect_outputs(policy)
    assert (policy.weights != initial_weights).tolist() == [False, True, False, False]


@pytest.mark.slow
def test_new_modulatory_nodes_get_distinct_ids_and_disable_no_connection():
    settings = {"task": "xor", "rule": "modulated", "rule.shared": False, "search.add_node": 1}
    no_other_mutations = {"search.add_link": 0, "search.mutate_values": 0, "search.elitism": 0}
    no_deletions = {"search.delete_node": 0, "search.delete_link": 0}
    experiment = nj.configure(settings | no_other_mutations | no_deletions)
    state, _ = nj.tell(experiment, nj.init(experiment), np.zeros(150))
    is_modulatory_by_id = {}
    for genome in list_genome_dicts(nj.ask(state), experiment.schema):
        (output, new), connections = genome["nodes"], genome["connections"]
        assert not output["modulatory"]
        assert is_modulatory_by_id.setdefault(new["id"], new["modulatory"]) == new["modulatory"]
        assert len(find_live_connections(genome)) == 3 + len(get_modulatory_node_ids(genome))
        assert connections[2]["gain"] == 0 != connections[3]["gain"]
    assert sorted(is_modulatory_by_id.values()) == [False, False, True, True]


@pytest.mark.parametrize("shared", [True, False])
def test_rule_genes_cross_over_together_and_count_in_distance(shared):
    schema = nj.configure({"task": "xor", "rule": "abcd", "rule.shared": shared}).schema
    genes = [dict.fromkeys(GENES, value) for value in (0.0, 1.0)]
    parents = [
        make_genome_dict(2, 1, [make_node(0)], [make_connection(-1, 0, **x)]) | {"shared": x}
        for x in genes
    ]
    genomes, first = stack_genomes(parents, schema), np.zeros(200, int)
    keys = nj.random.fold(np.uint32(0), np.arange(200))
    search = nj.NEAT(crossover=nj.NEAT().crossover.replace(average=0))
    parents = nj.Parents(first, first + 1, mutates=np.zeros(200, bool))
    with enable_kernels(True):
        children = jax.jit(create_offspring)(
            keys, search, schema, genomes, parents, NextIds(np.int32(1), np.int32(1))
        ).genomes
    columns = (
        children.global_genes if shared else {k: children.links.attributes[k][:, 0] for k in GENES}
    )
    totals = sum(columns.values())
    assert set(totals.tolist()) == {0, 5}
    assert jax.jit(Distance().__call__)(genomes, genomes)[0].tolist() == [0, 1 if shared else 5]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["modulated", "structural"])
def test_fitness_is_independent_of_padding_and_executor(rule):
    settings = {"task": "heading", "rule": rule, "genome.num_hidden": 3, "genome.recurrent": True}
    rule_settings = {"search.population": 8, "rule.random_weights": True, "rule.rate": 0.1}
    experiment = nj.configure(settings | rule_settings)
    genomes, seeds = nj.ask(nj.init(experiment)), EpisodeSeeds.broadcast_seeds(8, 0, 0)
    compact = evaluate_on("portable", experiment.evaluation_spec, genomes.resize((4, 16)), seeds)
    padded = evaluate_on("cpu", experiment.evaluation_spec, genomes, seeds)
    np.testing.assert_allclose(compact.fitness, padded.fitness, rtol=1e-3, atol=1e-4)
    assert (padded.max_weight_change > 0).any()


def test_unsupported_rule_settings_raise_usage_error():
    for settings, message in [
        ({"rule": "structural", "write_back": True}, "Turn write_back off"),
        ({"rule": "structural", "genome.recurrent": False}, "may close a cycle"),
    ]:
        with pytest.raises(nj.UsageError, match=message):
            nj.evolve(nj.configure({"task": "xor"} | settings))
    network = make_individual(make_modulated_genome(0, **GENES), **PER_CONNECTION_SETTINGS)
    with pytest.raises(nj.UsageError, match="Node 4 is modulatory"):
        network.with_settings({"rule": "abcd"})
    with pytest.raises(nj.UsageError, match="'gain'"):
        replace(network, genome=network.genome | {"shared": {}}).with_settings(
            {"rule.shared": True}
        )

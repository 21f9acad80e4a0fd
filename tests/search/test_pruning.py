"""Phased pruning: its mutations and phase transitions, and complete runs on XOR."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.genome.innovation import NextIds
from neoljax.genome.pruning import bypass_node, delete_isolated_nodes
from neoljax.genome.spec import GenomeSchema
from neoljax.search.neat.phases import PhaseState, compute_complexity
from tests.helpers import (
    list_genome_dicts,
    make_connection,
    make_genome_dict,
    make_node,
    stack_genomes,
)

SCHEMA = GenomeSchema(nj.GenomeSpec(), {}, 2, 2, True)
CASES = {
    "one input": ({(-1, 5): 2, (5, 0): 3, (5, 1): -20}, {(-1, 0): 6, (-1, 1): -30}),
    "one output": ({(-1, 5): 2, (-2, 5): 3, (5, 0): 4, (5, 5): 9}, {(-1, 0): 8, (-2, 0): 12}),
    "duplicate": ({(-1, 5): 2, (5, 0): 3, (5, 1): 4, (-1, 0): 7}, {(-1, 0): 7, (-1, 1): 8}),
    "no input": ({(5, 0): 3, (5, 1): 4, (-2, 1): 1}, {(-2, 1): 1}),
    "two inputs and outputs": ({(-1, 5): 1, (-2, 5): 1, (5, 0): 1, (5, 1): 1},) * 2,
}


@jax.jit
def prune_genomes(genomes):
    keys = nj.random.fold(np.uint32(0), np.arange(len(CASES)))
    genomes, _ = bypass_node(keys, genomes, keys >= 0, SCHEMA, NextIds(6, 10_000))
    return delete_isolated_nodes(genomes, keys >= 0, SCHEMA)


def test_bypass_node_connects_neighbors_with_product_of_weights():
    nodes = [make_node(0), make_node(1), make_node(5)]
    connection_lists = (
        [make_connection(*endpoints, weight) for endpoints, weight in weights.items()]
        for weights, _ in CASES.values()
    )
    pruned_genomes = list_genome_dicts(
        prune_genomes(
            stack_genomes([make_genome_dict(2, 2, nodes, x) for x in connection_lists], SCHEMA)
        ),
        SCHEMA,
    )
    for name, genome in zip(CASES, pruned_genomes, strict=True):
        weights = {(x["from"], x["to"]): x["weight"] for x in genome["connections"]}
        assert weights == CASES[name][1]
        assert len(genome["nodes"]) == 2 + (name == "two inputs and outputs")


def test_update_phase_follows_complexity_and_sets_mutation_rates():
    search = nj.NEAT(pruning=nj.Pruning(phased=True, headroom=1, stall=2, patience=2))

    @jax.jit
    def update_phase(phase, genomes, stagnation_count):
        phase = search.pruning.update_phase(phase, compute_complexity(genomes), stagnation_count)
        return phase, search.pruning.apply_phase_rates(search, phase)

    pairs = [(-1, 0), (-1, 1), (-2, 0), (-2, 1)]
    phase = PhaseState(np.False_, np.float32(1), np.int32(0))
    for connection_count, stagnation_count, expected in [
        (2, 9, (False, 1, 0)),  # within the headroom
        (4, 1, (False, 1, 0)),  # fitness is still improving
        (4, 2, (True, 4, 0)),
        (2, 0, (True, 2, 0)),
        (2, 0, (True, 2, 1)),
        (3, 0, (False, 3, 2)),
    ]:
        connections = [make_connection(*pair) for pair in pairs[:connection_count]]
        genome = make_genome_dict(2, 2, [make_node(0), make_node(1)], connections)
        phase, rates = jax.device_get(
            update_phase(phase, stack_genomes([genome], SCHEMA), np.int32(stagnation_count))
        )
        assert tuple(phase) == expected
        growth_rates = rates.add_node, rates.add_link, rates.crossover.rate
        assert [rate == 0 for rate in growth_rates] == [expected[0]] * 3
        assert (rates.delete_link > 0, rates.delete_node) == (expected[0], 0)


def iterate_generations(experiment, seed):
    """Yield the connection counts of each generation and its offspring, and its statistics."""
    state = nj.init(experiment, seed)
    for _ in range(400):
        if nj.needs_growth(experiment, state):
            state = nj.grow(experiment, state)
        fitness, parents = np.asarray(nj.evaluate(experiment, state).fitness), nj.ask(state)
        state, stats = nj.tell(experiment, state, fitness.round(1))
        yield np.asarray(parents.links.count), np.asarray(nj.ask(state).links.count), stats


@pytest.mark.slow
def test_pruning_solves_xor_with_fewer_connections():
    baseline = nj.Experiment(
        nj.tasks.XOR("2002"), search=nj.NEAT(add_node=0.1, add_link=0.3, limit_size=False)
    )
    experiment = baseline.with_settings(
        {"search.pruning.phased": True, "search.pruning.headroom": 10}
    )
    sizes = []
    for seed in range(5):
        rows = list(iterate_generations(experiment, seed))
        is_pruning = np.array([stats.metrics["pruning"] for *_, stats in rows])
        assert (np.diff(is_pruning) > 0).sum() >= 2
        assert rows[-1][2].best >= 12.25  # errors that sum to under 0.5
        sizes.append((rows[-1][1].mean(), list(iterate_generations(baseline, seed))[-1][1].mean()))
    print(sizes)
    with_pruning, without_pruning = np.median(sizes, 0)
    assert with_pruning <= 0.6 * without_pruning


@pytest.mark.slow
def test_phases_alternate_and_pruning_adds_no_connections():
    settings = {"phased": True, "headroom": 3, "stall": 2, "patience": 3}
    search = nj.NEAT(64, add_node=0.3, max_species=8, pruning=nj.Pruning(**settings))
    constant_bias = {f"genome.bias.{name}": 0 for name in ("mutate_rate", "replace_rate")}
    experiment = nj.Experiment("xor", search=search).with_settings(constant_bias)
    state, phases, rng = nj.init(experiment), [], np.random.default_rng(0)
    for _ in range(120):
        parents = jax.device_get(nj.ask(state))
        biases = parents.nodes.attributes["bias"].copy()
        biases[:, 0] = np.arange(64)  # an offspring inherits its primary parent's index
        nodes = parents.nodes.replace(attributes=parents.nodes.attributes | {"bias": biases})
        state = state.replace(search=state.search.replace(genomes=parents.replace(nodes=nodes)))
        state, stats = nj.tell(experiment, state, rng.integers(0, 2, 64))
        offspring = jax.device_get(nj.ask(state))
        phases.append(int(stats.metrics["pruning"]))
        assert stats.metrics["complexity"] == pytest.approx(parents.links.count.mean())
        if phases[-1]:
            parent_indices = offspring.nodes.attributes["bias"][:, 0].astype(int)
            assert (offspring.links.count <= parents.links.count[parent_indices]).all()
        else:
            assert offspring.links.count.min() >= parents.links.count.min()
    assert (np.diff(phases) > 0).sum() >= 2


def test_evolve_rejects_pruning_settings_without_phased():
    with pytest.raises(nj.UsageError, match=r"search\.pruning\.phased"):
        nj.evolve(nj.configure({"task": "xor", "search.pruning.headroom": 5}))

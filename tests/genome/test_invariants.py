"""Invariants of genomes that hold throughout evolution."""

import collections

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.growth import resize_genomes
from neoljax.genome import capacity
from neoljax.genome.genes import PADDING
from neoljax.genome.innovation import NextIds
from tests.helpers import (
    HIGH_MUTATION_EXPERIMENTS,
    assert_same_run,
    assert_valid_genome,
    list_genome_dicts,
)


def iterate_generations(experiment, state, generations, seed=0):
    """Yield the states of an evolution under random fitness."""
    for fitness in np.random.default_rng(seed).normal(size=(generations, 51)):
        if nj.needs_growth(experiment, state):
            state = nj.grow(experiment, state)
        state, stats = nj.tell(experiment, state, fitness)
        assert stats.blocked == 0
        yield state


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x != "defaults"))
        for x in HIGH_MUTATION_EXPERIMENTS
    ],
)
def test_evolution_keeps_genomes_valid_and_innovation_numbers_unique(name):
    experiment = HIGH_MUTATION_EXPERIMENTS[name]
    for seed in range(3):
        endpoints_by_innovation = collections.defaultdict(set)
        for state in iterate_generations(experiment, nj.init(experiment, seed), 15, seed):
            genomes = jax.device_get(nj.ask(state))
            for genome in list_genome_dicts(genomes, experiment.schema):
                assert_valid_genome(genome, experiment.schema)
                for connection in genome["connections"]:
                    endpoints_by_innovation[connection["innovation"]].add(
                        (connection["from"], connection["to"])
                    )
            for genes in (genomes.nodes, genomes.links):
                assert (np.diff(genes.id == PADDING, prepend=False).sum(-1) <= 1).all()
                assert not any(values[~genes.mask].any() for values in genes.attributes.values())
        assert {len(pairs) for pairs in endpoints_by_innovation.values()} == {1}
        assert genomes.nodes.count.max() > experiment.schema.output_count + 1


def test_tell_is_independent_of_padding():
    experiment = HIGH_MUTATION_EXPERIMENTS["defaults"]
    padded = nj.init(experiment, 3)
    states = padded, resize_genomes(padded, (13, 33))
    *_, last_states = zip(*(iterate_generations(experiment, x, 6) for x in states), strict=True)
    expected, actual = map(nj.ask, last_states)
    assert actual.capacity != expected.capacity
    assert list_genome_dicts(actual, experiment.schema) == list_genome_dicts(
        expected, experiment.schema
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["defaults", "varied"])
def test_step_is_independent_of_padding(name):
    experiment = HIGH_MUTATION_EXPERIMENTS[name]
    padded = nj.init(experiment, 3)
    compact = resize_genomes(padded, (13, 33))
    for _ in range(6):
        assert not nj.needs_growth(experiment, compact)
        (padded, expected), (compact, stats) = (
            nj.step(experiment, padded),
            nj.step(experiment, compact),
        )
        np.testing.assert_equal(jax.device_get(stats), jax.device_get(expected))
    assert list_genome_dicts(nj.ask(compact), experiment.schema) == list_genome_dicts(
        nj.ask(padded), experiment.schema
    )


def test_grow_renumbers_ids_before_overflow_and_changes_nothing_else():
    experiment = HIGH_MUTATION_EXPERIMENTS["defaults"]
    low_id_state = nj.init(experiment, 0)
    near_limit = NextIds(*np.full(2, capacity.ID_LIMIT - 20, np.int32))
    high_id_state = low_id_state.replace(search=low_id_state.search.replace(next_ids=near_limit))
    *_, low_id_state = iterate_generations(experiment, low_id_state, 8)
    *_, high_id_state = iterate_generations(experiment, high_id_state, 8)
    assert high_id_state.search.next_ids.connection < 10_000
    for genes in ("nodes", "links"):
        expected, actual = (
            getattr(jax.device_get(nj.ask(s)), genes).replace(id=0)
            for s in (low_id_state, high_id_state)
        )
        np.testing.assert_equal(jax.tree.leaves(expected), jax.tree.leaves(actual))


@pytest.mark.slow
def test_interleaved_runs_are_equal_only_for_equal_seeds():
    experiment = HIGH_MUTATION_EXPERIMENTS["defaults"]
    states = [nj.init(experiment, seed) for seed in (1, 1, 2)]
    for _ in range(5):
        states = [nj.step(experiment, state)[0] for state in states]
    first, second, other = (list_genome_dicts(nj.ask(state), experiment.schema) for state in states)
    assert first == second != other


@pytest.mark.slow
def test_evolve_resizes_automatically_and_equals_step_loop(monkeypatch):
    experiment = HIGH_MUTATION_EXPERIMENTS["defaults"]
    expected = nj.evolve(experiment, generations=16, seed=5, executor="portable")
    state, means = nj.init(experiment, 5), []
    for _ in range(16):
        state, stats = nj.step(experiment, state)
        means.append(stats.mean)
    np.testing.assert_array_equal(expected.history["mean"], means)
    assert nj.ask(state).nodes.count.max() > 5
    monkeypatch.setattr(
        "neoljax.runner.scheduler.choose_initial_capacity", lambda *_, **__: (5, 13)
    )
    assert_same_run(nj.evolve(experiment, generations=16, seed=5, executor="portable"), expected)

"""Tasks that are defined by a fitness function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from tests.helpers import (
    make_connection,
    make_genome_dict,
    make_node,
)

INPUT_ROWS = np.linspace(-1, 1, 10).reshape(5, 2)


def compute_output_sum(network):
    def step(state, row):
        return network.respond(state, row, 1.0)

    return jax.lax.scan(step, network.init(), jnp.asarray(INPUT_ROWS, jnp.float32))[1].sum()


def create_recurrent_experiment():
    task = nj.tasks.Fitness(2, 1, compute_output_sum)
    return nj.Experiment(task, nj.rules.Hebb(rate=0.1), genome=nj.GenomeSpec(recurrent=True))


def compute_expected_fitness(individual):
    policy = individual.start()
    return sum(policy.act(row, 1.0)[0] for row in INPUT_ROWS)


def test_score_keeps_recurrent_state_and_learning_within_fitness_function():
    connections = [make_connection(source, 0, 0.2) for source in (-1, -2, 0)]
    genome = make_genome_dict(2, 1, [make_node(0)], connections)
    individual = nj.Individual(Cell.from_experiment(create_recurrent_experiment()), genome, 0, 0)
    expected = compute_expected_fitness(individual)
    np.testing.assert_allclose(nj.score(individual, lifetimes=8), expected, atol=1e-5)


@pytest.mark.slow
def test_evolve_keeps_recurrent_state_and_learning_within_fitness_function():
    run = nj.evolve(create_recurrent_experiment(), generations=3)
    assert run.executor == "cpu"
    assert run.fresh_fitness == pytest.approx(compute_expected_fitness(run.champion), abs=1e-5)


def test_evolve_rejects_fitness_function_with_wrong_input_size():
    with pytest.raises(nj.UsageError, match=r"has 4 inputs, but was given shape \(1,\)"):
        nj.evolve(nj.Experiment(nj.tasks.Fitness(4, 1, lambda network: network([1.0])[0])))

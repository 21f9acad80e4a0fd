"""Structural plasticity: adding and pruning connections within a lifetime."""

import jax
import numpy as np
import pytest

import neoljax as nj
from tests.helpers import (
    make_connection,
    make_genome_dict,
    make_node,
)
from tests.rules.builders import collect_outputs, load_exported_network, make_individual


def make_rewiring_individual(**settings):
    rule = nj.rules.Structural()
    genome = make_genome_dict(
        9, 1, [make_node(0, response=0.2)], [make_connection(-9, 0, 10.0, prunable=1.0)]
    )
    genes = {name: gene.mean for name, gene in rule.gene_specs.items()}
    return make_individual(genome | {"shared": genes}, rule="structural", **settings)


def sample_teacher_inputs(lifetime_count):
    inputs = np.random.default_rng(0).choice(np.float32([-1, 1]), (1000, lifetime_count, 9))
    inputs[:500, :, 8], inputs[500:, :, 8] = inputs[:500, :, 2], inputs[500:, :, 5]
    return inputs


def test_structural_connects_correlated_input_and_prunes_it_when_uncorrelated():
    policy = make_rewiring_individual().as_jax()

    def run_lifetime(inputs):
        def step_policy(state, observation):
            state = policy.respond(state, observation)[0]
            return state, state[1]["status"][0, :8, 0] > 0

        return jax.lax.scan(step_policy, policy.init(), inputs)[1]

    is_connected = np.asarray(jax.jit(jax.vmap(run_lifetime, 1))(sample_teacher_inputs(100)))
    is_correct = (is_connected[:, [499, 999]] == np.eye(8, dtype=bool)[[2, 5]]).all((1, 2))
    assert is_correct.sum() >= 95


@pytest.mark.parametrize(
    ("settings", "expected_connections"),
    [
        ({}, {(-6, 0)}),
        ({"rule.spare_links": 0}, set()),
        ({"rule.prune_inherited": True}, {(-6, 0)}),
    ],
)
def test_structural_matches_export_and_respects_spare_links(settings, expected_connections):
    network, inputs = make_rewiring_individual(**settings), sample_teacher_inputs(1)[:, 0]
    inputs[800:, 8] *= not settings.get("rule.prune_inherited")
    policy = network.start()
    np.testing.assert_allclose(
        collect_outputs(load_exported_network(network), inputs),
        collect_outputs(policy, inputs),
        atol=1e-5,
    )
    if settings.get("rule.prune_inherited"):
        assert policy.weights.tolist() == [0]
    else:
        assert set(policy.grown) == expected_connections
    policy.reset()
    assert (policy.weights.tolist(), policy.grown) == ([10], {})

"""Activations that the user registers."""

import jax
import jax.numpy as jnp
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from tests.helpers import (
    make_genome_dict,
    make_node,
    select_executor,
)


def test_register_activation_replaces_function_and_fallback_note_names_its_primitive():
    for function in (jnp.cos, jax.lax.digamma):
        nj.register_activation("custom", function)
        experiment = nj.configure(
            {"task": nj.tasks.Interface(1, 1), "genome.activations": "custom"}
        )
        genome = make_genome_dict(1, 1, [make_node(0, 3.0, "custom")], [])
        network = nj.Individual(Cell.from_experiment(experiment), genome, 0, 0)
        assert network.start().act([0]) == pytest.approx(float(function(3.0)))
    note = select_executor("auto", experiment.with_settings({"task": "xor"}), "cpu")[1]
    assert "`digamma`" in note
    del nj.network.activations.ACTIVATIONS["custom"]

"""Validation of rules that are defined outside the package."""

import pytest

import neoljax as nj


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (
            lambda _, synapse: (synapse.weight / synapse.weight.sum(), synapse.trace),
            "mix the values of different networks",
        ),
        (lambda _, synapse: synapse.weight, "must return the weight and the trace"),
        (lambda _, synapse: (synapse.genes["gain"], synapse.trace), "KeyError"),
    ],
)
def test_evolve_rejects_invalid_custom_rule(update, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(
            nj.Experiment("xor", type("CustomComponent", (nj.rules.Rule,), {"update": update})())
        )

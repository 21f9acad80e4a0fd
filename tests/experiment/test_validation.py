"""Invalid settings and arguments raise `UsageError` before anything is compiled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import neoljax as nj


@pytest.fixture(autouse=True)
def forbid_compilation(monkeypatch):
    monkeypatch.setattr(
        "neoljax.runner.compilation.CompiledPrograms",
        lambda *_, **__: pytest.fail("Compilation started before the input was rejected."),
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "cartpol"}, "Did you mean 'cartpole'"),
        ({"task": "gymnax:Acrobot"}, "Did you mean 'Acrobot-v1'"),
        ({"task": None}, "task must be a name"),
        ({"rule": "bmc"}, "Choose from: none, hebb, oja, bcm"),
        ({"rule": nj.rules.BCM}, "rule must be a name"),
        ({"rule.rate": 0.1}, "the rule 'none' has no settings"),
        ({"rule": "bcm", "rule.trace_decay": 0.1}, "Choose from: rule.rate"),
        ({"genome.initial_conection": "full"}, "Did you mean 'genome.initial_connection'"),
        ({"search.add_node": 1.5}, "search.add_node must be between 0 and 1, not 1.5"),
        ({"search.add_node": "nan"}, "must be a number"),
        ({"search.population": 10.5}, "must be a whole number"),
        ({"search.population": 10**9}, "between 2 and 8,388,608"),
        ({"search.population": 2, "search.elitism": 2}, "nothing could evolve"),
        ({"genome.recurrent": "maybe"}, "true or false"),
        ({"genome.activations": "tanh,rellu"}, "Did you mean 'relu'"),
        ({"genome.num_outputs": 5}, "is 5, but the task needs 2 outputs"),
        ({"genome.max_nodes": 5}, "4 inputs and 2 outputs has 6 nodes"),
        ({"genome.max_links": 7}, "has 8 links"),
        ({"genome.max_nodes": 5000}, "Use at most 1,028"),
        ({"genome.weight.low": 40}, "must lie between"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"episodes": 10**8}, "past the limit of 2,147,483,647 steps"),
        ({"search.population": 8e6, "genome.num_hidden": 900}, r"need about [\d,.]+ GB, but"),
        (
            {
                "task": "gymnax:Breakout-MinAtar",
                "genome.num_hidden": 900,
                "genome.initial_connection": "fs_neat_hidden",
            },
            "samples from 361,200 links, past the limit of 262,144",
        ),
    ],
)
def test_evolve_rejects_invalid_settings(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure({"task": "cartpole", **settings}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"generations": 0}, "generations must be at least 1"),
        ({"seed": -1}, "seed must be between 0 and 4,294,967,295"),
        ({"seed": jax.random.key(0)}, "seed must be a whole number"),
        ({"target": float("nan")}, "target must be a number"),
        ({"device": "tpu"}, "no device 'tpu'.*install the `tpu` extra"),
        ({"device": "cpu:99"}, "no device 'cpu:99'"),
        ({"executor": "host"}, "it is for Gymnasium"),
        ({"executor": "fast"}, "Unknown executor"),
    ],
)
def test_evolve_rejects_invalid_arguments(arguments, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.Experiment("xor"), **arguments)


def test_evolve_and_init_reject_invalid_constructor_values():
    with pytest.raises(nj.UsageError, match=r"search\.add_link must be between"):
        nj.evolve(nj.Experiment("xor", search=nj.NEAT(add_link=-1)))
    with pytest.raises(nj.UsageError, match=r"rule\.rate must be a number"):
        nj.init(nj.Experiment("xor", rule=nj.rules.BCM(rate=np.array([0.1, 0.2]))))


def test_evolve_rejects_undersized_observation_instead_of_broadcasting():
    @struct.dataclass
    class SingleObservationCartPole(nj.tasks.CartPole):
        def observe(self, state):
            return jnp.stack([state.angle])

    with pytest.raises(nj.UsageError, match=r"declares 4 observations.*shape \(1,\)"):
        nj.evolve(nj.Experiment(SingleObservationCartPole()))

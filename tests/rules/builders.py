"""Networks and observations for the tests of the rules."""

import numpy as np

import neoljax as nj
from neoljax.experiment.plan import Cell
from neoljax.storage.networks.plain_python import to_python_source

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (20, 3))


def make_individual(genome, **settings):
    task = nj.tasks.Interface(genome["num_inputs"], genome["num_outputs"])
    return nj.Individual(
        Cell.from_experiment(nj.configure({"task": task} | settings)), genome, 0, 0.0
    )


def load_exported_network(network):
    namespace = {}
    exec(to_python_source(network), namespace)
    return namespace["Network"]()


def collect_outputs(policy, inputs=OBSERVATIONS):
    return np.array([(policy.act(observation), list(policy.outputs))[1] for observation in inputs])

"""Small populations with random topologies, made without compiling a search."""

import itertools
from dataclasses import replace

import jax
import numpy as np

import neoljax as nj
from neoljax.experiment.validation import validate_experiment
from neoljax.lifetime.spec import EpisodeSeeds

# Unlike tanh, `clamped` has no last bit in which two compilers could differ.
GRAPH_SETTINGS = {
    "genome.num_hidden": 5,
    "genome.activations": "clamped",
    "genome.weight.stdev": 0.5,
}


def randomize_topologies(genomes, schema, rng):
    """Move every connection to a random pair of nodes, and disable some."""
    connections = jax.tree.map(np.array, genomes.links)
    for index, (node_count, connection_count) in enumerate(
        zip(genomes.nodes.count, connections.count, strict=True)
    ):
        nodes = rng.permutation(node_count).tolist()
        pairs = list(itertools.product(range(-schema.input_count, 0), nodes))
        pairs += (
            itertools.product(nodes, nodes)
            if schema.is_recurrent
            else itertools.combinations(nodes, 2)
        )
        endpoints = rng.permutation(pairs)[:connection_count]
        (
            connections.source[index, :connection_count],
            connections.target[index, :connection_count],
        ) = endpoints.T
        connections.attributes["enabled"][index, :connection_count] = rng.random(
            connection_count
        ) < rng.uniform(0.2, 1)
    return replace(genomes, links=connections)


def create_arguments(settings, population=24):
    """Return the spec, genomes and seeds of one evaluation. Each lane has its own episodes."""
    experiment = validate_experiment(nj.configure({"search.population": population} | settings))
    genomes = jax.device_get(nj.ask(nj.init(experiment)))
    if experiment.schema.has_graph:
        genomes = randomize_topologies(genomes, experiment.schema, np.random.default_rng(0))
    seeds = EpisodeSeeds.broadcast_seeds(len(genomes.nodes.id), 7, 0)
    if not experiment.task.agents_per_env:
        seeds = seeds._replace(lifetime_index=np.arange(seeds.key.size, dtype=np.int32))
    return experiment.evaluation_spec, genomes, seeds

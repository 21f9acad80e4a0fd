"""Seeded random networks, for the tests of exports."""

import numpy as np

import neoljax as nj
from neoljax.experiment.plan import Cell
from tests.helpers import make_connection, make_genome_dict, make_node

TASK = nj.tasks.Interface(
    nj.tasks.Box([-2, 0, -np.inf], [2, 1, np.inf]), nj.tasks.Box([0, -3], [1, 3])
)


def make_random_network(settings, *, hidden_count=4, density=0.6):
    """Return a network whose nodes take each of the settings' functions in turn."""
    experiment = nj.configure({"task": TASK} | settings)
    schema, rng = experiment.schema, np.random.default_rng(0)

    def sample_gene(gene):
        if (gene.low, gene.high) == (0, 1):
            return rng.uniform(size=gene.shape).tolist()
        return np.clip(0.3 * rng.normal(size=gene.shape), gene.low, gene.high).tolist()

    def sample_genes(scope):
        return {name: sample_gene(gene) for name, gene in schema.get_gene_specs(scope).items()}

    node_ids = range(schema.output_count + hidden_count if experiment.encoding.has_network else 0)
    activations, aggregations = schema.spec.activations, schema.spec.aggregations
    nodes = [
        make_node(
            node_id,
            0.3 * rng.normal(),
            activations[node_id % len(activations)],
            aggregation=aggregations[node_id % len(aggregations)],
            response=rng.uniform(0.5, 1.5),
            **sample_genes("node"),
        )
        for node_id in node_ids
    ]
    if schema.modulatory_probability is not None:
        for node in nodes:
            node["modulatory"] = node["id"] == schema.output_count + 1
    pairs = [
        (source, target)
        for target in node_ids
        for source in range(-schema.input_count, len(nodes))
        if source < 0 or source > max(target, schema.output_count - 1) or schema.is_recurrent
    ]
    connections = [
        make_connection(*pair, 0.3 * rng.normal(), innovation=index, **sample_genes("link"))
        for index, pair in enumerate(pairs)
        if rng.random() < density
    ]
    genome = make_genome_dict(schema.input_count, schema.output_count, nodes, connections)
    return nj.Individual(
        Cell.from_experiment(experiment), genome | {"shared": sample_genes("genome")}, 0, 0.0
    )


def add_normalization(network):
    """Return `network` with a running normalisation that clips its last input."""
    genes = {
        "normalization.offset": [0.5, -0.25, 0.125],
        "normalization.gain": [0.5, 2.0, 3.0],
        "normalization.limit": [2.0**127, 5.0, 1.0],
    }
    genome = network.genome | {"shared": network.genome["shared"] | genes}
    return nj.Individual(network.cell, genome, 0, 0.0)

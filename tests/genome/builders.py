"""Genomes and keys for the tests of the genome operators."""

import numpy as np

import neoljax as nj
from neoljax.genome.spec import GenomeSchema
from tests.helpers import (
    make_connection,
    make_genome_dict,
    make_node,
    stack_genomes,
)

SCHEMA = GenomeSchema(nj.GenomeSpec(), {}, 10, 1, False)


KEYS = nj.random.fold(np.uint32(0), np.arange(10_000))


def make_genome_with_innovations(innovations, weight, **attributes):
    connections = [make_connection(-n, 0, weight, innovation=n, **attributes) for n in innovations]
    return make_genome_dict(10, 1, [make_node(0)], connections)


def replicate_genome(genome_dict, count, schema=SCHEMA):
    return stack_genomes([genome_dict], schema)[np.zeros(count, int)]

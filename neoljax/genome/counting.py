"""Counts the genes of each genome in a population."""

from typing import NamedTuple

from jaxtyping import Array, Int

from neoljax.genome.genes import Genome
from neoljax.kernels.rows import map_rows
from neoljax.kernels.serial import pad_rows, restrict_kernels_to_cpu


class GeneCounts(NamedTuple):
    """The numbers of genes in each genome."""

    nodes: Int[Array, "rows"]
    connections: Int[Array, "rows"]
    enabled_connections: Int[Array, "rows"]


@map_rows()
def _count_rows(genomes: Genome) -> GeneCounts:
    connections = genomes.links
    return GeneCounts(
        genomes.nodes.count, connections.count, connections.attributes["enabled"].sum(-1)
    )


def count_genes(genomes: Genome) -> GeneCounts:
    """Return the counts for a CPU thread: followed by zeros, as `pad_rows` extends a vector."""
    with restrict_kernels_to_cpu():
        return GeneCounts._make(pad_rows(x, 0) for x in _count_rows(genomes))

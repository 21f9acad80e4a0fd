"""Copies a few genomes out of a population."""

from jaxtyping import Array, Bool, Int

from neoljax.genome.genes import Genome, select_rows
from neoljax.genome.slots import read_slots
from neoljax.kernels.rows import map_rows
from neoljax.kernels.serial import restrict_kernels_to_cpu


@map_rows(shared=(0, 1), pool=(0, 2))
def _copy_rows(
    population: Genome, stored: Genome, indices: Array, stored_indices: Array, mask: Array
) -> Genome:
    return select_rows(mask, read_slots(population, indices), read_slots(stored, stored_indices))


def copy_genomes(
    mask: Bool[Array, "batch"],
    population: Genome,
    indices: Int[Array, "batch"],
    stored: Genome,
    stored_indices: Int[Array, "batch"],
) -> Genome:
    """Return `population[indices]` where `mask` is true, and elsewhere `stored[stored_indices]`.

    Indices out of range are clipped.
    """
    with restrict_kernels_to_cpu():
        return _copy_rows(population, stored, indices, stored_indices, mask)

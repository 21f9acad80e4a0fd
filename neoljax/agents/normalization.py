"""The clipped affine map from observations to a network's inputs, which a genome can carry.

Its arrays are global genes that no schema declares, so a search neither sees nor changes them.
"""

import functools
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from neoljax.base.errors import UsageError
from neoljax.base.fields import FLOAT_MAX
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.genome.genes import Genome
from neoljax.genome.serialization import GenomeDict

GENE_NAMES = ("normalization.offset", "normalization.gain", "normalization.limit")
NO_LIMIT = 2.0**127  # finite, because JSON has no infinity


@stored_keys(offset="offset", gain="gain", limit="limit")
class Normalization(NamedTuple):
    """Input `i` is `(observation[i] - offset[i]) * gain[i]`, clipped to plus or minus `limit[i]`.

    In an agent each field has shape `(inputs, lanes)`, or is a tuple of one array for each input.
    Elsewhere the inputs are on the last axis.
    """

    offset: PyTree
    gain: PyTree
    limit: PyTree

    @classmethod
    def from_bounds(cls, observations: Box, *, scale_inputs: bool) -> "Normalization":
        """Return the map that `genome.scale_inputs` alone applies, as NumPy arrays."""
        size = observations.size
        offset, gain = (
            observations.get_normalization() if scale_inputs else ([0] * size, [1] * size)
        )
        return cls._make(np.array([offset, gain, [NO_LIMIT] * size], np.float32))

    @property
    def genes(self) -> dict[str, PyTree]:
        """The fields by gene name."""
        return dict(zip(GENE_NAMES, self, strict=True))

    def normalize_values(self, values: Vector) -> Vector:
        """Map `values`, whose shape must broadcast against that of the fields."""
        values = tuple(values) if isinstance(self.offset, tuple) else jnp.asarray(values)
        return jax.tree.map(
            lambda x, offset, gain, limit: jnp.clip((x - offset) * gain, -limit, limit),
            values,
            *self,
        )


def select_normalization_genes[T](global_genes: Mapping[str, T]) -> dict[str, T]:
    """Return the entries of `global_genes` that are fields of a `Normalization`."""
    return {name: global_genes[name] for name in GENE_NAMES if name in global_genes}


def attach_normalization(genomes: Genome, normalization: Normalization | None) -> Genome:
    """Return `genomes` with `normalization`, whose leading axes must equal theirs."""
    if normalization is None:
        return genomes
    return replace(genomes, global_genes=genomes.global_genes | normalization.genes)


def detach_normalization(genomes: Genome) -> tuple[Genome, Normalization | None]:
    """Invert `attach_normalization`."""
    if not (genes := select_normalization_genes(genomes.global_genes)):
        return genomes, None
    other_genes = {name: x for name, x in genomes.global_genes.items() if name not in genes}
    return replace(genomes, global_genes=other_genes), Normalization(*genes.values())


def read_normalization(genome_dict: GenomeDict, input_count: int) -> Normalization | None:
    """Return the normalization in `genome_dict` as NumPy arrays, or None if it has none.

    Raises:
        UsageError: If it does not have `input_count` finite numbers in each field.
    """
    if not (genes := select_normalization_genes(genome_dict.get("shared", {}))):
        return None
    for name in GENE_NAMES:
        values, low = genes.get(name), 0 if name == GENE_NAMES[-1] else -FLOAT_MAX
        if not isinstance(values, list) or not all(
            type(x) in (int, float) and low <= x <= FLOAT_MAX for x in values
        ):
            raise UsageError(
                f"The genome's {name!r} must be a list of finite numbers"
                f"{' of at least 0' * (low == 0)}, not {values!r:.60}."
            )
        if len(values) != input_count:
            raise UsageError(
                f"The genome's {name!r} has {len(values)} values, but the task has {input_count} "
                "observations. Use a task of the same size, or evolve the network with "
                "genome.normalize_inputs=off."
            )
    return Normalization._make(np.array(list(genes.values()), np.float32))


@functools.lru_cache(maxsize=16)
def _parse_ancestor(ancestor: str) -> GenomeDict:
    return {"shared": select_normalization_genes(json.loads(ancestor).get("shared", {}))}


def read_ancestor_normalization(ancestor: str | None, input_count: int) -> Normalization | None:
    """Return the normalization in `genome.ancestor`, which applies to genomes that have none."""
    return read_normalization(_parse_ancestor(ancestor), input_count) if ancestor else None


def inherit_normalization(genome_dict: GenomeDict, source: GenomeDict | str | None) -> GenomeDict:
    """Return `genome_dict` with the normalization of `source` or its JSON, unless it has one."""
    source = _parse_ancestor(source) if isinstance(source, str) else source or {}
    if not (genes := select_normalization_genes(source.get("shared", {}))):
        return genome_dict
    return genome_dict | {"shared": genes | genome_dict.get("shared", {})}

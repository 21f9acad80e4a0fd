"""Adaptive HyperNEAT's iterated form: the CPPN is the rule (after Risi and Stanley, 2010)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array

from neoljax.base.fields import number
from neoljax.genome.attributes import Gene
from neoljax.network.cppn import query_cppn
from neoljax.network.network import Network
from neoljax.rules.abcd import ClippedRule
from neoljax.rules.base import Synapse
from neoljax.rules.features import Feature


class Iterated(ClippedRule):
    """Queries HyperNEAT's CPPN at every step for each weight change, given pre, post and weight."""

    required_features: ClassVar[frozenset[Feature]] = frozenset({Feature.CPPN_QUERIES})

    rate: float = number(0.1, "Multiplies the CPPN's last output.")
    cppn: Network | None = struct.field(default=None)
    coordinate_names: tuple[str, ...] = struct.field(pytree_node=False, default=())

    @property
    def gene_specs(self) -> dict[str, Gene]:
        """Each connection's coordinates, passed as genes once `cppn` is set."""
        return dict.fromkeys(self.coordinate_names, Gene())

    def compute_weight_change(self, synapse: Synapse) -> Array:
        state = synapse.pre, synapse.post, synapse.weight
        inputs = jnp.stack([*(synapse.genes[name] for name in self.coordinate_names), *state], -2)
        rows = inputs.reshape(-1, *inputs.shape[-2:])
        outputs = jax.vmap(query_cppn, (None, 0))(self.cppn, rows)  # type: ignore[arg-type]
        return self.rate * outputs[:, -1].reshape(synapse.weight.shape)

"""Reduces the connections that ES-HyperNEAT finds to a network of few hidden nodes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.batching import reduce_max_over_batch

SiteMask = Bool[Array, "sites lanes"]


def _find_reachable_sites(
    is_start: SiteMask, adjacency: Bool[Array, "sites sites lanes"]
) -> SiteMask:
    """Return the sites reachable from `is_start`. `adjacency` is indexed by target and source."""

    def expand_set(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        is_reached = carry[0] | (adjacency & carry[0][None]).any(1)
        return is_reached, reduce_max_over_batch((is_reached != carry[0]).any())

    return lax.while_loop(lambda carry: carry[1], expand_set, (is_start, jnp.bool_(True)))[0]


class CandidateGraph(NamedTuple):
    """Connections between anchors and sites. The anchors are the inputs, sites and outputs.

    The connections of an output lead from the sites. Those of other anchors lead to the sites.
    """

    weight: Float[Array, "anchors sites lanes"]
    is_connected: Bool[Array, "anchors sites lanes"]
    input_count: int

    def _split_anchors(self, values: Array) -> list[Array]:
        """Split the first axis of `values` into inputs, sites and outputs."""
        return jnp.split(values, [self.input_count, self.input_count + self.weight.shape[1]])

    def limit_to_first_iteration(self, *, connects_sites: bool) -> "CandidateGraph":
        """Keep a connection between two different sites only if an input connects to its source.

        Args:
            connects_sites: If False, remove all connections between sites.
        """
        from_inputs, from_sites, to_outputs = self._split_anchors(self.is_connected)
        is_off_diagonal = ~jnp.eye(len(from_sites), dtype=bool)[..., None]
        from_sites &= from_inputs.any(0)[:, None] & is_off_diagonal & connects_sites
        return self._replace(is_connected=jnp.concatenate([from_inputs, from_sites, to_outputs]))

    def find_sites_on_paths(self, mask: SiteMask, *, is_recurrent: bool) -> SiteMask:
        """Return the sites on a path from an input to an output that stays within `mask`."""
        from_inputs, from_sites, to_outputs = self._split_anchors(self.is_connected)
        has_input, has_output = mask & from_inputs.any(0), mask & to_outputs.any(0)
        if not is_recurrent:
            return has_input & has_output
        from_sites &= mask[None] & mask[:, None]
        is_reachable = _find_reachable_sites(has_input, jnp.swapaxes(from_sites, 0, 1))
        return is_reachable & _find_reachable_sites(has_output, from_sites)

    def find_strongest_sites(self, mask: SiteMask, count: int) -> Int[Array, "count lanes"]:
        """Return `count` site indices: those in `mask` by total absolute weight, then the others.

        The lower index wins a tie.
        """
        from_inputs, from_sites, to_outputs = self._split_anchors(
            jnp.where(self.is_connected, jnp.abs(self.weight), 0.0)
        )
        from_sites = jnp.where(mask[None] & mask[:, None], from_sites, 0.0)
        strength = from_inputs.sum(0) + to_outputs.sum(0) + from_sites.sum(0) + from_sites.sum(1)
        return lax.top_k(jnp.where(mask, strength, -1.0).T, count)[1].T

    def select_sites(
        self, site_indices: Int[Array, "count lanes"]
    ) -> tuple["CandidateGraph", Int[Array, "anchors lanes"]]:
        """Return the subgraph of each lane's `site_indices`, and the indices of its anchors."""
        anchor_count, _, lane_count = self.weight.shape
        inputs, _, outputs = self._split_anchors(
            lax.broadcasted_iota(jnp.int32, (anchor_count, lane_count), 0)
        )
        anchor_indices = jnp.concatenate([inputs, self.input_count + site_indices, outputs])
        index = anchor_indices[:, None], site_indices[None], jnp.arange(lane_count)[None, None]
        graph = CandidateGraph(self.weight[index], self.is_connected[index], self.input_count)
        return graph, anchor_indices

    def build_connection_tables(self, mask: SiteMask) -> dict[str, Array]:
        """Return the tables `weight` and `present` of a network of the sites in `mask`."""
        output_count = len(self.weight) - self.input_count - len(mask)
        anchor_mask = jnp.pad(
            mask, ((self.input_count, output_count), (0, 0)), constant_values=True
        )

        def build_table(values: Array) -> Array:
            values = jnp.where(self.is_connected & mask[None] & anchor_mask[:, None], values, 0.0)
            to_sites = jnp.swapaxes(values[:-output_count], 0, 1)
            to_outputs = jnp.pad(values[-output_count:], ((0, 0), (self.input_count, 0), (0, 0)))
            return jnp.pad(
                jnp.concatenate([to_sites, to_outputs]), ((0, 0), (0, output_count), (0, 0))
            )

        return {
            "weight": build_table(self.weight),
            "present": build_table(jnp.ones_like(self.weight)),
        }

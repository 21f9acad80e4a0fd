"""Ids that identify a species across generations, while its slot changes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from neoljax.base.stored_keys import stored_keys
from neoljax.genome.slots import read_slots


@stored_keys(by_slot="by_slot", next_id="next")
class SpeciesIds(NamedTuple):
    """The id of the species in each slot, and the next unused id. No id is ever reused."""

    by_slot: Int[Array, "species"]
    next_id: Int[Array, ""]

    @classmethod
    def init(cls, max_species: int, existing_count: int = 0) -> "SpeciesIds":
        """Return consecutive ids from 0 for the first `existing_count` slots."""
        return cls(jnp.arange(max_species, dtype=jnp.int32), jnp.int32(existing_count))

    def add_species(
        self, existing_count: Int[Array, ""], member_counts: Int[Array, "species"]
    ) -> "SpeciesIds":
        """Assign new ids to the species that speciation founded, from slot `existing_count` on."""
        offsets = jnp.arange(self.by_slot.size) - existing_count
        return SpeciesIds(
            jnp.where(offsets < 0, self.by_slot, self.next_id + offsets),
            self.next_id + ((offsets >= 0) & (member_counts > 0)).sum(),
        )

    def select_slots(self, slots: Int[Array, "species"]) -> "SpeciesIds":
        """Move the species of `slots[i]` to slot `i`. Slots out of range are clipped."""
        return self._replace(by_slot=read_slots(self.by_slot, slots))

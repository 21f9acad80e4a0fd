"""The part of a schedule that a compiled chunk applies before each of its generations."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Int, Shaped

from neoljax.experiment.fitness_records import reset_fitness_records
from neoljax.experiment.state import RunState, SearchSpec
from neoljax.lifetime.spec import EvaluationSpec

Specs = tuple[SearchSpec, EvaluationSpec]


@struct.dataclass
class ScheduleWindow:
    """The scheduled values of consecutive generations, one row for each.

    Attributes:
        leaf_indices: The leaves of `Specs` that depend on a scheduled setting.
        columns: The values of each of those leaves.
        is_fitness_changed: Whether a setting that affects fitness differs from the previous
            generation's, or None if no such setting is scheduled.
    """

    leaf_indices: tuple[int, ...] = struct.field(pytree_node=False)
    columns: tuple[Shaped[ArrayLike, "*batch rows"], ...]
    is_fitness_changed: Bool[ArrayLike, "*batch rows"] | None

    def apply_row(
        self, row: Int[Array, ""], specs: Specs, state: RunState
    ) -> tuple[Specs, RunState]:
        """Return the specs and the state with which the generation of `row` starts."""
        leaves, structure = jax.tree.flatten(specs)
        for index, column in zip(self.leaf_indices, self.columns, strict=True):
            leaves[index] = jnp.asarray(column)[row]
        specs = jax.tree.unflatten(structure, leaves)
        if self.is_fitness_changed is not None:
            should_reset = jnp.asarray(self.is_fitness_changed)[row]
            state = reset_fitness_records(specs[0].search, state, should_reset)
        return specs, state

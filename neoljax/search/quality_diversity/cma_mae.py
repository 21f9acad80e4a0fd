"""CMA-MAE (Fontaine and Nikolaidis, 2023): CMA-ME with an annealed threshold in each cell."""

from typing import cast

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neoljax.base.fields import number, probability
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.sums import compute_group_means
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import Outcome
from neoljax.search.base import StepInfo
from neoljax.search.quality_diversity.cma_me import CMAME, CMAMEState


@stored_keys(thresholds="thresholds")
class CMAMAEState(CMAMEState):
    """The state of CMA-MAE. `elites` is the result archive.

    Attributes:
        thresholds: The threshold of each cell, or -inf while it is `CMAMAE.min_threshold`.
    """

    thresholds: Float[Array, "cells"]


class CMAMAE(CMAME):
    """Fills an archive with CMA-ES emitters, which rank by the gain over each cell's threshold.

    A threshold starts at `min_threshold`, and moves by the fraction `learning_rate` towards each
    fitness that exceeds it. With a rate of 0 the emitters only optimize, and with 1 they leave a
    cell as soon as CMA-ME's do. `run.archive` is the result archive, which has the best genome
    that ever fell into each cell. The other settings are those of `nj.CMAME`.
    """

    learning_rate: float = probability(
        0.01, "The fraction by which a cell's threshold moves to a fitness that exceeds it."
    )
    min_threshold: float = number(
        0.0, "The initial threshold of each cell: the lowest fitness worth exploring."
    )

    def reset_fitness_records(self, state: CMAMEState) -> CMAMEState:
        """Empty the archive, and reset the thresholds."""
        thresholds = jnp.full_like(state.elites.fitness, -jnp.inf)
        return super().reset_fitness_records(state).replace(thresholds=thresholds)

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> CMAMAEState:
        state = super().init(key, schema, capacity)
        return CMAMAEState(**vars(state), thresholds=jnp.full_like(state.elites.fitness, -jnp.inf))

    def update_thresholds(
        self,
        thresholds: Float[Array, "cells"],
        cells: Int[Array, "batch"],
        fitness: Float[Array, "batch"],
    ) -> tuple[Float[Array, "cells"], Float[Array, "batch"]]:
        """Return the new thresholds, and each fitness minus its cell's previous threshold.

        This is the paper's batch rule, which does not depend on the order of the genomes: the `k`
        that exceed a threshold move it `k` times towards their mean fitness.
        """
        previous = thresholds[cells]
        previous = jnp.where(jnp.isfinite(previous), previous, self.min_threshold)
        is_accepted, batch_size = fitness > previous, cells.size
        # A cell's group is the index of its first genome, so the sums have the batch's size.
        groups = jnp.full(thresholds.size, batch_size).at[cells].min(jnp.arange(batch_size))[cells]
        counts = jnp.zeros(batch_size, jnp.int32).at[groups].add(is_accepted.astype(jnp.int32))
        means = compute_group_means(jnp.where(is_accepted, fitness, jnp.nan), groups, batch_size)
        rates = -jnp.expm1(counts * jnp.log1p(-self.learning_rate))
        # Only the first genome of a group has a count, so each cell is written once.
        target_cells = jnp.where(counts > 0, cells, thresholds.size)
        updated = previous + rates * (means - previous)
        return thresholds.at[target_cells].set(updated, mode="drop"), fitness - previous

    def tell(
        self, key: Key, schema: GenomeSchema, state: CMAMEState, outcome: Outcome
    ) -> tuple[CMAMEState, StepInfo]:
        insertion = self.add_to_archive(state.elites, state.genomes, outcome)
        thresholds, improvement = self.update_thresholds(
            cast(CMAMAEState, state).thresholds, insertion.cells, insertion.fitness
        )
        state = state.replace(elites=insertion.elites, thresholds=thresholds)
        return self._step_emitters(key, schema, state, None, improvement)

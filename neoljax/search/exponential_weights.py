"""Exponential weights over fixed architectures: the outer learner of NEOL's regret bound."""

from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from neoljax.base.errors import UsageError
from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.sums import compute_finite_mean
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import SearchState, StepInfo
from neoljax.search.parent_selection import Search


@stored_keys(losses="losses")
class ExponentialWeightsState(SearchState):
    """The fixed genomes, and the cumulative loss of each minus the lowest cumulative loss."""

    losses: Float[Array, "population"]


class ExponentialWeights(Search[ExponentialWeightsState]):
    """Weights each initial genome by exp(-`rate` * cumulative loss). The genomes never change.

    A fitness from `best` to `worst` maps linearly to a loss from 0 to 1, and an invalid fitness has
    a loss of 1. The history's `mean` is the expected fitness under the weights.
    """

    can_add_genes: ClassVar[bool] = False
    can_shard_population: ClassVar[bool] = True
    has_weighted_mean: ClassVar[bool] = True
    fitness_bound_names: ClassVar[tuple[str, ...]] = ("worst", "best")

    rate: float = number(
        0.1, "Learning rate. The optimal one is √(8 ln population / generations).", low=0
    )
    worst: float = number(0.0, "The fitness that counts as a loss of 1.")
    best: float = number(1.0, "The fitness that counts as a loss of 0.")

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.worst >= self.best:
            raise UsageError(f"search.worst={self.worst} must be below search.best={self.best}.")

    def init(
        self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]
    ) -> ExponentialWeightsState:
        return ExponentialWeightsState(
            **vars(super().init(key, schema, capacity)),
            losses=jnp.zeros(self.population, jnp.float32),
        )

    def compute_probabilities(self, state: ExponentialWeightsState) -> Float[Array, "population"]:
        """Return the normalized weight of each genome in `state`."""
        return jax.nn.softmax(-self.rate * state.losses)

    def compute_mean_fitness(
        self, state: ExponentialWeightsState, fitness: Float[Array, "population"]
    ) -> Float[Array, ""]:
        fitness = jnp.where(jnp.isfinite(fitness), fitness, self.worst)
        return compute_finite_mean(self.compute_probabilities(state) * fitness) * self.population

    def tell(
        self, key: Key, schema: GenomeSchema, state: ExponentialWeightsState, outcome: Outcome
    ) -> tuple[ExponentialWeightsState, StepInfo]:
        loss = (self.best - outcome.fitness) / (self.best - self.worst)
        losses = state.losses + jnp.where(jnp.isfinite(loss), loss, 1.0)
        return replace(state, losses=losses - losses.min()), StepInfo(blocked=jnp.int32(0))

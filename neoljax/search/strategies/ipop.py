"""IPOP-CMA-ES (Auger and Hansen, 2005): CMA-ES that restarts with twice the sample size.

Array shapes are static, so a generation always evaluates `population` candidates. After `k`
doublings, an *iteration* of CMA-ES collects the candidates of `2 ** k` generations and then
updates the distribution once. So no lane is masked, and nothing is compiled again.
"""

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import MAX_TERMS, compute_finite_mean
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import ChampionCandidates, ChampionSource, StepInfo
from neoljax.search.strategies.es import ES, ESState
from neoljax.search.strategies.evosax_strategy import (
    StrategyState,
    is_cma_es,
    is_well_conditioned,
)

_FINAL_MEAN_COUNT = 7  # with the current mean, as many as champion selection validates
_MIN_RELATIVE_STEP_SIZE = 1e-6


@stored_keys(low="low", high="high", length="length")
@struct.dataclass
class Plateau:
    """The range of the best fitness over the latest `length` iterations."""

    low: Float[Array, ""]
    high: Float[Array, ""]
    length: Int[Array, ""]

    def add_iteration(self, best_fitness: Float[Array, ""], tolerance: float) -> "Plateau":
        """Extend the plateau if its relative range stays within `tolerance`, or else start one."""
        low, high = jnp.minimum(self.low, best_fitness), jnp.maximum(self.high, best_fitness)
        is_extended = (self.length > 0) & (high - low <= tolerance * jnp.abs(high))
        return Plateau(
            jnp.where(is_extended, low, best_fitness),
            jnp.where(is_extended, high, best_fitness),
            jnp.where(is_extended, self.length + 1, 1),
        )


@stored_keys(means="means", fitness="fitness", generation="generation")
@struct.dataclass
class FinalMeans:
    """The means at which the best descents ended. An empty row has a fitness of -inf."""

    means: Float[Array, "*rows size"]
    fitness: Float[Array, "*rows"]
    generation: Int[Array, "*rows"]

    def add_mean(self, mean: Array, fitness: Array, generation: Array) -> "FinalMeans":
        """Replace the worst row if `fitness` exceeds its own."""
        row = self.fitness.argmin()
        row = jnp.where(fitness > self.fitness[row], row, self.fitness.size)
        return jax.tree.map(
            lambda rows, value: rows.at[row].set(value, mode="drop"),
            self,
            FinalMeans(mean, fitness, generation),
        )


@stored_keys(restart_count="count", plateau="plateau", final_means="final")
@struct.dataclass
class RestartState:
    """What decides a restart, and what the earlier descents found."""

    restart_count: Int[Array, ""]
    plateau: Plateau
    final_means: FinalMeans


@stored_keys(
    samples="samples", sample_fitness="sample_fitness", batch_index="batch", restarts="restarts"
)
class IPOPState(ESState):
    """The state of `IPOPCMAES`.

    Attributes:
        samples: The candidates of the current iteration, in its first `batch_index` batches.
        sample_fitness: Their fitness, or -inf where it is invalid.
        batch_index: The number of generations that the current iteration has evaluated.
    """

    samples: Float[Array, "samples size"] = struct.field(kw_only=True)
    sample_fitness: Float[Array, "samples"] = struct.field(kw_only=True)
    batch_index: Int[Array, ""] = struct.field(kw_only=True)
    restarts: RestartState = struct.field(kw_only=True)

    def get_lifetime_index(self, generation: Int[Array, ""]) -> Int[Array, ""]:
        # The candidates of an iteration are ranked together, so they share their episodes.
        return generation - self.batch_index


class IPOPCMAES(ES):
    """CMA-ES that restarts when it has converged, each time with twice the sample size.

    The sample size starts at `population`, and stops at `population * 2 ** max_doublings`. A
    generation always evaluates `population` candidates, so a larger sample takes several. The
    champion is the best, on validation episodes, of the current mean and the earlier descents'
    final means. The other settings are those of `nj.ES`.
    """

    population: int = fixed(
        16, "Candidates in every generation, and the initial sample size.", low=4, high=MAX_TERMS
    )
    max_doublings: int = fixed(
        7, "The sample size stops at population * 2 ** max_doublings.", low=0, high=12
    )
    tolerance: float = number(
        1e-6, "The relative range of the best fitness that counts as a plateau.", low=0
    )

    @property
    def max_sample_size(self) -> int:
        """The sample size after the last doubling."""
        return self.population << self.max_doublings

    @property
    def metric_names(self) -> tuple[str, ...]:
        return "restarts", "sample_size"

    @property
    def champion_source(self) -> ChampionSource:
        return "means"

    def validate(self, spec: EvaluationSpec) -> None:
        if self.strategy and not is_cma_es(self.strategy):
            raise UsageError(
                f"search.strategy={self.strategy} has no IPOP restarts. Choose CMA_ES or "
                "Sep_CMA_ES, or search=es."
            )
        if self.averages:
            raise UsageError(
                f"search.averages={self.averages} would average the means of different restarts. "
                "Set search.averages=0, or choose search=es."
            )
        if self.max_sample_size > MAX_TERMS:
            raise UsageError(
                f"search.population={self.population} with search.max_doublings="
                f"{self.max_doublings} gives a sample size above {MAX_TERMS:,}. Lower either."
            )
        super().validate(spec)

    def check_schedule(self, keys: Collection[str], fitness_keys: Collection[str]) -> None:
        super().check_schedule(keys, fitness_keys)
        for key in (*fitness_keys, *{"search.step_cost"}.intersection(keys)):
            raise UsageError(
                f"{key} cannot be scheduled with search=ipop-cma-es, which ranks the candidates "
                "of several generations together. Set it to one value, or choose search=es."
            )

    def estimate_memory_bytes(self, schema: GenomeSchema) -> int:
        sample_bytes = 4 * self.max_sample_size * (self.count_parameters(schema) + 1)
        return super().estimate_memory_bytes(schema) + 6 * sample_bytes

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> IPOPState:
        state, size = super().init(key, schema, capacity), self.count_parameters(schema)
        zero, lowest = jnp.int32(0), jnp.float32(-jnp.inf)
        final_means = FinalMeans(
            jnp.zeros((_FINAL_MEAN_COUNT, size)),
            jnp.full(_FINAL_MEAN_COUNT, -jnp.inf, jnp.float32),
            jnp.zeros(_FINAL_MEAN_COUNT, jnp.int32),
        )
        return IPOPState(
            **vars(state),
            samples=jnp.zeros((self.max_sample_size, size)),
            sample_fitness=jnp.full(self.max_sample_size, -jnp.inf, jnp.float32),
            batch_index=zero,
            restarts=RestartState(zero, Plateau(lowest, lowest, zero), final_means),
        )

    def _count_doublings(self, state: IPOPState) -> Int[Array, ""]:
        return jnp.minimum(state.restarts.restart_count, self.max_doublings)

    def has_converged(
        self, evosax_state: PyTree, plateau_length: Int[Array, ""], sample_size: Int[Array, ""]
    ) -> Bool[Array, ""]:
        """Return whether a stopping criterion of the paper holds, with limits for float32."""
        mean, covariance = evosax_state.mean, evosax_state.C
        variances = jnp.diag(covariance) if covariance.ndim == 2 else covariance
        step_sizes = evosax_state.std * jnp.sqrt(variances)
        path = evosax_state.std * jnp.abs(evosax_state.p_c)
        return (
            (plateau_length >= 10 - (-30 * mean.size // sample_size))
            | (jnp.maximum(step_sizes, path) < _MIN_RELATIVE_STEP_SIZE * self.noise).all()
            | (mean + 0.2 * step_sizes == mean).any()
            | ~is_well_conditioned(evosax_state)
        )

    def _sample_restart_mean(
        self, key: Key, schema: GenomeSchema, template: Genome
    ) -> Float[Array, "size"]:
        genomes, _ = self.sample_template_genome(
            random.fold(key, Stream.EMITTER_RESTART),
            schema,
            template.capacity,
            max_stdev=self.noise,
        )
        return self.flatten_genomes(schema, genomes)[0]

    def _finish_iteration(
        self, key: Key, schema: GenomeSchema, state: IPOPState, mean_fitness: Float[Array, ""]
    ) -> tuple[PyTree, RestartState]:
        """Update the distribution from the iteration's samples, and restart if it has converged."""
        strategy = self._build_strategy(schema, state.template_genome)
        restarts, doubling_count = state.restarts, self._count_doublings(state)

        def update_from_samples(sample_size: int) -> tuple[PyTree, Array]:
            samples, fitness = state.samples[:sample_size], state.sample_fitness[:sample_size]
            return strategy.with_population(sample_size).update_distribution(
                key, state.strategy_state.evosax_state, samples, fitness
            ), fitness.max()

        sizes = (self.population << count for count in range(self.max_doublings + 1))
        updated, best_fitness = lax.switch(
            doubling_count, [functools.partial(update_from_samples, size) for size in sizes]
        )
        plateau = restarts.plateau.add_iteration(best_fitness, self.tolerance)

        def restart_descent() -> tuple[PyTree, RestartState]:
            mean = self._sample_restart_mean(key, schema, state.template_genome)
            final_means = restarts.final_means.add_mean(
                updated.mean, mean_fitness, state.strategy_state.update_count
            )
            return strategy.init_distribution(key, mean), RestartState(
                restarts.restart_count + 1, replace(plateau, length=jnp.int32(0)), final_means
            )

        evosax_state, restarts = lax.cond(
            self.has_converged(updated, plateau.length, self.population << doubling_count),
            restart_descent,
            lambda: (updated, replace(restarts, plateau=plateau)),
        )
        return strategy.decompose_covariance(evosax_state), restarts

    def tell(
        self, key: Key, schema: GenomeSchema, state: ESState, outcome: Outcome
    ) -> tuple[IPOPState, StepInfo]:
        return self._add_batch(key, schema, cast(IPOPState, state), outcome)

    def _add_batch(
        self, key: Key, schema: GenomeSchema, state: IPOPState, outcome: Outcome
    ) -> tuple[IPOPState, StepInfo]:
        """Store a generation's candidates, finish the iteration if it is full, and sample again."""
        previous, start = state.strategy_state, state.batch_index * self.population
        fitness = self.compute_ranked_fitness(outcome)
        fitness = jnp.where(jnp.isfinite(fitness), fitness, -jnp.inf)
        state = replace(
            state,
            samples=lax.dynamic_update_slice_in_dim(state.samples, previous.candidates, start, 0),
            sample_fitness=lax.dynamic_update_slice_in_dim(state.sample_fitness, fitness, start, 0),
        )
        batch_count = 1 << self._count_doublings(state)
        metrics = {
            "restarts": state.restarts.restart_count.astype(jnp.float32),
            "sample_size": (batch_count * self.population).astype(jnp.float32),
        }
        batch_index = (state.batch_index + 1) % batch_count
        evosax_state, restarts = lax.cond(
            batch_index == 0,
            lambda: self._finish_iteration(
                key, schema, state, compute_finite_mean(outcome.fitness)
            ),
            lambda: (previous.evosax_state, state.restarts),
        )
        strategy = self._build_strategy(schema, state.template_genome)
        candidates = strategy.sample_candidates(key, evosax_state)
        state = replace(
            state,
            genomes=self.unflatten_genomes(schema, state.template_genome, candidates),
            strategy_state=StrategyState(evosax_state, candidates, previous.update_count + 1),
            batch_index=batch_index,
            restarts=restarts,
        )
        return state, StepInfo(blocked=jnp.int32(0), metrics=metrics)

    def get_champion_candidates(
        self,
        schema: GenomeSchema,
        state: ESState,
        mean_fitness: Array,
        generation: Array,
        count: int,
    ) -> ChampionCandidates:
        current = FinalMeans(state.strategy_state.evosax_state.mean, mean_fitness, generation)
        candidates = jax.tree.map(
            lambda value, rows: jnp.concatenate([jnp.asarray(value)[None], rows])[:count],
            current,
            cast(IPOPState, state).restarts.final_means,
        )
        genomes = self.unflatten_genomes(schema, state.template_genome, candidates.means)
        return ChampionCandidates(genomes, candidates.fitness, candidates.generation)

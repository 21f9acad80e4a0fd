"""Runs an evosax strategy over the gene values of a genome of fixed topology."""

import functools
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neoljax.base import random
from neoljax.base.errors import UsageError, format_user_error
from neoljax.base.fan_in import FanInDefault
from neoljax.base.fields import fixed, number, positive
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import MAX_TERMS
from neoljax.genome.attributes import Gene
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import ChampionCandidates, ChampionSource, SearchState, StepInfo
from neoljax.search.strategies.evosax_strategy import (
    EvosaxStrategy,
    StrategyState,
    check_strategy_listed,
    has_fixed_noise,
    is_distribution_based,
    keeps_fitness_records,
)
from neoljax.search.strategies.vectors import VectorSearch

_MAX_FULL_COVARIANCE_SIZE = 200  # above this, CMA-ES's cubic cost exceeds that of most tasks
_MAX_AVERAGE_COUNT = 16


@stored_keys(template_genome="origin", strategy_state="sample", averaged_means="averages")
class ESState(SearchState):
    """The state of `ES`. `genomes` holds the strategy's candidates, written into the template.

    Row `i` of `averaged_means` is an exponential moving average of the distribution's mean, over
    `2 ** (i + 1)` generations. It is None if `ES.averages` is 0.
    """

    template_genome: Genome
    strategy_state: StrategyState
    averaged_means: Float[Array, "averages size"] | None = None


class ES(VectorSearch[ESState]):
    """An evolution strategy from evosax, over the gene values of the initial topology.

    `neoljax list strategies` prints the choices for `strategy`. The champion is the mean of the
    search distribution if the strategy has one, or with `averages` a moving average of that mean.
    """

    population: int = fixed(128, "Candidates in every generation.", low=2, high=MAX_TERMS)
    strategy: str | None = fixed(None, "By default CMA_ES, or Sep_CMA_ES above 200 parameters.")
    noise: float = positive(FanInDefault(0.3), "Initial standard deviation of the candidates.")
    step_size: float | None = number(
        None, "By default half the noise, or 1 for a natural gradient.", low=0
    )
    optimiser: str | None = fixed(
        None, "By default adam, or sgd for a natural gradient.", choices=("adam", "sgd")
    )
    step_cost: float = number(
        0.0, "Subtracted for each step of an episode, only to rank the candidates.", low=0
    )
    averages: int = fixed(
        0,
        "Moving averages of the mean, over 2, 4, 8... generations, to validate as champions.",
        low=0,
        high=_MAX_AVERAGE_COUNT,
    )
    audit: bool = fixed(True, "At the end, look for a better value of each single parameter.")
    audit_margin: float = number(0.1, "The relative fitness gain that counts as better.", low=0)

    def _get_strategy_name(self, size: int) -> str:
        return self.strategy or ("CMA_ES" if size <= _MAX_FULL_COVARIANCE_SIZE else "Sep_CMA_ES")

    def validate(self, spec: EvaluationSpec) -> None:
        if self.averages and self.strategy and not is_distribution_based(self.strategy):
            raise UsageError(
                f"search.averages={self.averages} needs a distribution's mean, and search.strategy="
                f"{self.strategy} has none. Set search.averages=0, or choose another strategy."
            )
        if self.step_cost and spec.lifetime.task.execution_mode not in ("jax", "host"):
            raise UsageError(
                f"search.step_cost={self.step_cost} needs a task whose steps neoljax counts. "
                "Set search.step_cost=0, and subtract the cost from the fitness yourself."
            )
        super().validate(spec)

    def prepare_for_lifetime(self, episode_count: int) -> Self:
        # The fitness is a mean over the episodes, and `Outcome.steps` is their sum.
        return replace(self, step_cost=self.step_cost / episode_count)

    def check_new_run(self) -> None:
        if self.strategy:
            check_strategy_listed(self.strategy)

    def check_schedule(self, keys: Collection[str], fitness_keys: Collection[str]) -> None:
        name = self.strategy or "CMA_ES"  # Sep_CMA_ES has the same properties
        if "search.noise" in keys and not has_fixed_noise(name):
            raise UsageError(
                f"search.noise cannot be scheduled with search.strategy={name}, which starts from "
                "it and then adapts its own noise. Set it to one value, or choose Open_ES or ARS."
            )
        for key in fitness_keys if keeps_fitness_records(name) else ():
            raise UsageError(
                f"{key} cannot be scheduled with search.strategy={name}, which compares candidates "
                "with the fitness of earlier generations. Choose CMA_ES, Open_ES or PGPE."
            )

    def estimate_memory_bytes(self, schema: GenomeSchema) -> int:
        size = self.count_parameters(schema)
        return _estimate_strategy_bytes(
            self._get_strategy_name(size),
            self.population,
            size,
            self.step_size is not None,
            self.optimiser,
        )

    def _build_strategy(self, schema: GenomeSchema, template: Genome) -> EvosaxStrategy:
        initial_mean = self.flatten_genomes(schema, template)[0]
        return EvosaxStrategy(
            self._get_strategy_name(initial_mean.size),
            self.population,
            initial_mean,
            noise=self.noise,
            step_size=self.step_size,
            optimizer=self.optimiser,
        )

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> ESState:
        template, next_ids = self.sample_template_genome(
            key, schema, capacity, max_stdev=self.noise
        )
        strategy_state = self._build_strategy(schema, template).init(
            random.fold(key, Stream.STRATEGY)
        )
        genomes = self.unflatten_genomes(schema, template, strategy_state.candidates)
        averaged_means = None
        if self.averages:
            averaged_means = jnp.tile(strategy_state.evosax_state.mean[None], (self.averages, 1))
        return ESState(genomes, next_ids, template, strategy_state, averaged_means)

    def compute_ranked_fitness(self, outcome: Outcome) -> Float[Array, "population"]:
        """Return the fitness by which candidates are ranked: the task's, less `step_cost`."""
        return outcome.fitness - self.step_cost * outcome.steps

    def tell(
        self, key: Key, schema: GenomeSchema, state: ESState, outcome: Outcome
    ) -> tuple[ESState, StepInfo]:
        strategy_state = self._build_strategy(schema, state.template_genome).step(
            key, state.strategy_state, self.compute_ranked_fitness(outcome)
        )
        genomes = self.unflatten_genomes(schema, state.template_genome, strategy_state.candidates)
        state = replace(state, genomes=genomes, strategy_state=strategy_state)
        if (averages := state.averaged_means) is not None:
            rates = np.exp2(-np.arange(1, self.averages + 1, dtype=np.float32))[:, None]
            mean = strategy_state.evosax_state.mean[None]
            state = replace(state, averaged_means=averages + rates * (mean - averages))
        return state, StepInfo(blocked=jnp.int32(0))

    @property
    def champion_source(self) -> ChampionSource:
        if self.averages:
            return "means"
        return "mean" if self.strategy is None or is_distribution_based(self.strategy) else "recent"

    def get_champion_candidates(
        self,
        schema: GenomeSchema,
        state: ESState,
        mean_fitness: Array,
        generation: Array,
        count: int,
    ) -> ChampionCandidates:
        means = state.strategy_state.evosax_state.mean[None]
        if state.averaged_means is not None:
            means = jnp.concatenate([means, state.averaged_means])
        return ChampionCandidates(
            self.unflatten_genomes(schema, state.template_genome, means),
            jnp.full(len(means), mean_fitness),
            jnp.full(len(means), generation),
        )

    def get_audited_genes(self, schema: GenomeSchema) -> dict[str, Gene]:
        return {
            name: schema.gene_specs[name]
            for group, name in self.get_evolved_attributes(schema)
            if self.audit and group == "global" and not schema.gene_specs[name].shape
        }


@functools.lru_cache(maxsize=256)
def _estimate_strategy_bytes(
    name: str, population: int, size: int, has_step_size: bool, optimizer: str | None
) -> int:
    """Trace a generation to estimate its memory, or raise `UsageError` if it cannot run."""

    def run_generation(initial_mean: Array) -> StrategyState:
        step_size, key = 1.0 if has_step_size else None, jnp.uint32(0)
        strategy = EvosaxStrategy(
            name, population, initial_mean, noise=1.0, step_size=step_size, optimizer=optimizer
        )
        return strategy.step(key, strategy.init(key), jnp.zeros(population))

    try:
        state = jax.eval_shape(run_generation, jax.ShapeDtypeStruct((size,), np.float32))
    except UsageError:
        raise
    except Exception as error:  # evosax rejects a size by `assert`, or fails with any other error
        raise UsageError(
            f"search.strategy={name} cannot search {size:,} parameters with search.population="
            f"{population}: {format_user_error(error)}. Change the population or the strategy."
        ) from error
    return 8 * sum(4 * math.prod(leaf.shape) for leaf in jax.tree.leaves(state))

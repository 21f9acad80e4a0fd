"""The loop of a steady-state search. A round of `maturity` ticks counts as one generation."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.agents.base import Agent
from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.executors import portable
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.continuous import ContinuousEpisodes
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import GenomeCollection, SearchState, StepInfo
from neoljax.search.genetic import GeneticSearch
from neoljax.search.growth import needs_growth
from neoljax.tasks import Task

_MAX_AGE = 2**30  # ages saturate here, so that int32 does not overflow


@stored_keys(tick_count="ticks", replacement_count="replacements", blocked_count="blocked")
class RoundCounters(NamedTuple):
    """The ticks, replacements and blocked mutations of the current round."""

    tick_count: Int[Array, ""]
    replacement_count: Int[Array, ""]
    blocked_count: Int[Array, ""]

    @classmethod
    def init(cls) -> "RoundCounters":
        """Return the counters at the start of a round."""
        return cls(jnp.int32(0), jnp.int32(0), jnp.int32(0))


@stored_keys(episodes="bodies", age="age", round="round")
class SteadyStateSearchState(SearchState):
    """The genomes under evaluation, with their running episodes and their ages in ticks."""

    episodes: ContinuousEpisodes
    age: Int[Array, "population"]
    round: RoundCounters


class Replacement[S](NamedTuple):
    """A state with a new genome in lane `lane_index`, and that genome's blocked mutation count."""

    state: S
    lane_index: Int[Array, ""]
    blocked_count: Int[Array, ""]


class FitnessSnapshot(NamedTuple):
    """Each individual's current fitness, and whether it is old enough for that to count."""

    fitness: Float[Array, "population"]
    is_evaluated: Bool[Array, "population"]
    info: StepInfo


class SteadyStateSearch[S: SteadyStateSearchState](GeneticSearch[S]):
    """The base class of searches that `run_round` drives tick by tick, in place of `tell`.

    Before each tick, `replace_individual` runs for as long as `is_replacement_due`. The tick calls
    `prepare_tick`, steps every episode, and calls `record_tick`.
    """

    is_steady_state: ClassVar[bool] = True

    maturity: int = number(
        500, "Ticks before a new individual can be replaced; also a generation's length.", low=1
    )

    @property
    def has_collections(self) -> bool:
        return True

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        task, rule = spec.lifetime.task, spec.decoder.rule
        if task.execution_mode not in ("jax", "external"):
            raise UsageError(
                f"{type(self).__name__} steps environments inside a compiled loop, which the task "
                f"{type(task).__name__} does not support. Choose a task with a JAX `step` or "
                "another search, or step the agents from your own loop through nj.Team."
            )
        if spec.lifetime.keeps_state_between_episodes(rule):
            raise UsageError(
                f"{type(self).__name__} keeps no learned state between episodes. Turn write_back "
                "off, and choose a rule other than pha and dqn."
            )
        if task.agents_per_env not in (0, self.population):
            raise UsageError(
                f"The task's environment has {task.agents_per_env} agents, but search.population="
                f"{self.population}. This search runs one environment, so make them equal."
            )

    def extend_state(self, state: SteadyStateSearchState) -> S:
        """Add the search's own fields to the initial `state`."""
        raise NotImplementedError

    def prepare_tick(self, key: Key, state: S) -> S:
        """Update the environment before the agents act. `key` is a scalar, new in each tick."""
        return state

    def record_tick(self, task: Task, state: S) -> S:
        """Update the fitness estimates from a step, before its finished episodes are reset."""
        raise NotImplementedError

    def is_replacement_due(self, state: S) -> Bool[Array, ""]:
        """Return whether an individual must be replaced before the next tick."""
        raise NotImplementedError

    def replace_individual(
        self, key: Key, schema: GenomeSchema, task: Task, state: S
    ) -> Replacement[S]:
        """Replace one genome. The caller then resets the agent, episode and age of its lane."""
        raise NotImplementedError

    def compute_fitness(self, task: Task, state: S) -> Float[Array, "population"]:
        """Return each individual's current fitness estimate."""
        raise NotImplementedError

    def compute_fitness_snapshot(self, task: Task, state: S) -> FitnessSnapshot:
        """Return the fitness and the diagnostics that the history records for a round."""
        raise NotImplementedError

    def get_collections(self, task: Task, state: S) -> dict[str, GenomeCollection]:
        fitness = self.compute_fitness(task, state)
        return {"population": GenomeCollection(state.genomes, fitness, state.age >= 0)}


def _express_genomes(spec: EvaluationSpec, genomes: Genome) -> Agent:
    unroll_factor = portable.choose_unroll_factor(spec)
    return spec.decoder.express_genomes(genomes, unroll_factor=unroll_factor)[0]


class ActivePopulation[S: SteadyStateSearchState](NamedTuple):
    """A search state, the agent expressed from its genomes, and the last replaced lane or -1."""

    state: S
    agent: Agent
    last_replaced_index: Int[Array, ""]

    @classmethod
    def from_state(cls, spec: EvaluationSpec, state: S) -> "ActivePopulation[S]":
        """Express the genomes of `state`."""
        return cls(state, _express_genomes(spec, state.genomes), jnp.int32(-1))


def init_steady_state[S: SteadyStateSearchState](
    search: SteadyStateSearch[S], key: Key, spec: EvaluationSpec, state: SearchState
) -> S:
    """Start an episode for each genome of the `state` that `search.init` returned."""
    episodes = ContinuousEpisodes.init(
        _express_genomes(spec, state.genomes),
        spec.lifetime.task,
        random.fold(key, Stream.CONTINUOUS_EPISODES),
        search.population,
    )
    age = jnp.zeros(search.population, jnp.int32)
    return search.extend_state(
        SteadyStateSearchState(state.genomes, state.next_ids, episodes, age, RoundCounters.init())
    )


def finish_tick[S: SteadyStateSearchState](
    search: SteadyStateSearch[S],
    key: Key,
    task: Task,
    agent: Agent,
    state: S,
    episodes: ContinuousEpisodes,
) -> S:
    """Record a tick whose step produced `episodes`, and reset the episodes that ended."""
    state = replace(
        state,
        episodes=episodes,
        round=state.round._replace(tick_count=state.round.tick_count + 1),
        age=state.age + (state.age < _MAX_AGE),
    )
    state = search.record_tick(task, state)
    reset_key = random.fold(key, Stream.EPISODE_RESTART)
    return replace(state, episodes=state.episodes.reset_finished_episodes(agent, task, reset_key))


def apply_replacements(
    search: SteadyStateSearch,
    key: Key,
    spec: EvaluationSpec,
    population: ActivePopulation,
    can_replace: Callable[[SearchState], Array | bool] = lambda _: True,
) -> ActivePopulation:
    """Replace individuals while a replacement is due and `can_replace(state)` is true."""
    task, schema = spec.lifetime.task, spec.decoder.schema

    def apply_replacement(population: ActivePopulation) -> ActivePopulation:
        step_key = random.fold(key, Stream.REPLACEMENT, population.state.round.replacement_count)
        state, lane, blocked_count = search.replace_individual(
            step_key, schema, task, population.state
        )
        agent = population.agent.replace_lane(
            lane, _express_genomes(spec, state.genomes[lane[None]])
        )
        is_replaced = jnp.arange(search.population) == lane
        state = replace(
            state,
            episodes=state.episodes.reset_episodes(agent, task, step_key, is_replaced),
            age=jnp.where(is_replaced, 0, state.age),
            round=state.round._replace(
                replacement_count=state.round.replacement_count + 1,
                blocked_count=state.round.blocked_count + blocked_count,
            ),
        )
        return ActivePopulation(state, agent, lane)

    def should_replace(population: ActivePopulation) -> Array:
        return search.is_replacement_due(population.state) & can_replace(population.state)

    return lax.while_loop(should_replace, apply_replacement, population)


def is_round_complete(search: SteadyStateSearch, state: SteadyStateSearchState) -> Bool[Array, ""]:
    """Return whether the round has run all its ticks. A replacement then due opens the next."""
    return state.round.tick_count >= search.maturity


def run_round[S: SteadyStateSearchState](
    search: SteadyStateSearch[S], key: Key, spec: EvaluationSpec, state: S, *, may_pause: bool
) -> ActivePopulation[S]:
    """Alternate replacements and ticks until `is_round_complete`.

    With `may_pause`, return early if the genomes need a larger capacity. A call on the resized
    state then continues the round.
    """
    task, schema = spec.lifetime.task, spec.decoder.schema

    def has_capacity(state: SearchState) -> Array:
        return ~(may_pause & needs_growth(state, schema))

    def should_tick(state: S) -> Array:
        return ~is_round_complete(search, state) & ~search.is_replacement_due(state)

    def replace_and_tick(population: ActivePopulation) -> ActivePopulation:
        population = apply_replacements(search, key, spec, population, has_capacity)

        def run_tick(state: S) -> S:
            tick_key = random.fold(key, Stream.TICK, state.round.tick_count)
            state = search.prepare_tick(random.fold(tick_key, Stream.BEFORE_TICK), state)
            episodes = state.episodes.step(population.agent, task, tick_key)
            return finish_tick(search, tick_key, task, population.agent, state, episodes)

        return population._replace(state=lax.while_loop(should_tick, run_tick, population.state))

    def should_continue(population: ActivePopulation) -> Array:
        return ~is_round_complete(search, population.state) & has_capacity(population.state)

    return lax.while_loop(
        should_continue, replace_and_tick, ActivePopulation.from_state(spec, state)
    )


def finish_round(
    search: SteadyStateSearch, spec: EvaluationSpec, population: ActivePopulation
) -> tuple[SteadyStateSearchState, Outcome, FitnessSnapshot]:
    """Summarize a round, and reset its counters.

    In the outcome, an individual that is not yet evaluated has a fitness of NaN, unless none is.
    """
    state, counters = population.state, population.state.round
    fitness, is_evaluated, info = search.compute_fitness_snapshot(spec.lifetime.task, state)
    is_evaluated |= ~is_evaluated.any()
    outcome = Outcome.from_fitness(jnp.where(is_evaluated, fitness, jnp.nan))._replace(
        steps=jnp.full(search.population, counters.tick_count),
        max_weight_change=state.episodes.compute_max_weight_change(population.agent),
    )
    info = info._replace(
        metrics=(info.metrics or {})
        | {"replacements": counters.replacement_count.astype(jnp.float32)}
    )
    return (
        replace(state, round=RoundCounters.init()),
        outcome,
        FitnessSnapshot(fitness, is_evaluated, info),
    )

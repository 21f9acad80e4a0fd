"""The episodes of a lifetime, and their aggregation to a fitness. Every executor runs this."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from neoljax.agents.base import Agent, AgentState
from neoljax.agents.policy import derive_agent_key, map_policies
from neoljax.agents.recording_agent import InputSums, RecordingAgent
from neoljax.base import random
from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.precision import with_full_precision
from neoljax.lifetime.episode import EpisodeResult, EpisodeStart, run_episode
from neoljax.lifetime.spec import EpisodeSeeds, LifetimeConfig, Outcome, make_empty_outcome
from neoljax.tasks import Fitness

type EpisodeRunner = Callable[[Agent, LifetimeConfig, EpisodeStart], EpisodeResult]
# run_loop(count, body, state) is `lax.fori_loop` with a lower bound of 0.
type Loop = Callable[[int, Callable[..., PyTree], PyTree], PyTree]


class _LifetimeState(NamedTuple):
    """`agent_state` is None unless it is kept between episodes. `totals.fitness` is a sum."""

    agent_state: AgentState
    totals: Outcome


def start_episode(
    agent: Agent, config: LifetimeConfig, seeds: EpisodeSeeds, index: Array | int
) -> EpisodeStart:
    """Return the start of episode `index` of each lifetime, with a newly initialized agent."""
    key, episode_index = seeds.derive_episode(config.episodes, index)
    # Agents in one environment share the episode key, but each needs its own initial state.
    agent_key = random.fold(key, jnp.arange(key.size)) if config.task.agents_per_env else key
    is_active = seeds.is_active & (index < config.episodes)
    return EpisodeStart(
        key, episode_index, agent.init_state(derive_agent_key(agent_key)), is_active
    )


# These three are jitted for the host executor, which calls them from a Python loop.
@jax.jit(inline=True)
def _begin_lifetime(agent: Agent, config: LifetimeConfig, seeds: EpisodeSeeds) -> _LifetimeState:
    totals = make_empty_outcome(
        config.task, agent.rule, jnp.zeros_like(seeds.lifetime_index, jnp.float32)
    )._replace(input_sums=InputSums.create_zeros(agent, config.recorded_inputs))
    keeps_state = config.keeps_state_between_episodes(agent.rule)
    return _LifetimeState(
        start_episode(agent, config, seeds, 0).agent_state if keeps_state else None, totals
    )


@jax.jit(inline=True)
def _begin_episode(
    agent: Agent, config: LifetimeConfig, seeds: EpisodeSeeds, index: Array, state: _LifetimeState
) -> EpisodeStart:
    start = start_episode(agent, config, seeds, index)
    agent_state = start.agent_state if state.agent_state is None else agent.reset(state.agent_state)
    return start._replace(agent_state=agent_state)


@jax.jit(inline=True)
def _end_episode(
    agent: Agent,
    state: _LifetimeState,
    initial_agent_state: AgentState,
    is_active: Array,
    result: EpisodeResult,
) -> _LifetimeState:
    agent_state, totals = result.agent_state, state.totals
    agent_state, input_sums = agent_state if totals.input_sums else (agent_state, None)
    if agent.has_terminal_update and result.last_transition:
        agent_state = agent.apply_terminal_update(agent_state, *result.last_transition)
    totals = Outcome(
        fitness=totals.fitness + result.episode_return,
        steps=totals.steps + result.steps,
        max_weight_change=jnp.maximum(
            totals.max_weight_change,
            agent.compute_max_weight_change(agent_state, initial_agent_state),
        ),
        learned_weights=None,
        behaviour=jax.tree.map(
            lambda new, old: jnp.where(is_active, new, old), result.behaviour, totals.behaviour
        ),
        metrics=agent.get_metrics(agent_state),
        input_sums=input_sums,
    )
    return _LifetimeState(None if state.agent_state is None else agent_state, totals)


def _run_compiled_loop[T](count: ArrayLike, body: Callable[[Array, T], T], state: T) -> T:
    return lax.fori_loop(0, reduce_max_over_batch(count), body, state)


def _sum_fitness_calls(agent: Agent, config: LifetimeConfig, seeds: EpisodeSeeds) -> Outcome:
    """Sum `config.episodes` calls of a `Fitness` task's function, each counted as one step."""
    task, count = cast(Fitness, config.task), config.episodes

    def add_call(index: Array, total: Array) -> Array:
        score = map_policies(task.score_network, agent, seeds.derive_episode(count, index)[0])
        return jnp.where(index < count, total + score, total)

    zeros = jnp.zeros_like(seeds.lifetime_index, jnp.float32)
    return make_empty_outcome(task, agent.rule, zeros + jnp.nan)._replace(
        fitness=_run_compiled_loop(count, add_call, zeros),
        steps=jnp.where(seeds.is_active, count, 0),
        max_weight_change=zeros,
    )


def _sum_episodes(
    agent: Agent,
    config: LifetimeConfig,
    seeds: EpisodeSeeds,
    run_episode: EpisodeRunner,
    run_loop: Loop,
) -> Outcome:
    """Return the result of `run_lifetime`, but with the sum of the returns in `fitness`."""
    if config.task.execution_mode == "function":
        return _sum_fitness_calls(agent, config, seeds)
    initial = _begin_lifetime(agent, config, seeds)

    def add_episode(index: Array, state: _LifetimeState) -> _LifetimeState:
        start = _begin_episode(agent, config, seeds, index, state)
        baseline = start.agent_state if initial.agent_state is None else initial.agent_state
        if input_sums := state.totals.input_sums:
            recording_agent = RecordingAgent.from_agent(agent, config.recorded_inputs)
            start = start._replace(agent_state=(start.agent_state, input_sums))
        result = run_episode(recording_agent if input_sums else agent, config, start)
        return _end_episode(agent, state, baseline, start.is_active, result)

    agent_state, totals = run_loop(config.episodes, add_episode, initial)
    return totals._replace(
        learned_weights=agent.get_learned_weights(agent_state) if config.write_back else None
    )


def run_lifetime(
    agent: Agent,
    config: LifetimeConfig,
    seeds: EpisodeSeeds,
    run_episode: EpisodeRunner = run_episode,
    run_loop: Loop = _run_compiled_loop,
) -> Outcome:
    """Run one lifetime in each lane of a block.

    Args:
        agent: One individual per lane.
        config: The task and the number of episodes.
        seeds: Determines each lane's episodes.
        run_episode: Runs one episode. The host executor replaces it for Python environments.
        run_loop: Runs the loop over the episodes.

    Returns:
        Each lane's outcome, without `descriptors`.
    """
    totals = _sum_episodes(agent, config, seeds, run_episode, run_loop)
    episode_count = totals.fitness.__array_namespace__().asarray(config.episodes, "float32")
    compute_fitness = with_full_precision(config.task.compute_fitness)
    return totals._replace(fitness=compute_fitness(totals.fitness, episode_count))

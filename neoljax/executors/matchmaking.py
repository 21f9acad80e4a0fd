"""Assignment of lanes to shared environments, and the aggregation of their matches."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from neoljax.base import random
from neoljax.base.streams import Stream
from neoljax.genome.genes import Genome
from neoljax.lifetime.spec import EpisodeSeeds, LifetimeConfig, Outcome

type Evaluator = Callable[[Genome, EpisodeSeeds], Outcome]


def _evaluate_in_order(
    evaluate: Evaluator,
    genomes: Genome,
    seeds: EpisodeSeeds,
    agent_count: int,
    order: Int[Array, "lanes"],
) -> Outcome:
    """Fill the environments with the active lanes, which `order` lists first.

    The last environment is completed with copies of the first lanes, whose outcomes are dropped.
    """
    active_count = jnp.maximum(seeds.is_active.sum(), 1)
    indices = jnp.arange(order.size + -order.size % agent_count)
    lanes, is_active = (
        order[indices % active_count],
        indices < active_count + -active_count % agent_count,
    )
    outcome = evaluate(
        genomes[lanes], EpisodeSeeds(seeds.key[lanes], seeds.lifetime_index[lanes], is_active)
    )
    inverse = jnp.argsort(order)
    return jax.tree.map(lambda x: x[inverse], outcome)


def _merge_matches(outcomes: Outcome) -> Outcome:
    """Reduce the leading axis. Other fields, such as the input sums, are the last match's."""
    fitness = outcomes.fitness  # a loop fixes the order of its sum
    total = jax.lax.fori_loop(1, len(fitness), lambda index, x: x + fitness[index], fitness[0])
    return jax.tree.map(lambda x: x[-1], outcomes)._replace(
        fitness=total / len(fitness),
        steps=outcomes.steps.sum(0),
        max_weight_change=outcomes.max_weight_change.max(0),
    )


def evaluate_shared(
    evaluate: Evaluator, config: LifetimeConfig, genomes: Genome, seeds: EpisodeSeeds
) -> Outcome:
    """Call `evaluate` on whole environments, once for each of the task's matches."""
    genomes, seeds = jax.tree.map(jnp.asarray, (genomes, seeds))
    task = config.task
    if config.keeps_lane_order or not task.match_count:
        order = jnp.argsort(~seeds.is_active, stable=True)
        return _evaluate_in_order(evaluate, genomes, seeds, task.agents_per_env, order)

    def run_match(index: Array) -> Outcome:
        key = random.fold(seeds.key, Stream.MATCH, index)
        sort_keys = random.fold(key, Stream.OPPONENTS, seeds.lifetime_index, jnp.arange(key.size))
        order = jnp.lexsort((sort_keys, ~seeds.is_active))
        match_seeds = seeds._replace(key=key)
        return _evaluate_in_order(evaluate, genomes, match_seeds, task.agents_per_env, order)

    return _merge_matches(jax.lax.map(run_match, jnp.arange(task.match_count)))

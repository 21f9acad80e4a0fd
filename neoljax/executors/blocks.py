"""Evaluation in blocks of lanes, shared by the executors."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from neoljax.agents.base import Agent
from neoljax.encodings.direct import gather_learned_weights
from neoljax.genome.genes import Genome
from neoljax.lifetime.descriptors import Descriptor
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, LifetimeConfig, Outcome

type LifetimeRunner = Callable[[Agent, LifetimeConfig, EpisodeSeeds], Outcome]


def estimate_lane_bytes(spec: EvaluationSpec, node_capacity: int) -> int:
    """Estimate the memory of one lane's dense network, with the copies that learning makes."""
    return 4 * spec.decoder.encoding.estimate_lane_size(spec.decoder, node_capacity)


@jax.jit(static_argnames="descriptors", inline=True)
def complete_outcome(
    outcome: Outcome,
    genomes: Genome,
    agent: Agent,
    weight_indices: PyTree,
    *,
    descriptors: tuple[Descriptor, ...],
) -> Outcome:
    """Add the descriptors, and put the lanes first and the learned weights in slot order."""
    outcome = outcome._replace(input_sums=jax.tree.map(jnp.transpose, outcome.input_sums))
    if outcome.learned_weights is not None:
        outcome = outcome._replace(
            learned_weights=gather_learned_weights(genomes, weight_indices, outcome.learned_weights)
        )
    return outcome._replace(descriptors=tuple(x(agent, outcome.behaviour) for x in descriptors))


def evaluate_block(
    spec: EvaluationSpec,
    genomes: Genome,
    seeds: EpisodeSeeds,
    *,
    unroll_factor: int,
    run_lifetimes: LifetimeRunner = run_lifetime,
) -> Outcome:
    """Express one block of genomes and run their lifetimes together."""
    agent, weight_indices = spec.decoder.express_genomes(genomes, unroll_factor=unroll_factor)
    outcome = run_lifetimes(agent, spec.lifetime, seeds)
    return complete_outcome(outcome, genomes, agent, weight_indices, descriptors=spec.descriptors)


def map_blocks(
    evaluate: Callable[[Genome, EpisodeSeeds], Outcome],
    genomes: Genome,
    seeds: EpisodeSeeds,
    block_size: int,
    batch_size: int | None = None,
) -> Outcome:
    """Evaluate consecutive blocks, so that only `batch_size` (by default one) exist at a time."""
    if seeds.lifetime_index.size == block_size:
        return evaluate(genomes, seeds)
    blocks = split_lanes((genomes, seeds), block_size)
    return merge_blocks(jax.lax.map(lambda block: evaluate(*block), blocks, batch_size=batch_size))


def split_lanes[T](tree: T, block_size: int) -> T:
    """Split the leading axis into blocks and the lanes of a block."""
    return jax.tree.map(lambda x: x.reshape(len(x) // block_size, block_size, *x.shape[1:]), tree)


def merge_blocks[T](tree: T) -> T:
    """Invert `split_lanes`."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


def evaluate_padded(
    evaluate: Callable[[Genome, EpisodeSeeds], Outcome],
    genomes: Genome,
    seeds: EpisodeSeeds,
    multiple: int,
) -> Outcome:
    """Call `evaluate` on the lanes, with copies of the last one up to a multiple of `multiple`."""
    lane_count = seeds.key.size
    if lane_count % multiple == 0:
        return evaluate(genomes, seeds)
    lanes = jnp.arange(lane_count + -lane_count % multiple)
    padded = jax.tree.map(lambda x: jnp.take(x, lanes, 0, mode="clip"), (genomes, seeds))
    return jax.tree.map(lambda x: x[:lane_count], evaluate(*padded))


def evaluate_sorted(
    evaluate: Callable[[Genome, EpisodeSeeds], Outcome],
    genomes: Genome,
    seeds: EpisodeSeeds,
    multiple: int,
) -> Outcome:
    """Call `evaluate_padded` by descending node count, so that a block's sizes are similar."""
    order = jnp.argsort(-jnp.asarray(genomes.nodes.count), stable=True)
    genomes, seeds = jax.tree.map(lambda x: jnp.asarray(x)[order], (genomes, seeds))
    inverse = jnp.argsort(order)
    return jax.tree.map(lambda x: x[inverse], evaluate_padded(evaluate, genomes, seeds, multiple))

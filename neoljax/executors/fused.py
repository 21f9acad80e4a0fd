"""The fused executor: one generated kernel expresses each genome and runs its entire lifetime.

A thread runs one block of lanes, which is a single lifetime on a GPU. It visits only the
connections that affect an output, and stops when its episodes end. Agents that share an
environment share a thread.
"""

import functools
from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from neoljax.agents.base import Agent
from neoljax.base.code_caches import register_cache
from neoljax.executors import blocks
from neoljax.executors.base import DeviceSpec, Executor, describe_arguments
from neoljax.executors.matchmaking import evaluate_shared
from neoljax.executors.program_cache import cache_trace_result
from neoljax.genome.genes import Capacity, Genome
from neoljax.kernels.cuda import MAX_WORKSPACE_BYTES
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import find_kernel_sources, map_threads
from neoljax.kernels.probe import find_platform_error
from neoljax.kernels.simd import map_simd
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, LifetimeConfig, Outcome
from neoljax.rules.features import Feature

# For the networks that stay dense: substrates, and those that rewire or take gradients.
_DENSE_UNROLL_FACTOR = 4


def _run_simd_lifetimes(agent: Agent, config: LifetimeConfig, seeds: EpisodeSeeds) -> Outcome:
    def run_lane(*lane: PyTree) -> Outcome:
        arrays, seeds = jax.tree.map(lambda x: lax.expand_dims(x, (-1,)), lane)
        outcome = run_lifetime(agent.replace_lane_arrays(arrays), config, seeds)
        return jax.tree.map(lambda x: lax.squeeze(x, (-1,)), outcome)

    return map_simd(run_lane)(agent.lane_arrays, seeds)


@jax.jit
def _evaluate_block(spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds) -> Outcome:
    """Evaluate the lanes of one thread. Independent lanes are those of its SIMD registers."""
    evaluate = functools.partial(blocks.evaluate_block, unroll_factor=_DENSE_UNROLL_FACTOR)
    encoding = spec.decoder.encoding
    sparse_spec = replace(spec, decoder=replace(spec.decoder, is_sparse=True))
    if spec.lifetime.task.agents_per_env or seeds.key.size == 1:
        return evaluate(sparse_spec, genomes, seeds)
    if encoding.has_network and not encoding.has_substrate:  # the lanes share one sparse layout
        return evaluate(sparse_spec, genomes, seeds, run_lifetimes=_run_simd_lifetimes)

    def evaluate_lane(*lane: PyTree) -> Outcome:
        outcome = evaluate(spec, *jax.tree.map(lambda x: x[None], lane))
        return jax.tree.map(lambda x: lax.squeeze(x, (0,)), outcome)

    lanes = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), (genomes, seeds))
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), map_simd(evaluate_lane)(*lanes))


def _evaluate_thread(
    spec: EvaluationSpec, graph: Genome, global_genes: dict[str, jax.Array], seeds: EpisodeSeeds
) -> Outcome:
    """Evaluate one block, unless all of its lanes are inactive."""
    arguments = spec, replace(graph, global_genes=global_genes), seeds
    shapes = _evaluate_block.eval_shape(*arguments)  # jit traces it once for both uses
    return lax.cond(
        seeds.is_active.any(),
        lambda: _evaluate_block(*arguments),
        lambda: jax.tree.map(jnp.zeros_like, shapes),
    )


def _translate_lifetime(*arguments: PyTree, executor: "FusedExecutor", platform: str) -> str | None:
    try:
        find_kernel_sources(jax.make_jaxpr(executor.launch_threads)(*arguments), platform)
    except KernelError as error:
        return str(error)
    return None


@register_cache
@functools.lru_cache(maxsize=256)
def _find_translation_error(
    executor: "FusedExecutor", platform: str, structure: jax.tree_util.PyTreeDef, leaves: tuple
) -> str | None:
    arguments: PyTree = structure.unflatten(leaves)
    return cache_trace_result(_translate_lifetime, *arguments, executor=executor, platform=platform)


class FusedExecutor(Executor):
    """Runs on NVIDIA GPUs. On a CPU it runs the same generated source, for testing.

    Attributes:
        gene_thread_axis: The axis of the threads in the global genes. A module reads its
            parameters at every step, so on a GPU adjacent threads' values must be contiguous.
    """

    name: ClassVar[str] = "fused"
    gene_thread_axis: ClassVar[int] = -1

    def is_preferred(self, spec: EvaluationSpec, devices: DeviceSpec) -> bool:
        return devices.platform == "gpu"

    def find_incompatibility(
        self, spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec
    ) -> str | None:
        if reason := super().find_incompatibility(spec, genomes, devices):
            return reason
        if reason := self.find_unsupported_setting(spec, devices):
            return reason
        arguments = describe_arguments(spec, genomes, self.choose_block_size(spec))
        platform = devices.platform
        return find_platform_error(platform) or _find_translation_error(self, platform, *arguments)

    def find_unsupported_setting(self, spec: EvaluationSpec, devices: DeviceSpec) -> str | None:
        """Return a reason for `find_incompatibility` that needs no tracing, or None."""
        if spec.decoder.rule.required_features & {Feature.REWARD_GRADIENT, Feature.ACTION_VALUES}:
            return "it does not run rules that take gradients"
        return None

    def choose_block_size(self, spec: EvaluationSpec) -> int:
        """Return the number of lanes in each thread."""
        return spec.lifetime.task.agents_per_env or 1

    def launch_threads(self, spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds) -> Outcome:
        """Run a whole number of blocks, as one kernel."""
        genomes, seeds = blocks.split_lanes((genomes, seeds), self.choose_block_size(spec))
        axis = self.gene_thread_axis
        global_genes = jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), genomes.global_genes)
        launch = map_threads(_evaluate_thread, (None, 0, axis, 0))
        graphs = replace(genomes, global_genes={})
        return blocks.merge_blocks(launch(spec, graphs, global_genes, seeds))

    @jax.jit(static_argnames=("self", "platform"))
    def evaluate(
        self, spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds, platform: str
    ) -> Outcome:
        launch = functools.partial(self.launch_threads, spec)
        if spec.lifetime.task.agents_per_env:
            return evaluate_shared(launch, spec.lifetime, genomes, seeds)
        return blocks.evaluate_padded(launch, genomes, seeds, self.choose_block_size(spec))

    def estimate_lane_bytes(self, spec: EvaluationSpec, capacity: Capacity) -> int:
        decoder, block_size = spec.decoder, self.choose_block_size(spec)
        return 4 * decoder.encoding.estimate_sparse_lane_size(decoder, capacity, block_size)

    def estimate_bytes(self, lane_bytes: int, lane_count: int, platform: str) -> int:
        return min(lane_count * lane_bytes, MAX_WORKSPACE_BYTES)

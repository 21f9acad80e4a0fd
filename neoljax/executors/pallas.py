"""The pallas executor: a whole lifetime in one Pallas Mosaic GPU kernel, one thread per lane.

Weights, traces and the environment state stay in registers, so each kernel is unrolled for a
bucket: a number of hidden nodes. Networks too large for every bucket use the portable loop.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from neoljax.agents.base import select_by_lane
from neoljax.agents.network_agent import NetworkAgent
from neoljax.agents.recording_agent import InputSums
from neoljax.base.code_caches import register_cache
from neoljax.executors.base import DeviceSpec, describe_arguments
from neoljax.executors.portable import PortableExecutor
from neoljax.genome.genes import Genome
from neoljax.lifetime.episode import run_episode
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import (
    EpisodeSeeds,
    EvaluationSpec,
    LifetimeConfig,
    Outcome,
    make_empty_outcome,
)
from neoljax.network.unrolled import unroll_network
from neoljax.rules.features import Feature

BLOCK_SIZE = 128  # the threads of one warpgroup


def has_mosaic_gpu() -> bool:
    """Return whether JAX has a GPU that Mosaic compiles for."""
    try:
        return float(jax.local_devices(backend="cuda")[0].compute_capability) >= 8
    except RuntimeError:
        return False


def _pack_leaves(leaves: list[Array]) -> tuple[dict[str, list[Array]], list[tuple[str, int]]]:
    """Group leaves by rank and dtype, as a kernel takes few arrays, and return their addresses."""
    buffers: dict[str, list[Array]] = {}
    addresses = []
    for leaf in leaves:
        dtype = "float32" if jnp.issubdtype(leaf.dtype, jnp.floating) else "int32"
        name = f"{dtype}[{leaf.ndim}]"
        addresses.append((name, len(buffers.setdefault(name, []))))
        buffers[name].append(leaf.astype(dtype))
    return buffers, addresses


def _run_kernel(agent: NetworkAgent, config: LifetimeConfig, seeds: EpisodeSeeds) -> Outcome:
    """Run an unrolled agent's lifetimes. Every leaf must be a scalar or have one value per lane."""
    from jax.experimental import pallas as pl  # slow to import
    from jax.experimental.pallas import mosaic_gpu as plgpu

    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, (agent, config, seeds)))
    if not {leaf.shape for leaf in leaves} <= {(), seeds.key.shape}:
        raise NotImplementedError("the task has a parameter that is not a scalar")
    template = make_empty_outcome(config.task, agent.rule, jnp.zeros(seeds.key.shape))._replace(
        learned_weights=agent.get_learned_weights(agent.init_state(seeds.key))
        if config.write_back
        else None,
        input_sums=InputSums.create_zeros(agent, config.recorded_inputs),
    )
    results, result_structure = jax.tree.flatten(template)
    (inputs, input_addresses), (outputs, output_addresses) = (
        _pack_leaves(leaves),
        _pack_leaves(results),
    )

    def run_block(*refs: Any) -> None:
        input_refs = dict(zip(inputs, refs[: len(inputs)], strict=True))
        output_refs = dict(zip(outputs, refs[len(inputs) :], strict=True))
        block = pl.ds(lax.axis_index("block") * BLOCK_SIZE, BLOCK_SIZE)
        layout = plgpu.Layout.WG_STRIDED((BLOCK_SIZE,), vec_size=1)

        def load_leaf(template_leaf: Array, address: tuple[str, int]) -> Array:
            ref, row = input_refs[address[0]], address[1]
            value = (
                plgpu.load(ref.at[row, block], layout=layout, optimized=False)
                if template_leaf.ndim
                else ref[row]
            )
            return value != 0 if template_leaf.dtype == bool else value.astype(template_leaf.dtype)

        agent, config, seeds = jax.tree.unflatten(
            structure, map(load_leaf, leaves, input_addresses)
        )
        # With these two, each block's loops end without a reduction over the batch.
        run_block_episode = functools.partial(run_episode, should_continue=lambda x: x.sum() > 0)
        run_loop = functools.partial(lax.fori_loop, 0)
        outcome = run_lifetime(agent, config, seeds, run_block_episode, run_loop)
        for (name, row), result in zip(output_addresses, jax.tree.leaves(outcome), strict=True):
            ref = output_refs[name]
            ref[row, block] = plgpu.layout_cast(result.astype(ref.dtype), layout)

    packed = plgpu.kernel(
        run_block,
        out_type=[jax.eval_shape(jnp.stack, buffer) for buffer in outputs.values()],
        grid=(seeds.key.size // BLOCK_SIZE,),
        grid_names=("block",),
    )(*map(jnp.stack, inputs.values()))
    buffers = dict(zip(outputs, packed, strict=True))
    return jax.tree.unflatten(
        result_structure, [buffers[name][row] for name, row in output_addresses]
    )


def _pad_to_matrix(triangle: tuple[tuple[Array, ...], ...], shape: tuple[int, ...]) -> Array:
    rows = [jnp.pad(jnp.stack(row), ((0, shape[1] - len(row)), (0, 0))) for row in triangle]
    return jnp.pad(jnp.stack(rows), ((0, shape[0] - len(rows)), (0, 0), (0, 0)))


@dataclasses.dataclass(frozen=True)
class PallasExecutor(PortableExecutor):
    """Runs small networks on tasks of scalars, where the fused executor cannot be used.

    Attributes:
        buckets: The numbers of hidden nodes for which a kernel is unrolled.
    """

    name: ClassVar[str] = "pallas"
    runs_steady_state: ClassVar[bool] = False
    block_size_multiple: ClassVar[int] = BLOCK_SIZE

    buckets: tuple[int, ...] = (2, 6)

    def is_preferred(self, spec: EvaluationSpec, devices: DeviceSpec) -> bool:
        return devices.platform == "gpu"

    def find_incompatibility(
        self, spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec
    ) -> str | None:
        if reason := super().find_incompatibility(spec, genomes, devices):
            return reason
        if devices.platform != "gpu" or not has_mosaic_gpu():
            return "it needs an NVIDIA GPU of compute capability 8.0 or later"
        if spec.lifetime.task.agents_per_env:
            return "its threads cannot share an environment"
        features = spec.decoder.rule.required_features
        if not spec.decoder.encoding.has_network or features - {Feature.MODULATORY_NODES}:
            return "it only runs networks with fixed connections and an elementwise rule"
        return _find_lowering_error(*describe_arguments(spec, genomes, 1))

    def _run_lifetimes(self, agent: Any, config: LifetimeConfig, seeds: EpisodeSeeds) -> Outcome:
        network = agent.network
        capacity = len(network.nodes["bias"])
        row_counts = sorted(
            {min(agent.actions.size + hidden_count, capacity) for hidden_count in self.buckets}
        )
        # A block goes to the smallest bucket that holds all its lanes. The others skip it.
        block_rows = jnp.repeat(network.row_counts.reshape(-1, BLOCK_SIZE).max(1), BLOCK_SIZE)
        is_too_large = network.row_counts > row_counts[-1]
        outcome = run_lifetime(
            agent, config, seeds._replace(is_active=seeds.is_active & is_too_large)
        )
        for previous_row_count, row_count in zip([0, *row_counts], row_counts, strict=False):
            fits_block = (block_rows <= row_count) | (row_count == row_counts[-1])
            mask = (
                (network.row_counts <= row_count) & (block_rows > previous_row_count) & fits_block
            )
            unrolled = agent.replace(
                network=unroll_network(network, row_count),
                normalization=jax.tree.map(tuple, agent.normalization),
            )
            bucket_outcome = _run_kernel(
                unrolled, config, seeds._replace(is_active=seeds.is_active & mask)
            )
            if bucket_outcome.learned_weights is not None:
                bucket_outcome = bucket_outcome._replace(
                    learned_weights=_pad_to_matrix(
                        bucket_outcome.learned_weights, outcome.learned_weights.shape
                    )
                )
            if input_sums := bucket_outcome.input_sums:
                input_sums = InputSums._make(map(jnp.asarray, input_sums))
            outcome = select_by_lane(mask, bucket_outcome._replace(input_sums=input_sums), outcome)
        return outcome


@register_cache
@functools.lru_cache(maxsize=256)
def _find_lowering_error(structure: jax.tree_util.PyTreeDef, leaves: tuple) -> str | None:
    evaluate = functools.partial(PallasExecutor(buckets=(0,)).evaluate, platform="gpu")
    try:
        jax.jit(evaluate).trace(*structure.unflatten(leaves)).lower(lowering_platforms=("cuda",))
    except Exception as error:  # Mosaic reports unsupported operations with many exception types
        return f"this task or rule does not lower to Pallas ({str(error).splitlines()[0]})"
    return None

"""The host executor: worker processes step Python environments around a compiled agent.

Each worker runs complete episodes of a block of lanes, so a step needs no message.
"""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ClassVar, cast

import jax
import numpy as np

from neoljax.agents.base import Agent
from neoljax.base.code_caches import register_cache
from neoljax.base.precision import with_single_precision
from neoljax.encodings import Decoder
from neoljax.executors.base import (
    Compiler,
    DeviceSpec,
    Evaluator,
    Executor,
    configure_default_reproduction,
)
from neoljax.executors.blocks import complete_outcome
from neoljax.executors.compilation import get_thread_pool, start_warmup
from neoljax.executors.host import native, workers
from neoljax.executors.host.job import Job, run_job
from neoljax.executors.host.payload import create_payload
from neoljax.genome.genes import Genome
from neoljax.kernels.probe import find_platform_error
from neoljax.lifetime.episode import EpisodeResult, EpisodeStart
from neoljax.lifetime.host_episode import compute_host_actions
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, LifetimeConfig, Outcome
from neoljax.tasks import Gymnasium

BLOCK_SIZE = 64
DEFAULT_TIMEOUT = 60.0
_UNROLL_FACTOR = 2


@jax.jit
def _express_genomes(decoder: Decoder, genomes: Genome) -> tuple[Agent, object]:
    return decoder.express_genomes(genomes, unroll_factor=_UNROLL_FACTOR)


@register_cache
@functools.lru_cache(maxsize=64)
def _export_step(
    structures: tuple, shapes: tuple, observation_size: int, *, is_native: bool
) -> tuple[str, bytes]:
    """Export a step that takes only arrays, so that a worker needs none of the user's rules."""
    compute_actions = (
        native.compile_as_single_function(compute_host_actions)
        if is_native
        else compute_host_actions
    )

    def compute_flat_actions(
        agent: list, agent_state: list, step_buffer: jax.Array
    ) -> tuple[list, jax.Array]:
        trees = structures[0].unflatten(agent), structures[1].unflatten(agent_state)
        agent_state, actions = compute_actions(*trees, step_buffer)
        return jax.tree.leaves(agent_state), actions

    arguments = [[jax.ShapeDtypeStruct(*x) for x in leaf_group] for leaf_group in shapes]
    step_buffer = jax.ShapeDtypeStruct((BLOCK_SIZE, observation_size + 2), np.float32)
    exported = jax.export.export(jax.jit(compute_flat_actions), platforms=["cpu"])(
        *arguments, step_buffer
    )
    program = bytes(exported.serialize())
    return hashlib.sha256(program).hexdigest(), program


def _run_in_worker(
    agent: Agent, config: LifetimeConfig, start: EpisodeStart, *, is_native: bool, timeout: float
) -> EpisodeResult:
    task = cast(Gymnasium, config.task)
    trees = jax.device_get((agent, start.agent_state))
    leaves, structures = zip(*map(jax.tree.flatten, trees), strict=True)
    shapes = tuple(tuple((x.shape, x.dtype) for x in leaf_group) for leaf_group in leaves)
    digest, program = _export_step(structures, shapes, task.observations.size, is_native=is_native)
    seeds = start.reset_key.tolist()
    payload = create_payload(task.create_flat_factory())
    with workers.acquire_worker() as worker:
        worker.restart_if_stale(dict(payload.file_times))
        job = Job(
            program_digest=digest,
            serialized_program=None if digest in worker.program_digests else program,
            payload=payload,
            reuses_envs=task.reuse,
            lane_count=BLOCK_SIZE,
            observation_size=task.observations.size,
            step_limit=int(task.step_limit),
            timeout=timeout,
            agent_leaves=leaves[0],
            agent_state_leaves=leaves[1],
            seeds={lane: seeds[lane] for lane in np.flatnonzero(start.is_active).tolist()},
        )
        worker.program_digests.add(digest)
        result = worker.call_function(run_job, job)
    return result._replace(agent_state=structures[1].unflatten(result.agent_state))


def run_python_loop[S](count: int, body: Callable[..., S], state: S) -> S:
    """Run the episode loop of `run_lifetime` in Python, so that `body` is not traced."""
    for index in np.arange(int(count), dtype=np.int32):
        state = body(index, state)
    return state


def _trim_nodes(genomes: Genome, lanes: np.ndarray, output_count: int) -> Genome:
    """Drop unused node slots, which each step would copy. Rounding limits recompilation."""
    hidden_count = int(genomes.nodes.count[lanes].max(initial=output_count)) - output_count
    capacity = output_count + max(1 << (hidden_count - 1).bit_length(), 8)
    return genomes.resize((min(capacity, genomes.nodes.capacity), genomes.links.capacity))


def _resolve_for_cpu(spec: EvaluationSpec) -> EvaluationSpec:
    config = dataclasses.replace(spec.lifetime, task=spec.lifetime.task.resolve_for_platform("cpu"))
    return dataclasses.replace(spec, lifetime=config)


def _has_host_task(spec: EvaluationSpec, devices: DeviceSpec) -> bool:
    spec = _resolve_for_cpu(spec) if devices.platform == "cpu" else spec
    return spec.lifetime.task.execution_mode == "host"


@dataclasses.dataclass(frozen=True)
class HostExecutor(Executor):
    """Runs Gymnasium's environments, and on a CPU the tasks that have a Gymnasium version.

    Attributes:
        timeout: The seconds after which a step of an environment counts as hung.
    """

    name: ClassVar[str] = "host"
    is_traceable: ClassVar[bool] = False

    timeout: float = DEFAULT_TIMEOUT

    def is_preferred(self, spec: EvaluationSpec, devices: DeviceSpec) -> bool:
        if spec.lifetime.task.execution_mode == "host":
            return True
        # A task's Gymnasium version is slower than its kernel, but faster than XLA on a CPU.
        return _has_host_task(spec, devices) and bool(find_platform_error("cpu"))

    def find_incompatibility(
        self, spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec
    ) -> str | None:
        return None if _has_host_task(spec, devices) else "it is for Gymnasium's environments"

    def evaluate(
        self, spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds, platform: str
    ) -> Outcome:
        return self._evaluate(spec, genomes, seeds, is_native=self._is_native(spec, genomes))

    def build_evaluator(
        self, spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec, compiler: Compiler
    ) -> tuple[Evaluator, Future]:
        evaluate = functools.partial(self._evaluate, is_native=self._is_native(spec, genomes))
        lanes = genomes, EpisodeSeeds.broadcast_seeds(1, 0, 0)
        inactive = jax.tree.map(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), lanes)
        return evaluate, start_warmup(evaluate, spec, *inactive)

    def configure_reproduction(self) -> contextlib.AbstractContextManager[object]:
        return configure_default_reproduction()

    def estimate_bytes(self, lane_bytes: int, lane_count: int, platform: str) -> int:
        return workers.count_workers() * BLOCK_SIZE * lane_bytes

    def get_screening_count(self, training_lifetime_count: int, default: int) -> int:
        """Return one lifetime per 1,000 training lifetimes, clipped to between 2 and `default`."""
        return min(max(training_lifetime_count // 1000, 2), default)

    def _is_native(self, spec: EvaluationSpec, genomes: Genome) -> bool:
        return not native.find_unsupported_primitive(_resolve_for_cpu(spec), genomes)

    def _evaluate(
        self, spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds, *, is_native: bool
    ) -> Outcome:
        """Without an active lane, this only compiles and starts the workers."""
        spec, (genomes, seeds) = _resolve_for_cpu(spec), jax.tree.map(np.asarray, (genomes, seeds))
        active_lanes, worker_count = np.flatnonzero(seeds.is_active), workers.count_workers()
        genomes = _trim_nodes(genomes, active_lanes, spec.decoder.schema.output_count)
        block_count = max(-(-active_lanes.size // (BLOCK_SIZE * worker_count)), 1) * worker_count
        # Round-robin, since adjacent lanes are related and have episodes of similar length.
        blocks = [
            active_lanes[index::block_count]
            for index in range(min(block_count, active_lanes.size or block_count))
        ]
        run_episode = functools.partial(_run_in_worker, is_native=is_native, timeout=self.timeout)

        @with_single_precision
        def evaluate_block(block: np.ndarray) -> Outcome:
            lanes = np.pad(block, (0, BLOCK_SIZE - block.size))
            is_active: Any = np.arange(BLOCK_SIZE) < block.size
            block_genomes = genomes[lanes]
            agent, weight_indices = _express_genomes(spec.decoder, block_genomes)
            outcome = run_lifetime(
                agent,
                spec.lifetime,
                EpisodeSeeds(seeds.key[lanes], seeds.lifetime_index[lanes], is_active),
                run_episode=run_episode,
                run_loop=run_python_loop,
            )
            return jax.device_get(
                complete_outcome(
                    outcome, block_genomes, agent, weight_indices, descriptors=spec.descriptors
                )
            )

        def merge_blocks(*block_arrays: np.ndarray) -> np.ndarray:
            merged = np.zeros((seeds.key.size, *block_arrays[0].shape[1:]), block_arrays[0].dtype)
            for block, array in zip(blocks, block_arrays, strict=True):
                merged[block] = array[: block.size]
            return merged

        return jax.tree.map(
            merge_blocks, *get_thread_pool("host", worker_count).map(evaluate_block, blocks)
        )

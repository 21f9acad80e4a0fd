"""The portable executor: plain JAX, for any device and any task."""

import contextlib
import functools
from typing import ClassVar

import jax

from neoljax.agents.base import Agent
from neoljax.executors import blocks
from neoljax.executors.base import Executor
from neoljax.executors.matchmaking import evaluate_shared
from neoljax.genome.genes import Genome
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, LifetimeConfig, Outcome

# A CPU is fastest on blocks that stay in its caches; an accelerator, on few large operations.
_MAX_CPU_LANE_COUNT, _MAX_CPU_BLOCK_BYTES, _MAX_ACCELERATOR_BLOCK_BYTES = 1024, 2**30, 2**32
_LANE_MULTIPLE = 8


def choose_block_size(lane_count: int, lane_bytes: int, platform: str) -> int:
    """Split the lanes evenly into the fewest blocks that the platform's limits allow."""
    max_size = max(
        (_MAX_CPU_BLOCK_BYTES if platform == "cpu" else _MAX_ACCELERATOR_BLOCK_BYTES) // lane_bytes,
        1,
    )
    block_count = -(
        -lane_count // (min(max_size, _MAX_CPU_LANE_COUNT) if platform == "cpu" else max_size)
    )
    return -(-lane_count // (block_count * _LANE_MULTIPLE)) * _LANE_MULTIPLE


def choose_unroll_factor(spec: EvaluationSpec) -> int:
    """Return an unroll factor that covers a small network's row in one iteration."""
    return min(spec.decoder.schema.input_count + 4, 32)


class PortableExecutor(Executor):
    """Runs blocks of lanes as array operations.

    Attributes:
        block_size_multiple: The block size is rounded up to a multiple of this.
    """

    name: ClassVar[str] = "portable"
    runs_steady_state: ClassVar[bool] = True
    block_size_multiple: ClassVar[int] = 1

    @jax.jit(static_argnames=("self", "platform"))
    def evaluate(
        self, spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds, platform: str
    ) -> Outcome:
        lane_bytes = blocks.estimate_lane_bytes(spec, genomes.nodes.capacity)
        block_size = choose_block_size(seeds.key.size, lane_bytes, platform)
        evaluate_block = functools.partial(
            blocks.evaluate_block,
            spec,
            unroll_factor=choose_unroll_factor(spec),
            run_lifetimes=self._run_lifetimes,
        )
        map_blocks = functools.partial(blocks.map_blocks, evaluate_block)
        if agent_count := spec.lifetime.task.agents_per_env:
            # Small environments are vectorized, up to the lanes of one block.
            env_count = block_size // agent_count if spec.lifetime.task.match_count else 0
            evaluate_all = functools.partial(
                map_blocks, block_size=agent_count, batch_size=env_count or None
            )
            return evaluate_shared(evaluate_all, spec.lifetime, genomes, seeds)
        block_size += -block_size % self.block_size_multiple
        evaluate_all = functools.partial(map_blocks, block_size=block_size)
        return blocks.evaluate_sorted(evaluate_all, genomes, seeds, block_size)

    def _run_lifetimes(self, agent: Agent, config: LifetimeConfig, seeds: EpisodeSeeds) -> Outcome:
        return run_lifetime(agent, config, seeds)

    def configure_reproduction(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def estimate_bytes(self, lane_bytes: int, lane_count: int, platform: str) -> int:
        return choose_block_size(lane_count, lane_bytes, platform) * lane_bytes

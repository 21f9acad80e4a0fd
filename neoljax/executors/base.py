"""The interface of an executor."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import Future
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from neoljax.base.platforms import get_default_platform
from neoljax.base.sharding import map_shards
from neoljax.executors import blocks
from neoljax.executors.compilation import describe_shapes
from neoljax.genome.genes import Capacity, Genome
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.probe import find_platform_error
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, Outcome

EVALUATOR_LANE_COUNT = 256  # the lanes in each call of a traceable executor's evaluator

type Evaluator = Callable[[EvaluationSpec, Genome, EpisodeSeeds], Outcome]
# Starts compiling a jitted function, given the shapes of its arguments and its static keywords.
type Compiler = Callable[..., Future]


class DeviceSpec(NamedTuple):
    """The platform of one run, and the mesh over which its lanes are sharded, if any."""

    platform: str
    mesh: jax.sharding.Mesh | None = None


def describe_lanes(genomes: Genome, lane_count: int) -> tuple[Genome, EpisodeSeeds]:
    """Return abstract genomes and seeds with `lane_count` lanes."""
    return describe_shapes((genomes, EpisodeSeeds.broadcast_seeds(1, 0, 0)), None, lane_count)


def describe_arguments(
    spec: EvaluationSpec, genomes: Genome, lane_count: int
) -> tuple[jax.tree_util.PyTreeDef, tuple[jax.ShapeDtypeStruct, ...]]:
    """Return the tree structure and the leaf shapes of an evaluation's arguments, both hashable."""
    leaves, structure = jax.tree.flatten((spec, *describe_lanes(genomes, lane_count)))
    dtypes = map(jax.dtypes.result_type, leaves)
    return structure, tuple(map(jax.ShapeDtypeStruct, map(np.shape, leaves), dtypes))


def configure_default_reproduction() -> contextlib.AbstractContextManager[object]:
    """Return the context for reproduction with kernels, if the default platform runs them."""
    return enable_kernels(not find_platform_error(get_default_platform()))


@dataclasses.dataclass(frozen=True)
class Executor:
    """Runs one lifetime for each genome, and decides the layout of the lanes and of the loops.

    Attributes:
        name: Stored in checkpoints, and accepted by `--executor`.
        is_traceable: Whether `evaluate` works under `jit`. If not, Python drives each generation,
            and the executor itself uses every core.
        runs_steady_state: Whether a steady-state search, which has its own loop, uses it.
    """

    name: ClassVar[str]
    is_traceable: ClassVar[bool] = True
    runs_steady_state: ClassVar[bool] = False

    def is_preferred(self, spec: EvaluationSpec, devices: DeviceSpec) -> bool:
        """Return whether `auto` tries this executor, and reports why if it is incompatible."""
        return True

    def find_incompatibility(
        self, spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec
    ) -> str | None:
        """Check whether this executor can run `spec`. The default requires a task written in JAX.

        Args:
            spec: The task, rule and encoding.
            genomes: Only their shapes are used.
            devices: Where the lifetimes would run.

        Returns:
            None if it can, and otherwise the reason, as a clause for an error message.
        """
        if spec.lifetime.task.execution_mode == "host":
            return "only the host executor steps Gymnasium's environments"
        if spec.lifetime.task.agents_per_env and devices.mesh is not None:
            return "agents that share an environment need one device"
        return None

    def evaluate(
        self, spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds, platform: str
    ) -> Outcome:
        """Run any number of lifetimes on one device.

        Args:
            spec: The task, rule and encoding.
            genomes: One genome for each lane, on the leading axis.
            seeds: Each lane's episodes, as arrays of shape (lanes,).
            platform: The device's platform, such as `cpu` or `gpu`.

        Returns:
            Each lane's outcome. The values of inactive lanes are unspecified.
        """
        raise NotImplementedError

    def build_evaluator(
        self, spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec, compiler: Compiler
    ) -> tuple[Evaluator, Future]:
        """Start compiling an evaluator in the background.

        Args:
            spec: The task, rule and encoding.
            genomes: Only their shapes are used.
            devices: Where the lifetimes will run.
            compiler: Starts compiling a jitted function for those devices.

        Returns:
            An evaluator, which takes `EVALUATOR_LANE_COUNT` lanes if the executor is traceable and
            otherwise any number, and a future that completes when it is compiled.
        """
        lanes = describe_lanes(genomes, EVALUATOR_LANE_COUNT)
        future = compiler(evaluate_on_devices, spec, *lanes, executor=self, devices=devices)
        return lambda *arguments: future.result()(*arguments), future

    def configure_reproduction(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which the search's part of a generation is traced."""
        return enable_kernels(True)

    def estimate_lane_bytes(self, spec: EvaluationSpec, capacity: Capacity) -> int:
        """Estimate the memory of one lifetime of a genome with `capacity`."""
        return blocks.estimate_lane_bytes(spec, capacity[0])

    def estimate_bytes(self, lane_bytes: int, lane_count: int, platform: str) -> int:
        """Estimate the peak memory of `lane_count` lifetimes that need `lane_bytes` each."""
        raise NotImplementedError

    def get_screening_count(self, training_lifetime_count: int, default: int) -> int:
        """Return each champion candidate's lifetimes in the first stage of champion selection."""
        return default


@jax.jit(static_argnames=("executor", "devices"))
def evaluate_on_devices(
    spec: EvaluationSpec,
    genomes: Genome,
    seeds: EpisodeSeeds,
    *,
    executor: Executor,
    devices: DeviceSpec,
) -> Outcome:
    """Run a traceable executor, with a shard of the lanes on each device."""

    def evaluate_lanes(spec: EvaluationSpec, lanes: tuple[Genome, EpisodeSeeds]) -> Outcome:
        return executor.evaluate(spec, *lanes, devices.platform)

    if devices.mesh is None:
        return evaluate_lanes(spec, (genomes, seeds))
    return map_shards(evaluate_lanes, devices.mesh, spec, (genomes, seeds))

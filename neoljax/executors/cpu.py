"""The CPU executor: the fused executor's kernel, with a block of SIMD lanes in each thread."""

from typing import ClassVar

from neoljax.base.cores import count_cores
from neoljax.executors.base import DeviceSpec
from neoljax.executors.fused import FusedExecutor
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.rules.features import Feature

# Two AVX2 registers for each value hide the latency of a cheap step. One is faster if the loops of
# a step diverge between lanes, if 16 lanes' parameters would not stay in the L2 cache, or if their
# observations would not stay in the L1 cache.
BLOCK_SIZE, _SMALL_BLOCK_SIZE = 16, 8
_MAX_CACHED_PARAMETER_COUNT, _MAX_CACHED_INPUT_COUNT = 4096, 256


class CPUExecutor(FusedExecutor):
    """Runs blocks of lanes on XLA's pool of threads. A result does not depend on the block size."""

    name: ClassVar[str] = "cpu"
    gene_thread_axis: ClassVar[int] = 0

    def is_preferred(self, spec: EvaluationSpec, devices: DeviceSpec) -> bool:
        # XLA is faster at the gradient of a loop over connections.
        takes_reward_gradient = Feature.REWARD_GRADIENT in spec.decoder.rule.required_features
        return devices.platform == "cpu" and not takes_reward_gradient

    def find_unsupported_setting(self, spec: EvaluationSpec, devices: DeviceSpec) -> str | None:
        if devices.platform != "cpu":
            return f"it needs a CPU, and the device is a {devices.platform.upper()}"
        return None

    def choose_block_size(self, spec: EvaluationSpec) -> int:
        task, parameter_count = spec.lifetime.task, spec.decoder.schema.global_value_count
        is_large = task.has_expensive_step or parameter_count > _MAX_CACHED_PARAMETER_COUNT
        is_large |= task.observations.size > _MAX_CACHED_INPUT_COUNT
        return task.agents_per_env or (_SMALL_BLOCK_SIZE if is_large else BLOCK_SIZE)

    def estimate_bytes(self, lane_bytes: int, lane_count: int, platform: str) -> int:
        return min(lane_count, count_cores() * BLOCK_SIZE) * lane_bytes

"""A generation's resource use on an H100, as the compilers report it. No GPU is needed."""

from collections.abc import Callable

import neoljax as nj
from benchmarks.gpu.scheduling import Row
from neoljax.base.typing import Settings
from neoljax.executors.base import DeviceSpec
from neoljax.executors.registry import EXECUTORS
from neoljax.experiment import chunk
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.kernels.cuda import measure_resources
from neoljax.kernels.mapping import find_kernel_sources
from neoljax.runner.compilation import TracedParameters, compute_state_shapes


def report_resources(settings: Settings, wait_for_exclusive_use: Callable[[], None]) -> Row:
    """Lower a chunk for CUDA at the initial GPU capacity, and assemble its kernels for sm_90."""
    experiment = validate_experiment(nj.configure(settings))
    capacity = choose_initial_capacity(
        experiment.schema, experiment.search.population, is_expensive=True
    )
    arguments = (
        *TracedParameters.from_experiment(experiment),
        chunk.ChunkLimits.from_budget(1),
        compute_state_shapes(experiment, capacity),
    )
    traced = {
        name: chunk.run_chunk_on_device.trace(
            *arguments, executor=EXECUTORS[name], devices=DeviceSpec("gpu")
        )
        for name in ("portable", "fused")
    }
    loop_counts = [  # excluding the loop over generations
        x.lower(lowering_platforms=("cuda",)).as_text().count("stablehlo.while") - 1
        for x in traced.values()
    ]
    sources = find_kernel_sources(traced["fused"].jaxpr, "cuda")
    lifetime_kernel, *reproduction_kernels = (measure_resources(source.text) for source in sources)
    return {
        "Registers": lifetime_kernel.register_count,
        "Frame bytes": f"{lifetime_kernel.frame_bytes:,}",
        "Workspace bytes": f"{sources[0].workspace_bytes:,}",
        "Breeding kernels": len(reproduction_kernels),
        "Their most registers, frame bytes": "{}, {:,}".format(
            *map(max, zip(*reproduction_kernels, strict=True))
        ),
        "XLA loops: portable, fused": "{}, {}".format(*loop_counts),
    }

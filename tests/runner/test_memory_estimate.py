"""The memory estimate against the size of the compiled program."""

import pytest

import neoljax as nj
from neoljax.executors.base import DeviceSpec
from neoljax.executors.portable import PortableExecutor
from neoljax.experiment import chunk
from neoljax.runner import compilation, devices


def measure_compiled_bytes(population, capacity):
    experiment = nj.Experiment("cartpole", "bcm", nj.NEAT(population=population))
    state = compilation.compute_state_shapes(experiment, capacity)
    lowered = chunk.run_chunk_on_device.lower(
        *compilation.TracedParameters.from_experiment(experiment),
        chunk.ChunkLimits.from_budget(1),
        state,
        executor=PortableExecutor(),
        devices=DeviceSpec("gpu"),
    )
    memory = lowered.compile().memory_analysis()
    actual = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    estimate = devices.estimate_required_bytes(experiment, capacity, PortableExecutor(), "gpu")
    assert actual < estimate < 4 * actual
    return actual


@pytest.mark.slow
def test_compiled_memory_scales_linearly_and_stays_within_estimate():
    baseline = measure_compiled_bytes(2500, (32, 250))
    assert measure_compiled_bytes(2500, (32, 2500)) < 10 * baseline
    assert measure_compiled_bytes(25_000, (32, 250)) < 11 * baseline
    # JAX preallocates 75% of a GPU.
    assert measure_compiled_bytes(1_000_000, (50, 100)) < 80e9 * 0.75

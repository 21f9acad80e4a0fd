"""Whole CartPole generations under TensorNEAT's settings."""

import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.gpu.scheduling import Row
from benchmarks.libraries import Case
from benchmarks.libraries.neoljax import create_experiment
from neoljax.runner import timing

_PROFILED_GENERATIONS = 10


def record_device_events(function: Callable[[], object]) -> list[Any]:
    """Call `function`, and return the kernels and copies that a GPU ran meanwhile, in order."""
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            function()
        data = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    streams = (line for plane in data.planes if "GPU" in plane.name for line in plane.lines)
    events = (event for line in streams if "Stream" in line.name for event in line.events)
    return sorted(events, key=lambda event: event.start_ns)


def _profile_one_call(case: Case) -> Row:
    """Measure generations that share a call, as those of `nj.evolve` do."""
    generation_count = case.generations
    options = {"executor": case.executor}
    row = timing.measure_throughput(
        timing.prepare_benchmark(create_experiment(case), generation_count, **options)
    )
    batch = timing.prepare_benchmark(create_experiment(case), _PROFILED_GENERATIONS, **options)
    batch.start()
    batch.run_chunk(1)
    names = [x.name for x in record_device_events(lambda: batch.run_chunk(_PROFILED_GENERATIONS))]
    return {
        "ms, many in a call": round(1e3 / row["generations_per_second"], 2),
        "Launches": round(sum("Memcpy" not in x for x in names) / _PROFILED_GENERATIONS),
        "Copies to host": round(names.count("MemcpyD2H") / _PROFILED_GENERATIONS, 1),
    }


def time_generations(library: str, case: Case, wait_for_exclusive_use: Callable[[], None]) -> Row:
    """Time generations 1 to `case.generations`, each in a separate call."""
    adapter = importlib.import_module(f"benchmarks.libraries.{library}")
    compile_seconds, (trace,) = adapter.measure_case(case, wait_for_exclusive_use)
    memory_stats = jax.local_devices()[0].memory_stats()
    row = {
        "ms": round(1e3 * np.mean(trace.seconds[1:]), 2),
        "G steps/s": round(case.population * sum(trace.mean[1:]) / sum(trace.seconds[1:]) / 1e9, 3),
        "Compile s": round(compile_seconds, 1),
        "Peak GiB": round(memory_stats["peak_bytes_in_use"] / 2**30, 2) if memory_stats else "",
    }
    return row | (
        _profile_one_call(case) if library == "neoljax" and case.executor != "portable" else {}
    )

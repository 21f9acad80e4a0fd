"""What the benchmarks share: process isolation, timing and table output."""

import importlib.metadata
import multiprocessing
import os
import platform
import resource
import sys
import timeit
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor


def _call_with_peak_memory[T](function: Callable[..., T], *arguments: object) -> tuple[T, int]:
    sys.stdout = sys.stderr  # other libraries print progress, which would corrupt the tables
    os.environ["NEOLJAX_CACHE_DIR"] = ""
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    result = function(*arguments)
    jax = sys.modules.get("jax")
    if jax and (stats := jax.local_devices()[0].memory_stats()):
        return result, stats["peak_bytes_in_use"]
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, peak_memory if sys.platform == "darwin" else 1024 * peak_memory


def run_isolated[T](function: Callable[..., T], *arguments: object) -> tuple[T, int]:
    """Call `function` in a new process, which has no compiled programs and no disk cache.

    Returns:
        The result, and the peak memory in bytes: the accelerator's, or else the process's.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_call_with_peak_memory, function, *arguments).result()


def measure_min_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the duration of the fastest of 30 calls."""
    import jax

    return min(
        timeit.repeat(lambda: jax.block_until_ready(function(*arguments)), repeat=30, number=1)
    )


def _get_device_kind() -> str:
    import jax

    return jax.local_devices()[0].device_kind


def describe_machine() -> str:
    """Describe the hardware and versions of this measurement."""
    import psutil  # absent where only another library is measured

    return (
        f"{run_isolated(_get_device_kind)[0]}, {psutil.cpu_count()} {platform.machine()} cores, "
        f"Python {platform.python_version()}, jax {importlib.metadata.version('jax')}"
    )


def print_table(rows: Iterable[dict[str, str]]) -> None:
    """Print rows that share their keys as a Markdown table, each as soon as it is available."""
    for index, row in enumerate(rows):
        for cells in [row, ["---"] * len(row)] * (index == 0) + [row.values()]:
            print(f"| {' | '.join(cells)} |", flush=True)
    print()

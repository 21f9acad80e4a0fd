"""The NEOL grid, from a cold start."""

import time
from collections.abc import Callable

import neoljax as nj
from benchmarks.gpu.scheduling import Row
from neoljax.base.typing import Settings


def time_grid(grid: Settings, options: Settings, wait_for_exclusive_use: Callable[[], None]) -> Row:
    """Time one `nj.sweep` over CartPole under the `neol` preset, including compilation."""
    wait_for_exclusive_use()
    start_time = time.perf_counter()
    sweep = nj.sweep({"task": "cartpole"}, grid, preset="neol", progress=False, **options)
    return {
        "Runs": len(sweep.runs),
        "Failed": sum(run.error is not None for run in sweep.runs),
        "Executor": ", ".join(sorted({run.executor for run in sweep.runs})),
        "Groups, new capacities": f"{sweep.compilations}, {sweep.recompilations}",
        "Compile s": round(sweep.compile_seconds, 1),
        "Run s": round(sweep.run_seconds, 1),
        "Total s": round(time.perf_counter() - start_time, 1),
    }

"""Compare the cost of many small runs with one large run, and time a NEOL-sized grid."""

import argparse
from typing import Any

from benchmarks.harness import describe_machine, print_table, run_isolated

GENOME_COUNT = 76_800
NEOL_GRID = {
    "rule": ["none", "hebb", "oja", "bcm"],
    "rule.rate": "log:2.5e-4:2.5:5",
    "search.population": [50, 100, 200, 300],
}


def _measure_sweep(
    settings: dict[str, Any], grid: dict[str, Any], options: dict[str, Any]
) -> dict[str, str]:
    import neoljax as nj

    cold_sweep = nj.sweep({"task": "cartpole", **settings}, grid, **options)
    # Repeated, as background compilation for larger capacities distorts the first run time.
    warm_sweep = nj.sweep({"task": "cartpole", **settings}, grid, **options)
    distinct_runs = {(run.cell.identity, run.seed): run for run in warm_sweep.runs}.values()
    genome_count = sum(run.generations * run.settings["search.population"] for run in distinct_runs)
    return {
        "Distinct runs": f"{len(distinct_runs):,}",
        "Generations": str(options["generations"]),
        "Groups, new capacities": f"{cold_sweep.compilations}, {cold_sweep.recompilations}",
        "Compile s": f"{cold_sweep.compile_seconds:.1f}",
        "Run s": f"{warm_sweep.run_seconds:.1f}",
        "µs/genome": f"{1e6 * warm_sweep.run_seconds / genome_count:.2f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=30, help="of all but the grid")
    parser.add_argument("--grid-seeds", type=int, default=3, help="30 is the whole grid")
    parser.add_argument("--populations", nargs="*", type=int, default=[128, 150, GENOME_COUNT])
    parser.add_argument("--executor", default="auto")
    arguments = parser.parse_args()
    options = {"generations": arguments.generations, "executor": arguments.executor}
    neol_options = {**options, "generations": 100, "seeds": arguments.grid_seeds, "preset": "neol"}
    cases = {
        f"Population {size:,}": (
            {"search.population": size},
            {},
            {**options, "seeds": GENOME_COUNT // size},
        )
        for size in arguments.populations
    }
    cases[f"NEOL grid, {arguments.grid_seeds} seeds"] = {}, NEOL_GRID, neol_options
    print(f"{describe_machine()}\n")
    print_table(
        [{"Case": name} | run_isolated(_measure_sweep, *case)[0] for name, case in cases.items()]
    )

"""Time whole CartPole generations in neoljax and in each peer library that is installed."""

import argparse
import dataclasses
import importlib
import importlib.util
import json
from typing import Any

import numpy as np

from benchmarks.harness import describe_machine, print_table, run_isolated
from benchmarks.libraries import Case, Trace

PEERS = {"tensorneat": "tensorneat", "neat_python": "neat"}  # adapter module: required package


def _run_case(library: str, case: Case) -> tuple[float, list[Trace]]:
    return importlib.import_module(f"benchmarks.libraries.{library}").measure_case(case)


def measure_library(library: str, case: Case) -> dict[str, Any]:
    """Aggregate a library's seeds. The solve time of an unsolved seed is infinite."""
    (compile_seconds, traces), peak_bytes = run_isolated(_run_case, library, case)
    seconds, means = (
        np.array([getattr(trace, name)[1:] for trace in traces]) for name in ("seconds", "mean")
    )
    solve_times = [
        np.inf
        if trace.solved_generation is None
        else sum(trace.seconds[: trace.solved_generation + 1])
        for trace in traces
    ]
    solve_seconds = float(np.median(solve_times))
    return {
        "library": library,
        **dataclasses.asdict(case),
        "seconds_per_generation": seconds.mean(),
        "steps_per_second": case.population * means.sum() / seconds.sum(),
        "compile_seconds": compile_seconds,
        "peak_bytes": peak_bytes,
        "solve_seconds": solve_seconds if np.isfinite(solve_seconds) else None,
        "last_mean_fitness": means[:, -1].mean(),
    }


def _format_row(row: dict[str, Any], peer: dict[str, Any] | None) -> dict[str, str]:
    generation_seconds = row["seconds_per_generation"]
    step_rate = row["steps_per_second"]
    solve_seconds = row["solve_seconds"]
    ratios = peer and (
        peer["seconds_per_generation"] / generation_seconds,
        step_rate / peer["steps_per_second"],
    )
    return {
        "Library": row["library"].replace("_", "-").replace("tensorneat", "TensorNEAT")
        + (row["rule"] != "none") * f", {row['rule']}"
        + row["default_speciation"] * ", own speciation",
        "Nodes/links": "any"
        if row["library"] == "neat_python"
        else "{max_nodes}/{max_links}".format(**row),
        "ms/generation": f"{1e3 * generation_seconds:,.1f}",
        "M steps/s": f"{step_rate / 1e6:.3g}",
        "Speed-up: time, steps": "{:.0f}x, {:.0f}x".format(*ratios) if ratios else "",
        "Compile s": f"{row['compile_seconds']:.1f}",
        "Peak MB": f"{row['peak_bytes'] / 1e6:,.0f}",
        "Solve s": "unsolved" if solve_seconds is None else f"{solve_seconds:.2g}",
        "Last mean": f"{row['last_mean_fitness']:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, default=1024)
    parser.add_argument("--capacity", nargs="+", default=["16/32", "50/100"], metavar="NODES/LINKS")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--generations", type=int, default=20)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    missing_peers = [
        peer for peer in arguments.peers if importlib.util.find_spec(PEERS[peer]) is None
    ]
    installed_peers = set(arguments.peers) - set(missing_peers)

    pairs = []
    for capacity in arguments.capacity:
        max_nodes, max_connections = map(int, capacity.split("/"))
        case = Case(
            arguments.population,
            max_nodes,
            max_connections,
            arguments.seeds,
            generations=arguments.generations,
        )
        peer = measure_library("tensorneat", case) if "tensorneat" in installed_peers else None
        pairs += [(peer, None)] if peer else []
        for variant in ({}, {"rule": "bcm"}, {"default_speciation": True}):
            pairs.append((measure_library("neoljax", dataclasses.replace(case, **variant)), peer))
    if "neat_python" in installed_peers:
        pairs.append((measure_library("neat_python", case), None))

    if arguments.json:
        print(
            json.dumps(
                {
                    "machine": describe_machine(),
                    "absent": missing_peers,
                    "results": [row for row, _ in pairs],
                }
            )
        )
        return
    print(f"Population {arguments.population:,}; {describe_machine()}.")
    print(f"Absent: {', '.join(missing_peers) or 'none'}.\n")
    print_table([_format_row(*pair) for pair in pairs])


if __name__ == "__main__":
    main()

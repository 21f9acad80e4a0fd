"""Measure time and memory by population size, and the start-up time of a repeated command."""

import argparse
import subprocess
import sys
import time

from benchmarks.harness import describe_machine, print_table, run_isolated


def _measure_population(population: int, rule: str) -> dict[str, float]:
    import neoljax as nj
    from neoljax.runner import devices, timing

    experiment = nj.configure({"task": "cartpole", "rule": rule, "search.population": population})
    batch = timing.prepare_benchmark(experiment, 20)
    measurements = timing.measure_throughput(batch)
    return measurements | {
        "estimate": devices.estimate_required_bytes(
            experiment,
            batch.capacity,
            batch.placement.executor,
            batch.placement.devices[0].platform,
        )
    }


def _measure_row(population: int, rule: str) -> dict[str, str]:
    measurements, peak_bytes = run_isolated(_measure_population, population, rule)
    return {
        "Population": f"{population:,}",
        "ms/generation": f"{1e3 / measurements['generations_per_second']:,.1f}",
        "M steps/s": f"{measurements['steps_per_second'] / 1e6:.1f}",
        "Compile s": f"{measurements['compile_seconds']:.1f}",
        "Peak MB": f"{peak_bytes / 1e6:,.0f}",
        "Estimated MB": f"{measurements['estimate'] / 1e6:,.0f}",
    }


def _time_repeated_command(rule: str) -> float:
    command = [
        sys.executable,
        "-m",
        "neoljax",
        "run",
        "cartpole",
        "--rule",
        rule,
        "--generations=1",
    ]
    for _ in range(2):
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, nargs="+", default=[10**n for n in range(2, 7)])
    parser.add_argument("--rule", default="bcm")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table([_measure_row(population, arguments.rule) for population in arguments.population])
    seconds = _time_repeated_command(arguments.rule)
    print(f"\nA repeated command of one generation ends in {seconds:.1f} s.")

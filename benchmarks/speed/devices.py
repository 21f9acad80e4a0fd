"""Measure one NEAT population on several virtual CPU devices: memory per device, and time.

Virtual devices share the cores, so the time shows the cost of sharding and cannot show a speedup.
The floor is the memory of one device divided by the device count.
"""

import argparse
from collections.abc import Iterator

from benchmarks.harness import describe_machine, print_table, run_isolated

_GENERATION_COUNT = 10


def _measure_run(population: int, device_count: int, executor: str) -> dict[str, float]:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", device_count)
    import neoljax as nj
    from neoljax.runner import timing
    from neoljax.runner.compilation import ProgramCompiler

    experiment = nj.configure({"task": "xor", "search.population": population})
    batch = timing.prepare_benchmark(experiment, _GENERATION_COUNT, device="all", executor=executor)
    compiler = ProgramCompiler(experiment, batch.capacity, batch.placement)
    memory = compiler.compile_step().result().memory_analysis()
    return timing.measure_throughput(batch) | {
        "state_bytes": memory.argument_size_in_bytes,
        "peak_bytes": memory.argument_size_in_bytes
        + memory.output_size_in_bytes
        + memory.temp_size_in_bytes,
    }


def _measure_rows(arguments: argparse.Namespace) -> Iterator[dict[str, str]]:
    for population in arguments.population:
        total_bytes = 0.0
        for count in arguments.devices:
            result = run_isolated(_measure_run, population, count, arguments.executor)[0]
            total_bytes = total_bytes or count * result["peak_bytes"]
            yield {
                "Population": f"{population:,}",
                "Devices": str(count),
                "State MB/device": f"{result['state_bytes'] / 1e6:,.2f}",
                "Peak MB/device": f"{result['peak_bytes'] / 1e6:,.2f}",
                "Floor MB/device": f"{total_bytes / count / 1e6:,.2f}",
                "ms/generation": f"{1e3 / result['generations_per_second']:,.1f}",
                "Last mean fitness": f"{result['last_mean_fitness']:.6f}",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, nargs="+", default=[1001, 100_001])
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--executor", default="cpu")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(_measure_rows(arguments))

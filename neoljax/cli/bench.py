"""Measure generations and steps per second on this machine."""

import argparse

from neoljax.cli import options, output
from neoljax.experiment.presets import configure
from neoljax.runner import timing

_ROW_FORMAT = "{:>10}  {:<6}{:<10}{:>14}{:>12}{:>11}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "task",
        nargs="?",
        default="cartpole",
        metavar="TASK",
        help="the task to time (default: cartpole)",
    )
    parser.add_argument(
        "--population",
        default="1024,10240",
        metavar="N,N",
        help="the population sizes to time (default: 1024,10240)",
    )
    parser.add_argument(
        "--rule", default="none,bcm", metavar="R,R", help="the rules to time (default: none,bcm)"
    )
    parser.add_argument(
        "--generations", default=20, metavar="G", help="generations to time (default: 20)"
    )
    options.add_common_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    options.import_components(arguments)
    benchmarks = [
        timing.prepare_benchmark(
            configure(
                options.collect_settings(arguments, population=population_size, rule=rule),
                preset=arguments.preset,
            ),
            **options.collect_run_options(arguments),
        )
        for population_size in arguments.population.split(",")
        for rule in arguments.rule.split(",")
    ]
    # Popping each benchmark frees its population after the measurement.
    rows = (timing.measure_throughput(benchmarks.pop(0)) for _ in range(len(benchmarks)))
    if arguments.json:
        output.print_json({"results": list(rows)})
        return
    print(
        _ROW_FORMAT.format(
            "population", "rule", "executor", "generations/s", "M steps/s", "compile s"
        )
    )
    for row in rows:
        values = (
            row["generations_per_second"],
            row["steps_per_second"] / 1e6,
            row["compile_seconds"],
        )
        labels = f"{row['population']:,}", row["rule"], row["executor"]
        print(_ROW_FORMAT.format(*labels, *(f"{value:,.2f}" for value in values)), flush=True)

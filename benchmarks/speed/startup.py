"""Time a new process that runs one generation, and the longest stall of a run that grows.

The first process starts with empty caches, and the second reuses them. The floor is a process that
only imports jax. Every time includes the interpreter's start and exit.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise

from benchmarks.harness import describe_machine, print_table, run_isolated

TASKS = ("cartpole", "xor", "lunarlander", "bipedalwalker", "gymnax:Breakout-MinAtar")
GROWTH_CASES = ("neat", "rtneat", "population", "team")
_EVOLVE_SCRIPT = """
import sys
import neoljax as nj
nj.evolve(nj.configure({"task": sys.argv[1], "search.population": int(sys.argv[2])}), generations=1)
"""
_EVALUATION_SECONDS = 0.15


def _time_process(cache_directory: str, *arguments: str) -> str:
    variables = ("JAX_COMPILATION_CACHE_DIR", "NEOLJAX_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in variables}
    environment |= dict.fromkeys(("XDG_CACHE_HOME", "NEOLJAX_CACHE_DIR"), cache_directory)
    start_time = time.perf_counter()
    # With -P, the working directory does not hide the installed version.
    command = [sys.executable, "-P", *arguments]
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start_time:.1f}"


def _measure_start(task: str, population: int, interfaces: list[str]) -> dict[str, str]:
    options = "--population", str(population), "--generations", "1", "--quiet"
    commands = {
        "API": ("-c", _EVOLVE_SCRIPT, task, str(population)),
        "command": ("-m", "neoljax", "run", task, *options),
    }
    row = {"Task": task, "Population": f"{population:,}"}
    for interface in interfaces:
        with tempfile.TemporaryDirectory() as directory:
            for order in ("First", "Second"):
                row[f"{order} {interface} s"] = _time_process(directory, *commands[interface])
    return row | {"Import jax s": _time_process("", "-c", "import jax")}


def _run_growing_case(case: str, population: int, generations: int) -> Iterator[float]:
    """Yield the time of each progress update, or of each call in the caller's own loop."""
    import numpy as np

    import neoljax as nj

    search = "rtneat" if case in ("rtneat", "team") else "neat"
    settings = {"task": "cartpole", "search": search, "search.population": population}
    experiment = nj.configure(settings | {"search.add_node": 0.5, "search.add_link": 0.5})
    if "search.limit_size" in experiment.settings:
        experiment = experiment.with_settings({"search.limit_size": False})
    if case == "population":
        run = nj.Population(experiment)
        for _ in range(generations):
            run.tell([len(candidate.weights) for candidate in run.ask()])
            time.sleep(_EVALUATION_SECONDS)  # the caller's evaluation
            yield time.perf_counter()
    elif case == "team":
        team, random = nj.Team(experiment), np.random.default_rng(0)
        while team.generation < generations:
            team.act(random.normal(size=(population, 4)))
            team.reward(random.uniform(size=population))
            yield time.perf_counter()
    else:
        times: list[float] = []
        nj.evolve(
            experiment,
            generations=generations,
            callback=lambda _: times.append(time.perf_counter()),
        )
        yield from times


def _measure_stalls(case: str, population: int, generations: int) -> dict[str, str]:
    times = list(_run_growing_case(case, population, generations))
    intervals = [stop - start for start, stop in pairwise(times)]
    return {
        "Run": case,
        "Population": f"{population:,}",
        "Generations": str(generations),
        "Run s": f"{sum(intervals):.1f}",
        "Longest stall s": f"{max(intervals):.2f}",
        "Stalls over 1 s": str(sum(interval > 1 for interval in intervals)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", default=TASKS)
    parser.add_argument("--interfaces", nargs="+", default=["API", "command"])
    parser.add_argument("--growth", nargs="*", default=GROWTH_CASES, choices=GROWTH_CASES)
    parser.add_argument("--populations", nargs="+", type=int, default=[150, 1500])
    parser.add_argument("--generations", type=int, default=150, help="of the growing runs")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(
        _measure_start(task, population, arguments.interfaces)
        for task in arguments.tasks
        for population in arguments.populations
    )
    print_table(
        run_isolated(_measure_stalls, case, population, arguments.generations)[0]
        for case in arguments.growth
        for population in arguments.populations
    )

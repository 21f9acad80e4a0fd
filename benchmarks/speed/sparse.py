"""Time generations of networks that have many inputs or hidden nodes, and few connections."""

import argparse
import json
import os
import subprocess
import sys
import time
from typing import Any

import jax.numpy as jnp

import neoljax as nj
from benchmarks.harness import describe_machine, print_table, run_isolated

POPULATION, GENERATIONS = 256, 5


class Tracking(nj.tasks.Task):
    """Keep the first of many decaying signals near 0.5, for 200 steps."""

    input_count: int = 500

    actions = nj.tasks.Box(low=[-1, -1], high=[1, 1])
    step_limit = 200

    @property
    def observations(self) -> nj.tasks.Box:
        return nj.tasks.Box(low=[-1] * self.input_count, high=[1] * self.input_count)

    def reset(self, key: Any, episode: Any) -> Any:
        return jnp.linspace(-1, 1, self.input_count) * nj.random.uniform(key)

    def observe(self, state: Any) -> Any:
        return state

    def step(self, state: Any, action: Any, key: Any) -> Any:
        state = 0.9 * state + 0.05 * (action[0] + action[1])
        return state, -jnp.square(state[0] - 0.5), False


def _create_settings(input_count: int, hidden_count: int, fraction: float) -> dict[str, Any]:
    return {
        "task": "benchmarks.speed.sparse:Tracking",
        "task.input_count": input_count,
        "genome.num_hidden": hidden_count,
        "genome.initial_connection": "partial_direct",
        "genome.connection_fraction": fraction,
    }


CASES = {
    "50-inputs": _create_settings(50, 0, 0.05),
    "500-inputs": _create_settings(500, 0, 0.05),
    "5000-inputs": _create_settings(5000, 0, 0.05),
    **{
        f"{count}-default": {"task": "benchmarks.speed.sparse:Tracking", "task.input_count": count}
        for count in (400, 40_000)
    },
    "20-hidden": _create_settings(4, 20, 0.5),
    "200-hidden": _create_settings(4, 200, 0.5),
    "1000-hidden": _create_settings(4, 1000, 0.5),
    "minatar": {"task": "gymnax:Breakout-MinAtar"},
}


def _time_evolve(settings: dict[str, Any]) -> tuple[float, float, float, str]:
    os.environ["NEOLJAX_CACHE_DIR"] = ""
    if settings["task"].endswith(":Tracking"):
        settings = settings | {"task": Tracking()}
    experiment, durations = nj.configure(settings | {"search.population": POPULATION}), []
    for _ in range(2):
        start_time = time.perf_counter()
        run = nj.evolve(experiment, generations=GENERATIONS, progress=False)
        durations.append(time.perf_counter() - start_time)
    return durations[0], durations[1], run.history["links"].mean(), run.executor


def _measure_command_seconds(settings: dict[str, Any]) -> float:
    """Return the seconds of one generation, according to `neoljax bench`."""
    command = [sys.executable, "-m", "neoljax", "bench", settings["task"], "--json", "--rule=none"]
    command += [f"--population={POPULATION}", f"--generations={GENERATIONS}"]
    command += [f"--set={key}={value}" for key, value in settings.items() if key != "task"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return 1 / json.loads(output)["results"][0]["generations_per_second"]


def measure_case(name: str) -> dict[str, str]:
    """Time `nj.evolve` twice in a new process with no cache, and then generations by command."""
    settings = CASES[name]
    (first_seconds, repeat_seconds, connection_count, executor), peak_bytes = run_isolated(
        _time_evolve, settings
    )
    return {
        "Case": name,
        "Links": f"{connection_count:,.0f}",
        "Executor": executor,
        "First s": f"{first_seconds:.1f}",
        "Again s": f"{repeat_seconds:.2f}",
        "Command ms/generation": f"{1e3 * _measure_command_seconds(settings):,.1f}",
        "Peak GB": f"{peak_bytes / 1e9:.2f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE")
    names = parser.parse_args().cases or CASES
    print(f"{describe_machine()}\n")
    print_table(map(measure_case, names))

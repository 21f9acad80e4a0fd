"""Time every family of search, encoding, rule and task.

Each case is a whole call, in a new process with no compiled programs. The call is then repeated.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.harness import describe_machine, print_table, run_isolated

SEED = 7919
SIZES = ["small", "large"]


class Case(NamedTuple):
    """Settings, with a small population size and one ten times the default."""

    settings: dict[str, Any]
    preset: str | None = None
    populations: tuple[int, int] = 90, 1500
    generations: int = 10


_CARTPOLE = {"task": "cartpole"}
_LARGE_CARTPOLE = _CARTPOLE | {
    "genome.num_hidden": 24,
    "genome.initial_connection": "partial_direct",
}
_NO_VELOCITY = {"task": "cartpole-no-velocity"}
CASES = {
    "neat": Case(_CARTPOLE),
    "neat, 24 hidden nodes": Case(_LARGE_CARTPOLE),
    "neat, 300 generations": Case(_NO_VELOCITY, generations=300),
    "neat, 6 activations": Case(
        _LARGE_CARTPOLE | {"genome.activations": "tanh,relu,gauss,sin,abs,sigmoid"}
    ),
    "neat, pruning": Case(_CARTPOLE | {"search.pruning.phased": True}),
    "neat, pareto": Case(
        {"task": "xor", "search.objectives": "fitness,links"}, populations=(90, 100_000)
    ),
    "neat, novelty": Case(
        {"task": "maze", "search.objectives": "novelty"}, populations=(90, 10_000)
    ),
    "neat, continuous time": Case(_NO_VELOCITY | {"genome.continuous_time": True}),
    "rtneat": Case(_CARTPOLE | {"search": "rtneat"}, populations=(30, 500)),
    "odneat": Case({"task": "navigation"}, "odneat", (5, 50)),
    "cgneat": Case({"task": "weapons"}, "cgneat", (12, 160), 100),
    "es": Case(_CARTPOLE | {"search": "es"}),
    "map-elites": Case(_CARTPOLE | {"search": "map-elites"}),
    "cma-me, vector": Case({"task": "sphere"}, "sphere", (40, 800), 100),
    "cma-mae, vector": Case({"task": "sphere", "search": "cma-mae"}, "sphere", (40, 800), 100),
    "cma-me, cvt": Case({"task": "sphere", "search.cvt.cells": 1000}, "sphere", (40, 800), 100),
    "ipop-cma-es": Case(
        {"task": "sphere", "search": "ipop-cma-es", "encoding": "vector"}, None, (16, 256), 300
    ),
    "exponential-weights, gradient": Case(
        {"task": "convex", "search": "exponential-weights", "rule": "gradient"}
    ),
    "mlp": Case(_CARTPOLE | {"search": "es", "encoding": "mlp"}),
    "hyperneat": Case(_CARTPOLE | {"encoding": "hyperneat"}),
    "es-hyperneat": Case(_CARTPOLE | {"encoding": "es-hyperneat"}),
    "mushroom-body, dopamine": Case({"task": "forager", "search.audit": False}, "fly", (12, 160)),
    "bcm": Case(_CARTPOLE | {"rule": "bcm"}),
    "modulated, tmaze": Case({"task": "tmaze", "rule": "modulated"}, "soltoggio"),
    "structural": Case(_CARTPOLE | {"rule": "structural"}),
    "iterated": Case(_CARTPOLE | {"rule": "iterated", "encoding": "hyperneat"}, generations=3),
    "pha, shared-grid": Case({"task": "shared-grid"}, "self-reward", (80, 800), 3),
    "dqn, cue-tmaze": Case({"task": "cue-tmaze", "rule": "dqn"}, "self-reward", (80, 800), 3),
    "xor": Case({"task": "xor"}, generations=50),
    "double-pole-no-velocity": Case({"task": "double-pole-no-velocity"}),
    "skinner": Case({"task": "skinner", "rule": "abcd"}),
    "lunarlander": Case({"task": "lunarlander"}, generations=3),
    "bipedalwalker": Case({"task": "bipedalwalker"}, generations=3),
    "hopper": Case({"task": "hopper"}, generations=3),
    "gymnax": Case({"task": "gymnax:Acrobot-v1"}),
    "gymnasium": Case({"task": "gymnasium:CartPole-v1"}, generations=3),
    **{
        ", ".join(names): Case(
            dict(zip(("task", "rule", "encoding", "search"), names, strict=True)), generations=3
        )
        for names in (
            ("mountaincar-continuous", "oja", "hyperneat", "map-elites"),
            ("double-pole", "abcd", "direct", "es"),
            ("gymnax:Freeway-MinAtar", "none", "mlp", "es"),
            ("skinner", "modulated", "direct", "rtneat"),
            ("lunarlander", "bcm", "es-hyperneat", "neat"),
        )
    },
}


def time_call[T](
    function: Callable[..., T], *arguments: object, **options: object
) -> tuple[float, T]:
    """Return the duration of a call in seconds, and its result."""
    start_time, result = time.perf_counter(), function(*arguments, **options)
    return time.perf_counter() - start_time, result


def _get_settings(case: Case, population: int) -> dict[str, Any]:
    robot_settings = {"task.robots": population} if case.preset == "odneat" else {}
    return case.settings | robot_settings | {"search.population": population}


def _time_evolve(case: Case, population: int, cache_directory: str) -> tuple[float, float, int]:
    import neoljax as nj

    os.environ["NEOLJAX_CACHE_DIR"] = cache_directory
    warnings.simplefilter("ignore")
    experiment = nj.configure(_get_settings(case, population), preset=case.preset)
    budget = {"generations": case.generations, "seed": SEED, "progress": False}
    (first_seconds, _), (repeat_seconds, run) = (
        time_call(nj.evolve, experiment, **budget) for _ in range(2)
    )
    return first_seconds, repeat_seconds, run.env_steps


def time_command(*arguments: object, cache_directory: str) -> float:
    """Time `neoljax` from the start of its process to the end."""
    command = [sys.executable, "-m", "neoljax", *map(str, arguments)]
    environment = os.environ | {"NEOLJAX_CACHE_DIR": cache_directory}
    return time_call(subprocess.run, command, check=True, capture_output=True, env=environment)[0]


def measure_evolution(name: str, sizes: list[str]) -> dict[str, str]:
    """Time a case at each size: twice in Python, and then by command with the programs cached."""
    case, values = CASES[name], []
    for population in (case.populations[SIZES.index(size)] for size in sizes):
        flags = [f"--set={key}={value}" for key, value in _get_settings(case, population).items()]
        flags += [f"--preset={case.preset}"] * bool(case.preset)
        with tempfile.TemporaryDirectory() as cache_directory:
            (first_seconds, repeat_seconds, steps), peak_bytes = run_isolated(
                _time_evolve, case, population, cache_directory
            )
            budget = f"--generations={case.generations}", f"--seed={SEED}"
            command_seconds = time_command("run", *flags, *budget, cache_directory=cache_directory)
        rate = steps / repeat_seconds / 1e6
        values.append(
            (
                f"{population:,}",
                f"{first_seconds:.1f}",
                f"{repeat_seconds:.2f}",
                f"{command_seconds:.1f}",
                f"{rate:.0f}" if rate >= 10 else f"{rate:.2g}",
                f"{peak_bytes / 1e9:.1f}",
            )
        )
    columns = "Population", "First s", "Again s", "Command s", "M steps/s", "Peak GB"
    pairs = {
        heading: " / ".join(pair)
        for heading, pair in zip(columns, zip(*values, strict=True), strict=True)
    }
    return {"Case": name, "Generations": str(case.generations)} | pairs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES, metavar="CASE")
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(measure_evolution(name, arguments.sizes) for name in arguments.cases)

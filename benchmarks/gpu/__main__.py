"""Check the fused executor on a GPU, and time it. Cases compile together and are timed alone."""

import argparse
import functools
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable

from benchmarks.gpu.generations import time_generations
from benchmarks.gpu.grid import time_grid
from benchmarks.gpu.lifetimes import compare_executors
from benchmarks.gpu.resources import report_resources
from benchmarks.gpu.scheduling import Measurement, Row, run_cases
from benchmarks.harness import describe_machine, print_table
from benchmarks.libraries import Case
from benchmarks.sweeps import NEOL_GRID
from neoljax.base.cores import count_cores

_TEST_PATHS = (
    "tests/kernels",
    "tests/executors",
    "tests/oracles/test_networks.py",
    "tests/oracles/test_plasticity.py",
)
# Episodes are truncated where the portable executor would otherwise take tens of seconds.
_TASKS = {
    "CartPole, BCM": {"task": "cartpole", "rule": "bcm"},
    "T-maze, modulated": {"task": "tmaze", "rule": "modulated"},
    "Lander, 200 steps": {"task": "lunarlander", "task.max_steps": 200},
    "Walker, 100 steps": {"task": "bipedalwalker", "task.max_steps": 100},
    "MinAtar Breakout": {"task": "gymnax:Breakout-MinAtar"},
    "CartPole, HyperNEAT": {"task": "cartpole", "encoding": "hyperneat"},
    "CartPole, MLP of 16": {"task": "cartpole", "encoding": "mlp"},
    "CartPole, MLP of 2 x 64": {
        "task": "cartpole",
        "encoding": "mlp",
        "encoding.layers": 2,
        "encoding.width": 64,
    },
}


def _list_generation_cases(*, is_small: bool) -> dict[str, Measurement]:
    cases = {"64": ("neoljax", Case(64, 50, 100, 1, generations=3, executor="fused"))}
    if not is_small:
        cases = {
            f"{size:,}{', BCM' * (rule == 'bcm')}": ("neoljax", Case(size, 50, 100, 1, rule))
            for size, rule in ((1024, "none"), (10_240, "none"), (10_240, "bcm"), (2**20, "bcm"))
        }
        portable_case = Case(10_240, 50, 100, 1, generations=10, executor="portable")
        cases["10,240, portable"] = "neoljax", portable_case
    if importlib.util.find_spec("tensorneat") and not is_small:
        for size in (1024, 10_240):
            cases[f"{size:,}, TensorNEAT"] = "tensorneat", Case(size, 50, 100, 1, generations=10)
    return {name: functools.partial(time_generations, *case) for name, case in cases.items()}


def _list_task_cases(measure: Callable[..., Row], *, is_small: bool) -> dict[str, Measurement]:
    population = {"search.population": 32 if is_small else 10_240}
    return {
        name: functools.partial(measure, settings | population)
        for name, settings in list(_TASKS.items())[: 2 if is_small else None]
    }


def _list_grid_cases(*, is_small: bool) -> dict[str, Measurement]:
    if is_small:
        grid = {"rule": ["bcm"], "rule.rate": [0.01, 0.1], "search.population": [50]}
        options = {"seeds": 2, "generations": 3, "executor": "fused"}
        return {"Two cells": functools.partial(time_grid, grid, options)}
    return {"NEOL grid": functools.partial(time_grid, NEOL_GRID, {"seeds": 30, "generations": 100})}


_SECTIONS: dict[str, Callable[..., dict[str, Measurement]]] = {
    "generations": _list_generation_cases,
    "lifetimes": functools.partial(_list_task_cases, compare_executors),
    "grid": _list_grid_cases,
    "resources": functools.partial(_list_task_cases, report_resources),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"of tests, {', '.join(_SECTIONS)}; default: all"
    )
    parser.add_argument("--small", action="store_true", help="tiny cases, which a CPU can run")
    arguments = parser.parse_args()
    sections = arguments.sections or ["tests", *_SECTIONS]
    if unknown_sections := set(sections) - {"tests", *_SECTIONS}:
        parser.error(f"unknown sections: {', '.join(sorted(unknown_sections))}")
    # The processes share the GPU, and none may reuse what another has compiled.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["NEOLJAX_CACHE_DIR"] = ""
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    print(f"{describe_machine()}\n", flush=True)
    has_failed = False
    if "tests" in sections:
        paths = _TEST_PATHS[:1] if arguments.small else _TEST_PATHS
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            *("-m", ""),
            "--dist=load",
            f"-n{count_cores()}",
            *paths,
        ]
        has_failed = subprocess.run(command, check=False).returncode != 0
    for section in (name for name in _SECTIONS if name in sections):
        cases = _SECTIONS[section](is_small=arguments.small)
        rows = list(run_cases(list(cases.values()), count_cores()))
        columns = dict.fromkeys(column for row in rows for column in row)
        print_table(
            {"Case": name} | {column: str(row.get(column, "")) for column in columns}
            for name, row in zip(cases, rows, strict=True)
        )
        has_failed |= "Error" in columns
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())

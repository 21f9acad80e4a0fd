"""Check a very long run for memory leaks and recompilation, and time the largest sweep."""

import argparse
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import describe_machine, print_table, run_isolated


def measure_long_run(generations: int = 5000) -> list[dict[str, str]]:
    """Record the memory and the compilation count at each fifth of a checkpointed run."""
    import jax

    import neoljax as nj

    compile_times, rows, start_time = [], [], time.perf_counter()

    def record_compilation(event: str, seconds: float, **_: object) -> None:
        compile_times.extend([seconds] * event.endswith("backend_compile_duration"))

    def record_progress(update: Any) -> None:
        if update.generations[-1] + 1 >= (len(rows) + 1) * generations / 5:
            rows.append(
                {
                    "Generation": f"{update.generations[-1] + 1:,}",
                    "Seconds": f"{time.perf_counter() - start_time:.0f}",
                    "Hidden nodes": f"{update.history['hidden'][-1]:.0f}",
                    "Compiles": str(len(compile_times)),
                    "Host MB": f"{psutil.Process().memory_info().rss / 1e6:,.0f}",
                }
            )

    # Without pruning the genomes themselves grow without bound, and memory with them.
    experiment = nj.Experiment("cartpole", "bcm", nj.NEAT(pruning=nj.Pruning(phased=True)))
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    with tempfile.TemporaryDirectory() as directory:
        nj.evolve(experiment, generations=generations, callback=record_progress, out=directory)
    return rows


def _create_grid(axis_length: int) -> dict[str, str]:
    return {"rule.rate": f"log:1e-4:1:{axis_length}", "search.add_node": f"lin:0:0.5:{axis_length}"}


def _measure_seconds(function: Callable[..., object], *arguments: object, **options: Any) -> str:
    start_time = time.perf_counter()
    function(*arguments, **options)
    return f"{time.perf_counter() - start_time:.1f}"


def _read_checkpoint_files(directory: str) -> None:
    for path in Path(directory, "checkpoints").iterdir():
        zlib.crc32(path.read_bytes())


def measure_wide_sweep(axis_length: int) -> dict[str, str]:
    """Run, save, load and report a square grid of short runs from Python."""
    import neoljax as nj

    settings = {"task": "cartpole", "rule": "bcm", "search.population": 64}
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        sweep = nj.sweep(settings, _create_grid(axis_length), seeds=1, generations=3, out=directory)
        load_start_time = time.perf_counter()
        loaded_sweep = nj.load(directory)
        load_seconds = time.perf_counter() - load_start_time
        return {
            "Cells": f"{len(loaded_sweep.runs):,}",
            "Sweep s": f"{load_start_time - start_time:.1f}",
            "Of which compiling": f"{sweep.compile_seconds:.1f}",
            "Load s": f"{load_seconds:.1f}",
            "Floor: read and checksum s": _measure_seconds(_read_checkpoint_files, directory),
            "Report s": _measure_seconds(lambda: nj.report(loaded_sweep, f"{directory}/r.html")),
        }


def measure_wide_commands(axis_length: int) -> dict[str, str]:
    """Time the same grid from the command line, where a report includes startup and loading."""
    with tempfile.TemporaryDirectory() as directory:
        axes = [f"--grid={key}={axis}" for key, axis in _create_grid(axis_length).items()]
        options = ["--rule=bcm", "--population=64", "--seeds=1", "--generations=3", "--quiet"]
        commands = {
            "`neoljax sweep` s": ["sweep", "cartpole", *axes, *options, "--out", directory],
            "`neoljax report` s": ["report", directory],
        }
        return {"Cells": f"{axis_length**2:,}"} | {
            name: _measure_seconds(
                subprocess.run,
                [sys.executable, "-m", "neoljax", *arguments],
                stdout=subprocess.DEVNULL,
                check=True,
            )
            for name, arguments in commands.items()
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=("long", "wide", "wide-commands"))
    parser.add_argument(
        "--axis-lengths",
        type=int,
        nargs="+",
        default=(10, 32, 100),
        help="the sides of the square grids; 100 is the largest that a sweep accepts",
    )
    parsed = parser.parse_args()
    print(f"{describe_machine()}\n")
    if parsed.section == "long":
        print_table(run_isolated(measure_long_run)[0])
    elif parsed.section == "wide":
        results = (run_isolated(measure_wide_sweep, length) for length in parsed.axis_lengths)
        print_table(row | {"Peak GB": f"{peak / 1e9:.1f}"} for row, peak in results)
    else:
        print_table(map(measure_wide_commands, parsed.axis_lengths))

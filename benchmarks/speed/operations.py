"""Time the operations on saved results, at a small and a large size.

Each operation runs twice in a new process with no compiled programs, and then as a command with
the programs cached.
"""

import argparse
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from benchmarks.harness import describe_machine, print_table, run_isolated
from benchmarks.speed.matrix import SEED, SIZES, time_call, time_command

# The commands that create each kind of input, at the small and the large size.
INPUT_COMMANDS = {
    "run": [
        f"run cartpole --rule=bcm --generations=30 --population={population} --seed={SEED}"
        for population in (90, 15_000)
    ],
    "sweep": [
        f"sweep cartpole --rule=bcm --generations=10 --population=90 --grid=rule.rate={rates} "
        f"--seeds={seed_count}"
        for rates, seed_count in (("0.01,0.1", 2), ("log:1e-4:0.1:10", 20))
    ],
    "network": [
        f"run {task} --generations=2 --population=90 --seed={SEED} --set=genome.recurrent=false"
        for task in (
            "cartpole",
            "gymnax:Breakout-MinAtar --set=genome.num_hidden=24 "
            "--set=genome.initial_connection=full_direct",
        )
    ],
}


class Operation(NamedTuple):
    """A call on the package and a directory, and its command, in which `{}` is the directory."""

    input_name: str
    call: Callable[[ModuleType, Path], object]
    command: str | None = None


def _create_export_operation(suffix: str, command_name: str = "export") -> Operation:
    return Operation(
        "network",
        lambda nj, path: nj.export(nj.load(path), path / f"network{suffix}", overwrite=True),
        f"{command_name} {{}} --out={{}}/network{suffix} --overwrite",
    )


def _add_generation(nj: ModuleType, directory: Path) -> None:
    nj.resume(directory, generations=nj.load(directory).generations + 1, progress=False)


def _add_seed(nj: ModuleType, directory: Path) -> None:
    nj.resume(directory, seeds=[nj.load(directory).runs[-1].seed + 1], progress=False)


def _decode_genome(nj: ModuleType, directory: Path) -> None:
    experiment = nj.load(directory).experiment
    nj.decode_genome(experiment, nj.ask(nj.init(experiment))[0])


def _render_figure(nj: ModuleType, directory: Path) -> None:
    nj.plots.species(nj.load(directory))._repr_png_()


OPERATIONS = {
    "load": Operation("run", lambda nj, path: nj.load(path), "resume {}"),
    "add a generation": Operation("run", _add_generation, "resume {} --generations=33"),
    "report": Operation(
        "run", lambda nj, path: nj.report(nj.load(path), path / "report.html"), "report {}"
    ),
    "population": Operation("run", lambda nj, path: nj.load(path).population.table),
    "species history": Operation("run", lambda nj, path: nj.load(path).species_history),
    "lineage": Operation("run", lambda nj, path: nj.trace_lineage(nj.load(path))),
    "notebook figure": Operation("run", _render_figure),
    "add a seed": Operation("sweep", _add_seed, "resume {} --seeds=100,"),
    "compare": Operation("sweep", lambda nj, path: nj.compare([path, path]), "compare {} {}"),
    "decode a genome": Operation("network", _decode_genome),
    "record a lifetime": Operation(
        "network", lambda nj, path: nj.record_lifetime(nj.load(path)), "record {} --overwrite"
    ),
    **{f"export {x}": _create_export_operation(x) for x in (".py", ".onnx", ".tex")},
    "draw": _create_export_operation(".svg", "draw"),
}


def _time_operation(name: str, directory: Path) -> tuple[float, ...]:
    import neoljax as nj

    warnings.simplefilter("ignore")
    return tuple(time_call(OPERATIONS[name].call, nj, directory)[0] for _ in range(2))


def measure_operation(name: str, sizes: list[str], work_directory: Path) -> dict[str, str]:
    """Time an operation at each size, on a copy of its input, which is created on first use."""
    operation, cache_directory, rows = OPERATIONS[name], str(work_directory / "cache"), []
    for size in sizes:
        source = work_directory / f"{operation.input_name}-{size}"
        if not source.exists():
            arguments = INPUT_COMMANDS[operation.input_name][SIZES.index(size)].split()
            time_command(*arguments, f"--out={source}", cache_directory=cache_directory)
        directory = shutil.copytree(source, work_directory / f"{name}-{size}")
        seconds, peak_bytes = run_isolated(_time_operation, name, directory)
        row = [f"{value:.2f}" for value in (*seconds, peak_bytes / 1e9)]
        if operation.command:
            arguments = [x.replace("{}", str(directory)) for x in operation.command.split()]
            row.append(f"{time_command(*arguments, cache_directory=cache_directory):.1f}")
        rows.append(row)
    headings = "First s", "Again s", "Peak GB", "Command s"
    columns = dict(zip(headings, map(" / ".join, zip(*rows, strict=True)), strict=False))
    return {"Operation": name, "Input": operation.input_name} | {
        heading: columns.get(heading, "") for heading in headings
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", default=OPERATIONS, choices=OPERATIONS, metavar="CASE"
    )
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    with tempfile.TemporaryDirectory() as work_directory:
        print_table(
            measure_operation(name, arguments.sizes, Path(work_directory))
            for name in arguments.cases
        )

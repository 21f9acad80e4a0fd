"""Evolve on the tasks that papers report, with one preset for each family of tasks.

python -m benchmarks.published TASK --steps N --out DIRECTORY   # adds runs, then reports
python -m benchmarks.published --out DIRECTORY                  # only reports

The report is a table of all runs in the directory, and their learning curves in curves.png.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from matplotlib.figure import Figure

import neoljax as nj
from benchmarks.harness import print_table

# The preset, and the task on which the champion is scored if it is not the training task.
_CASES = {
    "bipedalwalker": ("locomotion", "gymnasium:BipedalWalker-v3"),
    "hopper": ("locomotion", "gymnasium:Hopper-v5"),
    "playground:WalkerWalk": ("locomotion", None),
    "playground:CheetahRun": ("locomotion", None),
    **{
        f"gymnax:{game}-MinAtar": ("minatar", None)
        for game in ("Breakout", "Asterix", "Freeway", "SpaceInvaders")
    },
}
_CURVE_POINT_COUNT, _PANEL_COLUMN_COUNT = 100, 4


def _measure_cpu_seconds() -> float:
    """Return the CPU time of this process and of its worker processes."""
    process = psutil.Process()
    return sum(sum(x.cpu_times()[:4]) for x in (process, *process.children(recursive=True)))


def run_seed(task: str, seed: int, steps: int, run_directory: Path) -> dict:
    """Evolve one champion, and return its score, the run's cost and its learning curve."""
    preset, scoring_task = _CASES[task]
    start_time, start_cpu_seconds = time.perf_counter(), _measure_cpu_seconds()
    experiment = nj.configure({"task": task}, preset=preset)
    run = nj.evolve(experiment, steps=steps, seed=seed, out=run_directory)
    cost = {
        "wall_seconds": time.perf_counter() - start_time,
        "cpu_seconds": _measure_cpu_seconds() - start_cpu_seconds,
    }
    curve = pd.DataFrame({"steps": run.history["env_steps"].cumsum(), "best": run.history["best"]})
    return {
        "task": task,
        "seed": seed,
        "budget": steps,
        "steps": run.env_steps,
        "fresh_fitness": run.fresh_fitness,
        "score": float(
            nj.score(run, scoring_task, lifetimes=-(-100 // experiment.episode_count)).mean()
        )
        if scoring_task
        else run.fresh_fitness,
        **cost,
        "curve": curve.groupby(curve.index * _CURVE_POINT_COUNT // len(curve))
        .mean()
        .to_dict("list"),
    }


def report_results(output_directory: Path) -> None:
    """Print one row, and draw one panel, for each task and budget."""
    paths = output_directory.glob("*.json")
    results = pd.DataFrame(json.loads(path.read_text()) for path in paths).sort_values("seed")
    groups = results.groupby(["task", "budget"])
    print_table(
        {
            "Task": task,
            "Median": f"{runs.score.median():.1f}",
            "Each seed": ", ".join(f"{score:.1f}" for score in runs.score),
            "On the training task": f"{runs.fresh_fitness.median():.1f}",
            "Steps": f"{runs.steps.median():,.0f}",
            "Wall seconds": f"{runs.wall_seconds.median():.0f}",
            "CPU seconds": f"{runs.cpu_seconds.median():.0f}",
        }
        for (task, _), runs in groups
    )
    row_count = -(-len(groups) // _PANEL_COLUMN_COUNT)
    figure = Figure((3 * _PANEL_COLUMN_COUNT, 2.6 * row_count), layout="constrained")
    figure.supxlabel("Environment steps, in millions")
    figure.supylabel("Best training fitness")
    for index, ((task, _), runs) in enumerate(groups, 1):
        axes = figure.add_subplot(row_count, _PANEL_COLUMN_COUNT, index, title=task)
        for curve in runs.curve:
            axes.plot(np.divide(curve["steps"], 1e6), curve["best"], linewidth=1)
    figure.savefig(output_directory / "curves.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=_CASES)
    parser.add_argument("--steps", type=float, help="the step budget of each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), help="default: 0 to 4")
    parser.add_argument("--out", type=Path, required=True, help="finished seeds are not repeated")
    arguments = parser.parse_args()
    if arguments.task and not arguments.steps:
        parser.error("a task needs --steps")
    for seed in arguments.seeds if arguments.task else ():
        name = f"{arguments.task.replace(':', '-')}-{arguments.steps:.0f}-{seed}"
        if not (path := arguments.out / f"{name}.json").exists():
            result = run_seed(arguments.task, seed, int(arguments.steps), arguments.out / name)
            path.write_text(json.dumps(result))
            print(f"{name}: {result['score']:.1f}", flush=True)
    report_results(arguments.out)


if __name__ == "__main__":
    main()

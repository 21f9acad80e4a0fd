"""Time rtNEAT's ticks and odNEAT's cycles, and compare odNEAT with random replacement."""

import argparse
import time

import numpy as np
import psutil

import neoljax as nj
from benchmarks.harness import describe_machine, print_table
from neoljax.tasks.swarm import CYCLE_SECONDS


def measure_team(agent_count: int, tick_count: int = 3000) -> dict[str, str]:
    """Time a game of 12 inputs and 3 outputs, in which the agents imitate three of the inputs."""
    task, rng = nj.tasks.Interface(inputs=12, outputs=3), np.random.default_rng(0)
    team = nj.Team(nj.Experiment(task, search=nj.RTNEAT(population=agent_count)))
    times, replacement_count = [], 0
    for _ in range(tick_count):
        observations, start_time = rng.uniform(-1, 1, (agent_count, 12)), time.perf_counter()
        errors = np.abs(team.act(observations) - observations[:, :3]).sum(1)
        replacement_count += team.reward(-errors) is not None
        times.append(1000 * time.perf_counter() - 1000 * start_time)
    return {
        "Agents": f"{agent_count:,}",
        "Replacements": f"{replacement_count:,}",
        "Ticks/s": f"{1000 / np.mean(times):,.0f}",
        "ms: median, 99%, worst": ", ".join(
            f"{x:.1f}" for x in np.percentile(times, [50, 99, 100])
        ),
    }


def _get_swarm_settings(task: str, robot_count: int) -> dict:
    return {"task": task, "task.robots": robot_count, "search.population": robot_count}


def measure_real_time_factor(task: str, robot_count: int, generations: int = 40) -> dict[str, str]:
    """Time a whole run, with its champion's validation."""
    run = nj.evolve(
        nj.configure(_get_swarm_settings(task, robot_count), preset="odneat"),
        generations=generations,
    )
    return {
        "Task": task,
        "Robots": str(robot_count),
        "Times real time": f"{run.env_steps / robot_count * CYCLE_SECONDS / run.run_seconds:,.0f}",
        "Groups: first, last": f"{run.history['groups'][0]:.0f}, {run.history['groups'][-1]:.0f}",
    }


def compare_with_random_replacement(
    preset: str | None, robot_count: int, generations: int, seed_count: int = 20
) -> dict[str, str]:
    """Compare the mean energy over the last fifth of the cycles."""
    settings = _get_swarm_settings("navigation", robot_count) | {"search": "odneat"}
    budget = {"preset": preset, "seeds": seed_count, "generations": generations}
    runs = nj.sweep(settings, {"search.random_share": [0, 1]}, **budget).runs
    energy = [run.history["energy"][-generations // 5 :].mean() for run in runs]
    odneat_energy, random_energy = np.reshape(energy, (2, seed_count))
    return {
        "Settings": preset or "defaults",
        "Robots": str(robot_count),
        "Cycles": f"{500 * generations:,}",
        "odNEAT": f"{odneat_energy.mean():.0f}",
        "Random": f"{random_energy.mean():.0f}",
        "Seeds won": f"{(odneat_energy > random_energy).sum()}/{seed_count}",
        "p": f"{nj.stats.compare_samples(odneat_energy, random_energy, paired=True).p:.1g}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=("team", "pace", "control"))
    section = parser.parse_args().section
    if section == "team":
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
    print(f"{describe_machine()}\n")
    if section == "team":
        print_table([measure_team(agent_count) for agent_count in (50, 1000, 10_000)])
    elif section == "pace":
        print_table(
            [
                measure_real_time_factor(task, n)
                for task in ("navigation", "aggregation")
                for n in (5, 100)
            ]
        )
    else:
        sizes = (5, 100), (5, 400), (20, 100)
        print_table(
            [
                compare_with_random_replacement(preset, *size)
                for preset in ("odneat", None)
                for size in sizes
            ]
        )

"""Steps per CPU-second of the host executor, compared with a plain Gymnasium loop.

python -m benchmarks.host [ID]
"""

import argparse
import time

import gymnasium
import psutil

import neoljax as nj
from neoljax.runner import timing


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its workers."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_env_step_rate(env_id: str, step_count: int = 40_000) -> float:
    """Return the steps per CPU-second of one environment, with actions sampled in advance."""
    env = gymnasium.make(env_id)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(step_count)]
    env.reset(seed=0)
    start_time = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return step_count / (time.process_time() - start_time)


def main(env_id: str) -> None:
    print("| Seed | Steps | Steps/CPU-s | Steps/s | Bare steps/CPU-s | Share of bare |")
    print("| --- " * 6 + "|")
    for seed in range(3):
        experiment = nj.Experiment(f"gymnasium:{env_id}", "bcm", nj.NEAT(population=100))
        batch = timing.prepare_benchmark(experiment, 20, seed=seed)
        batch.start()
        batch.run_chunk(1)
        (tracker,) = batch.trackers
        steps, cpu_seconds, wall_seconds = tracker.steps, get_cpu_seconds(), time.perf_counter()
        while batch.is_running:
            batch.run_chunk(20)
        steps, cpu_seconds, wall_seconds = (
            tracker.steps - steps,
            get_cpu_seconds() - cpu_seconds,
            time.perf_counter() - wall_seconds,
        )
        columns = (
            steps,
            steps / cpu_seconds,
            steps / wall_seconds,
            env_step_rate := measure_env_step_rate(env_id),
        )
        print(
            f"| {seed} |",
            *(f"{x:,.0f} |" for x in columns),
            f"{steps / cpu_seconds / env_step_rate:.0%} |",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_id", nargs="?", default="LunarLander-v3", metavar="ID")
    main(parser.parse_args().env_id)

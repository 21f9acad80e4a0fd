"""Solve XOR and CartPole with 30 seeds: `neoljax sweep` against neat-python, on all cores."""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import neat
import numpy as np
from benchmarks.matrix import time_command

from benchmarks.harness import describe_machine, print_table
from benchmarks.libraries import SOLVED_FITNESS, Case
from benchmarks.libraries import neat_python as peer

SEED_COUNT, GENERATIONS, VALIDATION_EPISODE_COUNT = 30, 300, 32
TARGETS = {"xor": 3.9, "cartpole": SOLVED_FITNESS}
XOR_EXAMPLE = Path(__file__).parents[2] / "docs" / "how-to" / "config-xor"


def _score_xor(config: neat.Config, seed: int, genome: neat.DefaultGenome) -> float:
    network = neat.nn.FeedForwardNetwork.create(genome, config)
    return 4 - sum((network.activate((a, b))[0] - (a ^ b)) ** 2 for a in (0, 1) for b in (0, 1))


def _is_solved(task: str, seed: int) -> bool:
    if task == "xor":
        config, score_genome = neat.Config(*peer.CONFIG_CLASSES, str(XOR_EXAMPLE)), _score_xor
    else:
        config, score_genome = peer.create_config(Case(150, 0, 0, SEED_COUNT)), peer.run_episode
    population, solved = neat.Population(config, seed=seed), []

    def evaluate_genomes(genomes: list[tuple[int, neat.DefaultGenome]], _: neat.Config) -> None:
        for _, genome in genomes:
            genome.fitness = score_genome(config, 1000 * seed + population.generation, genome)
        best_genome = max((genome for _, genome in genomes), key=lambda genome: genome.fitness)
        if best_genome.fitness >= TARGETS[task]:
            validation_fitness = [
                score_genome(config, 10**6 + index, best_genome)
                for index in range(VALIDATION_EPISODE_COUNT)
            ]
            solved.append(np.mean(validation_fitness) >= TARGETS[task])

    while not any(solved) and population.generation < GENERATIONS:
        population.run(evaluate_genomes, 1)
    return any(solved)


def compare_solve_times(task: str) -> dict[str, str]:
    """Time both libraries, from a cold start to 30 validated champions."""
    start_time = time.perf_counter()
    with multiprocessing.Pool() as pool:
        solved = pool.starmap(_is_solved, [(task, seed) for seed in range(SEED_COUNT)], 1)
    peer_seconds = time.perf_counter() - start_time
    flags = f"--seeds={SEED_COUNT}", f"--generations={GENERATIONS}", f"--target={TARGETS[task]}"
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds, warm_seconds = (
            time_command("sweep", task, *flags, cache_directory=cache_directory) for _ in range(2)
        )
    return {
        "Task": task,
        "neat-python s": f"{peer_seconds:.1f}, solving {sum(solved)}",
        "neoljax s, warm cache": f"{warm_seconds:.1f}",
        "Cold": f"{cold_seconds:.1f}",
    }


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{describe_machine()}\n")
    print_table(map(compare_solve_times, TARGETS))

"""Runs a case in neat-python, on Gymnasium's CartPole and all cores. It has no size limits."""

import configparser
import functools
import tempfile
import time
from multiprocessing.pool import Pool
from pathlib import Path

import gymnasium
import neat
import numpy as np

from benchmarks import libraries as shared
from benchmarks.libraries import Case, Trace

CONFIG_CLASSES = (
    neat.DefaultGenome,
    neat.DefaultReproduction,
    neat.DefaultSpeciesSet,
    neat.DefaultStagnation,
)


def _get_float_gene_settings(name: str, scale: float, mean: float = 0.0) -> dict[str, object]:
    settings = {
        "init_type": "gaussian",
        "init_mean": mean,
        "init_stdev": scale,
        "min_value": mean - scale * shared.VALUE_LIMIT,
        "max_value": mean + scale * shared.VALUE_LIMIT,
        "mutate_power": scale * shared.MUTATE_POWER,
        "mutate_rate": shared.MUTATE_RATE,
        "replace_rate": shared.REPLACE_RATE,
    }
    return {f"{name}_{key}": value for key, value in settings.items()}


def create_config(case: Case) -> neat.Config:
    function_settings = {
        f"{attribute}_{key}": value
        for attribute, name in (("activation", "tanh"), ("aggregation", "sum"))
        for key, value in (("default", name), ("options", name), ("mutate_rate", 0))
    }
    parser = configparser.ConfigParser()
    parser.read_dict(
        {
            "NEAT": {
                "pop_size": case.population,
                "fitness_criterion": "max",
                "fitness_threshold": 0,
                "no_fitness_termination": True,
                "reset_on_extinction": False,
            },
            "DefaultGenome": {
                "num_inputs": 4,
                "num_outputs": 2,
                "num_hidden": 0,
                "feed_forward": True,
                "initial_connection": "full_direct",
                "node_add_prob": shared.ADD_NODE,
                "node_delete_prob": shared.DELETE_NODE,
                "conn_add_prob": shared.ADD_CONNECTION,
                "conn_delete_prob": shared.DELETE_CONNECTION,
                "single_structural_mutation": False,
                "structural_mutation_surer": "default",
                "enabled_default": True,
                "enabled_mutate_rate": 0.01,
                "enabled_rate_to_true_add": 0,
                "enabled_rate_to_false_add": 0,
                "compatibility_disjoint_coefficient": 1,
                "compatibility_weight_coefficient": shared.WEIGHT_DISTANCE,
                **function_settings,
                **_get_float_gene_settings("weight", 1.0),
                **_get_float_gene_settings("bias", shared.TANH_SCALE),
                **_get_float_gene_settings("response", 0.0, mean=shared.TANH_SCALE),
            },
            "DefaultSpeciesSet": {"compatibility_threshold": shared.COMPATIBILITY_THRESHOLD},
            "DefaultStagnation": {
                "species_fitness_func": "max",
                "max_stagnation": 15,
                "species_elitism": 2,
            },
            "DefaultReproduction": {
                "elitism": shared.ELITISM,
                "survival_threshold": shared.SURVIVAL,
                "min_species_size": 1,
            },
        }
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "config")
        with path.open("w") as file:
            parser.write(file)
        return neat.Config(*CONFIG_CLASSES, str(path))


def run_episode(config: neat.Config, seed: int, genome: neat.DefaultGenome) -> float:
    network, env = neat.nn.FeedForwardNetwork.create(genome, config), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=seed)
    for step in range(1, shared.EPISODE_STEPS + 1):
        left, right = network.activate(observation.tolist())
        observation, _, terminated, _, _ = env.step(int(right > left))
        if terminated:
            return step
    return shared.EPISODE_STEPS


def _trace_seed(case: Case, seed: int, pool: Pool) -> Trace:
    config, trace = create_config(case), Trace()
    population = neat.Population(config, seed=seed)
    evaluated_genomes: list[neat.DefaultGenome] = []

    def evaluate_genomes(genomes: list[tuple[int, neat.DefaultGenome]], _: neat.Config) -> None:
        evaluated_genomes[:] = [genome for _, genome in genomes]
        score_genome = functools.partial(run_episode, config, 1000 * seed + population.generation)
        for genome, fitness in zip(
            evaluated_genomes, pool.map(score_genome, evaluated_genomes), strict=True
        ):
            genome.fitness = fitness

    def compute_test_fitness() -> float:
        best_genome = max(evaluated_genomes, key=lambda genome: genome.fitness)
        episodes = [
            (config, 10**6 + index, best_genome) for index in range(shared.TEST_EPISODE_COUNT)
        ]
        return np.mean(pool.starmap(run_episode, episodes))

    for _ in range(case.generations + 1):
        start_time = time.perf_counter()
        population.run(evaluate_genomes, 1)
        trace.record_generation(
            start_time,
            np.mean([genome.fitness for genome in evaluated_genomes]),
            compute_test_fitness,
        )
    return trace


def measure_case(case: Case) -> tuple[float, list[Trace]]:
    """Return the compile time, which is 0, and a trace for each seed."""
    with Pool() as pool:
        return 0.0, [_trace_seed(case, seed, pool) for seed in range(case.seeds)]

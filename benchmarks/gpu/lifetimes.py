"""Compares the fused executor with the portable one, on the same genomes."""

import time
from collections.abc import Callable

import jax
import numpy as np

import neoljax as nj
from benchmarks.gpu.scheduling import Row
from neoljax.base.typing import Settings
from neoljax.executors.compilation import convert_leaves_to_arrays
from neoljax.executors.registry import EXECUTORS
from neoljax.experiment.generation import get_training_seeds

_WARMUP_GENERATIONS = 5


def compare_executors(settings: Settings, wait_for_exclusive_use: Callable[[], None]) -> Row:
    """Time one evaluation of a population that evolved for 5 generations on random fitness."""
    experiment, platform = nj.configure(settings), jax.default_backend()
    state, rng = nj.init(experiment), np.random.default_rng(0)
    for _ in range(_WARMUP_GENERATIONS):
        state, _ = nj.tell(experiment, state, rng.random(experiment.search.population))
    spec, genomes, seeds = jax.device_put(
        (
            convert_leaves_to_arrays(experiment.evaluation_spec),
            nj.ask(state),
            get_training_seeds(state),
        )
    )
    executors = EXECUTORS["portable"], EXECUTORS["fused"]
    for executor in executors:
        inactive_seeds = seeds._replace(is_active=~seeds.is_active)
        jax.block_until_ready(executor.evaluate(spec, genomes, inactive_seeds, platform))
    wait_for_exclusive_use()
    seconds, fitness = [], []
    for executor in executors:
        start_time = time.perf_counter()
        outcome = jax.block_until_ready(executor.evaluate(spec, genomes, seeds, platform))
        seconds.append(time.perf_counter() - start_time)
        fitness.append(np.asarray(outcome.fitness))
    return {
        "Portable ms": round(1e3 * seconds[0], 1),
        "Fused ms": round(1e3 * seconds[1], 2),
        "Speed-up": round(seconds[0] / seconds[1], 1),
        "Within 1e-3": f"{np.isclose(*fitness, 1e-3, 1e-4, equal_nan=True).mean():.1%}",
        "Mean fitness": ", ".join(f"{np.nanmean(x):.5g}" for x in fitness),
    }

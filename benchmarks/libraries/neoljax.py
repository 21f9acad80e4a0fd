"""Runs a case in neoljax."""

import functools
import time
from collections.abc import Callable

import numpy as np

import neoljax as nj
from benchmarks import libraries as shared
from benchmarks.libraries import Case, Trace
from neoljax.runner import timing
from neoljax.runner.batch import RunBatch

_PEER_SPECIATION_SETTINGS = {
    "search.speciation": "neat-python",
    "search.distance.formula": "neat-python",
    "search.distance.weight": shared.WEIGHT_DISTANCE,
    "search.compatibility_threshold": shared.COMPATIBILITY_THRESHOLD,
    "search.target_species": 0,
}


def _get_float_gene_settings(name: str, scale: float) -> dict[str, float]:
    settings = {
        "stdev": scale,
        "low": -scale * shared.VALUE_LIMIT,
        "high": scale * shared.VALUE_LIMIT,
        "mutate_power": scale * shared.MUTATE_POWER,
        "mutate_rate": shared.MUTATE_RATE,
        "replace_rate": shared.REPLACE_RATE,
    }
    return {f"genome.{name}.{key}": value for key, value in settings.items()}


def create_experiment(case: Case) -> nj.Experiment:
    """Return the experiment with the settings that all libraries share."""
    return nj.configure(
        {
            "task": case.task,
            "rule": case.rule,
            "episodes": 1,
            "search.population": case.population,
            "search.add_node": shared.ADD_NODE,
            "search.delete_node": shared.DELETE_NODE,
            "search.add_link": shared.ADD_CONNECTION,
            "search.delete_link": shared.DELETE_CONNECTION,
            # TensorNEAT's new connections have weight 0, and it disables none.
            "search.new_link_scale": 0,
            "genome.enabled.enable_rate": 0,
            "genome.enabled.disable_rate": 0,
            "search.survival": shared.SURVIVAL,
            "search.elitism": shared.ELITISM,
            "search.max_species": shared.MAX_SPECIES,
            "search.limit_size": False,
            "genome.max_nodes": case.max_nodes,
            "genome.max_links": case.max_links,
            "genome.activations": "tanh",
            "genome.scale_inputs": False,
            "genome.response.mean": shared.TANH_SCALE,
            **({} if case.default_speciation else _PEER_SPECIATION_SETTINGS),
            **_get_float_gene_settings("weight", 1.0),
            **_get_float_gene_settings("bias", shared.TANH_SCALE),
        }
    )


def _compute_best_test_fitness(batch: RunBatch) -> float:
    selector = batch.create_champion_selector()
    is_latest = selector.finalists.generation == batch.trackers[0].generations - 1
    best_slot = np.where(is_latest, selector.finalists.fitness, -np.inf).argmax(1)
    return selector.compute_test_fitness(best_slot, np.ones(1, bool))[0]


def measure_case(
    case: Case, wait_for_exclusive_use: Callable[[], None] = lambda: None
) -> tuple[float, list[Trace]]:
    """Return the compile time, and a trace for each seed, timed after `wait_for_exclusive_use`."""
    compile_seconds, traces = 0.0, []
    for seed in range(case.seeds):
        start_time, trace = time.perf_counter(), Trace()
        batch = timing.prepare_benchmark(
            create_experiment(case), case.generations, seed=seed, executor=case.executor
        )
        (tracker,) = batch.trackers
        compile_seconds += (
            time.perf_counter() - start_time
        )  # selecting an executor traces the lifetime
        batch.start()
        wait_for_exclusive_use()
        while batch.is_running:
            start_time, previous_compile_seconds = time.perf_counter(), tracker.compile_seconds
            ((_, rows),) = batch.run_chunk(1)
            start_time += tracker.compile_seconds - previous_compile_seconds
            test_best = functools.partial(_compute_best_test_fitness, batch)
            trace.record_generation(
                start_time, rows["mean"][0], test_best if case.task == "cartpole" else float
            )
        compile_seconds += tracker.compile_seconds
        traces.append(trace)
    return compile_seconds, traces

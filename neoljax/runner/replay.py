"""Repeats a finished run from its seed, to recover genomes that it did not store."""

from collections.abc import Iterator

import numpy as np

from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.executors.host.executor import DEFAULT_TIMEOUT
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.plan import Budget
from neoljax.genome.initialization import count_initial_genes
from neoljax.results.collection import Collection
from neoljax.results.run import History, Run
from neoljax.runner import scheduler
from neoljax.runner.batch import RunBatch
from neoljax.runner.devices import find_devices, format_devices
from neoljax.runner.tracker import RunTracker
from neoljax.storage import result_cache

# The populations of one plan are stored up to this many genes, which take about 100 MB.
_MAX_STORED_GENES = 5_000_000
_EXPECTED_ADDED_GENES = 40
_LIFETIMES_PER_CHUNK = 100_000  # so that an interrupt takes effect soon


def should_keep_population(requested: object, experiment: Experiment, run_count: int) -> bool:
    """Return whether the runs of a plan store their last generation.

    Args:
        requested: The option `keep_population`. None stores what is small, or slow to repeat.
        experiment: The experiment of one group of the plan.
        run_count: The number of runs in the whole plan.

    Raises:
        UsageError: If `requested` is not a boolean or None.
    """
    if requested is not None and not isinstance(requested, bool):
        raise UsageError(f"keep_population={requested!r} must be True, False or None.")
    task, schema = experiment.task, experiment.schema
    if experiment.search.is_steady_state:  # its state holds the evaluated genomes
        return False
    if requested is not None:
        return requested
    if task.execution_mode == "host":  # Python code may not repeat its results
        return True
    genome_size = sum(count_initial_genes(schema)) + schema.global_value_count
    gene_count = run_count * experiment.search.population * (genome_size + _EXPECTED_ADDED_GENES)
    # The result cache omits every run that holds genomes, which would slow a large `load`.
    return run_count < result_cache.MIN_CACHED_RUNS and gene_count <= _MAX_STORED_GENES


def _check_history(run: Run, rows: History, start: int, device: str) -> None:
    """Raise `UsageError` unless `rows` equal the history of `run` from generation `start`."""
    for name in (name for name in rows if name in run.history):
        actual, expected = rows[name], run.history[name][start : start + len(rows[name])]
        is_different = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        for offset in np.flatnonzero(is_different):
            raise UsageError(
                f"The run with seed={run.seed} did not store these genomes, and repeating it on "
                f"{device} gives {name}={actual[offset]} in generation {start + offset}, where "
                f"its history from {run.device} has {expected[offset]}. It repeats only with the "
                "neoljax version, the code and the kind of device that ran it. Use those, or "
                "resume it for one more generation with keep_population=True to get a population."
            )


def replay_chunks(run: Run, generation_count: int, chunk_length: int) -> Iterator[RunBatch]:
    """Repeat the first `generation_count` generations of `run`, and yield after each chunk.

    Raises:
        UsageError: If its code or its executor is unavailable, or its history does not repeat.
    """
    tracker = RunTracker(0, run.cell, run.seed, Budget.from_limits(generation_count, None, None))
    devices = find_devices("cpu" if (run.device or "").endswith("cpu") else None)[:1]
    (batch,) = scheduler.create_batches(
        [tracker],
        run.executor or "auto",
        devices,
        shards_lanes=True,
        timeout=DEFAULT_TIMEOUT,
        saved_run=run,
        keeps_population=True,
    )
    try:
        batch.start()
        while batch.is_running:
            start = tracker.generations
            for _, rows in batch.run_chunk(chunk_length):
                _check_history(run, rows, start, format_devices(*devices))
            yield batch
    finally:
        batch.release_state()


@with_single_precision
def recompute_population(run: Run) -> Collection:
    """Return the last generation of `run`, by repeating the whole run."""
    chunk_length = max(_LIFETIMES_PER_CHUNK // run.experiment.search.population, 1)
    *_, batch = replay_chunks(run, run.generations, chunk_length)
    population = batch.trackers[0].population
    assert population is not None
    return population

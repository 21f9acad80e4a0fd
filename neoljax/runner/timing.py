"""Throughput of whole generations: evaluation, speciation and reproduction."""

from typing import Any

from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.base.typing import JsonDict
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.plan import Budget
from neoljax.results.run import convert_to_json
from neoljax.runner import devices
from neoljax.runner.api import create_run_plan
from neoljax.runner.batch import RunBatch
from neoljax.runner.session import RunOptions, RunSession


def prepare_benchmark(
    experiment: Experiment, generations: object, *, seed: object = 0, **options: Any
) -> RunBatch:
    """Validate a run of `generations` plus one for warmup, and return its uncompiled batch."""
    timed_count = Budget.from_limits(generations).generations or 0
    session = RunSession(create_run_plan(experiment, seed, Budget(timed_count + 1)))
    groups, _ = session.create_batches(RunOptions(**options))
    return groups[0][0]


@with_single_precision
def measure_throughput(batch: RunBatch) -> JsonDict:
    """Time every generation except the first, which warms the caches, and compilation apart."""
    (tracker,) = batch.trackers
    batch.start()
    batch.run_chunk(1)
    warmup_seconds, warmup_steps = tracker.run_seconds, tracker.steps
    while batch.is_running:
        batch.run_chunk(tracker.budget.generations or 1)
    batch.release_state()
    if tracker.error:
        raise UsageError(tracker.error)
    seconds, settings = tracker.run_seconds - warmup_seconds, tracker.cell.settings
    return convert_to_json(
        {
            "task": settings["task"],
            "rule": settings["rule"],
            "population": settings["search.population"],
            "device": devices.format_devices(*batch.placement.devices),
            "executor": batch.placement.executor.name,
            "generations_per_second": (tracker.generations - 1) / seconds,
            "steps_per_second": (tracker.steps - warmup_steps) / seconds,
            "compile_seconds": tracker.compile_seconds,
            "last_mean_fitness": tracker.history["mean"][-1],
        }
    )

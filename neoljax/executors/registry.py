"""The registry of executors, and the selection of one for an experiment."""

from typing import NamedTuple

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.platforms import get_default_platform
from neoljax.executors.base import DeviceSpec, Executor
from neoljax.executors.cpu import CPUExecutor
from neoljax.executors.fused import FusedExecutor
from neoljax.executors.host.executor import DEFAULT_TIMEOUT, HostExecutor
from neoljax.executors.pallas import PallasExecutor
from neoljax.executors.portable import PortableExecutor
from neoljax.genome.genes import Genome
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, Outcome
from neoljax.tasks import Task


def create_executors(timeout: float = DEFAULT_TIMEOUT) -> dict[str, Executor]:
    """Return every executor by name, in the order in which `auto` tries them."""
    executors = (
        HostExecutor(timeout),
        FusedExecutor(),
        PallasExecutor(),
        CPUExecutor(),
        PortableExecutor(),
    )
    return {executor.name: executor for executor in executors}


EXECUTORS = create_executors()
EXECUTOR_NAMES = ("auto", *EXECUTORS)


class Selection(NamedTuple):
    """An executor, and the reason why the fastest one could not be used, if there is one."""

    executor: Executor
    note: str | None = None


def check_scorable(task: Task) -> None:
    """Raise `UsageError` for a task that only declares its input and output sizes."""
    if task.execution_mode == "external":
        raise UsageError(
            "This task only declares inputs and outputs, so it cannot score a network. Name a "
            "task, or score the networks yourself through nj.Population."
        )


def select_executor(
    name: str,
    spec: EvaluationSpec,
    genomes: Genome,
    devices: DeviceSpec,
    candidates: dict[str, Executor] = EXECUTORS,
) -> Selection:
    """Return the executor `name`, or for `auto` the first of `candidates` that can run `spec`.

    Args:
        genomes: Only their shapes are used.

    Raises:
        UsageError: If `name` is unknown, or that executor cannot run `spec`.
    """
    if name not in EXECUTOR_NAMES:
        raise make_unknown_name_error("executor", name, EXECUTOR_NAMES)
    check_scorable(spec.lifetime.task)
    if name != "auto":
        if reason := candidates[name].find_incompatibility(spec, genomes, devices):
            raise UsageError(f"The {name} executor cannot be used: {reason}. Use executor=auto.")
        return Selection(candidates[name])
    note = None
    for executor in candidates.values():
        if executor.is_preferred(spec, devices):
            if not (reason := executor.find_incompatibility(spec, genomes, devices)):
                return Selection(executor, note)
            note = note or f"The {executor.name} executor was skipped: {reason}."
    raise UsageError(f"No executor can run this experiment: {reason}.")


def select_traceable_executor(
    spec: EvaluationSpec, genomes: Genome, devices: DeviceSpec
) -> Selection:
    """Apply `auto` to the traceable executors, or for a Gymnasium task to the other ones."""
    is_jax_task = spec.lifetime.task.execution_mode != "host"
    candidates = {name: x for name, x in EXECUTORS.items() if x.is_traceable == is_jax_task}
    return select_executor("auto", spec, genomes, devices, candidates)


def evaluate_once(spec: EvaluationSpec, genomes: Genome, seeds: EpisodeSeeds) -> Outcome:
    """Run lifetimes outside a run, on the executor that `auto` selects."""
    platform = get_default_platform()
    executor = select_executor("auto", spec, genomes, DeviceSpec(platform)).executor
    return executor.evaluate(spec, genomes, seeds, platform)

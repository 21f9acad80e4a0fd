"""Resolves and validates the setting `genome.normalize_inputs`."""

import math
from typing import TYPE_CHECKING

from neoljax.agents.normalization import read_ancestor_normalization
from neoljax.base.errors import UsageError

if TYPE_CHECKING:
    from neoljax.experiment.experiment import Experiment


def _find_unsupported_role(experiment: "Experiment") -> tuple[str, str] | None:
    """Return the role of a component that rules out running statistics, and the reason."""
    if experiment.task.execution_mode not in ("jax", "host"):
        return "task", "has no episodes whose observations neoljax could measure"
    if not experiment.encoding.reads_observations:
        return "encoding", "does not read observations"
    if experiment.search.is_steady_state:
        return "search", "is steady-state, so its inputs would change within a lifetime"
    return None


def select_normalized_inputs(experiment: "Experiment") -> tuple[int, ...]:
    """Return the indices of the observations that are normalized by running statistics."""
    task, spec = experiment.task, experiment.genome
    if spec.normalize_inputs == "off" or _find_unsupported_role(experiment):
        return ()
    if spec.normalize_inputs == "auto":
        scale_inputs = task.needs_scaling if spec.scale_inputs is None else spec.scale_inputs
        if not scale_inputs or not task.needs_running_normalization or spec.ancestor:
            return ()
    space = task.observations
    if spec.normalize_inputs == "all":
        return tuple(range(space.size))
    if math.isfinite(max(space.high, default=0) - min(space.low, default=0)):
        return ()
    bounds = enumerate(zip(space.low, space.high, strict=True))
    return tuple(index for index, (low, high) in bounds if not math.isfinite(high - low))


def reject_requested_normalization(experiment: "Experiment", reason: str) -> None:
    """Raise `UsageError` with `reason` unless `genome.normalize_inputs` is `auto` or `off`."""
    if (mode := experiment.genome.normalize_inputs) not in ("auto", "off"):
        raise UsageError(
            f"genome.normalize_inputs={mode} cannot be applied: {reason}. Set "
            "genome.normalize_inputs=off, or omit it."
        )


def check_normalization(experiment: "Experiment") -> None:
    """Raise `UsageError` if the requested normalization or the ancestor's cannot be applied."""
    read_ancestor_normalization(experiment.genome.ancestor, experiment.task.observations.size)
    if unsupported := _find_unsupported_role(experiment):
        role, reason = unsupported
        reject_requested_normalization(experiment, f"{role}={experiment.settings[role]} {reason}")

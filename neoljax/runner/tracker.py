"""The host-side state of one run in progress."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from neoljax.base.errors import UsageError
from neoljax.experiment.chunk import ChunkLimits
from neoljax.experiment.generation import make_invalid_generation_error
from neoljax.experiment.plan import Budget, Cell
from neoljax.results.collection import Collection
from neoljax.results.run import (
    History,
    Run,
    concatenate_histories,
    make_empty_history,
    sort_history_columns,
)
from neoljax.storage.checkpoint import Checkpoint


@dataclasses.dataclass
class RunTracker:
    """The counters, the history and the status of run `index` of a plan.

    Attributes:
        result: Its result, if one was built after its last generation.
        population: Its last generation, if that has been copied to the host.
        read_checkpoint: Returns the checkpoint to resume from. None for a new run.
    """

    index: int
    cell: Cell
    seed: int
    budget: Budget
    generations: int = 0
    steps: int = 0
    compile_seconds: float = 0.0
    run_seconds: float = 0.0
    stopped_by: str | None = None
    error: str | None = None
    result: Run | None = None
    read_checkpoint: Callable[[], Checkpoint] | None = None
    population: Collection | None = None
    _history_chunks: list[History] = dataclasses.field(default_factory=list)
    _species_chunks: list[np.ndarray] = dataclasses.field(default_factory=list)

    @property
    def history(self) -> History:
        """The rows of all generations so far."""
        if len(self._history_chunks) > 1:
            self._history_chunks = [concatenate_histories(self._history_chunks)]
        return self._history_chunks[0] if self._history_chunks else make_empty_history()

    @property
    def species_rows(self) -> np.ndarray | None:
        """The value of `Run.species_rows` for all generations so far."""
        if len(self._species_chunks) > 1:
            self._species_chunks = [np.concatenate(self._species_chunks)]
        return self._species_chunks[0] if self._species_chunks else None

    @functools.cached_property
    def has_exam_target(self) -> bool:
        """Whether the target is an exam score, which is checked after every generation."""
        return (
            self.budget.target is not None and self.cell.require_experiment().task.exam is not None
        )

    def get_chunk_limits(self, max_generations: int) -> ChunkLimits:
        """Return the limits of the next chunk: 0 generations if the run has stopped."""
        generations, steps = self.budget.compute_remaining(self.generations, self.steps)
        target = -np.inf if self.has_exam_target else self.budget.target
        return ChunkLimits.from_budget(
            0 if self.stopped_by else min(max_generations, generations), target, steps
        )

    def get_scheduled_columns(self, row_count: int) -> History:
        """Return the history columns of the scheduled settings in the next generations."""
        schedule = self.cell.resolved_schedule
        return schedule.get_values(self.generations + np.arange(row_count)) if schedule else {}

    def get_schedule_notes(self) -> list[str]:
        """Return a message for each scheduled setting that the budget stopped before its end."""
        return [
            f"The run ended at {key}={value:g}, before its schedule did. The champion was "
            f"selected and scored with the final value, {self.cell.settings[key]:g}."
            for key in self.cell.schedule
            if self.stopped_by in ("generations", "steps")
            and (value := self.history[key][-1]) != self.cell.settings[key]
        ]

    def append_species_rows(self, rows: np.ndarray) -> None:
        """Add the result of `unpack_species_rows` for new generations."""
        self._species_chunks.append(rows)

    def append_history(self, rows: History) -> None:
        """Add new generations, and stop the run if its budget is spent or the last is invalid."""
        self._history_chunks.append(sort_history_columns(rows))
        self.generations += len(rows["best"])
        self.steps += int(rows["env_steps"].sum())
        self.result = self.population = None
        self.stopped_by = self.budget.find_exhausted_limit(self.generations, self.steps)
        if not np.isfinite(rows["best"][-1]):
            self.stopped_by, self.error = (
                "invalid",
                str(make_invalid_generation_error(self.generations - 1)),
            )

    def is_target_reached(self, fitness: float) -> bool:
        """Return whether `fitness` reaches the target, compared in float32 as on the device."""
        target = self.budget.target
        return target is not None and bool(np.float32(fitness) >= np.float32(target))

    def restore_result(self, run: Run) -> None:
        """Restore a saved run. It can continue unless it stopped by `target` or `invalid`."""
        self.append_history(run.history)
        if run.species_rows is not None:
            self.append_species_rows(run.species_rows)
        self.stopped_by = "target" if run.stopped_by == "target" else self.stopped_by
        self.compile_seconds, self.run_seconds = run.compile_seconds, run.run_seconds
        if (run.stopped_by, run.error) != (self.stopped_by, self.error):
            run = dataclasses.replace(run, stopped_by=self.stopped_by, error=self.error)
        self.result = run

    def record_failure(self, error: Exception) -> None:
        """Stop the run with `error`."""
        self.stopped_by = "error"
        self.error = str(error) if isinstance(error, UsageError) else repr(error)
        self.result = self.result and dataclasses.replace(
            self.result, stopped_by="error", error=self.error
        )

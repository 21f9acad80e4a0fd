"""Decides when a batch compiles its next capacity, and cancels that when the batch stops."""

import functools
import threading
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int

from neoljax.experiment.experiment import Experiment
from neoljax.experiment.prefetch import predict_next_capacity, start_prefetch
from neoljax.experiment.schedule_window import ScheduleWindow
from neoljax.genome.genes import Capacity
from neoljax.runner.compilation import ProgramCompiler
from neoljax.runner.devices import Placement
from neoljax.runner.tracker import RunTracker

# A run that ends sooner would gain little, and its process would wait for the compilation to exit.
_MIN_REMAINING_CHUNKS = 8


def _compute_spent_fraction(tracker: RunTracker) -> float:
    budget = tracker.budget
    return max(
        tracker.generations / (budget.generations or np.inf),
        tracker.steps / (budget.steps or np.inf),
    )


class CapacityPrefetcher:
    """Compiles the programs of a batch's next capacity in the background.

    Its decisions use no clock, so every process of a distributed run makes the same ones.
    """

    def __init__(
        self,
        experiment: Experiment,
        placement: Placement,
        window: ScheduleWindow | None = None,
        *,
        keeps_population: bool = False,
    ) -> None:
        self._keeps_population = keeps_population
        self._experiment, self._placement, self._window = experiment, placement, window
        self._requested_capacities: set[Capacity] = set()
        self._cancel_event = threading.Event()

    def observe_chunk(
        self,
        trackers: Sequence[RunTracker],
        capacity: Capacity,
        gene_counts: Int[np.ndarray, "runs 2"],
        chunk_length: int,
    ) -> None:
        """Start compiling if an unfinished run is likely to exceed `capacity`.

        Args:
            gene_counts: Each run's `Chunk.gene_counts`.
            chunk_length: The generations that the scheduler requested, which measures their speed.
        """
        for tracker, counts in zip(trackers, gene_counts.tolist(), strict=True):
            # The first chunk is one generation at any speed.
            if tracker.stopped_by or tracker.generations <= 1:
                continue
            fraction = _compute_spent_fraction(tracker) or 1
            if tracker.generations * (1 / fraction - 1) < _MIN_REMAINING_CHUNKS * chunk_length:
                continue
            predicted = predict_next_capacity(self._experiment.schema, capacity, counts, fraction)
            if predicted and predicted not in self._requested_capacities:
                self._requested_capacities.add(predicted)
                start_prefetch(functools.partial(self._compile_programs, predicted))

    def cancel_requests(self) -> None:
        """Skip the programs whose tracing has not started."""
        # Processes may compile a program together, so one that skipped it would block the others.
        if jax.process_count() == 1:
            self._cancel_event.set()

    def _compile_programs(self, capacity: Capacity) -> None:
        if self._cancel_event.is_set():
            return
        compiler = ProgramCompiler(
            self._experiment,
            capacity,
            self._placement,
            self._window,
            keeps_population=self._keeps_population,
        )
        # Another executor's evaluator compiles in the workers that the run is using.
        if self._placement.executor.is_traceable and not self._cancel_event.is_set():
            compiler.build_evaluator()
        if not self._cancel_event.is_set():
            compiler.compile_step()

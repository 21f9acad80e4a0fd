"""Progress reporting through a bar and a callback."""

import dataclasses
import threading
from collections.abc import Callable, Sequence

from tqdm.auto import tqdm

from neoljax.base.typing import Settings
from neoljax.results.run import History
from neoljax.runner.tracker import RunTracker


@dataclasses.dataclass(frozen=True)
class ProgressUpdate:
    """The argument of a callback: the generations of one run since its previous update.

    Attributes:
        labels: In a sweep, the run's value on each axis.
        seed: The run's seed.
        generations: The indices of the new generations, counting from 0.
        history: Their rows of the run's history.
    """

    labels: Settings
    seed: int
    generations: range
    history: History


Callback = Callable[[ProgressUpdate], None]


class ProgressReporter:
    """Counts generations, or steps if only steps are limited. It is thread-safe."""

    def __init__(
        self, trackers: Sequence[RunTracker], show_bar: bool | None, callback: Callback | None
    ) -> None:
        self._callback, self._lock = callback, threading.Lock()
        self._is_single_run, budget = len(trackers) == 1, trackers[0].budget
        self._counts_steps = budget.generations is None
        self._total_per_run = budget.generations or budget.steps or 0
        self._positions = {tracker.index: self._get_position(tracker) for tracker in trackers}
        self.bar = tqdm(
            desc="compiling",
            total=self._total_per_run * len(trackers),
            initial=sum(self._positions.values()),
            unit="step" if self._counts_steps else "gen",
            unit_scale=self._counts_steps,
            disable=None if show_bar is None else not show_bar,
        )

    def _get_position(self, tracker: RunTracker) -> int:
        if tracker.stopped_by and not self._is_single_run:
            return self._total_per_run
        position = tracker.steps if self._counts_steps else tracker.generations
        return min(position, self._total_per_run)

    def report_compiled(self) -> None:
        """Start the bar's timer, so that its rate excludes compilation."""
        self.bar.set_description_str("evolving")
        self.bar.unpause()

    def report_generations(self, tracker: RunTracker, rows: History) -> None:
        """Advance the bar and call the callback with a run's new history `rows`."""
        with self._lock:
            if self._is_single_run:
                postfix = {name: f"{rows[name][-1]:.5g}" for name in ("best", "mean", "species")}
                self.bar.set_postfix(postfix, refresh=False)
            self.bar.update(self._get_position(tracker) - self._positions[tracker.index])
            self._positions[tracker.index] = self._get_position(tracker)
            if self._callback:
                generations = range(tracker.generations - len(rows["best"]), tracker.generations)
                self._callback(ProgressUpdate(tracker.cell.labels, tracker.seed, generations, rows))

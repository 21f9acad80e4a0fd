"""Runs the cells of the NEOL study, so that a cell that several parts share is computed once."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from neoljax.analysis.comparison import convert_to_sweep
from neoljax.base.typing import Settings
from neoljax.experiment.presets import configure
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.runner import api
from neoljax.storage.run_directory import MANIFEST_FILENAME
from neoljax.studies.study_directory import StudyDirectory

# The settings in which the study's cells differ. A release may add others.
_VARIED_KEYS = (
    *("rule", "rule.rate", "write_back", "search.population"),
    *("genome.weight.mutate_rate", "genome.weight.replace_rate"),
)


def _get_cell_key(settings: Settings) -> tuple:
    return tuple(settings.get(key) for key in _VARIED_KEYS)


class RunCache:
    """The runs of one task at one step budget, by cell and seed.

    Args:
        sweep_names: The sweeps with this budget, whose stored runs are reused.
    """

    def __init__(
        self, directory: StudyDirectory, task: str, steps: int, sweep_names: Sequence[str]
    ) -> None:
        self._directory, self._task, self._steps = directory, task, steps
        self._runs: dict[tuple[tuple, int], Run] = {}
        if directory.path is None:
            return
        for name in sweep_names:
            for manifest in directory.path.glob(f"{task}-{name}*/{MANIFEST_FILENAME}"):
                runs = convert_to_sweep(api.load(manifest.parent)).runs
                self._add_runs(run for run in runs if run.stopped_by is not None)

    def _add_runs(self, runs: Iterable[Run]) -> None:
        self._runs |= {(_get_cell_key(run.cell.settings), run.seed): run for run in runs}

    def run_cells(self, sweep_name: str, cells: Sequence[Settings], seed_count: int) -> Sweep:
        """Return the runs of `cells`, each labelled with its cell, after computing missing ones.

        New runs are stored in the sweep `TASK-sweep_name`, and then in `TASK-sweep_name-2` and on.
        """
        base = {"task": self._task}
        keys = [
            _get_cell_key(
                configure(
                    base | {key: x for key, x in cell.items() if key != "name"}, preset="neol"
                ).settings
            )
            for cell in cells
        ]
        for sweep_number in itertools.count(1):
            missing_seeds = [
                [seed for seed in range(seed_count) if (key, seed) not in self._runs]
                for key in keys
            ]
            if not (seeds := next(filter(None, missing_seeds), None)):
                break
            grid = [cell for cell, x in zip(cells, missing_seeds, strict=True) if x == seeds]
            name = f"{self._task}-{sweep_name}" + f"-{sweep_number}" * (sweep_number > 1)
            options = {"preset": "neol", "seeds": seeds, "steps": self._steps}
            self._add_runs(self._directory.run_sweep(name, base, grid, **options).runs)
        runs = []
        for labels, key in zip(cells, keys, strict=True):
            cell = dataclasses.replace(self._runs[key, 0].cell, labels=labels)
            runs += [dataclasses.replace(self._runs[key, x], cell=cell) for x in range(seed_count)]
        return Sweep(tuple(runs))

"""The result of a sweep, and runs as pandas tables."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from neoljax.base.display import format_html_table, format_value
from neoljax.base.errors import UsageError
from neoljax.base.typing import JsonDict
from neoljax.results.labels import complete_labels
from neoljax.results.run import Run, concatenate_histories

if TYPE_CHECKING:
    import pandas as pd

_RUNS_PER_HISTORY_TABLE = 256
_MAX_LISTED_VALUES = 6
_RUN_COLUMNS = (
    *("seed", "fresh_fitness", "validation_fitness", "best_fitness", "generations", "env_steps"),
    *("stopped_by", "error"),
)


def iterate_history_tables(runs: Sequence[Run], axes: Sequence[str]) -> Iterator["pd.DataFrame"]:
    """Yield one row per run and generation: the labels on `axes`, the seed, and the history.

    Each table holds consecutive runs with the same columns. Labels have the `object` dtype.
    """
    import pandas as pd

    for _, group in itertools.groupby(runs, lambda run: tuple(run.history)):
        for members in itertools.batched(group, _RUNS_PER_HISTORY_TABLE):
            row_counts = [run.generations for run in members]
            labels = {
                axis: pd.Series([run.cell.labels.get(axis) for run in members], dtype=object)
                for axis in axes
            }
            table = pd.DataFrame(labels | {"seed": [run.seed for run in members]})
            yield table.loc[table.index.repeat(row_counts)].assign(
                generation=np.concatenate([np.arange(count) for count in row_counts]),
                **concatenate_histories([run.history for run in members]),
            )


def _format_values(values: Iterable[object]) -> str:
    """Return the distinct `values` as a list, without the middle of a long one."""
    texts = [format_value(value) for value in dict.fromkeys(values)]
    if len(texts) <= _MAX_LISTED_VALUES:
        return f"[{', '.join(texts)}]"
    return f"[{texts[0]}, {texts[1]}, ..., {texts[-1]}] ({len(texts):,} values)"


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. `Sweep(first.runs + second.runs)` pools the runs of two.

    Pooled cells have a value on every axis, and those with equal labels gain an axis for each
    setting in which they differ.

    The counts and the times describe the call that returned it, and are 0 after `load`.

    Attributes:
        runs: Every run, by cell and then by seed.
        compilations: The number of groups of cells that needed their own compiled programs.
        recompilations: The number of further capacities that growing genomes needed.
        compile_seconds: The wall time spent compiling.
        run_seconds: The wall time spent running.
    """

    runs: tuple[Run, ...]
    compilations: int = 0
    recompilations: int = 0
    compile_seconds: float = 0.0
    run_seconds: float = 0.0

    def __post_init__(self) -> None:
        runs = tuple(self.runs) if isinstance(self.runs, Iterable) else None
        if runs is None or not all(isinstance(run, Run) for run in runs):
            raise UsageError(
                f"runs must hold runs, such as first.runs + second.runs, not {self.runs!r:.80}."
            )
        object.__setattr__(self, "runs", complete_labels(runs))

    def _summarize_fields(self) -> dict[str, str]:
        """Return the number of runs by status, the values on each axis, and the seeds."""
        statuses = collections.Counter(
            "failed" if run.error else "finished" if run.stopped_by else "unfinished"
            for run in self.runs
        )
        labels = [cell.labels for cell in dict.fromkeys(run.cell for run in self.runs)]
        return {
            "runs": ", ".join(f"{count:,} {status}" for status, count in statuses.items()) or "0",
            "task": _format_values(run.cell.settings["task"] for run in self.runs),
            **{axis: _format_values(x[axis] for x in labels if axis in x) for axis in self.axes},
            "seeds": _format_values(run.seed for run in self.runs),
        }

    def __repr__(self) -> str:
        return f"Sweep({'; '.join(f'{name}: {x}' for name, x in self._summarize_fields().items())})"

    def _repr_html_(self) -> str:
        table = self.table.to_html(max_rows=10, classes="tex2jax_ignore mathjax_ignore", border=0)
        return format_html_table("Sweep", self._summarize_fields()) + table

    @property
    def axes(self) -> list[str]:
        """The keys that distinguish the cells."""
        return list(dict.fromkeys(key for run in self.runs for key in run.cell.labels))

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """One row per run: its value on each axis, its seed and its results."""
        import pandas as pd

        axes = self.axes
        return pd.DataFrame(
            {axis: run.cell.labels.get(axis) for axis in axes}
            | {name: getattr(run, name) for name in _RUN_COLUMNS}
            | {name: getattr(run.champion, name, None) for name in ("hidden", "links")}
            for run in self.runs
        )

    @functools.cached_property
    def history(self) -> "pd.DataFrame":
        """One row per run and generation."""
        import pandas as pd

        tables = iterate_history_tables(self.runs, self.axes)
        return pd.concat(tables, ignore_index=True).infer_objects()

    def to_summary(self) -> JsonDict:
        """Return the object that `neoljax sweep --json` prints."""
        totals = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return totals | {"axes": self.axes, "runs": [run.to_summary() for run in self.runs]}

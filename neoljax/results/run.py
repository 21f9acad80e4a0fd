"""The result of a run, and its history."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import PyTree

from neoljax.base.display import format_html_table, format_value
from neoljax.base.errors import UsageError
from neoljax.base.stored_keys import get_stored_fields
from neoljax.base.sums import wide_sum_to_int64
from neoljax.base.typing import JsonDict, Settings
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.experiment.state import GenerationStats
from neoljax.genome.spec import MAX_CONNECTION_GENES, MAX_NODE_GENES
from neoljax.results.audit import Finding
from neoljax.results.collection import Archive, Collection
from neoljax.results.novelty_archive import NoveltyArchive
from neoljax.results.pareto_front import ParetoFront
from neoljax.results.records import create_species_table

if TYPE_CHECKING:
    import pandas as pd

History = dict[str, np.ndarray]  # by column name, with one entry per generation


class RunWarning(RuntimeWarning):
    """A run had blocked mutations, invalid genomes or a missed parameter value, or it failed."""


def convert_to_history(stats: GenerationStats) -> History:
    """Return the fields and the metrics of `stats` as columns, keeping their leading axes."""
    fields = get_stored_fields(stats)
    metrics = fields.pop("extras")
    columns = {name: np.asarray(column) for name, column in (fields | metrics).items()}
    return {"env_steps": wide_sum_to_int64(columns.pop("steps"))} | columns


_EMPTY_HISTORY = {
    name: np.asarray(zero)[None][:0]
    for name, zero in convert_to_history(GenerationStats.create_zeros()).items()
}


def make_empty_history() -> History:
    """Return the standard columns with no rows."""
    return dict(_EMPTY_HISTORY)


def sort_history_columns(history: History) -> History:
    """Return `history` with the standard columns first, and the others by name."""
    return {name: history[name] for name in (*_EMPTY_HISTORY, *sorted(history))}


def concatenate_histories(histories: Sequence[History]) -> History:
    """Concatenate histories, standard columns first. An empty history may lack the others."""
    return {
        name: np.concatenate([history[name] for history in histories if name in history])
        for name in sort_history_columns(histories[-1])
    }


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    """The result of `evolve`, or of one cell and seed of a sweep.

    Attributes:
        cell: The settings, the sweep labels and, if its code is available, the experiment.
        seed: The random seed.
        champion: The network that validation selected, or None if there is none yet.
        record_holder: The genome with the highest training fitness in any generation.
        validation_fitness: The champion's mean fitness on the lifetimes that selected it, or its
            score in the task's exam.
        fresh_fitness: The champion's mean fitness on 100 held-out lifetimes.
        history: An array of shape `(generations,)` for each column.
            docs/reference/result-columns.md lists them.
        stopped_by: `generations`, `steps`, `target`, `invalid` or `error`, or None if the run is
            unfinished.
        error: The error message, if the run failed.
        device: The devices that it ran on, such as `cpu` or `gpu:0 (NVIDIA H100)`.
        executor: The name of the executor that evaluated the lifetimes.
        notes: Its warnings, the reason for an executor fallback, and resumes with changed code.
        audit: For an evolution strategy, a `Finding` for each scalar parameter.
        archive: For a quality-diversity search, its elites.
        kept: The final genomes of rtNEAT, odNEAT or cgNEAT, by collection name.
        compile_seconds: The time spent compiling. Runs that compile together share it equally.
        run_seconds: The time spent evolving and selecting the champion, shared likewise.
        species_rows: The packed rows of `species_history`, or None if there are none.
        stored_population: The value of `population`, or None if the run did not store it.
        recompute_population: The runner's function that computes `population` by repeating a run.
    """

    cell: Cell
    seed: int
    champion: Individual | None = None
    record_holder: Individual | None = None
    validation_fitness: float = math.nan
    fresh_fitness: float = math.nan
    history: History = dataclasses.field(default_factory=make_empty_history)
    stopped_by: str | None = None
    error: str | None = None
    device: str | None = None
    executor: str | None = None
    notes: tuple[str, ...] = ()
    audit: tuple[Finding, ...] = ()
    archive: Archive | None = None
    kept: dict[str, Collection] = dataclasses.field(default_factory=dict)
    compile_seconds: float = 0.0
    run_seconds: float = 0.0
    species_rows: np.ndarray | None = None
    stored_population: Collection | None = None
    recompute_population: Callable[["Run"], Collection] | None = None

    @property
    def experiment(self) -> Experiment:
        """The experiment. It raises `UsageError` if the run was loaded without its `parts`."""
        return self.cell.require_experiment()

    @property
    def settings(self) -> Settings:
        """Every setting by dotted key, and in a sweep the run's value on each axis."""
        return self.cell.labels | self.cell.settings

    @property
    def schedule(self) -> dict[str, str]:
        """The range of each scheduled setting. `settings` has the final values."""
        return self.cell.schedule

    @property
    def pareto_front(self) -> ParetoFront | None:
        """The last generation's non-dominated genomes, or None without several objectives."""
        front = self.kept.get("pareto_front")
        return None if front is None else ParetoFront.from_collection(front)

    @property
    def novelty_archive(self) -> NoveltyArchive | None:
        """The genomes that novelty search archived, or None without the objective `novelty`."""
        archive = self.kept.get("novelty_archive")
        return None if archive is None else NoveltyArchive.from_collection(archive)

    @property
    def best_fitness(self) -> float:
        """The highest training fitness in any generation, which noise biases upwards."""
        return self.record_holder.fitness if self.record_holder else math.nan

    @property
    def generations(self) -> int:
        """The number of generations evaluated."""
        return len(self.history["best"])

    @property
    def env_steps(self) -> int:
        """The environment steps of all generations, excluding validation and test lifetimes."""
        return int(self.history["env_steps"].sum())

    @functools.cached_property
    def population(self) -> Collection:
        """The last evaluated generation, with its training fitness and any `species` column.

        Genomes have their inherited weights and the normalization that they were evaluated with.
        For rtNEAT and odNEAT it is `kept["population"]`. If the run did not store it (see
        `keep_population` in `evolve`), the first access repeats the run from its seed.

        Raises:
            UsageError: If the run has no generation, or repeating it gives another history.
        """
        if self.stored_population is not None:
            return self.stored_population
        if "population" in self.kept:
            return self.kept["population"]
        if not self.generations or not self.recompute_population:
            raise UsageError(
                f"The run with seed={self.seed} has no population: it has {self.generations} "
                "generations and no stored result. Resume it first."
            )
        return self.recompute_population(self)

    @property
    def species_history(self) -> "pd.DataFrame":
        """A row for each species in each generation of NEAT or rtNEAT.

        The columns are `generation`, `species`, `size`, and the `best` and `mean` of the members'
        finite fitness. `species` is an id that lasts until the species is extinct and is never
        reused. A run that release 0.1.0 began has only its later generations, with a `RunWarning`.

        Raises:
            UsageError: If the search has no species, or the run has recorded no generation.
        """
        if "search.max_species" not in self.cell.settings:
            raise UsageError(
                f"search={self.cell.settings['search']} does not divide one population into "
                "species, so it has no species_history. Use search=neat or search=rtneat."
            )
        if self.species_rows is None or not len(self.species_rows):
            raise UsageError(
                f"The run with seed={self.seed} has no species_history for its {self.generations} "
                "generations. Release 0.1.0 did not record it. Resume the run for more "
                "generations, or repeat it."
            )
        table = create_species_table(self.species_rows)
        if first_generation := table["generation"].iloc[0]:
            warnings.warn(
                f"species_history starts at generation {first_generation}, because release 0.1.0 "
                "ran the earlier generations and did not record their species.",
                RunWarning,
                stacklevel=2,
            )
        return table

    def _summarize_fields(self) -> dict[str, object]:
        fields = {key: self.cell.settings[key] for key in ("task", "search", "rule")}
        names = "seed", "generations", "stopped_by", "fresh_fitness", *["error"] * bool(self.error)
        return fields | self.cell.labels | {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        fields = (
            f"{name}={repr(value) if isinstance(value, str) else format_value(value)}"
            for name, value in self._summarize_fields().items()
        )
        return f"Run({', '.join(fields)})"

    def _repr_html_(self) -> str:
        names = "validation_fitness", "best_fitness", "env_steps", "champion", "archive"
        details = {name: getattr(self, name) for name in names} | {
            **{f"kept[{name!r}]": collection for name, collection in self.kept.items()},
            **{name: getattr(self, name) for name in ("device", "executor")},
            **{name: round(getattr(self, name), 3) for name in ("compile_seconds", "run_seconds")},
            **{f"notes[{index}]": note for index, note in enumerate(self.notes)},
        }
        details = {name: value for name, value in details.items() if value is not None}
        return format_html_table("Run", self._summarize_fields() | details)

    def to_summary(self) -> JsonDict:
        """Return the object that `neoljax run --json` prints, with None for non-finite values."""
        names = (
            *("settings", "seed", "device", "executor", "generations", "stopped_by", "error"),
            *("best_fitness", "validation_fitness", "fresh_fitness", "env_steps"),
            *("compile_seconds", "run_seconds", "notes", "schedule", "history"),
        )
        champion = self.champion and {
            name: getattr(self.champion, name) for name in ("generation", "hidden", "links")
        }
        if champion and self.champion and self.cell.experiment:
            champion["parameters"] = self.champion.parameters
        audit = [vars(finding) | {"stuck": finding.stuck} for finding in self.audit]
        return convert_to_json(
            {name: getattr(self, name) for name in names} | {"champion": champion, "audit": audit}
        )


def convert_to_json(tree: PyTree) -> PyTree:
    """Convert arrays and tuples to lists and non-finite floats to None, as strict JSON needs."""
    if isinstance(tree, np.ndarray | np.generic):
        tree = tree.tolist()
    if isinstance(tree, dict):
        return {key: convert_to_json(item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [convert_to_json(item) for item in tree]
    return None if isinstance(tree, float) and not math.isfinite(tree) else tree


def collect_warning_messages(
    settings: Settings, history: History, audit: Sequence[Finding] = ()
) -> list[str]:
    """Return the messages for blocked mutations, invalid genomes and missed parameter values."""
    messages = []
    if blocked_count := int(history["blocked"].sum()):
        limits = " or ".join(
            f"{key}={settings[key]}"
            for key in ("genome.max_nodes", "genome.max_links")
            if settings.get(key) is not None
        )
        default = f"the limit of {MAX_NODE_GENES:,} nodes and {MAX_CONNECTION_GENES:,} links"
        messages.append(f"{blocked_count:,} mutations were blocked by {limits or default}.")
    if invalid_count := int(history["invalid"].sum()):
        messages.append(f"{invalid_count:,} genomes produced NaN or infinity and were ranked last.")
    return messages + [finding.message for finding in audit if finding.missed]

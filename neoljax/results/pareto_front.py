"""The Pareto front of a run with several objectives."""

import dataclasses
from typing import Self

import numpy as np

from neoljax.results.collection import Collection
from neoljax.search.objectives import SIZE_OBJECTIVES, Objective


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ParetoFront(Collection):
    """The non-dominated genomes of the last generation, by decreasing fitness.

    It has one genome for each distinct point, and at most `search.front_limit` of them. `table`
    has a column for each objective, and `nj.plots.pareto_front` draws it.
    """

    @classmethod
    def from_collection(cls, collection: Collection) -> Self:
        """Return the entry `pareto_front` of `run.kept`, sorted by decreasing fitness."""
        rows = np.argsort(-collection.arrays["fitness"], stable=True)
        arrays = {key: x[rows] for key, x in collection.arrays.items()}
        counts = arrays.keys() & {f"columns.{name}" for name in SIZE_OBJECTIVES}
        return cls(collection.cell, arrays | {key: arrays[key].astype(int) for key in counts})

    @property
    def objectives(self) -> dict[str, bool]:
        """Whether each objective is minimized, by column name and in `search.objectives` order."""
        settings = self.cell.settings
        return dict(
            Objective.parse_text(text, minimizes_fitness=bool(settings.get("search.minimise")))
            for text in settings["search.objectives"]
        )

    def _summarize_fields(self) -> dict[str, object]:
        return super()._summarize_fields() | {"objectives": ",".join(self.objectives)}

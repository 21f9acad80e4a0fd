"""The archive of a novelty search."""

import dataclasses
from typing import Self

import numpy as np

from neoljax.results.collection import Collection
from neoljax.search.novelty import expand_descriptor_names


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NoveltyArchive(Collection):
    """The genomes that a novelty search archived, the oldest first.

    It has at most `search.novelty.archive_limit` of them. `table` has a column for each descriptor,
    and each genome's `novelty` when it was archived. `nj.plots.novelty_archive` draws it.
    """

    @classmethod
    def from_collection(cls, collection: Collection) -> Self:
        """Return the entry `novelty_archive` of `run.kept`, sorted by generation."""
        rows = np.argsort(collection.arrays["generation"], stable=True)
        return cls(collection.cell, {key: x[rows] for key, x in collection.arrays.items()})

    @property
    def descriptor_names(self) -> tuple[str, ...]:
        """The names of the columns of `behaviours`."""
        columns = self.columns
        behavior_count = next(i for i in range(len(columns) + 1) if f"behaviour{i}" not in columns)
        names = self.cell.settings["search.novelty.descriptors"]
        return expand_descriptor_names(names, behavior_count)

    @property
    def behaviours(self) -> np.ndarray:
        """The descriptors of each genome, of shape `(genomes, descriptors)`."""
        return np.stack([self.arrays[f"columns.{name}"] for name in self.descriptor_names], 1)

    def _summarize_fields(self) -> dict[str, object]:
        return super()._summarize_fields() | {"descriptors": ",".join(self.descriptor_names)}

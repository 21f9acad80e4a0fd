"""Converts what a chunk records to the population and the species table of a result."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

from neoljax.experiment.plan import Cell
from neoljax.experiment.records import SPECIES_ROW, EvaluatedGeneration
from neoljax.results.collection import Collection

if TYPE_CHECKING:
    import pandas as pd


def collect_population(
    cell: Cell, evaluated: EvaluatedGeneration, generation: int, rows: np.ndarray | None = None
) -> Collection:
    """Return the `rows` of a generation on the host, by default all, with their `species`."""
    return Collection.from_genomes(
        cell,
        np.arange(len(evaluated.fitness)) if rows is None else rows,
        evaluated.population.genomes,
        evaluated.fitness,
        generation,
        {} if evaluated.species is None else {"species": evaluated.species},
    )


def create_species_table(rows: Int[np.ndarray, "rows 5"]) -> "pd.DataFrame":
    """Return the results of `unpack_species_rows` as a table with the fields of `SPECIES_ROW`."""
    import pandas as pd

    return pd.DataFrame(np.ascontiguousarray(rows).view(SPECIES_ROW)[:, 0])

"""Compilation for a run's next genome capacity in the background, before the run needs it."""

import contextlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from neoljax.base.code_caches import BACKGROUND_TRACING_LOCK
from neoljax.base.precision import with_single_precision
from neoljax.base.shutdown import cancel_at_exit
from neoljax.executors.compilation import get_thread_pool
from neoljax.genome.capacity import choose_capacity
from neoljax.genome.genes import Capacity
from neoljax.genome.initialization import count_initial_genes
from neoljax.genome.mutation import MAX_GENES_ADDED
from neoljax.genome.spec import GenomeSchema

# The largest genome grows fastest in the first generations, so a smaller fraction predicts little.
_MIN_USED_FRACTION = 0.25


def predict_next_capacity(
    schema: GenomeSchema, capacity: Capacity, gene_counts: Sequence[int], spent_fraction: float = 0
) -> Capacity | None:
    """Return the next capacity if the run is likely to need it, and otherwise None.

    Args:
        gene_counts: The largest node count and connection count of the current genomes.
        spent_fraction: The part of the run's budget that is spent, or 0 if it has no budget.
            Growth is extrapolated linearly over the rest.
    """
    axes = zip(
        gene_counts,
        count_initial_genes(schema),
        MAX_GENES_ADDED,
        capacity,
        schema.max_capacity,
        strict=True,
    )
    used_fractions = [
        (count - initial_count) / max(slot_count - added_count - initial_count, 1)
        for count, initial_count, added_count, slot_count, limit in axes
        if slot_count < limit
    ]
    if max(used_fractions, default=-math.inf) < max(_MIN_USED_FRACTION, spent_fraction):
        return None
    return choose_capacity(schema, capacity, capacity)


def start_prefetch(function: Callable[[], object]) -> Future:
    """Call a function that traces or compiles, on the one thread that is kept for prefetching.

    Its errors are dropped: they occur again if the run needs the programs.
    """

    @with_single_precision
    def call_function() -> None:
        with BACKGROUND_TRACING_LOCK, contextlib.suppress(Exception):
            cancel_at_exit(function)()

    return get_thread_pool("prefetch", 1).submit(call_function)

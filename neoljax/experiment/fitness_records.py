"""Discards the stored fitness values that a change of the task makes incomparable."""

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool

from neoljax.experiment.finalists import RECORD_SLOT
from neoljax.experiment.state import RunState
from neoljax.search.base import AbstractSearch
from neoljax.search.steady_state.rounds import SteadyStateSearchState


def reset_fitness_records(
    search: AbstractSearch, state: RunState, should_reset: Bool[ArrayLike, ""]
) -> RunState:
    """If `should_reset`, discard the record holder and the search's fitness records."""
    if search.is_steady_state:  # a round that paused for growth has already been reset
        counters = cast(SteadyStateSearchState, state.search).round
        should_reset &= (counters.tick_count == 0) & (counters.replacement_count == 0)
    fitness = jnp.asarray(state.finalists.fitness).at[RECORD_SLOT].set(-jnp.inf)
    reset_state = replace(
        state,
        search=search.reset_fitness_records(state.search),
        finalists=replace(state.finalists, fitness=fitness),
    )
    return jax.tree.map(
        lambda new, old: old if new is old else jnp.where(should_reset, new, old),
        reset_state,
        state,
    )

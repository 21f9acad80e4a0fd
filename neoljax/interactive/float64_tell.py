"""`generation.tell` for fitness and descriptors in float64.

While a cast to float32 loses nothing significant, they are cast. From the first generation where it
would, the fitness values that the search stores (stagnation records, an archive, a strategy's
best) are held in float64 in the user's units, and are encoded together with each generation's
fitness for the duration of one `tell`.
"""

import math
import re
from dataclasses import replace
from typing import cast

import numpy as np
from jaxtyping import Float

from neoljax.base.errors import UsageError
from neoljax.base.stored_keys import get_leaves_by_key, restore_state
from neoljax.experiment import generation
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.state import GenerationStats, RunState
from neoljax.interactive.fitness_encoding import AffineMap, FitnessCodec, FitnessRange
from neoljax.lifetime.spec import Outcome
from neoljax.search import AbstractSearch
from neoljax.search.quality_diversity.archive import ArchiveSearch, Axis
from neoljax.search.quality_diversity.cma_mae import CMAMAE

# Checkpoint keys of the state arrays that hold fitness values. evosax holds them negated.
_FITNESS_KEY = re.compile(
    r"elites\.fitness|thresholds|(species_)?progress\.record"
    r"|sample_fitness|restarts\.(plateau\.(low|high)|final\.fitness)"
)
_UNNEGATED_KEYS = {"objective_state.front.fitness", "objective_state.novelty.entries.fitness"}
_LOSS_KEY = re.compile(r"sample\.state\.(.*[._])?fitness(_shaped|_best|_elites_sorted)?")
_MIN_RELATIVE_BIN_WIDTH = 2.0**-16


def _is_resolved(axis: Axis, bin_count: int) -> bool:
    """Return whether float32 resolves `bin_count` equal intervals of the range of `axis`."""
    magnitude = max(abs(axis.low), abs(axis.high))
    return (axis.high - axis.low) / bin_count >= max(_MIN_RELATIVE_BIN_WIDTH * magnitude, 1e-30)


def _encode_cvt_descriptors(
    search: ArchiveSearch, descriptors: Float[np.ndarray, "genomes descriptors"]
) -> tuple[ArchiveSearch, np.ndarray]:
    """Scale `descriptors` and their ranges to the unit cube, unless float32 resolves them."""
    bin_count = math.ceil(search.cvt.cells ** (1 / len(search.axes)))
    if all(_is_resolved(axis, bin_count) for axis in search.axes):
        return search, descriptors
    low, high = np.transpose([(axis.low, axis.high) for axis in search.axes])
    cvt = replace(search.cvt, descriptors=search.descriptor_names, low=0.0, high=1.0)
    return replace(search, cvt=cvt), (descriptors - low) / (high - low)


def encode_descriptors(
    experiment: Experiment, descriptors: Float[np.ndarray, "genomes descriptors"]
) -> tuple[Experiment, tuple]:
    """Return an experiment and float32 columns that give the bins of the float64 `descriptors`.

    An axis that float32 does not resolve is replaced by one whose values are bin indices.
    """
    search, columns = experiment.search, []
    if isinstance(search, ArchiveSearch) and search.cvt.cells:
        with np.errstate(over="ignore"):
            search, descriptors = _encode_cvt_descriptors(search, descriptors)
            return replace(experiment, search=search), tuple(descriptors.T.astype(np.float32))
    for axis, values in zip(getattr(search, "axes", ()), descriptors.T, strict=False):
        width = (axis.high - axis.low) / axis.bins
        with np.errstate(over="ignore"):
            if not _is_resolved(axis, axis.bins):
                values = np.floor((values - axis.low) / width) + 0.5
                name = next(name for name in "xyz" if getattr(search, name) is axis)
                search = replace(search, **{name: replace(axis, low=0.0, high=float(axis.bins))})
            columns.append(values.astype(np.float32))
    return replace(experiment, search=search), tuple(columns or descriptors.T.astype(np.float32))


def _select_map(
    search: AbstractSearch, state: RunState, fitness: np.ndarray, previous: AffineMap | None
) -> AffineMap | None:
    """Return the map for this generation, or None if a cast to float32 is accurate enough."""
    if search.fitness_bound_names:
        fitness = np.array([getattr(search, name) for name in search.fitness_bound_names])
    fitness_range = FitnessRange.from_fitness(fitness, minimize=search.minimizes_fitness)
    current = previous or AffineMap()
    if int(state.generation) and not type(state.search).__module__.startswith("neoljax."):
        # A custom state may hold fitness values, which cannot be found and converted.
        if not fitness_range.is_resolved_by(current):
            raise UsageError(
                f"float32 cannot resolve fitness {fitness_range.best!r} with differences of "
                f"{fitness_range.spread:.3g}, at the offset {current.offset!r} and the scale "
                f"{current.scale:.3g} of generation 0. A search with a custom state keeps those. "
                "Subtract a constant from the fitness, or rescale it."
            )
        mapping = current
    else:
        mapping = fitness_range.select_map(current, may_center=not search.depends_on_fitness_offset)
    is_cast = previous is None and mapping == current and fitness_range.permits_rounding(fitness)
    return None if is_cast else mapping


def _get_signs(search: AbstractSearch, leaves: dict) -> dict[str, float]:
    """Return the factor that converts each array of stored values to fitness, by key."""
    sign = -1.0 if search.minimizes_fitness else 1.0
    signs = {key: sign for key in leaves if _FITNESS_KEY.fullmatch(key)}
    signs |= dict.fromkeys(leaves.keys() & _UNNEGATED_KEYS, 1.0)
    return signs | {key: -1.0 for key in leaves if _LOSS_KEY.fullmatch(key)}


def _compute_mean(values: np.ndarray) -> np.float64:
    return np.float64(math.fsum(values / values.size) if values.size else math.nan)


def _decode_stats(
    search: AbstractSearch,
    state: RunState,
    stats: GenerationStats,
    fitness: np.ndarray,
    mapping: AffineMap,
) -> GenerationStats:
    """Return `stats` with its fitness columns in float64, in the user's units."""
    fitness = fitness[np.isfinite(fitness)]
    columns: dict = {
        "best": fitness.min() if search.minimizes_fitness else fitness.max(),
        "mean": _compute_mean(fitness)
        if not search.has_weighted_mean
        else mapping.unmap_values(np.array(stats.mean)),
    }
    if elites := search.get_archive(state.search):
        archived = np.ma.masked_invalid(np.asarray(elites.fitness)).compressed()
        mean = _compute_mean(archived)
        qd_score = np.float64(
            archived.size * (float(mean) - cast(ArchiveSearch, search).least_fitness)
        )
        columns["metrics"] = stats.metrics | {"archive_mean": mean, "qd_score": qd_score}
    return stats._replace(**columns)


def tell_float64(
    experiment: Experiment,
    state: RunState,
    outcome: Outcome,
    fitness: np.ndarray,
    previous_map: AffineMap | None,
) -> tuple[RunState, GenerationStats, AffineMap | None]:
    """Call `generation.tell` with the float64 `fitness` in place of `outcome.fitness`.

    Args:
        previous_map: The map that the previous call returned, or None in the first call.

    Returns:
        The next state, the statistics in the user's units, and the map (None after a plain cast).
    """
    if not np.isfinite(fitness).any():
        raise generation.make_invalid_generation_error(int(state.generation))
    search = experiment.search
    mapping = _select_map(search, state, fitness, previous_map)
    if mapping is None:
        with np.errstate(over="ignore"):  # only under ExponentialWeights, far outside its bounds
            outcome = outcome._replace(fitness=Outcome.from_fitness(fitness).fitness)
        return *generation.tell(experiment, state, outcome), None

    names = ("min_threshold",) if isinstance(search, CMAMAE) else search.fitness_bound_names
    if settings := {name: float(mapping.map_values(getattr(search, name))) for name in names}:
        experiment = replace(experiment, search=search.replace(**settings))
    leaves = get_leaves_by_key(state.search)
    signs = _get_signs(search, leaves)
    stored_fitness = {
        key: sign * np.asarray(leaves[key], np.float64) for key, sign in signs.items()
    }
    codec = FitnessCodec(np.concatenate([fitness, *stored_fitness.values()], axis=None), mapping)
    leaves |= {
        key: signs[key] * codec.encode_values(values) for key, values in stored_fitness.items()
    }
    state = replace(state, search=restore_state(state.search, leaves))
    outcome = outcome._replace(fitness=Outcome.from_fitness(codec.encode_values(fitness)).fitness)

    state, stats = generation.tell(experiment, state, outcome)

    leaves = get_leaves_by_key(state.search)
    leaves |= {
        key: sign * codec.decode_codes(sign * np.asarray(leaves[key]))
        for key, sign in signs.items()
    }
    state = replace(state, search=restore_state(state.search, leaves))
    return state, _decode_stats(search, state, stats, fitness, mapping), mapping

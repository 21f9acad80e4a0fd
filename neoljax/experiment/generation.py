"""The functional API: a run as pure functions that work under `jit`, `scan` and `vmap`.

Examples:
    >>> experiment = Experiment("xor")
    >>> state = init(experiment, seed=0)
    >>> state, stats = tell(experiment, state, ask(state).links.attributes["weight"].sum(-1))
    >>> int(state.generation), int(stats.invalid)
    (1, 0)
"""

import contextlib
import warnings
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.platforms import get_default_platform
from neoljax.base.precision import with_full_precision, with_single_precision
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.executors import registry
from neoljax.executors.base import DeviceSpec, configure_default_reproduction
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.finalists import SLOT_COUNT, Finalists
from neoljax.experiment.identity import compute_identities
from neoljax.experiment.normalized_inputs import reject_requested_normalization
from neoljax.experiment.normalizer import Normalizer
from neoljax.experiment.state import EpisodeKeys, GenerationStats, RunState, SearchSpec
from neoljax.experiment.statistics import compute_stats
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.genome.genes import Genome
from neoljax.lifetime.spec import EpisodeSeeds, Outcome
from neoljax.search.base import ChampionCandidates, SearchState, StepInfo
from neoljax.search.steady_state import rounds


class GenerationResult(NamedTuple):
    """The next state, and the statistics, fitness and diagnostics of the evaluated generation."""

    state: RunState
    stats: GenerationStats
    fitness: Float[Array, "population"]
    info: StepInfo


def validate_seed(seed: object) -> np.uint32:
    """Return `seed` as a `uint32`, or raise `UsageError`."""
    return np.uint32(validate_number("seed", seed, int, 0, 2**32 - 1))


@jax.jit(static_argnames="gene_capacity")
@with_full_precision
def initialize_state(
    search_spec: SearchSpec, seed: Key, *, gene_capacity: tuple[int, int]
) -> RunState:
    """Return the initial state with `gene_capacity` nodes and connections, without validation."""
    search, spec = search_spec.search, search_spec.evaluation_spec
    key = random.fold(seed.astype(jnp.uint32), Stream.RUN)
    # A steady-state search reproduces in kernels under any executor.
    with configure_default_reproduction() if spec else contextlib.nullcontext():
        search_state = search.init(
            random.fold(key, Stream.FIRST), search_spec.schema, gene_capacity
        )
    if spec:
        search_state = rounds.init_steady_state(
            search_spec.steady_state_search, key, spec, search_state
        )
    episode_keys = EpisodeKeys(
        training=random.fold(key, Stream.TRAINING),
        validation=random.fold(key, Stream.VALIDATION),
        test=random.fold(key, Stream.TEST),
    )
    normalizer, genomes = None, search_state.genomes
    if normalizer_spec := search_spec.normalizer_spec:
        generations = search.get_archive_generations(search_state)
        archive_size = None if generations is None else generations.size
        normalizer = Normalizer.init(normalizer_spec, search_spec.schema.spec, archive_size)
        genomes = normalizer.attach_to_genomes(genomes)
    finalists = Finalists.create_empty(genomes)
    return RunState(key, episode_keys, jnp.int32(0), search_state, finalists, normalizer)


@with_single_precision
def init(experiment: Experiment, seed: ArrayLike = 0) -> RunState:
    """Sample the first generation.

    Args:
        experiment: The configuration of the run. It is validated unless it is being traced.
        seed: A scalar integer in `[0, 2**32)`, which may be traced.

    Returns:
        The state of generation 0. Its genome arrays have a fixed capacity: see `needs_growth`.

    Raises:
        UsageError: If `experiment` or `seed` is invalid.
    """
    experiment = validate_experiment(experiment)
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((experiment, seed))):
        compute_identities(experiment)  # discards compiled programs whose user code has changed
    experiment.search.check_new_run()
    with configure_default_reproduction():
        return initialize_state(
            SearchSpec.from_experiment(experiment),
            seed if isinstance(seed, jax.core.Tracer) else validate_seed(seed),
            gene_capacity=choose_initial_capacity(experiment.schema, experiment.search.population),
        )


def ask(state: RunState) -> Genome:
    """Return the genomes to evaluate.

    Args:
        state: The result of `init`, `tell`, `step` or `grow`.

    Returns:
        A batch of padded genomes. The leading axis of each array is the population. With running
        normalization, `global_genes` includes this generation's `normalization.*` arrays.
    """
    return state.attach_normalization(state.search.genomes)


def get_training_seeds(state: RunState) -> EpisodeSeeds:
    """Return the seeds of this generation's training episodes, which all genomes share."""
    lifetime_index = state.search.get_lifetime_index(state.generation)
    return EpisodeSeeds.broadcast_seeds(
        len(ask(state).nodes.id), state.episode_keys.training, lifetime_index
    )


@with_single_precision
def evaluate(experiment: Experiment, state: RunState) -> Outcome:
    """Run one lifetime for each genome of `ask(state)`.

    It uses a generated kernel, and warns if it must fall back to the portable executor.
    It can be traced, except for a Gymnasium task.

    Args:
        experiment: The experiment that `state` belongs to.
        state: The current state.

    Returns:
        The outcome to pass to `tell`. `outcome.fitness` has shape `[population]`.

    Raises:
        UsageError: If the task is an `Interface`, which has no episodes to run.
    """
    spec, genomes = experiment.evaluation_spec, ask(state)
    platform = get_default_platform()
    executor, note = registry.select_traceable_executor(spec, genomes, DeviceSpec(platform))
    if note:
        warnings.warn(note, stacklevel=3)
    return executor.evaluate(spec, genomes, get_training_seeds(state), platform)


def derive_generation_key(state: RunState) -> Key:
    """Return the key from which the search draws in the current generation."""
    return random.fold(state.key, Stream.GENERATION, state.generation)


@with_full_precision
def advance_generation(
    search_spec: SearchSpec, state: RunState, outcome: Outcome
) -> GenerationResult:
    """Write back any learned weights and create the next generation: `tell` without validation."""
    search_state, genomes = state.search, state.search.genomes
    if outcome.learned_weights is not None:
        attributes, is_valid = genomes.links.attributes, jnp.isfinite(outcome.fitness)
        weight = jnp.where(is_valid[:, None], outcome.learned_weights, attributes["weight"])
        connections = replace(genomes.links, attributes=attributes | {"weight": weight})
        search_state = replace(search_state, genomes=replace(genomes, links=connections))
    if search_spec.has_relative_fitness and search_spec.search.champion_source == "recent":
        search_state = search_spec.search.reset_fitness_records(search_state)
    search_state, info = search_spec.search.tell(
        derive_generation_key(state), search_spec.schema, search_state, outcome
    )
    return _record_generation(search_spec, state, outcome, search_state, info)


def run_round(
    search_spec: SearchSpec, state: RunState, *, may_pause: bool
) -> rounds.ActivePopulation:
    """Run the current round of a steady-state search. See `rounds.run_round`."""
    assert search_spec.evaluation_spec
    key = derive_generation_key(state)
    with configure_default_reproduction():
        return rounds.run_round(
            search_spec.steady_state_search,
            key,
            search_spec.evaluation_spec,
            state.search,
            may_pause=may_pause,
        )


def finish_round(
    search_spec: SearchSpec, state: RunState, population: rounds.ActivePopulation
) -> GenerationResult:
    """Record a completed round of a steady-state search as one generation."""
    assert search_spec.evaluation_spec
    search_state, outcome, snapshot = rounds.finish_round(
        search_spec.steady_state_search, search_spec.evaluation_spec, population
    )
    with configure_default_reproduction():
        result = _record_generation(
            search_spec, replace(state, search=search_state), outcome, search_state, snapshot.info
        )
    invalid_count = result.stats.invalid - (~snapshot.is_evaluated).sum()
    return result._replace(stats=result.stats._replace(invalid=invalid_count))


def _record_generation(
    search_spec: SearchSpec,
    state: RunState,
    outcome: Outcome,
    next_search_state: SearchState,
    info: StepInfo,
) -> GenerationResult:
    """Update the finalists, and return the next generation's state with this one's statistics."""
    search, genomes, generation = search_spec.search, ask(state), state.generation
    finalists = state.finalists.add_generation(genomes, outcome.fitness, generation)
    stats = compute_stats(search_spec, state.search, outcome, info)
    if search_spec.has_exam and (index := info.exam_candidate_index) is not None:
        finalists = finalists.insert_first_candidate(
            genomes[index], outcome.fitness[index], generation
        )
    normalizer = state.normalizer
    if normalizer and (archived := search.get_archive_generations(next_search_state)) is not None:
        normalizer = normalizer.record_elites(archived >= generation)
    state = replace(state, search=next_search_state, normalizer=normalizer)
    if search.champion_source != "recent":
        finalists = finalists.replace_candidates(*_get_candidates(search_spec, state, stats.mean))
    if normalizer and search_spec.normalizer_spec and outcome.input_sums:
        normalizer = normalizer.add_generation(
            search_spec.normalizer_spec, outcome.input_sums, outcome.fitness
        )
    state = replace(state, generation=generation + 1, finalists=finalists, normalizer=normalizer)
    return GenerationResult(state, stats, outcome.fitness, info)


def _get_candidates(
    search_spec: SearchSpec, state: RunState, mean_fitness: Array
) -> ChampionCandidates:
    """Return the search's champion candidates, with the normalization that each was scored with."""
    search = search_spec.search
    genomes, fitness, generation = search.get_champion_candidates(
        search_spec.schema, state.search, mean_fitness, state.generation, SLOT_COUNT - 1
    )
    archive = search.get_archive(state.search)
    if state.normalizer and archive:
        genomes = state.normalizer.attach_to_elites(genomes, generation, archive)
    else:
        genomes = state.attach_normalization(genomes)
    return ChampionCandidates(genomes, fitness, generation)


@jax.jit
def _advance_generation_jit(
    search_spec: SearchSpec, state: RunState, outcome: Outcome
) -> tuple[RunState, GenerationStats]:
    return advance_generation(search_spec, state, outcome)[:2]


@jax.jit
def _run_complete_round(
    search_spec: SearchSpec, state: RunState
) -> tuple[RunState, GenerationStats]:
    return finish_round(search_spec, state, run_round(search_spec, state, may_pause=False))[:2]


def check_generational(experiment: Experiment) -> None:
    """Raise `UsageError` for a steady-state search, which cannot be told a generation's fitness."""
    if experiment.search.is_steady_state:
        raise UsageError(
            f"search={experiment.settings['search']} is steady-state, and has no generations to "
            "score. Use nj.evolve, nj.step or nj.Team."
        )


def make_invalid_generation_error(generation: int) -> UsageError:
    """Return the error for a generation in which no fitness is finite."""
    return UsageError(
        f"No genome has a finite fitness in generation {generation}. Look for NaN or infinity in "
        "the task's observations and rewards, or use bounded activations and a lower rule.rate."
    )


@with_single_precision
def tell(
    experiment: Experiment, state: RunState, fitness: ArrayLike | Outcome
) -> tuple[RunState, GenerationStats]:
    """Create the next generation from the fitness of the genomes of `ask(state)`.

    Args:
        experiment: The experiment that `state` belongs to.
        state: The current state.
        fitness: An array of shape `[population]`, or the result of `evaluate`. Higher is better,
            unless `search.minimise` is set. A value that is not finite ranks last, and is counted
            in `stats.invalid`. Only the result of `evaluate` updates the running normalization.

    Returns:
        The next state, and the statistics of the generation that was scored.

    Raises:
        UsageError: If the search is steady-state, if `fitness` has the wrong shape, if it is
            not traced and has no finite value, or if it is an array although
            `genome.normalize_inputs` is `unbounded` or `all`.
    """
    check_generational(experiment)
    outcome = fitness if isinstance(fitness, Outcome) else Outcome.from_fitness(fitness)
    if state.normalizer and not outcome.input_sums:
        reject_requested_normalization(
            experiment, "`tell` received only a fitness, and not the result of `evaluate`"
        )
    if outcome.fitness.shape != (experiment.search.population,):
        raise UsageError(
            f"fitness has shape {outcome.fitness.shape}, but there are "
            f"{experiment.search.population} genomes. Pass one number for each genome."
        )
    if (
        not isinstance(outcome.fitness, jax.core.Tracer)
        and not np.isfinite(np.asarray(outcome.fitness)).any()
    ):
        raise make_invalid_generation_error(int(state.generation))
    with configure_default_reproduction():
        return _advance_generation_jit(SearchSpec.from_experiment(experiment), state, outcome)


@with_single_precision
def step(experiment: Experiment, state: RunState) -> tuple[RunState, GenerationStats]:
    """Run one generation: `evaluate` and then `tell`, or one round of a steady-state search.

    Args:
        experiment: The experiment that `state` belongs to.
        state: The current state.

    Returns:
        The next state, and the statistics of the generation that was scored.

    Raises:
        UsageError: If the task is an `Interface`, or if `tell` finds no finite fitness.
    """
    if experiment.search.is_steady_state:
        registry.check_scorable(experiment.task)
        return _run_complete_round(SearchSpec.from_experiment(experiment), state)
    return tell(experiment, state, evaluate(experiment, state))

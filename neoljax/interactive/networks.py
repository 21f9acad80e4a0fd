"""Loading and evaluation of a single network."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neoljax.agents.normalization import read_normalization
from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.precision import with_single_precision
from neoljax.base.spaces import Box
from neoljax.base.streams import Stream
from neoljax.executors import registry
from neoljax.experiment.ancestry import get_inherited_settings
from neoljax.experiment.generation import validate_seed
from neoljax.experiment.identity import compute_identities
from neoljax.experiment.individual import Individual
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_capacity
from neoljax.genome.genes import Genome
from neoljax.genome.validation import validate_genome_dict
from neoljax.interactive.candidates import Candidate
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, Outcome
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.runner.api import load
from neoljax.storage.networks.documents import read_network

MAX_LIFETIMES = 10**6


def select_run[T](source: T | Sweep, run: object = None) -> T | Run:
    """Return run `run` of a sweep, by default the best in validation, or any other `source`."""
    if not isinstance(source, Sweep):
        if run is not None:
            raise UsageError(f"run={run!r} is not allowed. Only a sweep has runs to select from.")
        return source
    if run is None:
        return max(source.runs, key=lambda x: np.nan_to_num(x.validation_fitness, nan=-np.inf))
    return source.runs[validate_number("run", run, int, 0, len(source.runs) - 1)]


def resolve_network(source: object, run: object = None) -> Individual:
    """Return the network of an individual or a candidate, or the champion of a run or a sweep."""
    if isinstance(source := select_run(source, run), Run):
        if source.champion is None:
            raise UsageError("The run has no champion yet. Resume it first.")
        return source.champion
    network = source.individual if isinstance(source, Candidate) else source
    if isinstance(network, Genome):
        raise UsageError(
            "Expected a network, not a Genome. Convert it with "
            "nj.decode_genome(experiment, genome)."
        )
    if not isinstance(network, Individual):
        raise UsageError(f"Expected a network, such as run.champion, not {source!r:.80}.")
    return network


def load_network(
    path: str | os.PathLike, *, run: int | None = None, parts: Sequence[object] = ()
) -> Individual:
    """Read a network from a neoljax or neat-python JSON file, or the champion of a run directory.

    Args:
        path: The file or the directory.
        run: For a sweep, a row index of its table. By default, the best run in validation.
        parts: The custom rule, if the network has one. It runs and exports without a custom task.

    Returns:
        The network.

    Raises:
        UsageError: If `path` holds no valid network, or `run` is not a run of a sweep.
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        return resolve_network(read_network(path, parts), run)
    network, champion_path = resolve_network(load(path, parts=parts), run), path / "champion.json"
    # That file also stores the task's spaces, so it does not need the task's code.
    return (
        read_network(champion_path, parts)
        if network.cell.missing_component_error and champion_path.exists()
        else network
    )


def build_evaluation_spec(network: Individual, task: object) -> EvaluationSpec:
    """Return the spec that evaluates `network` on `task`, or on its training task if None.

    The scaling of observations and actions is kept, so the network computes the same function.
    """
    source = network.cell.get_unchanged_experiment()
    source_spec = dataclasses.replace(source.evaluation_spec, descriptors=())
    if task is None:
        compute_identities(source)  # which discards stale programs
        return source_spec
    settings = {"task": task, "search": "neat", "genome.normalize_inputs": "off"}
    target = validate_experiment(source.with_settings(settings | get_inherited_settings(network)))
    read_normalization(network.genome, target.task.observations.size)  # raises at another size
    validate_genome_dict(network.genome, target.schema)
    compute_identities(target)
    sizes = [(x.task.observations.size, x.task.actions.size) for x in (source, target)]
    if sizes[0] != sizes[1]:  # a CPPN generates a network of any size
        return target.evaluation_spec
    target = dataclasses.replace(target, task=target.task.align_with_codec(source.task.codec))
    actions = source_spec.decoder.actions
    if target.task.accepts_logits or actions == Box.create_unbounded(actions.size):
        actions = target.task.actions  # the outputs are logits or unscaled
    elif type(actions) is not type(target.task.actions):
        raise UsageError(
            f"The network's actions are {actions}, but the task's are {target.task.actions}."
        )
    return EvaluationSpec(
        dataclasses.replace(source_spec.decoder, actions=actions), target.evaluation_spec.lifetime
    )


def create_scoring_seeds(seed: int, lifetime_indices: np.ndarray) -> EpisodeSeeds:
    """Return a lane for each of `lifetime_indices`, with episodes that no run has used."""
    key = np.asarray(random.fold(validate_seed(seed), Stream.SCORE))
    return EpisodeSeeds.broadcast_seeds(len(lifetime_indices), key, lifetime_indices)


@with_single_precision
def evaluate_lifetimes(
    network: object, task: object = None, *, lifetimes: int = 100, seed: int = 0
) -> Outcome:
    """Evaluate as `score` does, and return the whole outcome of each lifetime."""
    network = resolve_network(network)
    count = validate_number("lifetimes", lifetimes, int, 1, MAX_LIFETIMES)
    spec = build_evaluation_spec(network, task)
    seeds = create_scoring_seeds(seed, np.arange(count))
    genome = network.to_arrays()
    capacity = choose_capacity(spec.decoder.schema, genome.capacity, (0, 0))  # shares programs
    return registry.evaluate_once(spec, genome.resize(capacity)[None][np.zeros(count, int)], seeds)


def score(
    network: object, task: object = None, *, lifetimes: int = 100, seed: int = 0
) -> np.ndarray:
    """Evaluate a network on new lifetimes.

    Args:
        network: An `Individual`, a candidate of a `Population`, or a run or a sweep, whose
            champion is used.
        task: A task or its name, with the same numbers of observations and actions unless the
            network is a CPPN. By default, the task that the network evolved on.
        lifetimes: The number of lifetimes, up to 1,000,000.
        seed: The random seed of the episodes.

    Returns:
        The fitness of each lifetime, of shape `(lifetimes,)`.

    Raises:
        UsageError: If the network does not fit `task`, or the code of its rule has changed.
    """
    return np.asarray(evaluate_lifetimes(network, task, lifetimes=lifetimes, seed=seed).fitness)

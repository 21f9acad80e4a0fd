"""Matches between given networks, in a task whose agents share an environment."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from neoljax.agents.normalization import select_normalization_genes
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.precision import with_single_precision
from neoljax.base.typing import Settings
from neoljax.executors import registry
from neoljax.experiment.ancestry import get_inherited_settings
from neoljax.experiment.individual import Individual
from neoljax.genome.capacity import choose_capacity
from neoljax.genome.genes import Genome
from neoljax.interactive.networks import (
    MAX_LIFETIMES,
    build_evaluation_spec,
    create_scoring_seeds,
    resolve_network,
)
from neoljax.lifetime.spec import EvaluationSpec


def stack_genomes(individuals: Sequence[Individual], spec: EvaluationSpec) -> Genome:
    """Return the genomes of `individuals` as one batch, for evaluation with `spec`."""
    genomes = [individual.to_arrays() for individual in individuals]
    required_capacity = tuple(np.max([genome.capacity for genome in genomes], 0).tolist())
    capacity = choose_capacity(spec.decoder.schema, required_capacity, (0, 0))
    return jax.tree.map(lambda *x: np.stack(x), *(genome.resize(capacity) for genome in genomes))


def _get_expression_settings(network: Individual) -> Settings:
    """Return the settings that all lanes of a block share, and that affect a network's outputs."""
    prefixes = "rule", "encoding", "frozen", "genome.activations", "genome.aggregations"
    has_normalization = bool(select_normalization_genes(network.genome.get("shared", {})))
    return (
        {key: x for key, x in network.cell.settings.items() if key.startswith(prefixes)}
        | get_inherited_settings(network)
        | {"genome.normalize_inputs": "on" if has_normalization else "off"}
    )


def resolve_players(networks: Sequence[object]) -> list[Individual]:
    """Return one network for each agent of the first network's task.

    Raises:
        UsageError: If their number is wrong, or if one program cannot express them all.
    """
    if not isinstance(networks, list | tuple) or not networks:
        raise UsageError(f"networks must be a list of one for each agent, not {networks!r:.80}.")
    first, *others = players = [resolve_network(network) for network in networks]
    if (agent_count := first.cell.require_experiment().task.agents_per_env) != len(players):
        raise UsageError(
            f"networks has {len(players)} entries, but task={first.cell.settings['task']} has "
            f"agents_per_env={agent_count}. Pass one for each agent of a MultiAgentTask."
        )
    expected = _get_expression_settings(first)
    for index, player in enumerate(others, 1):
        actual = _get_expression_settings(player)
        for key in (key for key in expected | actual if expected.get(key) != actual.get(key)):
            raise UsageError(
                f"networks[0] has {key}={expected.get(key)}, but networks[{index}] has "
                f"{key}={actual.get(key)}. Use networks that evolved with the same value."
            )
    return players


@with_single_precision
def score_match(networks: Sequence[object], *, lifetimes: int = 100, seed: int = 0) -> np.ndarray:
    """Evaluate networks against each other, on the task that the first one evolved on.

    Args:
        networks: One for each agent, in the order of the task's agent axis. Each is as for `score`.
        lifetimes: The number of matches.
        seed: The random seed of the episodes.

    Returns:
        The fitness of each network in each match, of shape `(lifetimes, agents)`.

    Raises:
        UsageError: If the task has another number of agents, or if the networks differ in a
            setting of the rule, the encoding or the nodes.
    """
    players = resolve_players(networks)
    count = validate_number("lifetimes", lifetimes, int, 1, MAX_LIFETIMES // len(players))
    spec = build_evaluation_spec(players[0], None)
    spec = dataclasses.replace(
        spec, lifetime=dataclasses.replace(spec.lifetime, keeps_lane_order=True)
    )
    match_indices, seats = np.divmod(np.arange(count * len(players)), len(players))
    genomes, seeds = stack_genomes(players, spec)[seats], create_scoring_seeds(seed, match_indices)
    return np.asarray(registry.evaluate_once(spec, genomes, seeds).fitness).reshape(count, -1)

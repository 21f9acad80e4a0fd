"""Converts a genome of the functional API to an `Individual`."""

import math

import jax
import numpy as np

from neoljax.agents.normalization import (
    detach_normalization,
    read_ancestor_normalization,
    read_normalization,
)
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.experiment.normalized_inputs import select_normalized_inputs
from neoljax.experiment.plan import Cell
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.attributes import ChoiceAttribute
from neoljax.genome.genes import Genome
from neoljax.genome.serialization import serialize_genome
from neoljax.genome.spec import GenomeSchema
from neoljax.genome.validation import validate_genome_dict


def _check_single_genome(genome: object) -> None:
    """Raise `UsageError` unless `genome` is one `Genome` with concrete arrays."""
    if not isinstance(genome, Genome):
        raise UsageError(
            f"genome must be one genome, such as nj.ask(state)[index], not {genome!r:.80}."
        )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(genome)):
        raise UsageError(
            "genome is traced. Return it from jit, scan or vmap, and then call nj.decode_genome."
        )
    if batch_shape := genome.nodes.id.shape[:-1]:
        raise UsageError(
            f"genome is a batch of shape {batch_shape}. Select one genome with "
            f"genome[{', '.join(['index'] * len(batch_shape))}]."
        )


def _check_genes(genome: Genome, schema: GenomeSchema) -> None:
    """Raise `UsageError` unless `genome` has exactly the attributes that `schema` declares."""
    for scope, actual, expected in (
        ("node", genome.nodes.attributes, schema.node_attributes),
        ("connection", genome.links.attributes, schema.connection_attributes),
        ("global", genome.global_genes, schema.get_gene_specs("genome")),
    ):
        if actual.keys() != expected.keys():
            raise UsageError(
                f"Its {scope} genes are {sorted(actual)}, but the experiment's are "
                f"{sorted(expected)}."
            )
    for name, attribute in schema.node_attributes.items():
        if not isinstance(attribute, ChoiceAttribute):
            continue
        if (index := np.max(genome.nodes.attributes[name])) >= attribute.option_count:
            raise UsageError(
                f"A node has {name} index {index}, but genome.{name}s has "
                f"{attribute.option_count} entries."
            )


def _check_normalization(experiment: Experiment, *, has_normalization: bool) -> None:
    """Raise `UsageError` unless a genome has a normalization exactly when `ask` attaches one."""
    setting = f"genome.normalize_inputs={experiment.genome.normalize_inputs}"
    if select_normalized_inputs(experiment):
        if not has_normalization:
            raise UsageError(
                f"It has no input normalization, which {setting} needs on this task. "
                "nj.ask(state) attaches that, and state.search.genomes does not."
            )
    elif has_normalization and not read_ancestor_normalization(
        experiment.genome.ancestor, experiment.task.observations.size
    ):
        raise UsageError(f"It has an input normalization, which {setting} omits on this task.")


@with_single_precision
def decode_genome(experiment: Experiment, genome: Genome) -> Individual:
    """Convert a genome from an `ask` and `tell` loop to a network that can be scored or exported.

    The network keeps the input normalization of the generation in which `ask` returned the genome.
    A genome does not name its task, so one from another experiment is accepted if its genes fit.

    Args:
        experiment: The experiment that the genome evolved in.
        genome: One genome, such as `ask(state)[index]`.

    Returns:
        The network, with `generation` 0 and a `fitness` of NaN: a genome stores neither.

    Raises:
        UsageError: If `genome` is a batch, is traced, or does not fit `experiment`.

    Examples:
        >>> from neoljax import ask, init
        >>> experiment = Experiment("xor")
        >>> decode_genome(experiment, ask(init(experiment))[0]).links
        2
    """
    experiment = validate_experiment(experiment)
    _check_single_genome(genome)
    genome, schema = jax.device_get(genome), experiment.schema
    genes, normalization = detach_normalization(genome)
    try:
        _check_genes(genes, schema)
        _check_normalization(experiment, has_normalization=normalization is not None)
        genome_dict = serialize_genome(genome, schema)
        read_normalization(genome_dict, experiment.task.observations.size)
        validate_genome_dict(genome_dict, schema)
    except UsageError as error:
        raise UsageError(
            f"genome does not fit experiment={experiment!r:.200}. {error} Pass a genome of "
            "nj.ask(state), and the experiment that state was created with."
        ) from None
    return Individual(Cell.from_experiment(experiment), genome_dict, 0, math.nan)

"""Transfers an evolved network to another experiment, to score it or to seed a population."""

import json

from neoljax.base.fields import get_setting_values
from neoljax.base.typing import Settings
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.genome.validation import validate_genome_dict

# The fields of `GenomeSpec` that change the function that a genome encodes.
_INHERITED_FIELDS = (
    *("bias_input", "scale_inputs", "squash_outputs", "preactivation_limit", "scaled_activations"),
    *("action_mapping", "recurrent"),
)


def get_inherited_settings(network: Individual) -> Settings:
    """Return the settings that `network` needs to compute the same function on another task."""
    experiment = network.cell.require_experiment()
    spec = experiment.schema.spec
    settings = {f"genome.{name}": getattr(spec, name) for name in _INHERITED_FIELDS}
    if spec.continuous_time:
        settings |= {"genome.continuous_time": True, "genome.time_step": spec.time_step}
    if not experiment.task.observations.needs_normalization:
        settings["genome.scale_inputs"] = False  # it evolved on unscaled observations
    return settings


def starting_from(experiment: Experiment, network: Individual) -> Experiment:
    """Return `experiment` with a first generation of `network` and copies with mutated values.

    The result takes the network's recurrence and its input and output settings, and gains any
    activation or aggregation that the network uses. A continuous-time network also sets
    `genome.time_step`, and `genome.time_constant.*` unless `experiment` has continuous-time nodes
    too. Node and connection genes that the experiment needs and the network lacks start at their
    mean.

    Args:
        experiment: The experiment to seed. Its task must have the network's input and output sizes.
        network: The ancestor, such as `run.champion` or the result of `nj.load_network`.

    Returns:
        A copy of `experiment` with `genome.ancestor` set.

    Raises:
        UsageError: If the network's genome is not valid in `experiment`.
    """
    nodes, settings = network.genome["nodes"], get_inherited_settings(network)
    for attribute in ("activation", "aggregation"):
        names = getattr(experiment.schema.spec, f"{attribute}s")
        settings[f"genome.{attribute}s"] = (*names, *(node[attribute] for node in nodes))
    source_spec = network.cell.require_experiment().genome
    if experiment.genome.continuous_time:
        settings["genome.recurrent"] = True
    elif source_spec.continuous_time:  # its mutation settings are in the unit of its time step
        settings |= get_setting_values(source_spec.time_constant, "genome.time_constant.")
    experiment = experiment.with_settings(settings)
    schema, ancestor = experiment.schema, dict(network.genome)
    for owner, key in (("link", "connections"), ("node", "nodes")):
        defaults = {name: float(gene.mean) for name, gene in schema.get_gene_specs(owner).items()}
        if owner == "node" and schema.modulatory_probability is not None:
            defaults["modulatory"] = False
        ancestor[key] = [defaults | gene for gene in ancestor[key]]
    validate_genome_dict(ancestor, schema, is_ancestor=True)
    return experiment.with_settings({"genome.ancestor": json.dumps(ancestor)})

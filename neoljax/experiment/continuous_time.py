"""Validation of the settings of continuous-time nodes."""

from neoljax.base.errors import UsageError
from neoljax.base.fields import get_setting_values
from neoljax.encodings.base import create_direct_only_error
from neoljax.experiment.experiment import Experiment
from neoljax.genome.attributes import Gene
from neoljax.genome.spec import GenomeSpec

_DEFAULTS = {
    "genome.time_step": GenomeSpec.time_step,
    **get_setting_values(GenomeSpec.time_constant, "genome.time_constant."),
}


def _reject_unused_settings(spec: GenomeSpec) -> None:
    settings = get_setting_values(spec.time_constant, "genome.time_constant.")
    for key, value in {"genome.time_step": spec.time_step, **settings}.items():
        if value != _DEFAULTS[key]:
            raise UsageError(
                f"{key}={value} has no effect without genome.continuous_time. Set "
                f"genome.continuous_time=true, or omit {key}."
            )


def check_continuous_time(experiment: Experiment) -> None:
    """Raise `UsageError` if `experiment` cannot have the continuous-time nodes that it selects.

    An explicit `genome.continuous_time=false` accepts the other settings, so that a grid can have
    both values.
    """
    spec, gene = experiment.genome, experiment.genome.time_constant
    if spec.continuous_time is None:
        _reject_unused_settings(spec)
    if not spec.continuous_time:
        return
    if not experiment.encoding.supports_continuous_time:
        description = f"encoding={experiment.settings['encoding']}"
        raise create_direct_only_error("genome.continuous_time", True, description)
    if spec.recurrent is False:
        raise UsageError(
            "genome.continuous_time=true needs a recurrent network, but genome.recurrent=false. "
            "Set genome.recurrent=true, or omit it."
        )
    if type(gene) is not Gene or gene.per != "node":
        raise UsageError(f'genome.time_constant must be an nj.Gene with per="node", not {gene!r}.')
    if gene.low <= 0:
        raise UsageError(f"genome.time_constant.low must be above 0, not {gene.low}.")
    if "time_constant" in experiment.rule.gene_specs:
        raise UsageError(
            f"rule={experiment.settings['rule']} has a gene named time_constant, which "
            "genome.continuous_time=true reserves for the nodes. Rename the rule's gene."
        )

"""Validation of a rule before compilation."""

import jax
from jaxtyping import Array

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.tracing import check_elementwise
from neoljax.genome.genes import BUILT_IN_ATTRIBUTES
from neoljax.rules.base import Rule, Synapse

_RESERVED_GENE_NAMES = frozenset(
    {
        *BUILT_IN_ATTRIBUTES,
        "present",
        "active",
        "trace",
        "modulation",
        "slot",
        "from",
        "to",
        "innovation",
        "id",
    }
)
_GENE_SCOPES = ("link", "node", "genome")


def apply_initial_update(rule: Rule, value: Array) -> tuple[Array, Array]:
    """Initialize a weight and update it once, with `value` in every field of the synapse."""
    genes = dict.fromkeys(rule.gene_specs, value)
    weight = rule.newborn(value, value, genes)
    return rule.update(
        Synapse(weight, value, value, value, value, genes, rule.compute_modulation(value))
    )


def check_rule(rule: Rule) -> None:
    """Raise `UsageError` unless the rule maps each synapse to a weight and a trace."""
    rule_name = type(rule).__name__
    for gene_name, gene in rule.gene_specs.items():
        if gene.per not in _GENE_SCOPES:
            raise make_unknown_name_error(f"owner of the gene {gene_name},", gene.per, _GENE_SCOPES)
        if gene_name in _RESERVED_GENE_NAMES:
            raise UsageError(
                f"{rule_name} has a gene called {gene_name!r}, which is a reserved name. Rename it."
            )

    def apply_update(value: Array) -> tuple[Array, Array]:
        # Numeric settings are traced in a run, so an `if` on one must fail here too.
        return jax.jit(apply_initial_update)(rule, value)

    check_elementwise(f"{rule_name}.update", apply_update, result_names=("weight", "trace"))

"""Structural plasticity: connections are added and removed within a lifetime."""

from dataclasses import replace
from typing import ClassVar

from flax import struct
from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, subcomponent
from neoljax.base.spaces import Box, Discrete
from neoljax.genome.attributes import Gene
from neoljax.rules.abcd import ABCD
from neoljax.rules.base import Rule, Synapse
from neoljax.rules.features import Feature

_REWIRING_GENES = ("averaging", "interval", "prune_below", "grow_above", "new_weight")


def _declare_global_gene(mean: float, low: float, high: float, mutate_power: float) -> Gene:
    return subcomponent(
        Gene(
            mean,
            0.0,
            low,
            high,
            mutate_rate=0.2,
            mutate_power=mutate_power,
            replace_rate=0.0,
            per="genome",
        )
    )


class Structural(ABCD):
    """ABCD with rewiring, by the correlation between the activities of two nodes.

    At intervals it prunes weakly correlated connections and adds the most correlated missing one.
    """

    keeps_trace: ClassVar[bool] = True
    needs_recurrence: ClassVar[bool] = True
    required_features: ClassVar[frozenset[Feature]] = frozenset({Feature.REWIRING})

    rate: float = number(0.01, "Multiplies `gain`; at 0 weights change only by rewiring.")
    spare_links: int = number(16, "Grown links that a network may have at once.", low=0)
    prune_inherited: bool = fixed(False, "Links whose `prunable` gene is above 0 may be pruned.")
    averaging: Gene = _declare_global_gene(0.02, 0.0, 1.0, 0.01)
    interval: Gene = _declare_global_gene(50.0, 1.0, 1000.0, 5.0)
    prune_below: Gene = _declare_global_gene(0.3, 0.0, 1.0, 0.05)
    grow_above: Gene = _declare_global_gene(0.6, 0.0, 1.0, 0.05)
    new_weight: Gene = _declare_global_gene(1.0, -10.0, 10.0, 0.3)
    prunable: Gene = subcomponent(replace(ABCD.plastic, split_value=None))
    is_pruning_enabled: bool = struct.field(pytree_node=False, default=True)

    @property
    def gene_specs(self) -> dict[str, Gene]:
        names = (*_REWIRING_GENES, *["prunable"] * self.prune_inherited)
        return super().gene_specs | {name: getattr(self, name) for name in names}

    def validate_network(self, actions: Box | Discrete, *, is_recurrent: bool) -> None:
        if not (is_recurrent and self.shared and not self.flagged):
            raise UsageError(
                "A grown link may close a cycle and has no genes, so this rule needs "
                "genome.recurrent=true, rule.shared=true and rule.flagged=false. Got "
                f"{is_recurrent}, {self.shared} and {self.flagged}."
            )

    def freeze_weights(self) -> Rule:
        # `prune_inherited` adds a gene, which the genome must keep.
        return Rule.freeze_weights(replace(self, spare_links=0, is_pruning_enabled=False))

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        product, trace = synapse.pre * synapse.post, synapse.trace
        return super().update(synapse)[0], trace + synapse.genes["averaging"] * (product - trace)

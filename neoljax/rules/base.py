"""The interface of plasticity rules."""

import functools
from typing import ClassVar, NamedTuple

from jaxtyping import Array, ArrayLike

from neoljax.base.component import Component
from neoljax.base.spaces import Box, Discrete
from neoljax.genome.attributes import Gene
from neoljax.rules.features import Feature


class Synapse(NamedTuple):
    """The inputs of a rule for one connection at one step.

    The fields hold many connections of many networks at once, and broadcast against one another.

    Attributes:
        weight: The weight that this step used.
        trace: The trace that `update` last returned; 0 at the start of an episode.
        pre: The source node's value, as used in this step's sum.
        post: The target node's new value.
        reward: The previous step's reward; 0 at the start of an episode.
        genes: The rule's genes by name: the connection's, its target node's or the genome's.
        modulation: `Rule.compute_modulation` of the target's modulatory input, or 1.
    """

    weight: Array
    trace: Array
    pre: Array
    post: Array
    reward: Array
    genes: dict[str, Array]
    modulation: ArrayLike = 1.0


class Rule(Component):
    """The base class of local learning rules. Subclass it and define `update`.

    Fields are settings, and `Gene` fields are evolved. The agent applies the rule only to the
    live connections of running lanes.

    Attributes:
        keeps_trace: Whether `update` reads `trace`. A rule without a trace runs faster.
        draws_weights: Whether `newborn` computes the initial weights.
        keeps_state_between_episodes: Whether learning carries over between a lifetime's episodes
            even without write-back.
        is_plastic: Whether the rule can change a weight.
        needs_recurrence: Whether networks are recurrent by default.
        required_features: The features that the encoding must list in `supported_features`.
        metric_names: The columns that the rule's agent adds to the history.
    """

    keeps_trace: ClassVar[bool] = True
    draws_weights: ClassVar[bool] = False
    keeps_state_between_episodes: ClassVar[bool] = False
    is_plastic: ClassVar[bool] = True
    needs_recurrence: ClassVar[bool] = False
    required_features: ClassVar[frozenset[Feature]] = frozenset()
    metric_names: ClassVar[tuple[str, ...]] = ()

    @property
    def gene_specs(self) -> dict[str, Gene]:
        """The genes that the rule adds: by default, its fields that are a `Gene`."""
        return {name: gene for name, gene in vars(self).items() if isinstance(gene, Gene)}

    @property
    def modulatory_probability(self) -> float | None:
        """The probability that a new hidden node is modulatory, or None if no node can be."""
        return None

    @property
    def replay_capacity(self) -> int:
        """The number of transitions that each agent stores for replay."""
        return 0

    def validate_network(self, actions: Box | Discrete, *, is_recurrent: bool) -> None:
        """Check that the rule can train a network.

        Args:
            actions: The task's action space.
            is_recurrent: Whether the network may have cycles.

        Raises:
            UsageError: If the rule's settings do not suit such a network.
        """

    def prepare_for_agent(self) -> "Rule":
        """Return the rule that agents run: by default, this one."""
        return self

    def freeze_weights(self) -> "Rule":
        """Return a rule with the same genes and initial weights that changes no weight."""
        return _create_frozen_class(type(self))(**vars(self))  # type: ignore[arg-type]

    def compute_modulation(self, modulatory_input: Array) -> Array:
        """Map the sum of a node's modulatory inputs to `Synapse.modulation`, elementwise."""
        return modulatory_input

    def newborn(self, weight: Array, chance: Array, genes: dict[str, Array]) -> Array:
        """Compute initial weights, elementwise. It takes effect only if `draws_weights` is True.

        Args:
            weight: The inherited weights.
            chance: An independent sample from (0, 1) for each connection.
            genes: The rule's genes by name, as in `Synapse.genes`.

        Returns:
            The initial weights, with the shape of `weight`.
        """
        return weight

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        """Apply one step of learning. It must use elementwise JAX operations only.

        Args:
            synapse: The state of the connections. Its arrays broadcast against one another.

        Returns:
            The next weight and the next trace, each broadcastable to the shape of `synapse.weight`.
        """
        raise NotImplementedError


class Static(Rule):
    """No learning: weights keep their inherited values."""

    is_plastic: ClassVar[bool] = False

    def update(self, synapse: Synapse) -> tuple[Array, Array]:
        return synapse.weight, synapse.trace


@functools.cache
def _create_frozen_class(rule_class: type[Rule]) -> type[Rule]:
    return type(rule_class.__name__, (rule_class,), {"update": Static.update})

"""Plasticity rules: the changes to a network within a lifetime."""

from neoljax.base.registry import get_registry_entry, get_stored_class_name
from neoljax.rules.abcd import ABCD, Modulated, PlainHebb
from neoljax.rules.base import Rule, Static, Synapse
from neoljax.rules.bounded import Bounded
from neoljax.rules.dopamine import Dopamine
from neoljax.rules.gradient import ProjectedGradient
from neoljax.rules.iterated import Iterated
from neoljax.rules.q_learning import DQN, PHA, QLearning
from neoljax.rules.reward_modulated import BCM, Hebb, Oja
from neoljax.rules.structural import Structural

RULES: dict[str, type[Rule]] = {
    "none": Static,
    "hebb": Hebb,
    "oja": Oja,
    "bcm": BCM,
    "plain-hebb": PlainHebb,
    "abcd": ABCD,
    "modulated": Modulated,
    "bounded": Bounded,
    "structural": Structural,
    "dopamine": Dopamine,
    "iterated": Iterated,
    "pha": PHA,
    "dqn": DQN,
    "gradient": ProjectedGradient,
}
"""The class of each built-in rule, by name."""


def create_rule(name: str) -> Rule:
    """Create a built-in rule with its default settings.

    Args:
        name: A key of `RULES`, in any case.

    Raises:
        UsageError: If no built-in rule has this name.
    """
    return get_registry_entry("rule", name, RULES, "module:object")()


def get_rule_name(rule: Rule) -> str:
    """Return the name that files store for `rule`: its key in `RULES`, or `module:class`."""
    return get_stored_class_name(rule, RULES)


__all__ = [
    "ABCD",
    "BCM",
    "DQN",
    "PHA",
    "RULES",
    "Bounded",
    "Dopamine",
    "Hebb",
    "Iterated",
    "Modulated",
    "Oja",
    "PlainHebb",
    "ProjectedGradient",
    "QLearning",
    "Rule",
    "Static",
    "Structural",
    "Synapse",
    "create_rule",
    "get_rule_name",
]

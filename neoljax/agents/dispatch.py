"""Selects the agent class for a rule. This is the only dispatch on the type of a rule."""

import pkgutil
from collections.abc import Callable

from neoljax.agents.base import Agent
from neoljax.rules import DQN, PHA, Iterated, ProjectedGradient, Rule, Structural

# Import paths, because flax.linen and optax are slow to import.
_AGENT_CLASSES: dict[type[Rule], str] = {
    Rule: "network_agent:NetworkAgent",
    Structural: "rewiring:RewiringAgent",
    ProjectedGradient: "gradient_agent:GradientAgent",
    Iterated: "iterated_agent:IteratedAgent",
    DQN: "dqn:DQNAgent",
    PHA: "pha:PHAAgent",
}


def get_agent_class(rule: Rule) -> Callable[..., Agent]:
    """Return the class of agent that runs `rule` on a `Network`, by its nearest listed base."""
    path = next(_AGENT_CLASSES[base] for base in type(rule).__mro__ if base in _AGENT_CLASSES)
    return pkgutil.resolve_name(f"neoljax.agents.{path}")

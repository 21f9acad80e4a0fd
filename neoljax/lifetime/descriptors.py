"""Descriptors: the scalars by which archives, objectives and novelty compare individuals."""

import dataclasses
import re
from collections.abc import Callable
from typing import cast

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from neoljax.agents.base import Agent, GraphAgent
from neoljax.agents.policy import Policy, map_policies
from neoljax.base.errors import UsageError
from neoljax.base.tracing import wrap_user_errors
from neoljax.network import structure

type DescriptorFunction = Callable[[Policy, tuple[Array, ...]], ArrayLike]

_NETWORK_DESCRIPTORS = {
    "radius": structure.estimate_hidden_spectral_radius,
    "hidden": structure.count_hidden_nodes,
    "links": structure.count_connections,
}
_CUSTOM_DESCRIPTORS: dict[str, DescriptorFunction] = {}


def _is_built_in(name: str) -> bool:
    return name in _NETWORK_DESCRIPTORS or bool(re.fullmatch(r"behaviour\d+", name))


def register_descriptor(name: str, function: DescriptorFunction) -> None:
    """Register a descriptor for an archive's axis, an objective or `search.novelty.descriptors`.

    Args:
        name: ASCII letters, digits and underscores. It replaces a custom descriptor of that name.
        function: A JAX-traceable `function(network, behaviour)` that returns one scalar. `network`
            is the individual's `Policy` with its inherited weights, and `behaviour` is the tuple of
            scalars that `Task.behaviour` returned at the end of its lifetime.

    Raises:
        UsageError: If `name` is invalid or is the name of a built-in descriptor.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise UsageError(
            f"A descriptor's name must consist of letters, digits and _, not {name!r}."
        )
    if _is_built_in(name):
        raise UsageError(f"The descriptor {name!r} is built in. Register yours under another name.")
    _CUSTOM_DESCRIPTORS[name] = function


def is_known_descriptor(name: str) -> bool:
    """Return whether `name` is a built-in or a registered descriptor."""
    return _is_built_in(name) or name in _CUSTOM_DESCRIPTORS


@dataclasses.dataclass(frozen=True)
class Descriptor:
    """A descriptor by name. It holds `custom_function`, so that a redefinition recompiles."""

    name: str
    custom_function: DescriptorFunction | None

    @classmethod
    def from_name(cls, name: str) -> "Descriptor":
        """Create the descriptor with the function that is currently registered as `name`."""
        return cls(name, _CUSTOM_DESCRIPTORS.get(name))

    def check_compatibility(self, *, has_network: bool, behavior_count: int) -> None:
        """Raise `UsageError` unless the encoding and the task provide this descriptor's inputs."""
        available_names = [
            *[*_NETWORK_DESCRIPTORS] * has_network,
            *(f"behaviour{i}" for i in range(behavior_count)),
            *_CUSTOM_DESCRIPTORS,
        ]
        if self.name not in available_names:
            raise UsageError(
                f"This encoding and task have no descriptor {self.name!r}. Replace it in the "
                "setting that names it (such as search.x.name, search.objectives or "
                f"search.novelty.descriptors) with one of {', '.join([*available_names, 'none'])}, "
                "or register your own."
            )

    def __call__(self, agent: Agent, behavior: tuple[Array, ...]) -> Float[Array, "lanes"]:
        """Compute the descriptor of each lane."""
        if self.name in _NETWORK_DESCRIPTORS:
            return _NETWORK_DESCRIPTORS[self.name](cast(GraphAgent, agent).network)
        if self.custom_function is None:
            return behavior[int(self.name.removeprefix("behaviour"))]
        with wrap_user_errors(f"The descriptor {self.name!r}"):
            values = jnp.asarray(map_policies(self.custom_function, agent, behavior), jnp.float32)
        if values.ndim != 1:
            raise UsageError(
                f"The descriptor {self.name!r} must return one number, but returns shape "
                f"{values.shape[:-1]}."
            )
        return values

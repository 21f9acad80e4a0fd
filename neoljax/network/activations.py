"""neat-python's 18 activations with its scalings, and registered ones. Each propagates NaN."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.tracing import check_elementwise
from neoljax.base.trigonometry import vectorised_sin

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _scale_and_clip(z: Array, gain: float) -> Array:
    return jnp.clip(gain * z, -60.0, 60.0)


def _elu(z: Array, alpha: float = 1.0) -> Array:
    return jnp.where(z > 0, z, alpha * (jnp.exp(z) - 1))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda z: jax.lax.logistic(_scale_and_clip(z, 5.0)),
    "tanh": lambda z: jnp.tanh(2.5 * z),
    "sin": lambda z: vectorised_sin(_scale_and_clip(z, 5.0)),
    "gauss": lambda z: jnp.exp(-5.0 * jnp.square(jnp.clip(z, -3.4, 3.4))),
    "relu": lambda z: jnp.maximum(z, 0.0),
    "elu": _elu,
    "lelu": lambda z: jnp.where(z > 0, z, 0.005 * z),
    "selu": lambda z: _SELU_SCALE * _elu(z, _SELU_ALPHA),
    "softplus": lambda z: 0.2 * jnp.log(1 + jnp.exp(_scale_and_clip(z, 5.0))),
    "identity": lambda z: z,
    "clamped": lambda z: jnp.clip(z, -1.0, 1.0),
    "inv": lambda z: jnp.where(z == 0, 0.0, 1 / z),
    "log": lambda z: jnp.log(jnp.maximum(z, 1e-7)),
    "exp": lambda z: jnp.exp(_scale_and_clip(z, 1.0)),
    "abs": jnp.abs,
    "hat": lambda z: jnp.maximum(1 - jnp.abs(z), 0.0),
    "square": jnp.square,
    "cube": lambda z: z * z * z,
}

BUILT_IN_ACTIVATIONS = frozenset(ACTIVATIONS)
_TEXTBOOK_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": jax.lax.logistic,
    "tanh": jnp.tanh,
    "sin": jnp.sin,
    "gauss": lambda z: jnp.exp(-0.5 * z * z) / math.sqrt(2 * math.pi),
}

UNIT_INTERVAL_ACTIVATIONS = frozenset({"sigmoid", "gauss", "hat"})
BOUNDED_ACTIVATIONS = UNIT_INTERVAL_ACTIVATIONS | {"tanh", "sin", "clamped"}


class Activations(NamedTuple):
    """A genome's activations. It holds the functions, so that redefining one recompiles."""

    names: tuple[str, ...]
    functions: tuple[Callable[[Array], Array], ...]

    @classmethod
    def from_names(cls, names: tuple[str, ...], *, scaled: bool) -> "Activations":
        """Look up `names`, with neat-python's scalings if `scaled`."""
        table = ACTIVATIONS if scaled else ACTIVATIONS | _TEXTBOOK_ACTIVATIONS
        return cls(names, tuple(table[name] for name in names))


def register_activation(name: str, function: Callable[[Array], Array]) -> None:
    """Make a function available to `genome.activations` and to imported networks, in this process.

    Args:
        name: ASCII letters, digits and underscores. Case is ignored. Registering a name again
            replaces its function.
        function: An elementwise JAX function of one float32 array of any shape.

    Raises:
        UsageError: If `name` is invalid or built in, or `function` cannot be traced or is not
            elementwise.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise UsageError(
            f"An activation's name must consist of letters, digits and _, not {name!r}."
        )
    if name.lower() in BUILT_IN_ACTIVATIONS:
        raise UsageError(f"The activation {name!r} is built in. Choose another name.")
    check_elementwise(f"The activation {name!r}", lambda z: (function(z),), result_names=("value",))
    ACTIVATIONS[name.lower()] = function

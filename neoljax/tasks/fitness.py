"""A task that is defined by a JAX function of the network."""

import inspect
from collections.abc import Callable

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from neoljax.agents.policy import Policy
from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.random import Key
from neoljax.base.tracing import wrap_user_errors
from neoljax.tasks.interface import Interface


class Fitness(Interface):
    """Scores a network with a JAX function. A call counts as one episode of one step.

    Args:
        inputs: The observation space, or the number of unbounded inputs.
        outputs: The action space, or the number of unbounded outputs.
        function: `function(network)` or `function(network, key)`, which returns a scalar fitness.
            `network` is a `Policy`, and `key` is a key for `jax.random`.
    """

    stored_name = "neoljax.tasks.fitness:Fitness"  # not an import path
    execution_mode = "function"

    function: Callable[..., Array] = struct.field(pytree_node=False)

    def score_network(self, network: Policy, key: Key) -> Float[Array, ""]:
        """Return the float32 result of `function` for `network`.

        Raises:
            UsageError: If `function` raises an exception, or its result is not a scalar.
        """
        with wrap_user_errors("The fitness function"):
            parameters = inspect.signature(self.function).parameters.values()
            takes_key = sum(parameter.default is parameter.empty for parameter in parameters) > 1
            result = self.function(network, *[random.for_jax(key)] * takes_key)
            fitness = jnp.asarray(result, jnp.float32)
        if fitness.shape:
            raise UsageError(
                f"The fitness function returns shape {fitness.shape}. Return one number."
            )
        return fitness

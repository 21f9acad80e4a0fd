"""An agent that runs a flax module and applies a rule to its dense layers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct, traverse_util
from jaxtyping import Array

from neoljax.agents.base import GeneArrays, GlobalGeneAgent
from neoljax.agents.layers import (
    LayerState,
    init_layer_state,
    reset_layer_state,
    update_layer_state,
)
from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.spaces import Vector

type FlaxAgentState = dict[str, LayerState]  # by the path of each dense layer's kernel


def capture_dense_layers[T](call: Callable[[], T]) -> tuple[T, list[tuple[str, Array, Array]]]:
    """Return `call()`, and the kernel path, input and output of each `nn.Dense` that it runs."""
    import flax.linen as nn  # slow to import

    layers = []

    def record_call(
        method: Callable[..., Array],
        arguments: tuple[Array, ...],
        options: dict[str, Array],
        context: nn.module.InterceptorContext,
    ) -> Array:
        result = method(*arguments, **options)
        if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
            inputs = arguments[0] if arguments else options["inputs"]
            layers.append(("/".join((*context.module.path, "kernel")), inputs, result))
        return result

    with nn.intercept_methods(record_call), jax.default_matmul_precision("highest"):
        return call(), layers


def get_module_parameters(genes: GeneArrays) -> dict[str, Array]:
    """Return the genes that are parameters of the module, by parameter path."""
    prefixes = ("weight@", "bias@")
    return {name.partition("@")[2]: x for name, x in genes.items() if name.startswith(prefixes)}


class FlaxAgent(GlobalGeneAgent):
    """Runs `module` with each lane's parameters.

    Attributes:
        module: A `flax.linen.Module`.
        activation: Applied to the output of a dense layer to get the rule's `post`.
        kernel_paths: The parameter paths of the dense layers' kernels.
    """

    module: Any = struct.field(pytree_node=False)
    activation: Callable[[Array], Array] = struct.field(pytree_node=False)
    kernel_paths: tuple[str, ...] = struct.field(pytree_node=False)

    def init_state(self, key: Key) -> FlaxAgentState:
        weights = get_module_parameters(self.genes)
        return {
            path: init_layer_state(
                self.rule, weights[path], self.genes, path, random.fold(key, path)
            )
            for path in self.kernel_paths
            if self.rule.is_plastic
        }

    def reset(self, state: FlaxAgentState) -> FlaxAgentState:
        return {path: reset_layer_state(self.rule, x["weight"]) for path, x in state.items()}

    def get_learned_weights(self, state: FlaxAgentState) -> dict[str, Array]:
        return {path: layer["weight"] for path, layer in state.items()}

    def compute_outputs(
        self, state: FlaxAgentState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[FlaxAgentState, Vector]:
        def apply_module(
            parameters: dict[str, Array], inputs: Array
        ) -> tuple[Array, dict[str, tuple[Array, Array]]]:
            variables = {"params": traverse_util.unflatten_dict(parameters, sep="/")}
            outputs, layers = capture_dense_layers(lambda: self.module.apply(variables, inputs))
            return outputs, {path: (pre, self.activation(z)) for path, pre, z in layers}

        parameters = get_module_parameters(self.genes) | self.get_learned_weights(state)
        inputs = jnp.asarray(self.scale_observation(observation))
        outputs, activity = jax.vmap(apply_module, in_axes=-1, out_axes=-1)(parameters, inputs)

        def update_layer(path: str) -> LayerState:
            pre, post = activity[path]
            return update_layer_state(
                self.rule, state[path], self.genes, path, pre[:, None], post[None], reward, is_alive
            )

        return {path: update_layer(path) for path in state}, outputs

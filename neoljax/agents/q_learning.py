"""The layers and the optimizer shared by the Q-learning agents. Arrays have the lanes last."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from neoljax.agents.base import AgentState, GraphAgent, select_by_lane
from neoljax.base import random
from neoljax.base.barrier import apply_fusion_barrier
from neoljax.base.streams import Stream
from neoljax.rules import QLearning

type LayerWeights = dict[str, dict[str, Array]]  # flax parameters: by layer, `kernel` and `bias`


def _prevent_fusion(values: Array) -> Array:
    """Materialize `values`: fused into a sum, they are recomputed per term and not vectorized."""
    return apply_fusion_barrier(values, opaque_false=jnp.abs(values.ravel()[0]) < 0)


@jax.custom_vjp
def _apply_kernel(
    kernel: Float[Array, "outputs inputs lanes"], inputs: Float[Array, "batch inputs lanes"]
) -> Float[Array, "batch outputs lanes"]:
    return _apply_kernel_forward(kernel, inputs)[0]


def _apply_kernel_forward(kernel: Array, inputs: Array) -> tuple[Array, tuple[Array, Array]]:
    inputs = _prevent_fusion(inputs)
    return (kernel[None] * inputs[:, None]).sum(2), (kernel, inputs)


def _apply_kernel_backward(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (kernel, inputs), cotangent = residuals, _prevent_fusion(cotangent)[:, :, None]
    return (cotangent * inputs[:, None]).sum(0), (cotangent * kernel[None]).sum(1)


_apply_kernel.defvjp(_apply_kernel_forward, _apply_kernel_backward)


class LaneDense(nn.Module):
    """A dense layer with parameters per lane. A batch of small matrix products is far slower."""

    def __call__(
        self, inputs: Float[Array, "*batch inputs lanes"]
    ) -> Float[Array, "*batch outputs lanes"]:
        parameters = self.variables["params"]
        outputs = _apply_kernel(parameters["kernel"], inputs.reshape(-1, *inputs.shape[-2:]))
        outputs = outputs + parameters["bias"][None] if "bias" in parameters else outputs
        return outputs.reshape(*inputs.shape[:-2], *outputs.shape[1:])


def select_action_values(
    values: Float[Array, "batch actions lanes"], action: Array
) -> Float[Array, "batch lanes"]:
    """Return the entries of `values` at `action`: `(batch, lanes)` indices of any numeric dtype."""
    is_selected = jnp.arange(values.shape[1])[None, :, None] == action[:, None]
    return jnp.where(is_selected, values, 0.0).sum(1)


class QLearningAgent(GraphAgent):
    """Learns action values, starting from a `network` with one hidden layer.

    Its outputs are the one-hot encoding of the sampled action. The state of a subclass has the
    fields `weights`, `key`, `lifetime_steps` and `max_abs_q`.
    """

    rule: QLearning

    @property
    def hidden_count(self) -> int:
        """The number of hidden nodes."""
        return self.network.connections["weight"].shape[0] - self.actions.size

    @property
    def has_terminal_update(self) -> bool:
        return self.rule.arm != "none"

    def split_into_layers(
        self,
        connection_table: Float[Array, "rows columns lanes"],
        node_table: Float[Array, "rows lanes"],
    ) -> LayerWeights:
        """Slice `connection_table` into each layer's kernel, and `node_table` into its bias."""
        input_count, hidden_count = self.network.input_count, self.hidden_count
        from_hidden = connection_table[:, input_count : input_count + hidden_count]
        return {
            "input": {
                "kernel": connection_table[:hidden_count, :input_count],
                "bias": node_table[:hidden_count],
            },
            "recurrent": {"kernel": from_hidden[:hidden_count]},
            "values": {"kernel": from_hidden[hidden_count:], "bias": node_table[hidden_count:]},
        }

    def get_initial_weights(self) -> LayerWeights:
        """Return the weights at the start of a lifetime."""
        return self.split_into_layers(
            self.network.connections["weight"], self.network.nodes["bias"]
        )

    def compute_target(self, value: Array, reward: Array, noise: Array, next_value: Array) -> Array:
        """Return the temporal-difference target of an arm that learns action values."""
        assert self.rule.target is not None
        return self.rule.target(value, reward, noise, next_value)

    def apply_gradient_step(
        self,
        weights: LayerWeights,
        compute_loss: Callable[[LayerWeights], Float[Array, "lanes"]],
        should_update: Bool[Array, "lanes"],
    ) -> LayerWeights:
        """Take a clipped SGD step in each lane of `should_update`. Absent connections stay 0."""
        present, rule = self.network.connections["present"], self.rule
        masks = self.split_into_layers(present, present.max(1))
        gradient = jax.grad(lambda x: compute_loss(x).sum())(weights)
        gradient |= jax.tree.map(jnp.multiply, {name: gradient[name] for name in masks}, masks)
        optimizer = optax.chain(
            optax.clip_by_global_norm(rule.gradient_limit), optax.sgd(rule.rate)
        )
        updates = jax.vmap(lambda x: optimizer.update(x, optimizer.init(x))[0], -1, -1)(gradient)
        return select_by_lane(should_update, optax.apply_updates(weights, updates), weights)

    def sample_epsilon_greedy(
        self, state: AgentState, values: Float[Array, "actions lanes"]
    ) -> tuple[Int[Array, "lanes"], Float[Array, "actions lanes"], Float[Array, "lanes"]]:
        """Sample an action with epsilon `rule.exploration`. Ties break uniformly at random.

        Returns:
            The action, its one-hot encoding (NaN where `values` is), and `state.max_abs_q`
            updated with `values`.
        """
        key = random.fold(state.key, Stream.ACTION, state.lifetime_steps)
        explores = random.bernoulli(random.fold(key, Stream.EXPLORATION), self.rule.exploration)
        is_allowed = (values == values.max(0, keepdims=True)) | explores[None]
        actions = jnp.arange(len(values))[:, None]
        action = jnp.where(is_allowed, random.uniform(random.fold(key[None], actions)), 0).argmax(0)
        one_hot = (actions == action[None]) + 0 * values
        return action, one_hot, jnp.maximum(state.max_abs_q, jnp.abs(values).max(0))

    def sample_reward_noise(self, state: AgentState) -> Float[Array, "lanes"]:
        """Sample the value in [-1, 1] that replaces the last reward in the arm `random`."""
        return random.uniform(random.fold(state.key, Stream.NOISE, state.lifetime_steps), -1.0, 1.0)

    def get_learned_weights(self, state: AgentState) -> LayerWeights:
        return {name: layer for name, layer in state.weights.items() if name != "forecast"}

    def get_metrics(self, state: AgentState) -> tuple[Array, ...]:
        return (state.max_abs_q,)

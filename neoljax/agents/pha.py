"""A recurrent Q-learning agent: gated softsign units, and a bounded action-value head."""

from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.agents.base import select_by_lane
from neoljax.agents.q_learning import LaneDense, LayerWeights, QLearningAgent, select_action_values
from neoljax.base import random
from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.base.streams import Stream
from neoljax.rules import PHA


class Transition(NamedTuple):
    """One step. `reward` and `noise` arrive with `observation`, so they follow the previous action.

    Attributes:
        gates: True for the hidden units that update in this step.
    """

    observation: Float[Array, "*steps inputs lanes"]
    gates: Bool[Array, "*steps hidden lanes"]
    reward: Float[Array, "*steps lanes"]
    noise: Float[Array, "*steps lanes"]
    action: Int[Array, "*steps lanes"]


class GatedRecurrentNetwork(nn.Module):
    """Has the layers `input`, `recurrent` and `values`, and `forecast` in the arm `predictive`."""

    def setup(self) -> None:
        self.input, self.recurrent, self.values, self.forecast = (LaneDense() for _ in range(4))

    def __call__(self, hidden_state: Array, transition: Transition) -> Array:
        """Return the next hidden state. A unit whose gate is False keeps its value."""
        preactivation = self.input(transition.observation) + self.recurrent(hidden_state)
        return jnp.where(transition.gates, nn.soft_sign(preactivation), hidden_state)

    def compute_action_values(self, hidden_state: Array) -> Array:
        """Return a value in (-1, 1) for each action."""
        return nn.soft_sign(self.values(hidden_state))

    def predict_observation(self, hidden_state: Array) -> Array:
        """Return the prediction of the next scaled observation."""
        return self.forecast(hidden_state)


class PHAState(NamedTuple):
    """The state of a `PHAAgent`.

    Attributes:
        window_start_state: The hidden state before the first transition in `window`.
        window: The transitions since the last update, in `rule.window + 1` slots.
        window_length: The number of slots in use.
    """

    weights: LayerWeights
    key: Key
    lifetime_steps: Int[Array, "lanes"]
    max_abs_q: Float[Array, "lanes"]
    hidden_state: Float[Array, "hidden lanes"]
    window_start_state: Float[Array, "hidden lanes"]
    window: Transition
    window_length: Int[Array, "lanes"]


def _apply_network(weights: LayerWeights, *arguments: object, method: str = "__call__") -> Array:
    network = GatedRecurrentNetwork()
    return cast(Array, network.apply({"params": weights}, *arguments, method=method))


def _write_transition(window: Transition, slot: Array, transition: Transition) -> Transition:
    """Write `transition` to each lane's `slot`. A slot of -1 leaves the lane unchanged."""

    def write_field(old: Array, new: Array) -> Array:
        mask = lax.broadcasted_iota(jnp.int32, old.shape, 0) == jnp.broadcast_to(slot, old.shape)
        return jnp.where(mask, new[None], old)

    return jax.tree.map(write_field, window, transition)


class PHAAgent(QLearningAgent):
    """Backpropagates through every `rule.window` steps, and through the rest of an episode."""

    rule: PHA

    def init_state(self, key: Key) -> PHAState:
        weights, input_count = self.get_initial_weights(), self.network.input_count
        if self.rule.arm == "predictive":
            weights["forecast"] = {
                "kernel": jnp.zeros((input_count, self.hidden_count, key.size)),
                "bias": jnp.zeros((input_count, key.size)),
            }
        zeros, int_zeros = jnp.zeros(key.shape), jnp.zeros(key.shape, jnp.int32)
        hidden_state = jnp.zeros((self.hidden_count, key.size))
        transition = Transition(
            jnp.zeros((input_count, key.size)), hidden_state > 0, zeros, zeros, int_zeros
        )
        return PHAState(
            weights=weights,
            key=key,
            lifetime_steps=int_zeros,
            max_abs_q=zeros,
            hidden_state=hidden_state,
            window_start_state=hidden_state,
            window=jax.tree.map(lambda x: jnp.stack([x] * (self.rule.window + 1)), transition),
            window_length=int_zeros,
        )

    def reset(self, state: PHAState) -> PHAState:
        return state._replace(
            hidden_state=0 * state.hidden_state,
            window_start_state=0 * state.hidden_state,
            window_length=0 * state.window_length,
        )

    def reset_activations(self, state: PHAState, mask: Array) -> PHAState:
        return select_by_lane(mask, self.reset(state), state)

    def _create_transition(self, state: PHAState, observation: Vector, reward: Array) -> Transition:
        """Sample the gates and the noise of the current step. The action is a placeholder."""
        keys = random.fold(
            random.fold(state.key, state.lifetime_steps)[None],
            jnp.arange(self.hidden_count)[:, None],
        )
        return Transition(
            gates=random.bernoulli(random.fold(keys, Stream.UPDATE_GATE), self.rule.update_chance),
            observation=jnp.asarray(self.scale_observation(observation)),
            reward=reward,
            noise=self.sample_reward_noise(state),
            action=0 * state.window_length,
        )

    def _train_on_window(
        self, state: PHAState, last_transition: Transition, terminated: Array, should_update: Array
    ) -> LayerWeights:
        """Return the weights after one gradient step on the window and `last_transition`."""
        length, step_index = state.window_length, jnp.arange(self.rule.window)[:, None]
        window = _write_transition(state.window, length, last_transition)

        def compute_loss(weights: LayerWeights) -> Array:
            def step_network(hidden_state: Array, transition: Transition) -> tuple[Array, Array]:
                hidden_state = _apply_network(weights, hidden_state, transition)
                return hidden_state, hidden_state

            hidden_states = lax.scan(step_network, state.window_start_state, window)[1]
            if self.rule.arm == "predictive":
                forecast = _apply_network(weights, hidden_states[:-1], method="predict_observation")
                losses = jnp.square(forecast - window.observation[1:]).mean(1)
            else:
                values = _apply_network(weights, hidden_states, method="compute_action_values")
                max_values = lax.stop_gradient(values).max(1)
                next_values = jnp.where(
                    terminated[None] & (step_index == length[None] - 1), 0.0, max_values[1:]
                )
                target = self.compute_target(
                    max_values[:-1], window.reward[1:], window.noise[1:], next_values
                )
                losses = jnp.square(select_action_values(values[:-1], window.action[:-1]) - target)
            total_loss = jnp.where(step_index < length[None], losses, 0.0).sum(0)
            return total_loss / (2 * jnp.maximum(length, 1))

        return self.apply_gradient_step(state.weights, compute_loss, should_update)

    def compute_outputs(
        self, state: PHAState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[PHAState, Vector]:
        previous, transition = state, self._create_transition(state, observation, reward)
        if self.has_terminal_update:
            is_full = is_alive & (state.window_length == self.rule.window)
            weights = lax.cond(
                reduce_max_over_batch(is_full.any()),
                lambda: self._train_on_window(
                    previous, transition, jnp.zeros_like(is_full), is_full
                ),
                lambda: previous.weights,
            )
            start_state, length = select_by_lane(
                is_full,
                (state.hidden_state, jnp.zeros_like(state.window_length)),
                (state.window_start_state, state.window_length),
            )
            state = state._replace(
                weights=weights, window_start_state=start_state, window_length=length
            )
        hidden_state = _apply_network(state.weights, state.hidden_state, transition)
        action, outputs, max_abs_q = self.sample_epsilon_greedy(
            state, _apply_network(state.weights, hidden_state, method="compute_action_values")
        )
        if self.has_terminal_update:
            slot = jnp.where(is_alive, state.window_length, -1)
            state = state._replace(
                window=_write_transition(state.window, slot, transition._replace(action=action)),
                window_length=state.window_length + is_alive,
            )
        hidden_state, max_abs_q = select_by_lane(
            is_alive, (hidden_state, max_abs_q), (state.hidden_state, state.max_abs_q)
        )
        return state._replace(
            hidden_state=hidden_state,
            max_abs_q=max_abs_q,
            lifetime_steps=state.lifetime_steps + is_alive,
        ), outputs

    def apply_terminal_update(
        self, state: PHAState, observation: Vector, reward: Array, terminated: Array
    ) -> PHAState:
        transition = self._create_transition(state, observation, reward)
        return state._replace(
            weights=self._train_on_window(state, transition, terminated, state.window_length > 0),
            lifetime_steps=state.lifetime_steps + (state.window_length > 0),
            window_length=0 * state.window_length,
        )

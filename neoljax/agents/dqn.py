"""A deep Q-network agent: one softsign hidden layer, a replay buffer and a target network."""

from typing import NamedTuple, cast

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neoljax.agents.base import select_by_lane
from neoljax.agents.q_learning import LaneDense, LayerWeights, QLearningAgent, select_action_values
from neoljax.base import random
from neoljax.base.barrier import apply_fusion_barrier
from neoljax.base.batching import reduce_max_over_batch
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.base.streams import Stream
from neoljax.rules import DQN


class QNetwork(nn.Module):
    """Maps observations to action values through the layers `input` and `values`."""

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        return LaneDense(name="values")(nn.soft_sign(LaneDense(name="input")(observation)))


class DQNState(NamedTuple):
    """The state of a `DQNAgent`.

    Attributes:
        replay_buffer: A ring buffer. Each episode starts at slot 0, so all lanes write to the same
            slot. The fields are the observation, the next observation, the action, the reward,
            the reward noise and the termination flag.
        observation: The previous scaled observation.
        action: The previous action.
        episode_steps: The number of actions in the current episode.
    """

    weights: LayerWeights
    key: Key
    lifetime_steps: Int[Array, "lanes"]
    max_abs_q: Float[Array, "lanes"]
    target_weights: LayerWeights
    replay_buffer: Float[Array, "slots lanes fields"]
    observation: Float[Array, "inputs lanes"]
    action: Int[Array, "lanes"]
    episode_steps: Int[Array, "lanes"]


def _compute_action_values(
    weights: LayerWeights, observation: Float[Array, "*batch inputs lanes"]
) -> Float[Array, "*batch actions lanes"]:
    return cast(Array, QNetwork().apply({"params": weights}, observation))


class DQNAgent(QLearningAgent):
    """Takes one gradient step per action, once it has stored `rule.batch` transitions."""

    rule: DQN

    def split_into_layers(self, connection_table: Array, node_table: Array) -> LayerWeights:
        layers = super().split_into_layers(connection_table, node_table)
        return {name: layer for name, layer in layers.items() if name != "recurrent"}

    def init_state(self, key: Key) -> DQNState:
        weights, input_count = self.get_initial_weights(), self.network.input_count
        zeros, slot_count = jnp.zeros(key.shape, int), self.rule.buffer * self.has_terminal_update
        return DQNState(
            weights=weights,
            key=key,
            lifetime_steps=zeros,
            max_abs_q=0.0 * zeros,
            target_weights=weights,
            replay_buffer=jnp.zeros((slot_count, key.size, 2 * input_count + 4)),
            observation=jnp.zeros((input_count, key.size)),
            action=zeros,
            episode_steps=zeros,
        )

    def _read_transitions(
        self, state: DQNState, slots: Int[Array, "batch lanes"]
    ) -> Float[Array, "batch lanes fields"]:
        indices = slots % self.rule.buffer, jnp.arange(state.key.size)[None]
        return state.replay_buffer.at[indices].get(mode="promise_in_bounds")

    def reset(self, state: DQNState) -> DQNState:
        if self.has_terminal_update:  # rotate each lane's buffer, so that slot 0 is the oldest
            slots = jnp.arange(self.rule.buffer)[:, None] + state.episode_steps[None]
            state = state._replace(replay_buffer=self._read_transitions(state, slots))
        return state._replace(episode_steps=0 * state.episode_steps)

    def _pack_transition(
        self, state: DQNState, inputs: Array, reward: Array, terminated: Array
    ) -> Float[Array, "lanes fields"]:
        scalars = jnp.stack(
            [state.action, reward, self.sample_reward_noise(state), terminated], dtype=jnp.float32
        )
        return jnp.concatenate([state.observation, inputs, scalars]).T

    def _train_on_batch(self, state: DQNState, should_update: Bool[Array, "lanes"]) -> DQNState:
        """Take one gradient step on a sample of the last `lifetime_steps` transitions."""
        rule, input_count = self.rule, self.network.input_count
        keys = random.fold(
            random.fold(state.key, Stream.REPLAY_BATCH, state.lifetime_steps)[None],
            jnp.arange(rule.batch)[:, None],
        )
        offsets = random.integer(keys, jnp.minimum(state.lifetime_steps, rule.buffer)[None])
        batch = jnp.swapaxes(
            self._read_transitions(state, state.episode_steps[None] - 1 - offsets), 1, 2
        )
        # Otherwise XLA transposes inside every product, which is then not vectorized.
        batch = apply_fusion_barrier(batch, opaque_false=rule.target_period < 0)
        inputs, next_inputs = batch[:, :input_count], batch[:, input_count : 2 * input_count]
        action, reward, noise, terminated = jnp.moveaxis(batch[:, 2 * input_count :], 1, 0)
        value, next_value = (
            _compute_action_values(state.target_weights, x).max(1) for x in (inputs, next_inputs)
        )
        target = self.compute_target(
            value, reward, noise, jnp.where(terminated > 0, 0.0, next_value)
        )

        def compute_loss(weights: LayerWeights) -> Array:
            prediction = select_action_values(_compute_action_values(weights, inputs), action)
            return jnp.square(prediction - target).mean(0) / 2

        weights = self.apply_gradient_step(
            state.weights, compute_loss, should_update & (state.lifetime_steps >= rule.batch)
        )
        should_copy = should_update & (state.lifetime_steps % rule.target_period == 0)
        return state._replace(
            weights=weights,
            target_weights=select_by_lane(should_copy, weights, state.target_weights),
        )

    def compute_outputs(
        self, state: DQNState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[DQNState, Vector]:
        inputs = jnp.asarray(self.scale_observation(observation))
        if self.has_terminal_update:
            should_update = is_alive & (state.episode_steps > 0)
            slot = (
                reduce_max_over_batch(jnp.where(is_alive, state.episode_steps, 0).max() - 1)
                % self.rule.buffer
            )
            row = jnp.where(
                should_update[:, None],
                self._pack_transition(state, inputs, reward, jnp.zeros_like(should_update)),
                lax.dynamic_index_in_dim(state.replay_buffer, slot, 0, False),
            )
            buffer = lax.dynamic_update_index_in_dim(state.replay_buffer, row, slot, 0)
            state = self._train_on_batch(state._replace(replay_buffer=buffer), should_update)
        action, outputs, max_abs_q = self.sample_epsilon_greedy(
            state, _compute_action_values(state.weights, inputs)
        )
        inputs, action, max_abs_q = select_by_lane(
            is_alive,
            (inputs, action, max_abs_q),
            (state.observation, state.action, state.max_abs_q),
        )
        return state._replace(
            observation=inputs,
            action=action,
            max_abs_q=max_abs_q,
            lifetime_steps=state.lifetime_steps + is_alive,
            episode_steps=state.episode_steps + is_alive,
        ), outputs

    def apply_terminal_update(
        self, state: DQNState, observation: Vector, reward: Array, terminated: Array
    ) -> DQNState:
        transition = self._pack_transition(
            state, jnp.asarray(self.scale_observation(observation)), reward, terminated
        )
        slots, should_update = jnp.arange(self.rule.buffer)[:, None], state.episode_steps > 0
        mask = (slots == (state.episode_steps[None] - 1) % self.rule.buffer) & should_update[None]
        buffer = jnp.where(mask[..., None], transition[None], state.replay_buffer)
        return self._train_on_batch(state._replace(replay_buffer=buffer), should_update)

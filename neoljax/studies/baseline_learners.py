"""rejax's PPO and SAC on a `BatchedEnvironment`. Importing it needs the `baselines` extra.

rejax treats a truncation as a termination. These subclasses bootstrap the value instead.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
import rejax
from flax import struct
from jax import lax
from jaxtyping import Array, PyTree
from rejax.networks import DiscretePolicy

from neoljax.studies.baseline_environment import BatchState

_MIN_LOG_PROBABILITY = -30.0


class _BatchedLearner(struct.PyTreeNode):
    """Steps the environments as a batch, and multiplies their rewards by `reward_scale`."""

    if TYPE_CHECKING:  # fields of rejax's classes
        env: Any
        actor: Any

    reward_scale: float = struct.field(pytree_node=False, default=1.0)

    @property
    def vmap_reset(self) -> Callable:
        return self.env.reset

    def vmap_step(self, keys: Array, state: BatchState, actions: Array, _: object) -> tuple:
        observation, state, reward, is_done = self.env.step(keys, state, actions)
        return observation, state, self.reward_scale * reward, is_done, {}

    def compute_mode(self, train_state: PyTree, observation: Array) -> Array:
        """Return the mode of the actor's distribution, before any clipping or squashing."""
        params = train_state.actor_ts.params
        return self.actor.apply(params, observation, method="_action_dist").mode()


class PPO(_BatchedLearner, rejax.PPO):
    """PPO that adds the discounted value of a truncated episode's last state to its reward."""

    def collect_trajectories(self, train_state: PyTree) -> tuple:
        # rejax passes `env_params` to `vmap_step`, which needs the critic's parameters.
        learner = self.replace(env_params=train_state.critic_ts.params)
        return rejax.PPO.collect_trajectories(learner, train_state)

    def vmap_step(self, keys: Array, state: BatchState, actions: Array, params: PyTree) -> tuple:
        observation, state, reward, is_done, info = super().vmap_step(keys, state, actions, None)
        is_truncated = is_done & ~state.is_terminated
        value = lax.cond(
            is_truncated.any(),
            lambda: jnp.where(is_truncated, self.critic.apply(params, state.final_observation), 0),
            lambda: jnp.zeros_like(reward),
        )
        return observation, state, reward + self.gamma * value, is_done, info

    def select_actions(self, train_state: PyTree, observation: Array) -> Array:
        """Return the deterministic policy's actions for a batch of observations."""
        mode = self.compute_mode(train_state, observation)
        return mode if self.discrete else jnp.clip(mode, *self.actor.action_range)


class _BoundedDiscretePolicy(DiscretePolicy):
    """Bounds the logits. rejax's SAC takes the logarithm of a probability, which must not be 0."""

    def _action_dist(self, observation: Array) -> object:
        distribution = super()._action_dist(observation)
        return type(distribution)(logits=jnp.maximum(distribution.logits, _MIN_LOG_PROBABILITY))


class SAC(_BatchedLearner, rejax.SAC):
    """SAC that stores a truncated episode's last state as a non-terminal one."""

    normalize_observations: bool = struct.field(pytree_node=False, default=True)

    @classmethod
    def create(cls, **settings: object) -> "SAC":
        # rejax wraps a normalized environment in an adapter for unbatched integer observations.
        learner = super().create(**settings).replace(env=settings["env"])
        if not learner.discrete:
            return learner
        actor = learner.actor
        sizes = actor.action_dim, actor.hidden_layer_sizes
        return learner.replace(actor=_BoundedDiscretePolicy(*sizes, actor.activation))

    def normalize_obs(self, statistics: PyTree, observation: Array) -> Array:
        """Standardize and clip, because a contact flag has no variance until its first contact."""
        return jnp.clip(super().normalize_obs(statistics, observation), -10, 10)

    def train_iteration(self, train_state: PyTree) -> PyTree:
        """Step each environment once, and make one update from a minibatch with replacement.

        rejax samples without replacement, at a cost proportional to the size of the buffer.
        """
        train_state, transitions = self.collect_transitions(train_state)
        buffer = train_state.replay_buffer.extend(transitions)
        key, sample_key = jax.random.split(train_state.rng)
        indices = jax.random.randint(sample_key, (self.batch_size,), 0, buffer.num_entries)
        batch = jax.tree.map(lambda x: x[indices], buffer.data)
        normalize = functools.partial(self.normalize_obs, train_state.obs_rms_state)
        train_state = self.update(
            train_state.replace(rng=key, replay_buffer=buffer),
            batch._replace(obs=normalize(batch.obs), next_obs=normalize(batch.next_obs)),
        )
        target_params = optax.incremental_update(
            train_state.critic_ts.params, train_state.critic_target_params, 1 - self.polyak
        )
        return train_state.replace(critic_target_params=target_params)

    def collect_transitions(self, train_state: PyTree) -> tuple:
        train_state, transitions = super().collect_transitions(train_state)
        state = train_state.env_state
        transitions = transitions._replace(
            next_obs=state.final_observation, done=state.is_terminated
        )
        return train_state, transitions

    def select_actions(self, train_state: PyTree, observation: Array) -> Array:
        """Return the deterministic policy's actions for a batch of observations."""
        observation = self.normalize_obs(train_state.obs_rms_state, observation)
        mode = self.compute_mode(train_state, observation)
        if self.discrete:
            return mode
        return self.actor.action_loc + self.actor.action_scale * jnp.tanh(mode)

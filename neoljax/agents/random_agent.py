"""An agent that ignores its observations, for checking a task."""

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.agents.base import Agent
from neoljax.base import random
from neoljax.base.random import Key
from neoljax.base.spaces import Vector


class RandomAgent(Agent):
    """Samples each output uniformly from [-1, 1]. Its state is one key per lane."""

    def init_state(self, key: Key) -> Key:
        return key

    def compute_outputs(
        self, state: Key, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[Key, Vector]:
        keys = random.fold(state[None], jnp.arange(self.actions.size + 1)[:, None])
        return keys[0], random.uniform(keys[1:], -1.0, 1.0)

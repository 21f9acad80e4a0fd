"""The base class of tasks in which several networks act in one environment."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import fixed
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.tasks.base import Task, TruncatableStepResult


class MultiAgentTask[S](Task[S]):
    """An environment that `agents_per_env` networks of the population share.

    `reset`, `observe` and `step` describe the whole environment, and receive scalar keys. Each
    observation, action, reward and descriptor has a last axis with one entry for each agent. A
    termination flag is a scalar, or has that axis to end the episodes of single agents.

    Attributes:
        agents_per_env: The number of agents, which a subclass may override.
    """

    agents_per_env = 2
    is_differentiable = False  # an agent's reward also depends on the others' actions

    matches: int = fixed(
        8,
        "Lifetimes of each genome in a generation, each with new random opponents.",
        low=1,
        high=256,
    )

    @property
    def match_count(self) -> int:
        return self.matches

    def init_state(self, key: Key, episode: Array) -> S:
        return super().init_state(key[0], episode[0])

    def compute_transition(self, state: S, action: Vector, key: Key) -> TruncatableStepResult[S]:
        # An agent whose action is NaN is ranked last, and must not invalidate the others.
        action = jax.tree.map(lambda x: jnp.where(jnp.isnan(x), 0, x), action)
        next_state, reward, *flags = super().compute_transition(state, action, key[0])
        terminated, truncated = jax.tree.map(
            lambda x: x if jnp.ndim(x) else jnp.broadcast_to(x, key.shape), flags
        )
        return next_state, reward, terminated, truncated

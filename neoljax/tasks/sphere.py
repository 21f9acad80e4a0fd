"""The standard quality-diversity benchmark: a shifted sphere, with two sums as descriptors."""

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import fixed
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.tasks.base import StepResult, Task

DOMAIN_LIMIT, OPTIMUM = 5.12, 2.048

SphereState = tuple[Array, ...]  # the sums over the first and the second half of the point


class Sphere(Task[SphereState]):
    """One step, whose action is a point. The reward is 100 if every coordinate is 2.048."""

    observations = Box.create_unbounded(1)
    step_limit = 1
    behaviour_size = 2

    size: int = fixed(20, "Dimensions of a point.", low=2, high=1000)

    @property
    def actions(self) -> Box:
        return Box.create_unbounded(self.size)

    def reset(self, key: Key, episode: Array) -> SphereState:
        return (jnp.zeros_like(episode, jnp.float32),) * 2

    def observe(self, state: SphereState) -> Vector:
        return (jnp.ones_like(state[0]),)

    def step(self, state: SphereState, action: Vector, key: Key) -> StepResult[SphereState]:
        error = sum(jnp.square(x - OPTIMUM) for x in action) / (
            self.size * (DOMAIN_LIMIT + OPTIMUM) ** 2
        )
        bounded = [jnp.where(jnp.abs(x) > DOMAIN_LIMIT, DOMAIN_LIMIT / x, x) for x in action]
        halves = bounded[: self.size // 2], bounded[self.size // 2 :]
        state = tuple(jnp.asarray(sum(half)) for half in halves)
        return state, jnp.asarray(100 * (1 - error)), jnp.ones_like(key, bool)

    def behaviour(self, state: SphereState) -> tuple[Array, ...]:
        return state

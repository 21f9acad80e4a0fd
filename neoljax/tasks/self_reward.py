"""The tasks of the self-reward study, whose fitness is a sum over episodes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.tasks.base import StepResult, Task
from neoljax.tasks.cartpole import ANGLE_LIMIT, TRACK_LIMIT, CartPoleNoVelocity
from neoljax.tasks.mountaincar import MountainCar
from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, GROUND_COLOR, Shape


@stored_keys(cue="cue", position="place")
class CueTMazeState(NamedTuple):
    cue: Array  # -1 for left, 1 for right
    position: Array


class CueTMaze(Task[CueTMazeState]):
    """Turn as an earlier cue indicates, for a reward of +1 or -1, or abstain. The maximum is 40."""

    needs_running_normalization = False
    observations = Box.create_unbounded(3)  # the cue, and flags for the corridor and the junction
    actions = Discrete(3)  # left, right or abstain
    episodes = 40
    needs_memory = True

    length: int = number(4, "Steps from the cue to the junction.", low=1, high=10**6)

    @property
    def step_limit(self) -> int:
        return self.length + 1

    def reset(self, key: Key, episode: Array) -> CueTMazeState:
        return CueTMazeState(jnp.where(random.bernoulli(key, 0.5), 1.0, -1.0), 0 * episode)

    def observe(self, state: CueTMazeState) -> Vector:
        is_corridor = (state.position > 0) & (state.position < self.length)
        flags = (jnp.where(flag, 1.0, 0.0) for flag in (is_corridor, state.position == self.length))
        return jnp.where(state.position == 0, state.cue, 0.0), *flags

    def step(self, state: CueTMazeState, action: Array, key: Key) -> StepResult[CueTMazeState]:
        done = state.position == self.length
        reward = jnp.where(done & (action < 2), jnp.where(action == 1, state.cue, -state.cue), 0.0)
        return state._replace(position=state.position + 1), reward, done

    def compute_fitness(self, total_return: Array, episode_count: Array | int) -> Array:
        return total_return

    def picture(self, state: CueTMazeState) -> list[Shape]:
        agent_y = 0.4 + 1.2 * min(int(state.position) / self.length, 1)
        return [
            Shape.from_rectangle(1.5, 0.9, 0.4, 1.4, GROUND_COLOR),
            Shape.from_rectangle(1.5, 1.6, 2.4, 0.4, GROUND_COLOR),
            Shape.from_rectangle(1.5 + state.cue, 1.6, 0.3, 0.3, GOAL_COLOR),
            Shape.from_rectangle(1.5, agent_y, 0.2, 0.2, ACCENT_COLOR, 0.785),
        ]


class CartPoleSteps(CartPoleNoVelocity):
    """CartPole without velocities, scored by its total steps in 3 episodes of at most 200."""

    observations = Box((-TRACK_LIMIT, -ANGLE_LIMIT), (TRACK_LIMIT, ANGLE_LIMIT))
    episodes = 3

    max_steps: int = number(200, "Steps in an episode.", low=1)

    def compute_fitness(self, total_return: Array, episode_count: Array | int) -> Array:
        return total_return


class MountainCarSaved(MountainCar):
    """MountainCar, scored by the total steps that remain at the end of 3 episodes."""

    episodes = 3

    def compute_fitness(self, total_return: Array, episode_count: Array | int) -> Array:
        return total_return + episode_count * self.max_steps

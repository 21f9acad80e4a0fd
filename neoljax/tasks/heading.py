"""Heading control: a minimal task for testing damage to a sensor or a motor."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, Shape


@stored_keys(error="error", step_count="time")
class HeadingState(NamedTuple):
    error: Array
    step_count: Array


class Heading(MaxStepsMixin, Task[HeadingState]):
    """Steer an error to 0. Fitness is the negative mean absolute error over the final steps."""

    needs_running_normalization = False
    observations = Box.create_unbounded(1)
    actions = Box.create_unbounded(1)

    max_steps: int = number(600, "Steps in an episode.", low=1)
    scored_steps: int = number(100, "Final steps over which the error is averaged.", low=1)
    first_error: float = number(0.5, "The initial error.")
    steering: float = number(0.2, "Decrease of the error for an action of 1.")

    def reset(self, key: Key, episode: Array) -> HeadingState:
        return HeadingState(jnp.zeros_like(episode, jnp.float32) + self.first_error, 0 * episode)

    def observe(self, state: HeadingState) -> Vector:
        return (state.error,)

    def step(self, state: HeadingState, action: Vector, key: Key) -> StepResult[HeadingState]:
        state = HeadingState(state.error - self.steering * action[0], state.step_count + 1)
        scored_steps = jnp.minimum(self.scored_steps, self.max_steps)
        is_scored = state.step_count > self.max_steps - scored_steps
        cost = jnp.where(is_scored, jnp.abs(state.error) / scored_steps, 0.0)
        return state, -cost, state.step_count >= self.max_steps

    def picture(self, state: HeadingState) -> list[Shape]:
        return [
            Shape.from_rectangle(2.7, 1, 0.2, 0.2, GOAL_COLOR),
            Shape.from_rectangle(1.2, 1, 1.2, 0.1, ACCENT_COLOR, state.error),
        ]

"""The Skinner box: learning the correct one of four actions for each of four stimuli.

An association set is an 8-bit integer, with two bits for the correct action of each stimulus.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import Geometry, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, GROUND_COLOR, Shape

STIMULUS_COUNT, ASSOCIATION_SET_COUNT, TICKS_PER_PHASE = 4, 256, 5


@stored_keys(
    key="key",
    association_set="answers",
    presentation_count="shown",
    tick="tick",
    stimulus="stimulus",
    selected_action="chosen",
    correct_count="right",
)
class SkinnerBoxState(NamedTuple):
    key: Key
    association_set: Array
    presentation_count: Array
    tick: Array  # a presentation has a stimulus phase and, in training, a feedback phase
    stimulus: Array
    selected_action: Array
    correct_count: Array  # in the test

    @property
    def is_correct(self) -> Array:
        """Whether `selected_action` is the one associated with `stimulus`."""
        return self.selected_action == (self.association_set >> 2 * self.stimulus) & 3


def sample_stimulus(key: Key, presentation_index: Array) -> Array:
    """Return the stimulus of a presentation. Each sweep of four is a random permutation."""
    return random.permute_index(
        random.fold(key, presentation_index >> 2), presentation_index & 3, 2
    )


class SkinnerBox(Task[SkinnerBoxState]):
    """Learn an association set from reward and punishment. Fitness is the accuracy in a test."""

    # One-hot codes of the stimulus and the selected action; reward; punishment; a constant 1.
    needs_running_normalization = False
    observations = Box.create_unbounded(2 * STIMULUS_COUNT + 3)
    actions = Box.create_unbounded(STIMULUS_COUNT)  # a logit for each action
    needs_memory = True
    resets_activations = True

    sets: int = number(
        4, "Association sets, through which episodes cycle.", low=1, high=ASSOCIATION_SET_COUNT
    )
    draw: int = number(0, "Seed of the permutation of all 256 association sets.", low=0)
    skip: int = number(0, "Leading sets of that permutation that are held out.", low=0)
    sweeps: int = number(10, "Training presentations of each stimulus.", low=0, high=10**6)
    feedback: float = number(1.0, "Magnitude of the reward and punishment inputs.")
    temperature: float | None = number(None, "If set, training samples actions by softmax.", low=0)

    @property
    def episodes(self) -> int:  # type: ignore[override]
        return self.sets

    @property
    def geometry(self) -> Geometry:
        """One row for the stimuli and one for the selected actions, aligned with the outputs."""
        stimuli, selected_actions, outputs = (
            tuple((x, y) for x in (-1, -1 / 3, 1 / 3, 1)) for y in (-1, -0.5, 1)
        )
        return (*stimuli, *selected_actions, (-1, 0), (1, 0), (0, 0)), outputs

    @property
    def step_limit(self) -> int:
        return STIMULUS_COUNT * TICKS_PER_PHASE * (2 * self.sweeps + 1)

    def check(self) -> None:
        if self.skip + self.sets > ASSOCIATION_SET_COUNT:
            raise UsageError(
                f"task.skip={self.skip} and task.sets={self.sets} add up to more than the "
                f"{ASSOCIATION_SET_COUNT} association sets. Lower either."
            )

    def get_association_set(self, episode: Array | np.ndarray | int) -> Array:
        """Return the association set of each episode index in `episode`."""
        permutation_key = random.fold(np.uint32(0), Stream.ASSOCIATION_SETS, self.draw)
        return random.permute_index(permutation_key, self.skip + episode % self.sets, 8)

    def reset(self, key: Key, episode: Array) -> SkinnerBoxState:
        zero = jnp.zeros_like(episode)
        stimulus = sample_stimulus(key, zero)
        return SkinnerBoxState(
            key, self.get_association_set(episode), zero, zero, stimulus, zero, zero
        )

    def should_reset_activations(self, state: SkinnerBoxState) -> Array:
        return state.tick == 0

    def observe(self, state: SkinnerBoxState) -> Vector:
        feedback_mask, is_correct = (
            jnp.where(state.tick >= TICKS_PER_PHASE, 1.0, 0.0),
            state.is_correct,
        )
        indices = range(STIMULUS_COUNT)
        return (
            *(jnp.where(state.stimulus == index, 1.0, 0.0) for index in indices),
            *(jnp.where(state.selected_action == index, feedback_mask, 0.0) for index in indices),
            jnp.where(is_correct, feedback_mask * self.feedback, 0.0),
            jnp.where(is_correct, 0.0, feedback_mask * self.feedback),
            jnp.ones_like(feedback_mask),
        )

    def step(self, state: SkinnerBoxState, action: Vector, key: Key) -> StepResult[SkinnerBoxState]:
        is_test = state.presentation_count >= STIMULUS_COUNT * self.sweeps
        is_decision = state.tick == TICKS_PER_PHASE - 1
        if self.temperature is not None:  # the argmax under Gumbel noise is a softmax sample
            temperature = jnp.where(is_test, 0.0, self.temperature)
            action = [
                logit + temperature * -jnp.log(-jnp.log(random.uniform(random.fold(key, index))))
                for index, logit in enumerate(action)
            ]
        best_action = Discrete(STIMULUS_COUNT).decode_outputs(action)
        state = state._replace(
            selected_action=jnp.where(is_decision, best_action, state.selected_action)
        )
        is_last_tick = (is_test & is_decision) | (state.tick == 2 * TICKS_PER_PHASE - 1)
        count = jnp.where(is_last_tick, state.presentation_count + 1, state.presentation_count)
        state = state._replace(
            presentation_count=count,
            correct_count=jnp.where(
                is_test & is_decision & state.is_correct,
                state.correct_count + 1,
                state.correct_count,
            ),
            tick=jnp.where(is_last_tick, 0, state.tick + 1),
            stimulus=sample_stimulus(state.key, count),
        )
        # The reward is nonzero only at the last step, so that no rule can learn from the test.
        done = count >= STIMULUS_COUNT * (self.sweeps + 1)
        accuracy = state.correct_count.astype(jnp.float32) / STIMULUS_COUNT
        return state, jnp.where(done, accuracy, 0.0), done

    def picture(self, state: SkinnerBoxState) -> list[Shape]:
        action_color = GOAL_COLOR if state.is_correct else ACCENT_COLOR
        rows = (1.4, state.stimulus, ACCENT_COLOR), (0.6, state.selected_action, action_color)
        return [
            Shape.from_rectangle(
                0.6 + 0.6 * index, y, 0.4, 0.4, color if index == active_index else GROUND_COLOR
            )
            for y, active_index, color in rows[: 1 + (state.tick >= TICKS_PER_PHASE)]
            for index in range(STIMULUS_COUNT)
        ]

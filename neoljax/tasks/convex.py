"""Convex losses of a linear network, whose optimal fixed weights can be computed in hindsight."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import StepResult, Task

INPUT_COUNT = 4
MAX_TARGET = 2.0
_TRUE_WEIGHTS = (0.75, -0.5, 0.25, 0.0)  # with noise of ±0.5, targets stay within MAX_TARGET


@stored_keys(inputs="inputs", quadratic_terms="a", linear_terms="b", constant_term="c")
class ConvexState(NamedTuple):
    """The current inputs, and A, b and c of the cumulative loss ½ w·Aw - b·w + c."""

    inputs: tuple[Array, ...]
    quadratic_terms: tuple[Array, ...]  # in row-major order
    linear_terms: tuple[Array, ...]
    constant_term: Array


def _sample_signs(key: Key) -> tuple[Array, ...]:
    return tuple(
        jnp.where(random.bernoulli(random.fold(key, index), 0.5), 1.0, -1.0)
        for index in range(INPUT_COUNT)
    )


class Convex(Task[ConvexState]):
    """Map four random signs to an output in each round, under a linear or quadratic loss."""

    needs_running_normalization = False
    observations = Box.create_unbounded(INPUT_COUNT)
    actions = Box.create_unbounded(1)
    behaviour_size = INPUT_COUNT * INPUT_COUNT + INPUT_COUNT + 1

    rounds: int = number(100, "Steps in an episode.", low=1)
    loss: str = fixed("quadratic", "The form of the loss.", choices=("linear", "quadratic"))
    adversarial: bool = fixed(False, "Choose each target after the output, to maximize the loss.")

    @property
    def step_limit(self) -> int:
        return self.rounds

    def reset(self, key: Key, episode: Array) -> ConvexState:
        zero = jnp.zeros(())
        return ConvexState(
            _sample_signs(key), (zero,) * INPUT_COUNT**2, (zero,) * INPUT_COUNT, zero
        )

    def observe(self, state: ConvexState) -> Vector:
        return state.inputs

    def step(self, state: ConvexState, action: Vector, key: Key) -> StepResult[ConvexState]:
        inputs, output, curvature = state.inputs, action[0], float(self.loss == "quadratic")
        if self.adversarial:
            target = jnp.where(jax.lax.stop_gradient(output) > 0, -1.0, 1.0)
        elif curvature:
            target = (
                sum(np.float32(w) * x for w, x in zip(_TRUE_WEIGHTS, inputs, strict=True))
                + _sample_signs(random.fold(key, Stream.NOISE))[0] / 2
            )
        else:
            target = jnp.ones_like(output)
        constant = curvature * target * target / 2
        state = ConvexState(
            _sample_signs(key),
            tuple(
                term + curvature * inputs[index // INPUT_COUNT] * inputs[index % INPUT_COUNT]
                for index, term in enumerate(state.quadratic_terms)
            ),
            tuple(term + target * x for term, x in zip(state.linear_terms, inputs, strict=True)),
            state.constant_term + constant,
        )
        reward = target * output - curvature * output * output / 2 - constant
        return state, reward, jnp.asarray(False)

    def behaviour(self, state: ConvexState) -> tuple[Array, ...]:
        return *state.quadratic_terms, *state.linear_terms, state.constant_term

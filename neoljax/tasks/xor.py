"""Exclusive or, as an episode of four steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import StepResult, Task


@stored_keys(
    pattern="pattern",
    flip_mask="flip",
    next_flip_mask="next_flip",
    step_count="asked",
    total_error="error",
    max_error="worst",
)
class XORState(NamedTuple):
    pattern: Array  # the two input bits
    flip_mask: Array  # xor with this and `next_flip_mask`, alternately, visits all four patterns
    next_flip_mask: Array
    step_count: Array
    total_error: Array
    max_error: Array


class XOR(Task[XORState]):
    """Classify four patterns, shuffled so that memory is of no use. Solved at 3.9 of 4."""

    observations = Box((0.0, 0.0), (1.0, 1.0))
    actions = Box((0.0,), (1.0,))
    step_limit = 4

    score: str = fixed(
        "squared",
        "`squared` is 4 - Σ error²; `2002` is (4 - Σ |error|)², the paper's.",
        choices=("squared", "2002"),
    )
    bonus: float = number(0.0, "Added to the return if all four errors are below 0.5.")

    def reset(self, key: Key, episode: Array) -> XORState:
        pattern = random.integer(key, 4)
        mask = 1 + random.integer(random.fold(key, Stream.PATTERN_FLIP), 3)
        next_mask = mask + 1 + random.integer(random.fold(key, Stream.NEXT), 2)
        next_mask = jnp.where(next_mask > 3, next_mask - 3, next_mask)
        zero = jnp.zeros_like(mask, jnp.float32)
        return XORState(pattern, mask, next_mask, jnp.zeros_like(mask), zero, zero)

    def observe(self, state: XORState) -> Vector:
        return (state.pattern >> 1).astype(jnp.float32), (state.pattern & 1).astype(jnp.float32)

    def step(self, state: XORState, action: Vector, key: Key) -> StepResult[XORState]:
        high_bit, low_bit = self.observe(state)
        error = jnp.abs(action[0] - jnp.abs(high_bit - low_bit))
        state = XORState(
            pattern=state.pattern ^ state.flip_mask,
            flip_mask=state.next_flip_mask,
            next_flip_mask=state.flip_mask,
            step_count=state.step_count + 1,
            total_error=state.total_error + error,
            max_error=jnp.maximum(state.max_error, error),
        )
        done = state.step_count == 4
        bonus = jnp.where(done & (state.max_error < 0.5), self.bonus, 0.0)
        if self.score == "2002":
            return state, jnp.where(done, jnp.square(4 - state.total_error), 0.0) + bonus, done
        return state, 1 - error * error + bonus, done

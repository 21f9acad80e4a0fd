"""Multi-agent foraging on a toroidal grid, with competition for food."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, ARENA_BACKGROUND, GOAL_COLOR, Shape


@stored_keys(agent_positions="agents", food_positions="food")
class SharedGridState(NamedTuple):
    """The x and y of each agent and of each food item. A scalar key gives a single agent."""

    agent_positions: Int[Array, "2 ..."]
    food_positions: Int[Array, "2 items"]


class SharedGrid(MaxStepsMixin, Task[SharedGridState]):
    """Collect food in a shared environment. An agent's return depends on the other agents."""

    # The proximity of food to the east, west, north and south, and then that of other agents.
    needs_running_normalization = False
    observations = Box.create_unbounded(8)
    actions = Discrete(5)  # a move in one of those directions, or no move

    agents: int = fixed(80, "Agents in each environment.", low=2, high=1024)
    food: int = fixed(48, "Food items. A consumed item respawns at random.", low=1, high=4096)
    side: int = number(24, "Cells along each side.", low=2, high=2**14)
    sight: int = number(4, "Sensor range, as a Manhattan distance in cells.", low=1)
    max_steps: int = number(400, "Steps in an episode.", low=1)

    @property
    def agents_per_env(self) -> int:
        return self.agents

    def _sample_positions(self, key: Key, stream: Stream, count: int) -> Int[Array, "2 count"]:
        indices = np.arange(2 * count, dtype=np.int32).reshape(2, count)
        return random.integer(random.fold(key.ravel()[0], stream, indices), self.side)

    def reset(self, key: Key, episode: Array) -> SharedGridState:
        return SharedGridState(
            self._sample_positions(key, Stream.AGENT_POSITIONS, key.size).reshape(2, *key.shape),
            self._sample_positions(key, Stream.FOOD_POSITIONS, self.food),
        )

    def _read_sensors(
        self, agents: Int[Array, "2 agents"], targets: Int[Array, "2 targets"]
    ) -> list[Array]:
        """Return each agent's proximity to the `targets`, for each of the four directions."""
        offset = targets[:, :, None] - agents[:, None, :]
        offset += self.side * ((2 * offset < -self.side).astype(int) - (2 * offset > self.side))
        distance = jnp.abs(offset[0]) + jnp.abs(offset[1])
        proximity = jnp.where(distance <= self.sight, 1 / jnp.maximum(distance, 1), 0.0)
        direction_masks = offset[0] > 0, offset[0] < 0, offset[1] > 0, offset[1] < 0
        return [jnp.tanh(jnp.where(mask, proximity, 0.0).sum(0)) for mask in direction_masks]

    def observe(self, state: SharedGridState) -> Vector:
        agents = state.agent_positions.reshape(2, -1)
        readings = self._read_sensors(agents, state.food_positions) + self._read_sensors(
            agents, agents
        )
        return jnp.stack(readings).reshape(8, *state.agent_positions.shape[1:])

    def step(self, state: SharedGridState, action: Array, key: Key) -> StepResult[SharedGridState]:
        displacement = jnp.stack(
            [(action == index).astype(int) - (action == index + 1) for index in (0, 2)]
        )
        agents = (state.agent_positions + displacement) % self.side
        is_at_food = (state.food_positions[:, :, None] == agents.reshape(2, 1, -1)).all(0)
        consumer_indices = random.sample_masked_index(
            random.fold(key.ravel()[0], Stream.FOOD_CONSUMER, np.arange(self.food)), is_at_food
        )
        is_consumer = is_at_food & (np.arange(key.size)[None] == consumer_indices[:, None])
        food = jnp.where(
            is_at_food.any(1)[None],
            self._sample_positions(key, Stream.FOOD_POSITIONS, self.food),
            state.food_positions,
        )
        reward = is_consumer.sum(0, jnp.float32).reshape(key.shape)
        return SharedGridState(agents, food), reward, jnp.zeros(key.shape, bool)

    def picture(self, state: SharedGridState) -> list[Shape]:
        scale, shapes = 2 / self.side, [ARENA_BACKGROUND]
        for positions, size, color in (
            (state.food_positions, 0.5 * scale, GOAL_COLOR),
            (state.agent_positions, 0.9 * scale, ACCENT_COLOR),
        ):
            for x, y in (np.reshape(positions, (2, -1)).T + 0.5) * scale:
                shapes.append(Shape.from_rectangle(0.5 + x, y, size, size, color))
        return shapes

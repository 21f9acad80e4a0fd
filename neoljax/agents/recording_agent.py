"""An agent that wraps another, and sums the inputs that its network receives."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int, PyTree

from neoljax.agents.base import Action, Agent, AgentState, EnvStep
from neoljax.base.spaces import Vector
from neoljax.rules import Static


def _select_inputs(values: Vector, indices: tuple[int, ...]) -> Vector:
    if len(indices) == len(values):
        return values
    if isinstance(values, tuple):
        return tuple(values[index] for index in indices)
    return jnp.asarray(values)[np.array(indices)]


class InputSums(NamedTuple):
    """Sums over the steps of each lifetime, for each recorded input.

    The last three fields have shape `(inputs, lanes)` during a lifetime, and `(lanes, inputs)` in
    the outcome that an executor returns.

    Attributes:
        step_count: The number of steps.
        shift: The value in the first step. Subtracting it avoids cancellation at a large offset.
        total: The sum of the values minus `shift`.
        squared_total: The sum of the squares of those differences.
    """

    step_count: Int[Array, "lanes"]
    shift: PyTree
    total: PyTree
    squared_total: PyTree

    @classmethod
    def create_zeros(cls, agent: Agent, indices: tuple[int, ...]) -> "InputSums | None":
        """Return the sums of no steps, or None without `indices` or `agent.normalization`."""
        if not indices or agent.normalization is None:
            return None
        zeros = jax.tree.map(jnp.zeros_like, _select_inputs(agent.normalization.offset, indices))
        return cls(jnp.zeros_like(zeros[0], jnp.int32), zeros, zeros, zeros)

    def add_step(self, values: Vector, is_alive: Array) -> "InputSums":
        """Add `values` in the lanes that are alive."""

        def select_lanes(mask: Array, on_true: Array, on_false: Array | float) -> Array:
            return jnp.where(jnp.broadcast_to(mask, on_true.shape), on_true, on_false)

        is_first = self.step_count == 0
        shift = jax.tree.map(lambda x, old: select_lanes(is_first, x, old), values, self.shift)
        deviation = jax.tree.map(lambda x, y: select_lanes(is_alive, x - y, 0.0), values, shift)
        return InputSums(
            self.step_count + is_alive.astype(jnp.int32),
            shift,
            jax.tree.map(jnp.add, self.total, deviation),
            jax.tree.map(lambda total, x: total + x * x, self.squared_total, deviation),
        )


type RecordingState = tuple[AgentState, InputSums]


class RecordingAgent(Agent):
    """Forwards to `agent` the methods that an episode calls.

    Attributes:
        indices: The inputs to sum, in increasing order.
    """

    agent: Agent
    indices: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def from_agent(cls, agent: Agent, indices: tuple[int, ...]) -> "RecordingAgent":
        """Wrap `agent`, with its spaces."""
        fields = agent.observations, agent.actions, agent.scale_inputs, agent.output_map
        return cls(Static(), *fields, agent, indices)

    @property
    def has_terminal_update(self) -> bool:
        return self.agent.has_terminal_update

    def reset_activations(self, state: RecordingState, mask: Array) -> RecordingState:
        return self.agent.reset_activations(state[0], mask), state[1]

    def step(
        self, state: RecordingState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[RecordingState, Action, Array]:
        agent_state, action, is_valid = self.agent.step(state[0], observation, reward, is_alive)
        inputs = _select_inputs(self.agent.scale_observation(observation), self.indices)
        return (agent_state, state[1].add_step(inputs, is_alive)), action, is_valid

    def run_env_step(
        self, state: RecordingState, is_alive: Array, env_step: EnvStep
    ) -> tuple[RecordingState, Array, PyTree]:
        def step_wrapped(agent: Agent, agent_state: AgentState) -> tuple[AgentState, Array, PyTree]:
            (agent_state, sums), reward, auxiliary = env_step(
                replace(self, agent=agent), (agent_state, state[1])
            )
            return agent_state, reward, (sums, auxiliary)

        agent_state, reward, (sums, auxiliary) = self.agent.run_env_step(
            state[0], is_alive, step_wrapped
        )
        return (agent_state, sums), reward, auxiliary

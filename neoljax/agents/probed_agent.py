"""An agent that wraps another, and keeps the inputs, outputs and action of its latest step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, Shaped

from neoljax.agents.base import Action, Agent
from neoljax.agents.recording_agent import RecordingAgent
from neoljax.base.spaces import Discrete, Vector


class StepSignals(NamedTuple):
    """What an agent received and produced in one step. `inputs` is the scaled observation."""

    observation: Float[Array | np.ndarray, "inputs lanes"]
    inputs: Float[Array | np.ndarray, "inputs lanes"]
    outputs: Float[Array | np.ndarray, "outputs lanes"]
    action: Shaped[Array | np.ndarray, "*actions lanes"]

    @classmethod
    def create_zeros(cls, agent: Agent, lane_count: int) -> "StepSignals":
        """Return the signals before the first step."""
        inputs = np.zeros((agent.observations.size, lane_count), np.float32)
        outputs = np.zeros((agent.actions.size, lane_count), np.float32)
        action = np.zeros(lane_count, np.int32) if isinstance(agent.actions, Discrete) else outputs
        return cls(inputs, inputs, outputs, action)


class ProbedAgent(RecordingAgent):
    """Its state is that of `agent`, followed by `StepSignals` in place of the input sums."""

    def step(
        self, state: PyTree, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[PyTree, Action, Array]:
        agent_state, outputs = self.agent.compute_outputs(state[0], observation, reward, is_alive)
        action, is_valid = self.agent.decode_action(outputs)
        signals = observation, self.agent.scale_observation(observation), outputs, action
        return (agent_state, StepSignals._make(map(jnp.asarray, signals))), action, is_valid

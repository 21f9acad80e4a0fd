"""One network as a pure JAX function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PyTree

from neoljax.agents.base import Agent, AgentState
from neoljax.base import random
from neoljax.base.batching import map_lanes
from neoljax.base.codec import Codec
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_full_precision
from neoljax.base.streams import Stream


def derive_agent_key(seed: ArrayLike) -> random.Key:
    """Derive the key for `Agent.init_state` from a seed or an episode key."""
    return random.fold(jnp.asarray(seed, jnp.uint32), Stream.AGENT_INIT)


class Policy(struct.PyTreeNode):
    """One network as a pytree that can be passed through `jit`, `vmap` and `scan`.

    `Individual.as_jax` creates it. Its methods are pure: the activations and the learned weights
    are in a state that they take and return.

    Attributes:
        agent: An agent with one lane.
        codec: Converts between the task's own observations and actions and flat vectors.
    """

    agent: Agent
    codec: Codec = struct.field(pytree_node=False, default=Codec())

    def init(self, seed: ArrayLike = 0) -> AgentState:
        """Create the state at the start of a lifetime.

        Args:
            seed: A scalar integer. It seeds sampled initial weights, odors and exploration, for
                the rules and encodings that have them.

        Returns:
            The initial state, a pytree.
        """
        return self.agent.init_state(derive_agent_key(seed)[None])

    def respond(
        self, state: AgentState, observation: ArrayLike, reward: ArrayLike = 0.0
    ) -> tuple[AgentState, Float[Array, "outputs"]]:
        """Run one forward pass and one learning update.

        Args:
            state: The result of `init`, or the state from the previous step.
            observation: One observation, as the task returns it or of shape `(inputs,)`.
            reward: The scalar reward for the previous action.

        Returns:
            The next state, and the raw outputs of shape `(outputs,)`.

        Raises:
            UsageError: If `observation` does not have one value for each input.
        """
        inputs = jnp.asarray(self.codec.encode_observation(observation), jnp.float32)
        if inputs.shape != (input_count := self.agent.observations.size,):
            raise UsageError(
                f"The network has {input_count} inputs, but was given shape {inputs.shape}. "
                f"Pass one observation of shape ({input_count},)."
            )
        state, outputs = self.agent.compute_outputs(
            state, inputs[:, None], jnp.asarray(reward, jnp.float32).reshape(1), jnp.ones(1, bool)
        )
        return state, jnp.asarray(outputs)[:, 0]

    def decode_action(self, outputs: Float[Array, "outputs"]) -> Array:
        """Map the outputs of `respond` to a member of the task's action space."""
        action = self.agent.decode_action(jnp.asarray(outputs)[:, None])[0]
        return self.codec.decode_action(jnp.asarray(action)[..., 0])

    def step(
        self, state: AgentState, observation: ArrayLike, reward: ArrayLike = 0.0
    ) -> tuple[AgentState, Array]:
        """Run one forward pass and one learning update, and select an action.

        Args:
            state: The result of `init`, or the state from the previous step.
            observation: One observation, as the task returns it or of shape `(inputs,)`.
            reward: The scalar reward for the previous action.

        Returns:
            The next state, and a member of the task's action space.

        Raises:
            UsageError: If `observation` does not have one value for each input.
        """
        state, outputs = self.respond(state, observation, reward)
        return state, self.decode_action(outputs)

    def __call__(self, inputs: ArrayLike) -> Float[Array, "... outputs"]:
        """Evaluate each row of `inputs` independently, as the first step of a lifetime.

        Args:
            inputs: Observations of shape `(..., inputs)`.

        Returns:
            The raw outputs, of shape `(..., outputs)`.

        Raises:
            UsageError: If a row does not have one value for each input.
        """

        def evaluate_row(row: Array) -> Array:
            return Policy(self.agent).respond(self.init(), row)[1]

        rows = jnp.asarray(self.codec.encode_batch(inputs), jnp.float32)
        for _ in range(rows.ndim - 1):
            evaluate_row = jax.vmap(evaluate_row)
        return evaluate_row(rows)


def map_policies[T](function: Callable[..., T], agent: Agent, *arguments: PyTree) -> T:
    """Call `function(policy, *arguments)` for each lane. Arguments and results have lanes last."""

    def call_on_lane(arrays: PyTree, *arguments: PyTree) -> T:
        lane_agent = agent.replace_lane_arrays(jax.tree.map(lambda x: x[..., None], arrays))
        return with_full_precision(function)(Policy(lane_agent), *arguments)

    return map_lanes(call_on_lane)(agent.lane_arrays, *arguments)

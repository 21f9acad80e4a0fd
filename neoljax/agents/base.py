"""The interface between an episode and the individuals that act in it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PyTree

from neoljax.agents.normalization import Normalization
from neoljax.base.random import Key
from neoljax.base.spaces import VECTORIZATION_THRESHOLD, Box, Discrete, OutputMap, Vector
from neoljax.network.network import Network
from neoljax.rules import Rule

# Everything that changes within a lifetime. Each agent class defines its own structure.
type AgentState = PyTree
# An index per lane for `Discrete`, or one array per dimension for `Box`.
type Action = Array | tuple[Array, ...]
# step(agent, state) returns the next state, the reward per lane and auxiliary values.
type EnvStep = Callable[[Agent, AgentState], tuple[AgentState, Array, PyTree]]
type GeneArrays = dict[str, Array]


def select_by_lane[T](mask: Bool[Array, "*lanes"], on_true: T, on_false: T) -> T:
    """Select between two pytrees by broadcasting `mask` against the last axis of each leaf."""
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.broadcast_to(mask, b.shape), a, b), on_true, on_false
    )


class Agent(struct.PyTreeNode):
    """A batch of individuals, one per lane, with the lanes on the last axis of each array.

    An agent is immutable: its methods take and return an `AgentState`.

    Attributes:
        rule: The learning rule.
        observations: The task's observation space.
        actions: The task's action space.
        scale_inputs: Whether bounded observations are mapped to [-1, 1].
        output_map: How outputs are mapped to continuous actions.
        normalization: Each lane's map from observations to inputs. It overrides `scale_inputs`.
    """

    rule: Rule
    observations: Box = struct.field(pytree_node=False)
    actions: Box | Discrete = struct.field(pytree_node=False)
    scale_inputs: bool = struct.field(pytree_node=False)
    output_map: OutputMap = struct.field(pytree_node=False)
    normalization: Normalization | None = struct.field(default=None, kw_only=True)

    @property
    def has_terminal_update(self) -> bool:
        """Whether `apply_terminal_update` must be called at the end of each episode."""
        return False

    @property
    def output_activations(self) -> list[Array]:
        """The activation index of each output, if `output_map` has several ranges."""
        return []

    @property
    def lane_arrays(self) -> PyTree:
        """The arrays that have a lane axis."""
        raise NotImplementedError

    def replace_lane_arrays(self, arrays: PyTree) -> Self:
        """Return a copy whose `lane_arrays` are `arrays`, which may have another lane count."""
        raise NotImplementedError

    def replace_lane(self, index: Int[Array, ""], other: Self) -> Self:
        """Return a copy in which lane `index` holds the single lane of `other`."""
        arrays = jax.tree.map(
            lambda old, new: old.at[..., index].set(new[..., 0]),
            self.lane_arrays,
            other.lane_arrays,
        )
        # The remaining leaves are equal, except for loop bounds, which must cover both agents.
        agents = self.replace_lane_arrays(arrays), other.replace_lane_arrays(arrays)
        return jax.tree.map(lambda a, b: a if a is b else jnp.maximum(a, b), *agents)

    def make_differentiable(self) -> Self:
        """Return an equivalent agent that supports reverse-mode differentiation."""
        return self

    def init_state(self, key: Key) -> AgentState:
        """Return the state at the start of a lifetime, given `key` of shape `(lanes,)`."""
        raise NotImplementedError

    def reset(self, state: AgentState) -> AgentState:
        """Return the state for a new episode: zero activations and traces, the same weights."""
        return state

    def reset_activations(self, state: AgentState, mask: Bool[Array, "lanes"]) -> AgentState:
        """Zero the activations of the lanes where `mask` is True."""
        return state

    def compute_outputs(
        self,
        state: AgentState,
        observation: Vector,
        reward: Float[Array, "lanes"],
        is_alive: Bool[Array, "lanes"],
    ) -> tuple[AgentState, Vector]:
        """Run one forward pass and one learning update.

        Args:
            state: The state after the previous step.
            observation: Unscaled values of shape `(observations, lanes)`.
            reward: The reward for the previous action; 0 at the start of an episode.
            is_alive: False for lanes whose episode has ended. Their weights do not change.

        Returns:
            The next state, and the outputs of shape `(outputs, lanes)`.
        """
        raise NotImplementedError

    def decode_action(self, outputs: Vector) -> tuple[Action, Bool[Array, "*lanes"]]:
        """Return the action for `outputs`, and a mask of the lanes without a NaN output."""
        action = self.actions.decode_outputs(outputs, self.output_map, self.output_activations)
        if isinstance(outputs, jax.Array) and len(outputs) > VECTORIZATION_THRESHOLD:
            return action, (outputs == outputs).all(0)
        is_valid = outputs[0] == outputs[0]
        for index in range(1, self.actions.size):
            is_valid &= outputs[index] == outputs[index]
        return action, is_valid

    def step(
        self, state: AgentState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[AgentState, Action, Bool[Array, "*lanes"]]:
        """Call `compute_outputs` and `decode_action`: return the state, action and validity."""
        state, outputs = self.compute_outputs(state, observation, reward, is_alive)
        return state, *self.decode_action(outputs)

    def run_env_step(
        self, state: AgentState, is_alive: Array, env_step: EnvStep
    ) -> tuple[AgentState, Array, PyTree]:
        """Return `env_step(self, state)`. An override can differentiate the reward through it."""
        return env_step(self, state)

    def apply_terminal_update(
        self, state: AgentState, observation: Vector, reward: Array, terminated: Array
    ) -> AgentState:
        """Learn from the last transition of an episode.

        Args:
            state: The state after the last step.
            observation: The observation after the last action, of shape `(observations, lanes)`.
            reward: The reward for the last action, of shape `(lanes,)`.
            terminated: False for lanes that were truncated by a time limit.

        Returns:
            The updated state.
        """
        return state

    def scale_observation(self, observation: Vector) -> Vector:
        """Return the network's inputs for `observation`."""
        if self.normalization:
            return self.normalization.normalize_values(observation)
        return self.observations.normalize_values(observation) if self.scale_inputs else observation

    def get_metrics(self, state: AgentState) -> tuple[Array, ...]:
        """Return an array of shape `(lanes,)` for each of `rule.metric_names`."""
        return ()

    def get_learned_weights(self, state: AgentState) -> PyTree:
        """Return the plastic weights in `state`: a pytree without leaves if there are none."""
        return None

    def flatten_weights(self, state: AgentState) -> np.ndarray:
        """Return the weights in a one-lane `state` as a vector on the host."""
        leaves = jax.tree.leaves(self.get_learned_weights(state))
        return np.concatenate([np.zeros(0, np.float32), *map(np.ravel, leaves)])

    def list_grown_connections(self, state: AgentState) -> list[tuple[int, int, float]]:
        """Return the row, column and weight of each connection that lane 0 added by rewiring."""
        return []

    def compute_max_weight_change(
        self, state: AgentState, initial_state: AgentState
    ) -> Float[Array, "lanes"]:
        """Return the largest absolute difference of any weight between the two states."""
        max_change = jnp.zeros(jax.tree.leaves(self.lane_arrays)[0].shape[-1], jnp.float32)
        for current, initial in zip(
            *(jax.tree.leaves(self.get_learned_weights(x)) for x in (state, initial_state)),
            strict=True,
        ):
            max_change = jnp.maximum(
                max_change, jnp.abs(current - initial).max(range(current.ndim - 1))
            )
        return max_change


class GraphAgent(Agent):
    """An agent whose lanes differ in a `Network` of nodes and connections."""

    network: Network

    @property
    def lane_arrays(self) -> PyTree:
        return self.network.lane_fields, self.normalization

    def replace_lane_arrays(self, arrays: PyTree) -> Self:
        return replace(self, network=replace(self.network, **arrays[0]), normalization=arrays[1])


class GlobalGeneAgent(Agent):
    """An agent of fixed topology, whose lanes differ only in their global genes."""

    genes: GeneArrays

    @property
    def lane_arrays(self) -> PyTree:
        return self.genes, self.normalization

    def replace_lane_arrays(self, arrays: PyTree) -> Self:
        return replace(self, genes=arrays[0], normalization=arrays[1])

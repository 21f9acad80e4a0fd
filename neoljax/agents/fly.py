"""A mushroom body agent that learns the value of each odor and steers by those values.

A weight is the deviation of a synapse from its initial strength, multiplied by the sign of its
output neuron, so the signs cancel. If all synapses share one rule, Kenyon cells that respond to
the same set of odors keep equal weights, and 63 weights represent the circuit exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from neoljax.agents import kenyon
from neoljax.agents.base import GlobalGeneAgent
from neoljax.agents.layers import LayerState, init_layer_state, update_layer_state
from neoljax.base import random
from neoljax.base.barrier import apply_fusion_barrier
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream

OUTPUT_LAYER = "output"
_BASELINE_ATTRACTION, _STEERING_EPSILON = 0.3, 0.02


@stored_keys(
    synapses="synapses",
    odor_values="values",
    steps_since_decay="since_forgetting",
    odor_sets="sets",
    readout_weights="shares",
)
class FlyState(NamedTuple):
    """The state of a `FlyAgent`. A group is a Kenyon cell in the full circuit, else an odor set.

    Attributes:
        odor_sets: A bit mask of the odors that each group responds to.
        readout_weights: The coefficient of each weight in each odor's value.
    """

    synapses: LayerState
    odor_values: Float[Array, "odors lanes"]
    steps_since_decay: Int[Array, "lanes"]
    odor_sets: Int[Array, "groups 1 #lanes"]
    readout_weights: Float[Array, "odors groups outputs lanes"]


class FlyAgent(GlobalGeneAgent):
    """Applies the rule only in steps where a source is consumed.

    `pre` is 1 for the cells that respond to the odor of that source, and `post` is its value.
    """

    input_weights: Int[Array, "glomeruli cells"]
    output_weights: Float[Array, "cells outputs"]
    forgetting_period: int = struct.field()
    has_full_circuit: bool = struct.field(pytree_node=False)

    def init_state(self, key: Key) -> FlyState:
        odor_sets = jax.vmap(kenyon.sample_odor_sets, (0, None, 0))(
            key, jnp.asarray(self.input_weights), self.genes["sparsity"]
        )
        return self.init_state_from_odor_sets(odor_sets, key)

    def init_state_from_odor_sets(self, odor_sets: Int[Array, "lanes cells"], key: Key) -> FlyState:
        """Return the initial state, given the bit mask of odors that each cell responds to."""
        counts = jnp.asarray(self.output_weights)
        if self.has_full_circuit:
            counts = jnp.broadcast_to(counts[..., None], (*counts.shape, key.size))
            odor_sets = odor_sets.T
        else:
            sum_by_set = jax.vmap(kenyon.sum_weights_by_odor_set, (0, None), 1)
            counts = sum_by_set(odor_sets, counts.sum(1))[:, None]
            odor_sets = jnp.arange(kenyon.ODOR_SET_COUNT)[:, None]
        odor_counts = jnp.stack(
            [(odor_sets[:, None] >> odor & 1) * counts for odor in range(kenyon.ODOR_COUNT)]
        )
        readout_weights = odor_counts / jnp.maximum(odor_counts.sum((1, 2), keepdims=True), 1e-9)
        synapses = init_layer_state(
            self.rule, 0 * counts, self.genes, OUTPUT_LAYER, random.fold(key, Stream.OUTPUT_LAYER)
        )
        return FlyState(
            synapses=synapses,
            odor_values=_compute_odor_values(readout_weights, synapses["weight"]),
            steps_since_decay=jnp.zeros(key.size, jnp.int32),
            odor_sets=odor_sets[:, None],
            readout_weights=readout_weights,
        )

    def get_learned_weights(self, state: FlyState) -> Array:
        return state.synapses["weight"]

    def compute_outputs(
        self, state: FlyState, observation: Vector, reward: Array, is_alive: Array
    ) -> tuple[FlyState, Vector]:
        left, right, consumed = jnp.split(jnp.asarray(self.scale_observation(observation)), 3)
        consumed_set = jnp.asarray(
            sum(jnp.where(flag > 0, 1 << odor, 0) for odor, flag in enumerate(consumed))
        )
        synapses = update_layer_state(
            self.rule,
            state.synapses,
            self.genes,
            OUTPUT_LAYER,
            pre=(state.odor_sets & consumed_set[None, None] > 0).astype(reward.dtype),
            post=sum(consumed * state.odor_values),
            reward=reward,
            mask=is_alive & (consumed_set > 0),
        )
        should_decay = is_alive & (state.steps_since_decay >= self.forgetting_period)
        decay_factor = jnp.exp(self.forgetting_period * jnp.log1p(-self.genes["forgetting"]))
        synapses["weight"] *= jnp.where(should_decay, decay_factor, 1.0)[None, None]
        # Otherwise XLA recomputes the weight update for each odor's value.
        synapses = apply_fusion_barrier(synapses, opaque_false=self.forgetting_period < 0)
        odor_values = _compute_odor_values(state.readout_weights, synapses["weight"])
        attraction = _BASELINE_ATTRACTION + self.genes["steering"][None] * odor_values
        left_drive, right_drive = sum(left * attraction), sum(right * attraction)
        steering = (left_drive - right_drive) / (
            jnp.abs(left_drive) + jnp.abs(right_drive) + _STEERING_EPSILON
        )
        return state._replace(
            synapses=synapses,
            odor_values=odor_values,
            steps_since_decay=jnp.where(should_decay, 1, state.steps_since_decay + 1),
        ), (steering,)


def _compute_odor_values(
    readout_weights: Float[Array, "odors groups outputs lanes"],
    weights: Float[Array, "groups outputs lanes"],
) -> Float[Array, "odors lanes"]:
    return jnp.clip((readout_weights * weights[None]).sum((1, 2)), -1, 1)

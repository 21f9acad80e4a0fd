"""The inputs and the result of an evaluation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from neoljax.agents.recording_agent import InputSums
from neoljax.base import random
from neoljax.base.random import Key
from neoljax.encodings import Decoder
from neoljax.lifetime.descriptors import Descriptor
from neoljax.rules import Rule
from neoljax.tasks import Task


@struct.dataclass
class LifetimeConfig:
    """The episodes of one lifetime.

    Attributes:
        episodes: The number of episodes.
        write_back: Whether learned weights are kept for the next episode and written to the genome.
        keeps_lane_order: Whether consecutive lanes share an environment, whatever the task's
            `match_count`.
        recorded_inputs: The indices of the inputs in `Outcome.input_sums`.
    """

    task: Task
    episodes: int
    write_back: bool = struct.field(pytree_node=False)
    keeps_lane_order: bool = struct.field(pytree_node=False, default=False)
    recorded_inputs: tuple[int, ...] = struct.field(pytree_node=False, default=())

    def keeps_state_between_episodes(self, rule: Rule) -> bool:
        """Return whether an episode starts with the weights that the previous one learned."""
        return self.write_back or rule.keeps_state_between_episodes


@struct.dataclass
class EvaluationSpec:
    """Everything that an executor needs to evaluate genomes, apart from the seeds."""

    decoder: Decoder
    lifetime: LifetimeConfig
    descriptors: tuple[Descriptor, ...] = struct.field(pytree_node=False, default=())


class EpisodeSeeds(NamedTuple):
    """Determines each lane's episodes: equal `key` and `lifetime_index` give equal episodes."""

    key: Key
    lifetime_index: Int[Array, "lanes"]
    is_active: Bool[Array, "lanes"]  # False in a lane that only pads a block

    @classmethod
    def broadcast_seeds(
        cls, lane_count: int, key: ArrayLike, lifetime_index: ArrayLike
    ) -> "EpisodeSeeds":
        """Create the same seeds for every lane. Concrete values stay on the host."""
        xp = jnp if isinstance(key, jax.core.Tracer) else np
        return cls(
            xp.full(lane_count, key, "uint32"),
            xp.full(lane_count, lifetime_index, "int32"),
            xp.ones(lane_count, bool),
        )

    def derive_episode(
        self, episode_count: int, index: Array | int
    ) -> tuple[Key, Int[Array, "*lanes"]]:
        """Return the key and the global index of episode `index` of each lifetime."""
        episode_index = self.lifetime_index * episode_count + index
        return random.fold(self.key, episode_index), episode_index


class Outcome(NamedTuple):
    """The result of each genome's lifetime, as `nj.evaluate` returns it. Arrays are `(lanes,)`.

    Attributes:
        fitness: `Task.compute_fitness` of the returns, or NaN if an observation, action or reward
            was invalid. Higher is better.
        steps: The number of environment steps.
        max_weight_change: The largest absolute change of a weight from its initial value, at the
            end of any episode.
        learned_weights: The weights for write-back, or None. An executor returns them in gene
            order, with shape `(lanes, connections)`.
        behaviour: `Task.behaviour` of the final state of the last episode.
        metrics: One array for each of `Rule.metric_names`.
        descriptors: One array for each descriptor that the search requires.
        input_sums: What the running normalization is updated with, or None if it is off.
    """

    fitness: Float[Array, "lanes"]
    steps: Int[Array, "lanes"]
    max_weight_change: Float[Array, "lanes"]
    learned_weights: PyTree
    behaviour: tuple[Array, ...]
    metrics: tuple[Array, ...] = ()
    descriptors: tuple[Array, ...] = ()
    input_sums: InputSums | None = None

    @classmethod
    def from_fitness(cls, fitness: ArrayLike) -> "Outcome":
        """Create an outcome with zero steps and no weight change. NumPy input stays on the host."""
        xp = jnp if isinstance(fitness, jax.Array) else np
        values = xp.asarray(fitness, "float32")
        return cls(values, xp.zeros(values.shape, "int32"), xp.zeros_like(values), None, ())


def make_empty_outcome(task: Task, rule: Rule, zeros: Float[Array, "*lanes"]) -> Outcome:
    """Return the outcome of no episodes, without `learned_weights` and `descriptors`."""
    return Outcome.from_fitness(zeros)._replace(
        behaviour=(zeros,) * task.behaviour_size, metrics=(zeros,) * len(rule.metric_names)
    )

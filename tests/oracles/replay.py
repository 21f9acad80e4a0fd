"""Replays an oracle's episodes through the executors that runs use.

The cases of a file are padded to one shape, so that they share their compiled programs.
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct

import neoljax as nj
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.network.activations import ACTIVATIONS
from tests.helpers import evaluate_on, make_node, stack_genomes


class ScriptState(NamedTuple):
    step: int  # counted over all episodes
    end: int
    recorded_step: int
    outputs: tuple


@functools.cache
def create_script_class(output_count):
    @struct.dataclass
    class ScriptedTask(nj.tasks.Task):
        """Returns fixed inputs and rewards. Lifetime n records the outputs of step n."""

        behaviour_size: ClassVar[int] = output_count

        inputs: np.ndarray  # by step, then by input
        rewards: np.ndarray
        starts: np.ndarray  # of each episode, and of the one after the last
        episode_count: int

        observations = property(lambda self: nj.tasks.Box.create_unbounded(self.inputs.shape[1]))
        actions = property(lambda self: nj.tasks.Box.create_unbounded(output_count))
        step_limit = property(lambda self: len(self.rewards))

        def reset(self, key, episode):
            lifetime = episode // self.episode_count
            index, zero = episode - lifetime * self.episode_count, episode.astype(jnp.float32) * 0
            start, end = jnp.take(self.starts, jnp.stack([index, index + 1]), mode="clip")
            return ScriptState(start, end, start + lifetime, (zero,) * output_count)

        def observe(self, state):
            return jnp.take(self.inputs, state.step, 0, mode="clip")

        def step(self, state, action, key):
            pairs = zip(action, state.outputs, strict=True)
            recorded = tuple(
                jnp.where(state.step == state.recorded_step, new, old) for new, old in pairs
            )
            next_state = state._replace(step=state.step + 1, outputs=recorded)
            return (
                next_state,
                jnp.take(self.rewards, state.step, mode="clip"),
                next_state.step >= state.end,
            )

        def behaviour(self, state):
            return state.outputs

    return ScriptedTask


class ReplayResult(NamedTuple):
    outputs: np.ndarray  # of the last episode, by step
    fitness: float
    max_weight_change: float
    weights: np.ndarray | None  # in the order of the genome's connections


@dataclasses.dataclass(frozen=True)
class ReplayShape:
    """The sizes and node functions that fit every case of a group."""

    input_count: int
    output_count: int
    capacity: tuple
    step_count: int
    episode_count: int
    activations: tuple
    aggregations: tuple

    @classmethod
    def from_cases(cls, cases, episodes_key):
        genomes = [case["genome"] for case in cases]
        nodes = [node for genome in genomes for node in genome["nodes"]]
        output_count = max(genome["num_outputs"] for genome in genomes)
        hidden_count = max(len(genome["nodes"]) - genome["num_outputs"] for genome in genomes)
        return cls(
            input_count=max(genome["num_inputs"] for genome in genomes),
            output_count=output_count,
            capacity=(
                output_count + hidden_count,
                max(len(genome["connections"]) for genome in genomes) + 1,
            ),
            step_count=max(
                sum(len(episode["inputs"]) for episode in case[episodes_key]) for case in cases
            ),
            episode_count=max(len(case[episodes_key]) for case in cases),
            activations=tuple(a for a in ACTIVATIONS if any(n["activation"] == a for n in nodes)),
            aggregations=tuple(sorted({node["aggregation"] for node in nodes})),
        )

    def _create_task(self, episodes):
        lengths = [len(episode["inputs"]) for episode in episodes]
        table = np.zeros((self.step_count, self.input_count + 1), np.float32)
        observations = np.concatenate([episode["inputs"] for episode in episodes])
        table[: len(observations), : observations.shape[1]] = observations
        rewards = [reward for episode in episodes for reward in episode.get("rewards", [])]
        table[: len(rewards), -1] = rewards
        starts = np.cumsum(
            [0, *lengths, *[0] * (self.episode_count - len(lengths))], dtype=np.int32
        )
        return create_script_class(self.output_count)(
            table[:, :-1], table[:, -1], starts, len(episodes)
        )

    def _pad_outputs(self, genome):
        """Add unconnected outputs, and shift the hidden ids past them."""
        output_count = genome["num_outputs"]

        def shift_id(id):
            return id + self.output_count if id >= output_count else id

        functions = {"activation": self.activations[0], "aggregation": self.aggregations[0]}
        nodes = [old | {"id": shift_id(old["id"])} for old in genome["nodes"]]
        connections = [
            old | {"from": shift_id(old["from"]), "to": shift_id(old["to"]), "innovation": index}
            for index, old in enumerate(genome["connections"])
        ]
        extra_nodes = [make_node(id, **functions) for id in range(output_count, self.output_count)]
        return {"nodes": nodes + extra_nodes, "connections": connections}

    def build_arguments(self, genome, episodes, settings):
        """Return the evaluation spec, genomes and seeds that replay `episodes`."""
        functions = {
            "genome.activations": self.activations,
            "genome.aggregations": self.aggregations,
        }
        all_settings = {
            "task": self._create_task(episodes),
            "episodes": len(episodes),
            **functions,
            **settings,
        }
        spec = nj.configure(all_settings).evaluation_spec
        genomes = stack_genomes([self._pad_outputs(genome)], spec.decoder.schema, self.capacity)
        seeds = EpisodeSeeds.broadcast_seeds(self.step_count, 0, 0)._replace(
            lifetime_index=np.arange(self.step_count, dtype=np.int32)
        )
        return spec, genomes[np.zeros(self.step_count, int)], seeds

    def replay_episodes(self, executor, genome, episodes, settings):
        outcome = evaluate_on(executor, *self.build_arguments(genome, episodes, settings))
        outputs = np.stack(outcome.behaviour, 1)[
            : len(episodes[-1]["inputs"]), : genome["num_outputs"]
        ]
        weights = outcome.learned_weights
        weights = None if weights is None else np.asarray(weights)[0, : len(genome["connections"])]
        return ReplayResult(
            outputs, float(outcome.fitness[0]), float(outcome.max_weight_change[0]), weights
        )

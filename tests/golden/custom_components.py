"""Components defined as a user defines them. Checkpoints store this module's name: keep it."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import neoljax as nj


class TrackingState(NamedTuple):
    position: Any
    target: Any


class Tracking(nj.tasks.Task):
    """Move a point to a target. It draws from streams with its own string labels."""

    observations = nj.tasks.Box((-2.0, -2.0), (2.0, 2.0))
    actions = nj.tasks.Box((-1.0,), (1.0,))
    step_limit = 8

    def reset(self, key, episode):
        position = nj.random.uniform(nj.random.fold(key, "initial position"), -1.0, 1.0)
        return TrackingState(position, nj.random.normal(nj.random.fold(key, "goal", episode)))

    def observe(self, state):
        return state.position, state.target

    def step(self, state, action, key):
        position = state.position + 0.2 * action[0]
        error = jnp.abs(position - state.target)
        return state._replace(position=position), -error, error > 10


class TruncationState(nj.SearchState):
    best_fitness: Any


class Truncation(nj.Search):
    """Truncation selection, with a state subclass that declares no checkpoint keys."""

    def init(self, key, schema, capacity):
        state = super().init(key, schema, capacity)
        return TruncationState(state.genomes, state.next_ids, jnp.float32(-jnp.inf))

    def select(self, keys, fitness):
        parents = jnp.argsort(-fitness)[nj.random.integer(keys, 4)]
        return nj.Parents(parents, other=jnp.roll(parents, 1))

    def tell(self, key, schema, state, outcome):
        best_fitness = jnp.maximum(state.best_fitness, outcome.fitness.max())
        return super().tell(key, schema, state.replace(best_fitness=best_fitness), outcome)


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return nn.Dense(1)(jnp.tanh(nn.Dense(3)(inputs)))


def compute_noisy_fitness(network, key):
    inputs = jax.random.normal(key, (2,))
    _, action = network.step(network.init(), inputs)
    return -jnp.square(action[0] - inputs.sum())


def make_dataset():
    inputs = np.arange(24, dtype=np.float32).reshape(12, 2) % 7 / 4
    return nj.tasks.Dataset.of(inputs, inputs[:, 0] - inputs[:, 1] / 2, batch=5)

"""Functions that call every method of a component once, so that tracing one captures its code."""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from neoljax.agents.base import Agent
from neoljax.agents.policy import Policy
from neoljax.base import random
from neoljax.base.spaces import Discrete, OutputMap, Vector
from neoljax.encodings import Flax
from neoljax.rules import Rule, Static, Synapse
from neoljax.search import Search
from neoljax.tasks import Fitness, Task


class _ProbeAgent(Agent):
    """A placeholder network: its outputs and its state depend on every argument."""

    def init_state(self, key: Array) -> Array:
        return key.astype(jnp.float32)

    def compute_outputs(
        self, agent_state: Array, observation: Vector, reward: Array, is_active: Array
    ) -> tuple[Array, Vector]:
        agent_state = agent_state * reward + jnp.asarray(observation).sum(0)
        return agent_state, jnp.broadcast_to(agent_state, (self.actions.size, 1))


def create_probe_policy(task: Task) -> Policy:
    """Return a policy with the spaces of `task`, which no other setting affects."""
    return Policy(_ProbeAgent(Static(), task.observations, task.actions, False, OutputMap()))


def call_task(task: Task, policy: Policy, key: Array, episode: Array, values: Array) -> PyTree:
    """Call each method of a task in JAX. `values` has one number for each action."""
    if task.execution_mode == "function":
        return (
            cast(Fitness, task).score_network(policy, key),
            task.compute_fitness(values[0], values[-1] + 1),
        )
    if task.agents_per_env:
        key, episode = (jnp.broadcast_to(x, (task.agents_per_env,)) for x in (key, episode))
        values = jnp.broadcast_to(values[:, None], (len(values), task.agents_per_env))
    action = (
        values[0].astype(jnp.int32) if isinstance(policy.agent.actions, Discrete) else tuple(values)
    )
    state, *results = task.compute_transition(task.init_state(key, episode), action, key + 1)
    results += [task.should_reset_activations(state)] if task.resets_activations else []
    fitness = task.compute_fitness(values[0], values[-1] + 1)
    return state, results, task.observe(state), task.behaviour(state), fitness


def call_rule(rule: Rule, values: Array) -> PyTree:
    """Call each method of a local rule. `values` has 7 numbers, and one more for each gene."""
    genes = {
        name: gene.decode_value(value)
        for (name, gene), value in zip(sorted(rule.gene_specs.items()), values[7:], strict=True)
    }
    synapse = Synapse._make((*values[:5], genes, rule.compute_modulation(values[5])))
    return rule.update(synapse), rule.newborn(values[0], values[6], genes)


def call_selection(search: Search, keys: Array, fitness: Array) -> PyTree:
    """Call the `select` of a search that overrides nothing else."""
    return search.select(keys, fitness)


def call_module(encoding: Flax, key: Array, inputs: Array) -> PyTree:
    """Initialize and apply a flax module."""
    with jax.numpy_rank_promotion("allow"):
        outputs, variables = encoding.module.init_with_output(random.for_jax(key), inputs)
    return outputs, variables, encoding.activation(outputs)

"""Reads the hidden activations and the weights of an agent's first lane, with their labels."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, PyTree

from neoljax.agents.base import Agent, AgentState
from neoljax.agents.flax_agent import FlaxAgent, capture_dense_layers, get_module_parameters
from neoljax.agents.network_agent import NetworkAgent
from neoljax.rules.features import Feature
from neoljax.storage.networks.dot import get_node_label

# A node attribute that holds the node's id. The direct encoding sorts it into a node table.
NODE_ID_ATTRIBUTE = "node id"


class ActivityReader(NamedTuple):
    """Converts the states of one agent to vectors.

    Attributes:
        hidden_labels: One label for each value of `read_hidden`.
        weight_labels: One label for each value of `read_weights`.
        read_hidden: Takes the state before a step, the state after it, and the step's inputs.
        read_weights: Takes a state.
        is_connected: For each weight, whether its connection exists at the start of a lifetime.
    """

    hidden_labels: list[str]
    weight_labels: list[str]
    read_hidden: Callable[[AgentState, AgentState, np.ndarray], np.ndarray]
    read_weights: Callable[[AgentState], np.ndarray]
    is_connected: np.ndarray


def _flatten_first_lane(tree: PyTree) -> np.ndarray:
    leaves = (np.asarray(leaf)[..., 0].ravel() for leaf in jax.tree.leaves(tree))
    return np.concatenate([np.zeros(0, np.float32), *leaves])


def _label_entries(tree: PyTree) -> list[str]:
    """Label each value of `_flatten_first_lane` by its path and index, as `input/kernel[0,2]`."""
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='/') or 'weight'}"
        f"[{','.join(map(str, index))}]"
        for path, leaf in jax.tree.leaves_with_path(tree)
        for index in np.ndindex(leaf.shape[:-1])
    ]


@functools.singledispatch
def create_activity_reader(agent: Agent, state: AgentState) -> ActivityReader:
    """Return the reader for `agent`, given any of its states. By default it has no hidden nodes."""
    labels = _label_entries(agent.get_learned_weights(state))
    return ActivityReader(
        [],
        labels,
        lambda *_: np.zeros(0, np.float32),
        lambda state: _flatten_first_lane(agent.get_learned_weights(state)),
        np.ones(len(labels), bool),
    )


@create_activity_reader.register
def _create_network_reader(agent: NetworkAgent, state: AgentState) -> ActivityReader:
    network, output_count = jax.device_get(agent.network), agent.actions.size
    row_count, input_count = int(network.row_counts[0]), network.input_count
    tables = {
        name: np.asarray(table)[:row_count, : input_count + row_count, 0]
        for name, table in network.connections.items()
    }
    if NODE_ID_ATTRIBUTE in network.nodes:
        row_ids = np.asarray(network.nodes[NODE_ID_ATTRIBUTE])[:row_count, 0]
    else:  # a substrate, whose last rows are the outputs
        row_ids = np.roll(np.arange(row_count), -output_count)
    column_ids = [*range(-1, -1 - input_count, -1), *row_ids.tolist()]
    labels = [get_node_label(node_id, output_count) for node_id in column_ids]
    modulation = tables.get("modulation", np.zeros_like(tables["weight"]))
    is_connected = (tables["present"] > 0) | (modulation != 0)
    is_recorded = is_connected | (Feature.REWIRING in agent.rule.required_features)
    rows, columns = np.nonzero(is_recorded)
    hidden_columns = [
        input_count + row
        for row in np.argsort(row_ids)[output_count:]
        if is_recorded[:, input_count + row].any()
    ]

    def read_weights(state: AgentState) -> np.ndarray:
        learned = agent.get_learned_weights(state)
        weights = tables["weight"] if learned is None else np.asarray(learned)[..., 0]
        return weights[rows, columns] + modulation[rows, columns]

    return ActivityReader(
        [labels[column] for column in hidden_columns],
        [f"{labels[x]}->{labels[input_count + y]}" for y, x in zip(rows, columns, strict=True)],
        lambda _, state, __: np.asarray(state[0])[hidden_columns, 0],
        read_weights,
        is_connected[rows, columns],
    )


def _get_flax_parameters(agent: FlaxAgent, state: AgentState) -> dict[str, Array]:
    return get_module_parameters(agent.genes) | agent.get_learned_weights(state)


@jax.jit
def _compute_hidden_layers(agent: FlaxAgent, state: AgentState, inputs: Array) -> dict[str, Array]:
    """Return the activations of every dense layer but the last, with a lane axis of length 1."""
    parameters = {path: x[..., 0] for path, x in _get_flax_parameters(agent, state).items()}
    variables = {"params": traverse_util.unflatten_dict(parameters, sep="/")}
    layers = capture_dense_layers(lambda: agent.module.apply(variables, inputs))[1]
    return {
        path.removesuffix("/kernel"): agent.activation(outputs)[..., None]
        for path, _, outputs in layers[:-1]
    }


@create_activity_reader.register
def _create_flax_reader(agent: FlaxAgent, state: AgentState) -> ActivityReader:
    inputs = np.zeros(agent.observations.size, np.float32)
    labels = _label_entries(_get_flax_parameters(agent, state))
    return ActivityReader(
        _label_entries(_compute_hidden_layers(agent, state, inputs)),
        labels,
        lambda state, _, inputs: _flatten_first_lane(_compute_hidden_layers(agent, state, inputs)),
        lambda state: _flatten_first_lane(_get_flax_parameters(agent, state)),
        np.ones(len(labels), bool),
    )

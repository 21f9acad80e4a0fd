"""Export of one step of a network as an ONNX model. It needs the `onnx` extra."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from neoljax.agents.base import AgentState
from neoljax.agents.policy import Policy
from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.experiment.individual import Individual
from neoljax.kernels.ir import flatten_jaxpr
from neoljax.network.grouped import GroupedNetwork
from neoljax.network.network import Network
from neoljax.rules.features import Feature
from neoljax.storage.networks.onnx_decompositions import ONNX_DECOMPOSITIONS
from neoljax.storage.networks.onnx_graph import GraphBuilder, describe_tensor

_DESCRIPTION = (
    "One step of a network evolved with neoljax. If it has the input `state`, pass zeros at the "
    "first step and then the previous `next_state`. `reward` is that of the previous action."
)

type _Arrays = dict[str, Array]


def _group_policy_nodes(policy: Policy) -> Policy:
    """Return an equivalent policy without loops over nodes, which ONNX runs slowly."""
    allows_rewiring = Feature.REWIRING in policy.agent.rule.required_features

    def group_nodes(leaf: object) -> object:
        if not isinstance(leaf, Network):
            return leaf
        return GroupedNetwork.from_network(leaf, allows_rewiring=allows_rewiring)

    return jax.tree.map(group_nodes, policy, is_leaf=lambda x: isinstance(x, Network))


def _create_observation(policy: Policy) -> np.ndarray:
    """Return zeros in the shape of one observation. A composite space is flattened."""
    space = policy.codec.observations
    if space and space["type"] in ("box", "discrete"):
        return np.zeros(space["shape"], np.float32 if space["type"] == "box" else np.int32)
    return np.zeros(policy.agent.observations.size, np.float32)


class _StatePacker:
    """Converts between an agent's state and a float32 vector, whose zeros are the initial state.

    The vector holds a flag that is 1 after the first step, and then the arrays that a step both
    reads and changes. The state's other arrays keep their initial values.
    """

    def __init__(self, initial_state: AgentState, step: Callable[[AgentState], PyTree]) -> None:
        """Trace `step`, which returns the next state and then the other results."""
        self._initial_leaves, self._structure = jax.tree.flatten(initial_state)
        block = flatten_jaxpr(jax.make_jaxpr(step)(initial_state))
        used_variables = set(block.uses)
        self._indices = [
            index
            for index, variable in enumerate(block.inputs)
            if variable in used_variables and block.outputs[index] is not variable
        ]
        self._sizes = [self._initial_leaves[index].size for index in self._indices]
        self.size = 1 + sum(self._sizes) if self._indices else 0

    def pack_state(self, state: AgentState) -> Array:
        """Return the vector for `state`. Integers are exact up to 2**24."""
        leaves = jax.tree.leaves(state)
        return jnp.concatenate([jnp.ones(1), *(leaves[index].ravel() for index in self._indices)])

    def unpack_state(self, vector: Array | None) -> AgentState:
        """Return the state in `vector`, which is None if `size` is 0."""
        leaves = list(self._initial_leaves)
        if vector is not None:
            flag, *segments = jnp.split(vector, np.cumsum([1, *self._sizes[:-1]]))
            for index, segment in zip(self._indices, segments, strict=True):
                initial = leaves[index]
                values = segment.reshape(initial.shape).astype(initial.dtype)
                leaves[index] = jnp.where(flag[0] == 0, initial, values)
        return jax.tree.unflatten(self._structure, leaves)


def _build_step_function(
    network: Individual,
) -> tuple[Callable[..., PyTree], dict[str, np.ndarray]]:
    """Return one step as a function of named arrays, and an example of each."""
    experiment = network.cell.get_unchanged_experiment()
    if Feature.ACTION_VALUES in experiment.rule.required_features:
        raise UsageError(
            f"rule={network.cell.settings['rule']!r} also learns from an episode's last "
            "transition, which an ONNX model does not receive. Export as .json, and use `start()`."
        )
    policy = _group_policy_nodes(network.as_jax())
    initial_state = jax.jit(lambda: policy.init())()
    arguments = {"observation": _create_observation(policy)}
    no_reward = np.zeros((), np.float32)
    respond = jax.jit(lambda *operands: policy.respond(*operands))  # traced once for both uses
    packer = _StatePacker(initial_state, lambda x: respond(x, arguments["observation"], no_reward))
    if experiment.rule.is_plastic:
        arguments["reward"] = no_reward
    if packer.size:
        arguments["state"] = np.zeros(packer.size, np.float32)
        if experiment.evaluation_spec.lifetime.keeps_state_between_episodes(experiment.rule):
            arguments["new_episode"] = np.zeros((), bool)

    def run_step(*values: Array) -> tuple[_Arrays, ...]:
        inputs = dict(zip(arguments, values, strict=True))
        state = packer.unpack_state(inputs.get("state"))
        if "new_episode" in inputs:
            state = jax.lax.cond(inputs["new_episode"], policy.agent.reset, lambda x: x, state)
        state, outputs = respond(state, inputs["observation"], inputs.get("reward", no_reward))
        next_state = {"next_state": packer.pack_state(state)} if packer.size else {}
        # A tuple, because JAX sorts the keys of a dictionary.
        return {"action": policy.decode_action(outputs)}, {"outputs": outputs}, next_state

    return run_step, arguments


def _get_external_dtype(dtype: np.dtype) -> np.dtype:
    """Return int64 for int32, which JAX uses in its place."""
    return np.dtype(np.int64) if dtype == np.int32 else dtype


@with_single_precision
def to_onnx_bytes(network: Individual) -> bytes:
    """Return a serialized ONNX model of one step of `network`, as docs/how-to/onnx.md describes it.

    Raises:
        UsageError: If the network uses an operation that has no translation.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        run_step, arguments = _build_step_function(network)
        jaxpr, results = jax.make_jaxpr(run_step, return_shape=True)(*arguments.values())
    block, builder = flatten_jaxpr(jaxpr, ONNX_DECOMPOSITIONS), GraphBuilder()
    inputs, outputs, bindings = [], [], {}
    for variable, (name, example) in zip(block.inputs, arguments.items(), strict=True):
        # ONNX Runtime takes no NumPy or Python scalar, so a scalar input has shape (1,).
        inputs.append(
            describe_tensor(name, _get_external_dtype(example.dtype), example.shape or (1,))
        )
        tensor = builder.cast_tensor(name, example.dtype)
        bindings[variable] = builder.reshape_tensor(tensor, example.shape)
    tensors = builder.emit_block(block, bindings)
    for tensor, (path, result) in zip(tensors, jax.tree.leaves_with_path(results), strict=True):
        name = jax.tree_util.keystr(path[1:], simple=True, separator=".")
        dtype = _get_external_dtype(result.dtype)
        builder.add_node("Identity", builder.cast_tensor(tensor, dtype), output=name)
        outputs.append(describe_tensor(name, dtype, result.shape))
    return builder.build_model(inputs, outputs, _DESCRIPTION).SerializeToString()

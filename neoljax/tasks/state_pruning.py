"""Reduces an environment's state to the arrays that later steps read.

The state of Playground's walker has 97 arrays, and a step recomputes most of them from the joint
positions. The analysis is of the traced code, so it is exact for any environment.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, Var, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr_consts
from jaxtyping import Array, PyTree

from neoljax.base.errors import UsageError

PrunedState = tuple[Array, ...]


class PrunedEnvironment(NamedTuple):
    """The traced functions of an environment, on its pruned state.

    Attributes:
        reset: Maps a key to the state and the outputs.
        step: Maps a state and an action to the next state and the outputs.
        output_shapes: The shapes of the outputs of `step`.
    """

    reset: Callable[[Array], tuple[PrunedState, PyTree]]
    step: Callable[[PrunedState, Array], tuple[PrunedState, PyTree]]
    output_shapes: PyTree


def _find_constant_outputs(jaxpr: Jaxpr) -> list[bool]:
    """Return whether each output of `jaxpr` is independent of its inputs."""
    dependents = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if equation.effects or dependents & {x for x in equation.invars if isinstance(x, Var)}:
            dependents.update(equation.outvars)
    return [not isinstance(x, Var) or x not in dependents for x in jaxpr.outvars]


def _select_outputs(jaxpr: Jaxpr, mask: Sequence[bool]) -> tuple[Callable[..., list], list[bool]]:
    """Return a function of all inputs that computes the outputs in `mask`, and the inputs it reads.

    Outputs beyond the length of `mask` are computed too.
    """
    mask = [*mask, *[True] * (len(jaxpr.outvars) - len(mask))]
    pruned, _, is_read = dce_jaxpr_consts(jaxpr, mask)
    return lambda *inputs: jaxpr_as_fun(pruned)(*itertools.compress(inputs, is_read)), is_read


def _check_state_shapes(state: PyTree, next_state: PyTree) -> None:
    shapes, next_shapes = (
        {jax.tree_util.keystr(path): x.shape for path, x in jax.tree.leaves_with_path(tree)}
        for tree in (state, next_state)
    )
    if changes := sorted({path for path, _ in shapes.items() ^ next_shapes.items()}):
        raise UsageError(
            f"The environment's `step` adds, removes or reshapes state{changes[0]}. Return it from "
            "`reset` and `step` with the same shape."
        )


def prune_state(
    reset: Callable[[Array], tuple[PyTree, PyTree]],
    step: Callable[[PyTree, Array], tuple[PyTree, PyTree]],
    key: Array | np.ndarray,
    action: Array | np.ndarray,
) -> PrunedEnvironment:
    """Trace `reset` and `step`, and drop the state arrays that are constant or never read.

    Args:
        reset: Maps a key to a state and any outputs.
        step: Maps a state and an action to the next state and any outputs.
        key: An example key.
        action: An example action.

    Raises:
        UsageError: If `step` changes the structure of the state or a shape in it.
    """
    reset_jaxpr, (state, reset_shapes) = jax.make_jaxpr(reset, return_shape=True)(key)
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), state)  # no weak types
    step_jaxpr, (next_state, step_shapes) = jax.make_jaxpr(step, return_shape=True)(state, action)
    _check_state_shapes(state, next_state)
    leaves, is_initially_constant = jax.tree.leaves(state), _find_constant_outputs(reset_jaxpr)
    indices = range(len(leaves))
    is_constant = [
        is_initially_constant[i] and step_jaxpr.outvars[i] is step_jaxpr.invars[i] for i in indices
    ]
    is_carried, previous = [False] * len(leaves), None
    while is_carried != previous:  # an array is also needed if a needed one is computed from it
        run_step, is_read = _select_outputs(step_jaxpr, previous := is_carried)
        is_carried = [is_read[i] and not is_constant[i] and leaves[i].size > 0 for i in indices]
    run_reset, _ = _select_outputs(reset_jaxpr, is_carried)
    no_outputs = [False] * (len(reset_jaxpr.outvars) - len(leaves))
    compute_constants, _ = _select_outputs(reset_jaxpr, is_constant + no_outputs)

    def split_results(results: list[Array], shapes: PyTree) -> tuple[PrunedState, PyTree]:
        count = sum(is_carried)
        return tuple(results[:count]), jax.tree.unflatten(
            jax.tree.structure(shapes), results[count:]
        )

    def step_pruned(state: PrunedState, action: Array) -> tuple[PrunedState, PyTree]:
        inputs: dict[int, PyTree] = {
            i: np.zeros(x.shape, x.dtype) for i, x in enumerate(leaves) if not x.size
        }
        for mask, values in ((is_constant, compute_constants(key)), (is_carried, state)):
            inputs.update(zip(itertools.compress(indices, mask), values, strict=True))
        return split_results(run_step(*map(inputs.get, indices), action), step_shapes)

    return PrunedEnvironment(
        lambda key: split_results(run_reset(key), reset_shapes), step_pruned, step_shapes
    )

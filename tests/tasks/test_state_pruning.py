"""`prune_state` keeps exactly the state arrays that later steps read."""

import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.tasks.state_pruning import prune_state

KEY, ACTION = np.uint32(0), np.float32(0)


def reset_queue(key):
    state = {
        "delayed": jnp.zeros(1),
        "empty": jnp.zeros(0),
        "gain": jnp.full(2, 3.0),
        "overwritten": jnp.zeros(3),
        "pending": jnp.ones(4),  # affects the output only after two steps
        "target": jnp.full(5, key, jnp.float32),  # never changes, but depends on the key
        "unread": jnp.zeros(6),
    }
    return state, state["target"][0]


def step_queue(state, action):
    changes = {
        "delayed": state["pending"][:1],
        "empty": state["empty"] + action,
        "overwritten": jnp.full(3, action),
        "pending": jnp.full(4, action),
        "unread": state["unread"] + 1,
    }
    output = state["gain"][0] * state["delayed"][0] + state["target"][0] + state["empty"].sum()
    return state | changes, output


def test_pruned_state_omits_constant_unread_and_empty_arrays_and_keeps_outputs():
    env = prune_state(reset_queue, step_queue, KEY, ACTION)
    state, output = env.reset(np.uint32(7))
    assert [x.size for x in state] == [1, 4, 5]
    outputs = [float(output)]
    for action in np.float32([10, 20, 30, 40]):
        state, output = env.step(state, action)
        outputs.append(float(output))
    assert outputs == [7, 7, 10, 37, 67]


@pytest.mark.parametrize("changes", [{"added": ACTION}, {"gain": np.ones(3, np.float32)}])
def test_step_that_changes_state_structure_raises_usage_error(changes):
    with pytest.raises(nj.UsageError, match=rf"reshapes state\['{next(iter(changes))}'\]"):
        prune_state(reset_queue, lambda state, action: (state | changes, action), KEY, ACTION)

"""The update of a continuous-time node: `time_constant * d(value)/dt = target - value`.

`target` is the node's activation, held constant over a time step. The update is the exact solution
over that step (exponential Euler), so the new value lies between the old one and `target` for
every time step and time constant.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

# The name of the node table that holds the result of `compute_update_fraction`.
UPDATE_FRACTION = "update fraction"
# A step of this many time constants reaches its target within 1e-13.
_MAX_TIME_CONSTANTS_PER_STEP = 32.0


def compute_update_fraction(time_constant: Array, time_step: ArrayLike) -> Array:
    """Return the fraction of the distance to its target that a node covers in `time_step`."""
    # Padding holds 0, and gradient descent on an exported module can make a time constant negative.
    time_constant = jnp.maximum(time_constant, time_step / _MAX_TIME_CONSTANTS_PER_STEP)
    return -jnp.expm1(-(time_step / time_constant))


def integrate_node(value: Array, target: Array, update_fraction: Array) -> Array:
    """Return a node's value one time step after `value`."""
    return value + update_fraction * (target - value)

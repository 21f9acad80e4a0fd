"""A CPPN with 59 parameters: dense layers of 5, 4 and 1 units with fixed activations."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from neoljax.base.trigonometry import sin_cos

INPUT_COUNT, PARAMETER_COUNT = 5, 59


def _apply_sine(z: Array) -> Array:
    return sin_cos(z)[0]


def _apply_gaussian(z: Array) -> Array:
    return jnp.exp(-z * z)


_LAYER_ACTIVATIONS = (
    (_apply_sine, _apply_gaussian, jnp.tanh, jnp.abs, jnp.positive),
    (_apply_sine, _apply_gaussian, jnp.tanh, jnp.positive),
    (jnp.tanh,),
)


def query_dense_cppn(
    parameters: Float[Array, "59 lanes"], points: Float[Array, "points 5"]
) -> Float[Array, "points lanes"]:
    """Evaluate each lane's CPPN at `points`.

    For each layer, `parameters` holds one row of weights per input, and then a row of biases.
    """
    values, offset = [points[:, [index]] for index in range(INPUT_COUNT)], 0
    for activations in _LAYER_ACTIVATIONS:
        size = (len(values) + 1) * len(activations)
        rows = parameters[offset : offset + size].reshape(
            -1, len(activations), 1, parameters.shape[1]
        )
        offset += size
        values = [
            activation(
                sum((x * row[unit] for x, row in zip(values, rows, strict=False)), rows[-1, unit])
            )
            for unit, activation in enumerate(activations)
        ]
    return values[0]

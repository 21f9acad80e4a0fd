"""Structural metrics of an expressed network, for each lane."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from neoljax.network.network import Network

_SQUARING_COUNT = 12


def _is_hidden(network: Network) -> Bool[Array, "rows lanes"]:
    rows = jnp.arange(len(network.nodes["bias"]))[None, :, None]
    return (rows != network.output_rows[:, None]).all(0)


def _is_connected(network: Network) -> Bool[Array, "rows columns lanes"]:
    modulation = network.get_matrix("modulation") if "modulation" in network.connections else 0
    return (network.get_matrix("present") > 0) | (modulation != 0)


def count_hidden_nodes(network: Network) -> Float[Array, "lanes"]:
    """Count the hidden nodes that have an incoming connection."""
    return (_is_connected(network).any(1) & _is_hidden(network)).sum(0, jnp.float32)


def count_connections(network: Network) -> Float[Array, "lanes"]:
    """Count the live connections, including modulatory ones."""
    return _is_connected(network).sum((0, 1), jnp.float32)


def estimate_spectral_radius(matrix: Float[Array, "n n lanes"]) -> Float[Array, "lanes"]:
    """Estimate the spectral radius from the norm of the 4,096th power. It is 0 without a cycle."""

    def compute_norm(power: Array) -> Array:
        return jnp.sqrt(jnp.square(power).sum((0, 1)))

    def square_matrix(iteration: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        power, log_radius = carry
        norm = compute_norm(power)
        normalized = power / jnp.where(norm > 0, norm, 1)[None, None]

        def add_outer_product(index: Array, total: Array) -> Array:
            return total + normalized[:, index, None] * normalized[None, index]

        product = lax.fori_loop(0, len(normalized), add_outer_product, jnp.zeros_like(normalized))
        return product, log_radius + jnp.log(norm) * 0.5**iteration

    power, log_radius = lax.fori_loop(
        0, _SQUARING_COUNT, square_matrix, (matrix, jnp.zeros_like(matrix[0, 0]))
    )
    return jnp.exp(log_radius + jnp.log(compute_norm(power)) * 0.5**_SQUARING_COUNT)


def estimate_hidden_spectral_radius(network: Network) -> Float[Array, "lanes"]:
    """Estimate the spectral radius of the weights between hidden nodes."""
    is_hidden = _is_hidden(network)
    weights = network.get_matrix("weight")[
        :, network.input_count : network.input_count + len(is_hidden)
    ]
    return estimate_spectral_radius(jnp.where(is_hidden[:, None] & is_hidden[None], weights, 0.0))

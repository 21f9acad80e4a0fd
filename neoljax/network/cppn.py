"""Queries of a compositional pattern-producing network (CPPN): a function of coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from neoljax.base.platforms import get_default_platform
from neoljax.kernels.mapping import is_tracing_thread
from neoljax.network.network import Network

# Points times lanes in one batch. A CPU's batch fits in its cache.
_BATCH_VALUE_COUNTS = {"cpu": 2**14, "default": 2**22}


def query_cppn(
    cppn: Network, inputs: Float[Array, "inputs lanes"]
) -> Float[Array, "outputs lanes"]:
    """Return the outputs, clipped to ±1. Network inputs beyond `inputs` receive a constant 1."""
    constant = jnp.ones((cppn.input_count - len(inputs), inputs.shape[1]))
    outputs: PyTree = cppn.step(
        cppn.create_initial_values(), {}, [jnp.concatenate([inputs, constant])], None
    )[2]
    return jnp.clip(outputs, -1, 1)


def query_cppn_at_points(
    cppn: Network, points: Float[Array | np.ndarray, "points inputs"]
) -> Float[Array, "points outputs lanes"]:
    """Evaluate every lane's CPPN at the same points."""
    lane_count = cppn.row_counts.size

    def query_point(point: Array) -> Array:
        return query_cppn(cppn, jnp.broadcast_to(point[:, None], (point.size, lane_count)))

    if is_tracing_thread.value:  # batching would gain nothing
        return jax.lax.map(query_point, jnp.asarray(points))
    max_batch_size = max(
        _BATCH_VALUE_COUNTS.get(get_default_platform(), _BATCH_VALUE_COUNTS["default"])
        // lane_count,
        1,
    )
    batch_count = -(-len(points) // max_batch_size)
    padded = jnp.pad(points, ((0, -len(points) % batch_count), (0, 0)))
    outputs = jax.lax.map(jax.vmap(query_point), padded.reshape(batch_count, -1, points.shape[1]))
    return outputs.reshape(-1, *outputs.shape[2:])[: len(points)]
